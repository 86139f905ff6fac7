//! Brings the kernel up to date with the list of probes.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use mlua::Lua;
use tracelua_probes::code::Action;
use tracelua_probes::{Class, monotonic_nsecs};

use super::group::{Context, Failure, Member};
use super::installer::Installer;
use super::stats::Unreturned;
use super::{Cutoff, Planner, Probe, ProbeStats, Probes, detours};
use crate::compile::{self, Placement, Plan};
use crate::error::{Error, ErrorKind, Result};
use crate::hook::Detour;
use crate::host::Host;
use crate::notice::Notice;
use crate::resolve::user;
use crate::stack::Stacks;
use crate::store::Store;

pub(crate) struct Attacher {
    pub(super) host: Rc<Host>,
    pub(super) probes: Rc<Probes>,
    planner: Rc<Planner>,
    stacks: Rc<Stacks>,
    store: Rc<Store>,
    pub(super) installer: RefCell<Installer>,
    call_keeper: OnceCell<user::CallKeeper>,
    unreturned: OnceCell<Unreturned>,
    /// The plans' warnings that have been given.
    warned: RefCell<HashSet<String>>,
}

impl Attacher {
    pub(super) fn new(
        host: &Rc<Host>,
        planner: &Rc<Planner>,
        stacks: &Rc<Stacks>,
        store: &Rc<Store>,
    ) -> Self {
        Self {
            host: host.clone(),
            probes: planner.probes.clone(),
            planner: planner.clone(),
            stacks: stacks.clone(),
            store: store.clone(),
            installer: RefCell::default(),
            call_keeper: OnceCell::new(),
            unreturned: OnceCell::new(),
            warned: RefCell::default(),
        }
    }

    pub fn stats(&self, probe: &Probe) -> ProbeStats {
        probe.stats(self.installer.borrow().missed(probe))
    }

    /// Ends a probe at the instant of the running event, or else now.
    pub fn detach(&self, probe: &Probe) {
        if !probe.is_live() {
            return;
        }
        self.unreturned.get().inspect(|it| it.unwatch(probe));
        self.installer.borrow().silence(probe);
        if let Some(runtime) = self.host.runtime_if_made() {
            runtime.quiesce();
        }
        probe.ended_at.set(Some(match self.host.event() {
            // Another thread's event may come later in the queue, though its time is earlier.
            Some(event) if event.header.declaration == probe.id => 0,
            Some(event) => event.header.nsecs,
            None => monotonic_nsecs(),
        }));
        self.probes.note_change();
    }

    /// Attaches, detaches and recompiles as needed. A probe that cannot be attached is dropped, the
    /// others stay, and the first error is returned.
    pub fn apply(&self, lua: &Lua) -> Result<()> {
        let mut outcome = Ok(());
        while let Err(failure) = self.try_apply(lua) {
            outcome = outcome.and(self.recover(failure));
        }
        self.store.follow_plans(lua);
        self.probes.settle();
        outcome
    }

    /// Takes a step after which the same failure cannot come again.
    fn recover(&self, failure: Failure) -> Result<()> {
        let Failure {
            error,
            mut culprits,
            is_rejection,
        } = failure;
        let can_move =
            |probe: &&Rc<Probe>| is_rejection && probe.placement.get() == Placement::Auto;
        if let Some(probe) = culprits.iter().find(can_move) {
            self.host
                .notices
                .warn(format!("{} runs in Lua, because {error}", probe.label()));
            probe.placement.set(Placement::Lua);
            return Ok(());
        }
        if culprits.iter().any(|probe| !probe.is_settled.get()) {
            culprits.retain(|probe| !probe.is_settled.get());
        }
        culprits.iter().for_each(|probe| self.probes.reject(probe));
        let message = format!("{}: {error}", culprits[0].label());
        if error.kind() == ErrorKind::Interrupted {
            self.host.notices.warn(message);
            return Ok(());
        }
        Err(Error::new(error.kind(), message))
    }

