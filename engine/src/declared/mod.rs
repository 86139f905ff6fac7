//! Declared probes, from the declaration in Lua to the programs in the kernel.

mod attacher;
mod cost;
mod cutoff;
mod declare;
mod definitions;
mod detach;
mod detours;
mod docs;
mod explain;
mod feed;
mod flood;
mod group;
mod installer;
mod layers;
mod options;
mod planner;
mod probing;
mod registry;
mod remapping;
mod resolvers;
mod signs;
mod sites;
mod stats;
mod stray;
mod userdata;
mod watchpoint;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tracelua_probes::{Class, Counter, Scope};

pub(crate) use attacher::Attacher;
pub(crate) use cost::Costs;
pub(crate) use cutoff::Cutoff;
pub(crate) use docs::BUILTINS;
pub(crate) use feed::GuestFeed;
pub(crate) use planner::Planner;
pub(crate) use probing::Probing;
pub(crate) use registry::Probes;
pub(crate) use remapping::Invocation;
pub(crate) use resolvers::Resolvers;
pub use stats::ProbeStats;

use crate::compile::{Placement, Plan};
use crate::error::Result;
use crate::host::Host;
use crate::resolve::user;
use cost::SiteHits;
use flood::EventRate;
use sites::Sites;
use stats::Tally;

/// What makes an action run.
#[derive(Clone)]
pub(crate) enum Trigger {
    /// A hit of one of its sites.
    Sites,
    /// A sample of a virtual machine, taken from outside.
    Guest(Rc<RefCell<GuestFeed>>),
    Interval(Duration),
    Start,
    End,
}

/// What it takes to look for a probe's sites again, in a library that is loaded later.
#[derive(Clone)]
struct Search {
    kind: user::Kind,
    specs: Vec<user::Spec>,
    options: user::Options,
}

/// What a declaration says, but for its action.
#[derive(Clone)]
pub(crate) struct Declaration {
    /// Such as `uprobe("libc:usleep")`.
    pub label: String,
    pub trigger: Trigger,
    /// Whether the action's first parameter is a result.
    pub is_return: bool,
    is_optional: bool,
    scope: Scope,
    placement: Placement,
    search: Option<Search>,
}

pub(crate) struct Probe {
    /// Names the probe to the kernel, and is never used again.
    pub id: u32,
    /// Names it to the user. A replacement keeps it.
    pub number: u32,
    pub declaration: Declaration,
    pub action: mlua::Function,
    sites: RefCell<Sites>,
    /// As declared, unless the kernel cannot run the action after all.
    placement: Cell<Placement>,
    plan: RefCell<Option<Plan>>,
    counters: OnceCell<Counter>,
    /// Whether it was ever attached.
    is_settled: Cell<bool>,
    /// When it was detached or replaced. Later events do not count.
    ended_at: Cell<Option<u64>>,
    pub tally: Tally,
    site_hits: SiteHits,
    rate: EventRate,
    /// When an interval's action is next due.
    pub due: Cell<Option<u64>>,
}

impl Probe {
    fn new(
        id: u32,
        number: u32,
        declaration: Declaration,
        sites: Sites,
        action: mlua::Function,
    ) -> Self {
        Self {
            id,
            number,
            placement: Cell::new(declaration.placement),
            declaration,
            action,
            sites: RefCell::new(sites),
            plan: RefCell::new(None),
            counters: OnceCell::new(),
            is_settled: Cell::new(false),
            ended_at: Cell::new(None),
            tally: Tally::default(),
            site_hits: SiteHits::default(),
            rate: EventRate::default(),
            due: Cell::new(None),
        }
    }

    pub fn label(&self) -> &str {
        &self.declaration.label
    }

    pub fn is_live(&self) -> bool {
        self.ended_at.get().is_none()
    }

    pub fn is_replaced(&self) -> bool {
        self.ended_at.get() == Some(u64::MAX)
    }

    /// Whether an event of this time still runs the action.
    pub fn accepts(&self, nsecs: u64) -> bool {
        self.ended_at.get().is_none_or(|end| nsecs <= end)
    }

    pub fn function(&self, index: u32) -> std::sync::Arc<crate::types::Function> {
        let sites = self.sites.borrow();
        sites
            .functions
            .get(index as usize)
            .cloned()
            .unwrap_or_default()
    }

    pub fn sets_breakpoints(&self) -> bool {
        let sites = self.sites.borrow();
        sites.open_ended && sites.watching.watch.is_none()
            || sites.of_class(Class::Uprobe).next().is_some()
    }

    fn reserve_counters(&self, host: &Host) -> Result<&Counter> {
        if let Some(counters) = self.counters.get() {
            return Ok(counters);
        }
        let counters = host.runtime()?.counter()?;
        Ok(self.counters.get_or_init(|| counters))
    }

    fn has_sites(&self) -> bool {
        matches!(self.declaration.trigger, Trigger::Sites)
    }
}
