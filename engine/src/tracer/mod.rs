//! The tracer that a host builds and runs.

mod builder;
mod deliver;
mod environment;
mod exit;
mod extend;
mod families;
mod files;
mod garbage;
mod guests;
mod hazards;
mod inbox;
mod overhead;
mod parts;
mod prompt;
mod run;
mod stopper;
mod target;

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use mlua::{Function, Lua, MultiValue};
use tracelua_probes::{Muted, Timer, Waiter};

pub use builder::Builder;
pub use families::{annotations, reference};
pub use prompt::Completion;
pub use run::{Ending, Summary};

use crate::captured::CapturedMemory;
use crate::declared::{Attacher, Costs, Planner, ProbeStats, Probes, Resolvers};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::host::Host;
use crate::lua::{self, Patience, Watchdog};
use crate::output::Snapshot;
use crate::stack::Stacks;
use crate::store::Store;
use hazards::Hazards;
use inbox::Inbox;
use overhead::Overhead;
use stopper::Stopper;
use target::Target;

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// Declarations wait.
    Loading,
    /// Declarations are attached as they come, and a command is still held.
    Attached,
    Started,
}

/// One Lua state with its probes, and at most one target.
///
/// Load scripts, then call [`run`](Self::run), or else [`start`](Self::start),
/// [`poll`](Self::poll) and [`finish`](Self::finish). Actions run on the calling thread, inside
/// those calls. Dropping a tracer detaches everything.
pub struct Tracer {
    probes: Rc<Probes>,
    resolvers: Rc<Resolvers>,
    planner: Rc<Planner>,
    attacher: Rc<Attacher>,
    costs: Rc<Costs>,
    host: Rc<Host>,
    stacks: Rc<Stacks>,
    store: Rc<Store>,
    memory: Rc<CapturedMemory>,
    watchdog: Rc<Watchdog>,
    handle: Handle,
    target: Option<Target>,
    inbox: Option<Inbox>,
    stopper: Option<Stopper>,
    hazards: Hazards,
    overhead: Overhead,
    waiter: Waiter,
    timer: Timer,
    phase: Phase,
    duration: Option<Duration>,
    /// These times are in nanoseconds on the monotonic clock, as events' times are.
    deadline: Option<u64>,
    /// Later events come after an action's `exit`, and are dropped.
    last_hit: Cell<u64>,
    next_chores: u64,
    next_sweep: u64,
    next_survey: u64,
    /// Errors outside any action, which nobody was there to return to.
    failures: u64,
    has_lost_a_guest: bool,
    ending: Option<Ending>,
    summary: Option<Summary>,
    lua: Lua,
}

impl Tracer {
    /// Starts to describe a tracer.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs a chunk of Lua. `name` stands for it in messages.
    ///
    /// If the chunk fails, what it declared before the error stays declared.
    pub fn load(&mut self, name: &str, source: impl AsRef<[u8]>) -> Result<()> {
        let chunk = lua::source::compile(&self.lua, &format!("={name}"), source.as_ref())?;
        self.catch_up();
        self.execute(&chunk).map(drop)
    }

    /// Runs a file of Lua, and has `require` look beside it.
    pub fn load_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let saved = std::fs::read(path).map_err(|error| {
            Error::file(format!(
                "cannot read the script {}: {error}",
                path.display()
            ))
        })?;
        lua::search_beside(&self.lua, path)?;
        let chunk = lua::source::compile(&self.lua, &format!("@{}", path.display()), &saved)?;
        self.catch_up();
        self.execute(&chunk).map(drop)
    }

    /// Runs a chunk with `arg` as its arguments, and attaches what it declares if that is due.
    fn execute(&mut self, chunk: &Function) -> Result<MultiValue> {
        let _muted = self.mute();
        let arguments = self
            .lua
            .globals()
            .raw_get::<Vec<mlua::Value>>("arg")
            .unwrap_or_default();
        let call = || chunk.call(MultiValue::from_vec(arguments));
        let gathering = self.host.notices.gather();
        let call = || self.watchdog.watch(Patience::Script, call);
        let results = self.store.with_variables(&self.lua, call);
        drop(gathering);
        if matches!(results, Ok(None)) {
            self.follow_exit(None);
        }
        self.handle.clear_interrupt();
        self.planner.check_assumptions(&self.lua);
        let applied = self.apply_changes();
        self.set_timer();
        results.and_then(|results| applied.map(|()| results.unwrap_or_default()))
    }

    /// Keeps the tracer's own work from the probes of a host that traces itself.
    fn mute(&self) -> Option<Muted> {
        self.host
            .runtime_if_made()
            .map(|runtime| runtime.mute_this_thread())
    }

    /// A way to stop or wake this tracer from another thread or a signal handler.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// The pid of the target's first process. Of a cgroup it is the oldest at the start, if any.
    pub fn target_pid(&self) -> Option<u32> {
        self.host.target_pid()
    }

    /// Every probe that was declared, oldest first.
    pub fn probes(&self) -> Vec<ProbeStats> {
        let _muted = self.mute();
        self.probes
            .all()
            .iter()
            .map(|probe| self.attacher.stats(probe))
            .collect()
    }

    /// The contents of the aggregation with this title, or in the global of this name.
    pub fn aggregation(&self, name: &str) -> Result<Option<Snapshot>> {
        let _muted = self.mute();
        match self.store.find(name) {
            Some(snapshot) => Ok(Some(snapshot)),
            None => Ok(self
                .store
                .snapshot_of(&self.lua, &self.lua.globals().raw_get(name)?)?),
        }
    }

    /// Says where each action would run, what it captures, and which lines keep it in Lua.
    pub fn explain(&self) -> Result<String> {
        self.planner.explain(&self.lua, &self.host.settings)
    }

    /// The probes that match a pattern such as `uprobe:libc:*alloc*`, a line each.
    pub fn list(&self, pattern: &str, with_arguments: bool) -> Result<Vec<String>> {
        self.resolvers.list(pattern, with_arguments)
    }
}

/// Readable whenever [`Tracer::poll`] has work to do.
impl AsFd for Tracer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waiter.as_fd()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let _muted = self.mute();
        self.handle.set_running_command(None);
        self.attacher.close();
        if let Some(target) = &mut self.target {
            target.let_go();
        }
        self.stopper = None;
        self.attacher.wait_until_detached();
        self.host.notices.flush();
    }
}

impl std::fmt::Debug for Tracer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Tracer");
        fields
            .field("target", &self.target_pid())
            .field("phase", &self.phase)
            .finish_non_exhaustive()
    }
}