    fn try_apply(&self, lua: &Lua) -> Result<(), Failure> {
        let mut planned = Vec::new();
        let mut plans = self.planner.plan(lua).into_iter();
        while let Some((probe, plan)) = plans.next() {
            match plan {
                Ok(plan) => planned.push((probe, plan)),
                Err(error)
                    if probe.is_settled.get() && probe.placement.get() == Placement::Kernel =>
                {
                    self.host
                        .notices
                        .warn(format!("{} has left the kernel: {error}", probe.label()));
                    probe.placement.set(Placement::Auto);
                    return self.try_apply(lua);
                }
                Err(error) => {
                    // All that pass a limit go at once, as each failure has the rest planned again.
                    let is_past_limit = |error: &Error| error.kind() == ErrorKind::Limit;
                    let others = plans.filter(|(_, plan)| plan.as_ref().is_err_and(is_past_limit));
                    let others = others.map(|(probe, _)| probe);
                    return Err(Failure {
                        error,
                        culprits: std::iter::once(probe).chain(others).collect(),
                        is_rejection: false,
                    });
                }
            }
        }
        if planned.is_empty() {
            self.close();
            return Ok(());
        }
        let culprits: Vec<_> = planned.iter().map(|(probe, _)| probe.clone()).collect();
        let fail = |error| Failure {
            error,
            culprits: culprits.clone(),
            is_rejection: false,
        };
        let runtime = self.host.runtime().map_err(fail)?;
        compile::commit(lua, planned.iter().map(|(_, plan)| plan))
            .map_err(|error| fail(error.into()))?;
        let mut wanted = Vec::new();
        let taken = detours::choose(&planned);
        for ((probe, plan), taken) in planned.into_iter().zip(taken) {
            wanted.extend(self.prepare(&probe, &plan, &taken).map_err(fail)?);
            probe.plan.replace(Some(plan));
        }
        let name_id = &|name: &str| self.store.string_id(name.as_bytes());
        let context = Context {
            runtime: &runtime,
            notices: &self.host.notices,
            name_id,
            shows_verifier_log: self.host.shows_verifier_log,
            is_cancelled: &self.host.is_cancelled,
        };
        let unreturned = self.unreturned.get();
        unreturned.inspect(|it| it.unwatch_changed());
        self.installer.borrow_mut().sync(wanted, &context)?;
        unreturned
            .filter(|_| self.cutoff().time().is_none())
            .inspect(|it| it.watch(&culprits));
        Ok(())
    }

    /// Starts what the probe's action relies on, and gives its share of each class of points.
    fn prepare(
        &self,
        probe: &Rc<Probe>,
        plan: &Plan,
        detours: &[Arc<Detour>],
    ) -> Result<Vec<Member>> {
        (probe.sites.borrow_mut()).set_timing(plan.times_syscalls());
        (probe.sites.borrow_mut()).merge_views_of_one_file(&self.host)?;
        let (sites, scope) = (probe.sites.borrow(), probe.declaration.scope);
        for warning in &plan.warnings {
            if self.warned.borrow_mut().insert(warning.clone()) {
                self.host.notices.warn(warning);
            }
        }
        if plan.reads_user_memory || plan.walks_user_stacks() {
            for class in sites.classes() {
                if let Some(hazard) =
                    tracelua_probes::features::check_user_reads(&self.host.settings, class)?
                {
                    self.host.notices.warn(hazard);
                }
            }
        }
        if plan.walks_user_stacks() {
            self.stacks.start_walking(scope)?;
        } else if plan.uses_stacks || sites.open_ended {
            self.stacks.start(scope)?;
        }
        if plan.uses_stacks {
            sites.introduce_to(&self.stacks);
        }
        if probe.pairs_calls() && self.call_keeper.get().is_none() {
            let runtime = self.host.runtime()?;
            let keeper = user::CallKeeper::start(&runtime)?;
            let _ = self.unreturned.set(Unreturned::start(&runtime)?);
            let _ = self.call_keeper.set(keeper);
        }
        let counters = probe.reserve_counters(&self.host)?;
        let action = Action {
            declaration: probe.id,
            counters: counters.index(),
            scope,
            is_return: sites.have_roles(),
            body: plan.code.clone(),
        };
        let member = |class| Member {
            probe: probe.clone(),
            class,
            action: action.clone(),
            sleepable: plan.reads_user_memory && matches!(class, Class::Uprobe | Class::Syscall),
            uses_registers: plan.uses_registers,
            detours: detours.to_vec(),
            points: sites
                .of_class(class)
                .map(|site| site.point.clone())
                .collect(),
        };
        Ok(sites.classes().into_iter().map(member).collect())
    }

    /// Forgets the unfinished calls of processes that have ended.
    pub fn sweep_calls(&self) {
        self.unreturned.get().inspect(|it| it.sweep());
        if let Some(keeper) = self.call_keeper.get() {
            keeper.sweep();
        }
    }

    /// Stops every action in the kernel, and starts to detach.
    pub fn close(&self) {
        if let Some(runtime) = self.host.runtime_if_made() {
            Unreturned::switch_off(runtime);
            self.installer.borrow_mut().close(runtime);
        }
        for remark in self
            .unreturned
            .get()
            .into_iter()
            .flat_map(Unreturned::finish)
        {
            self.host.notices.send(Notice::Remark(remark));
        }
    }

    pub fn cutoff(&self) -> Cutoff {
        self.installer.borrow().cutoff.clone()
    }

    pub fn wait_until_detached(&self) {
        self.installer.borrow_mut().wait_until_detached();
    }
}
