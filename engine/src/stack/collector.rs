//! The threads behind stacks: one empties the ring, one walks snapshots, one follows mappings.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use tracelua_probes::abi::{COLLECTION_SLOT, CodeHash, MapName, StackSnapshot};
use tracelua_probes::mappings::{self, Generations, Priority};
use tracelua_probes::{Bell, Pump, Runtime, Scope, Waiter, monotonic_nsecs};

use super::backlog::Backlog;
use super::finisher::Finisher;
use super::intake::Intake;
use super::lock;
use super::publisher::Publisher;
use super::traces::Traces;
use crate::binary::{Binaries, Binary};
use crate::budget::Resource;
use crate::error::Result;
use crate::language::{Instances, Readiness};
use crate::notice::Notices;
use crate::space::{Mapping, MappingFeed, Module, Modules, Processes, Space};

/// How often to see whether a language runtime has started.
const START_PERIOD: Duration = Duration::from_millis(10);
const TIDY_PERIOD: Duration = Duration::from_millis(500);
/// While files or mappings are running short.
const URGENT_TIDY_PERIOD: Duration = Duration::from_millis(50);

/// Locks are taken in the order of the fields, after the backlog's.
pub(super) struct Shared {
    pub binaries: Arc<Binaries>,
    notices: Notices,
    pub processes: Mutex<Processes>,
    pub feed: Mutex<Option<MappingFeed>>,
    pub modules: Mutex<Modules>,
    pub traces: Mutex<Traces>,
    /// How often code was replaced while the kernel may not have noticed.
    pub unnoticed_changes: AtomicU64,
}

impl Shared {
    pub fn new(binaries: Arc<Binaries>, notices: Notices) -> Self {
        Self {
            traces: Mutex::new(Traces::new(binaries.budget())),
            unnoticed_changes: AtomicU64::new(0),
            binaries,
            processes: Mutex::default(),
            feed: Mutex::default(),
            modules: Mutex::new(Modules::new(notices.clone())),
            notices,
        }
    }

    /// Every snapshot from before that time must have left the ring.
    pub fn processes_as_of(&self, nsecs: u64) -> MutexGuard<'_, Processes> {
        let mut processes = lock(&self.processes);
        processes.apply(self.with_feed(|feed| feed.take_until(nsecs)));
        processes
    }

    /// What code the sender of a snapshot had. `hashes` came just before it.
    pub fn space_of(&self, snapshot: &StackSnapshot, hashes: &[CodeHash]) -> Space {
        if snapshot.pid == 0 {
            self.notices.warn(
                "the stacks of processes outside tracelua's pid namespace are incomplete and have \
                 no names; give tracelua the host's pid namespace",
            );
        }
        let mut processes = self.processes_as_of(snapshot.nsecs);
        let process = processes.sender(&self.binaries, snapshot);
        process.confirm_copies(&self.binaries, &self.feed, hashes);
        let mut space = process.space.clone();
        space.perf_map_size = snapshot.perf_map_mark.checked_sub(1);
        if space.perf_map_size.is_none() || space.names.get().is_none() {
            let names = self.with_feed(|feed| feed.perf_maps.names_of(space.pid));
            names.map(|names| space.names.get_or_init(|| names));
        }
        space
    }

    /// Lets a process's runtimes read what they need. Gives the state of the least ready.
    pub fn prepare(&self, pid: u32, instances: &Instances) -> Readiness {
        let states = Vec::from_iter(instances.iter().map(|(_, it)| it.prepare()));
        if states.contains(&Readiness::Started) {
            self.with_feed(|feed| feed.languages.publish(pid));
        }
        states.into_iter().min().unwrap_or(Readiness::Settled)
    }

    /// Reads a file's unwind tables now, so that the first hit in it does not wait for them.
    pub fn preload(&self, binary: &Arc<Binary>) {
        let mut modules = lock(&self.modules);
        let module = modules
            .locate_in_file(binary, 0)
            .and_then(|it| modules.of(it).cloned());
        drop(modules);
        if let Some(Module::File(tables)) = module {
            tables.preload();
        }
    }

    pub fn with_feed<T: Default>(&self, work: impl FnOnce(&mut MappingFeed) -> T) -> T {
        lock(&self.feed).as_mut().map(work).unwrap_or_default()
    }
}

pub(super) struct Collector {
    workers: Arc<Workers>,
    threads: Vec<JoinHandle<()>>,
    scopes: Vec<Scope>,
    is_walking: bool,
}

struct Workers {
    shared: Arc<Shared>,
    runtime: Arc<Runtime>,
    pump: Pump,
    backlog: Arc<Backlog>,
    waiter: Arc<Waiter>,
    bell: Bell,
    stopping: AtomicBool,
    generations: Mutex<Option<Generations>>,
    collections: AtomicU64,
}

impl Collector {
    pub fn start(shared: &Arc<Shared>, runtime: Arc<Runtime>) -> Result<Self> {
        let backlog = Arc::new(Backlog::new(Finisher::new(shared.clone())));
        let (waiter, bell) = (Arc::new(Waiter::new()?), Bell::new()?);
        waiter.watch(bell.as_fd())?;
        let (binaries, notices) = (shared.binaries.clone(), shared.notices.clone());
        *lock(&shared.feed) = Some(MappingFeed::new(
            binaries,
            notices,
            waiter.clone(),
            runtime.clone(),
        )?);
        let mut intake = Intake::new(shared.clone(), backlog.clone());
        let mut collector = Self {
            workers: Arc::new(Workers {
                shared: shared.clone(),
                pump: Pump::spawn(&runtime, MapName::StackRing, move |record| {
                    intake.take(record)
                })?,
                runtime,
                backlog,
                waiter,
                bell,
                stopping: AtomicBool::new(false),
                generations: Mutex::default(),
                collections: AtomicU64::new(0),
            }),
            threads: Vec::new(),
            scopes: Vec::new(),
            is_walking: false,
        };
        collector.spawn("mappings", Workers::follow_mappings)?;
        collector.spawn("unwinder", Workers::walk_snapshots)?;
        Ok(collector)
    }

    pub fn watch(&mut self, scope: Scope) -> Result<()> {
        if !self.scopes.contains(&scope)
            && let Some(feed) = &mut *lock(&self.workers.shared.feed)
        {
            feed.watch(scope)?;
            self.scopes.push(scope);
        }
        Ok(())
    }

    /// Lets the kernel walk user stacks by itself, which takes a hook on every process's mappings.
    pub fn start_walking(&mut self, notices: &Notices) {
        if std::mem::replace(&mut self.is_walking, true) {
            return;
        }
        let workers = &self.workers;
        (workers.shared).with_feed(|feed| feed.perf_maps.start(workers.runtime.clone()));
        match Generations::start(&workers.runtime) {
            Ok(generations) => {
                generations.hazard().inspect(|it| notices.warn(*it));
                *lock(&workers.generations) = Some(generations);
                workers.backlog.finisher().publisher =
                    Some(Publisher::new(workers.runtime.clone()));
            }
            Err(error) => notices.warn(format!(
                "stacks will be walked in user space, which is slower: {error}"
            )),
        }
    }

    /// The first step in `collection.rs`. No stack that comes later goes through an orphan.
    pub fn begin_collection(&self) {
        let Workers {
            shared, runtime, ..
        } = &*self.workers;
        lock(&shared.modules).mark_orphans();
        self.quiesce();
        self.flush();
        let between_walks = self.workers.backlog.finisher();
        lock(&shared.traces).condemn();
        drop(between_walks);
        let number = self.workers.collections.fetch_add(1, Ordering::Relaxed) + 1;
        // An array takes any update within its bounds.
        let _ = (runtime.map(MapName::StacksSeen))
            .update(&COLLECTION_SLOT.to_ne_bytes(), &number.to_ne_bytes());
        self.quiesce();
    }

    pub fn quiesce(&self) {
        self.workers.runtime.quiesce();
    }

    pub fn withdraw_rules(&self, modules: &FxHashSet<usize>) {
        if !modules.is_empty()
            && let Some(publisher) = &mut self.workers.backlog.finisher().publisher
        {
            publisher.withdraw(modules);
        }
    }

    /// Takes in all that the kernel has sent so far.
    pub fn flush(&self) {
        self.workers.pump.flush();
    }

    /// Walks a snapshot that has been taken in, unless that is done.
    pub fn finish(&self, id: u64) {
        self.workers.backlog.finish(id);
    }

    fn spawn(&mut self, name: &str, job: fn(&Workers)) -> Result<()> {
        let (workers, (muted, is_muted)) = (self.workers.clone(), mpsc::sync_channel(1));
        let work = move || {
            let _muted = workers.runtime.mute_this_thread();
            let _ = muted.send(());
            job(&workers);
        };
        let thread = thread::Builder::new().name(name.into()).spawn(work);
        self.threads
            .push(thread.map_err(|error| tracelua_probes::Error::system("start a thread", error))?);
        // Else a host that traces itself could see the thread start.
        let _ = is_muted.recv();
        Ok(())
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.workers.stopping.store(true, Ordering::SeqCst);
        self.workers.bell.ring();
        self.workers.backlog.close();
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        self.flush();
        while self.workers.backlog.finish_newest() {}
        let shared = &self.workers.shared;
        drop(shared.processes_as_of(u64::MAX));
        *lock(&shared.feed) = None;
    }
}

impl Workers {
    fn follow_mappings(&self) {
        let (mut priority, mut pause) = (Priority::raise(), None);
        while !self.stopping.load(Ordering::SeqCst) {
            self.waiter.wait(pause);
            self.shared.with_feed(MappingFeed::collect);
            pause = self.shared.with_feed(|feed| feed.perf_maps.look());
            if self.prepare_runtimes() {
                pause = Some(pause.map_or(START_PERIOD, |it| it.min(START_PERIOD)));
            }
            priority.review();
        }
    }

    /// A JVM can be gone within a millisecond of a hit, and its code with it. So all that the first
    /// walk needs is read as it starts. Says whether one has yet to.
    fn prepare_runtimes(&self) -> bool {
        let (shared, mut is_waiting) = (&*self.shared, false);
        for (pid, instances) in shared.with_feed(|feed| feed.languages.starting()) {
            let readiness = shared.prepare(pid, &instances);
            if readiness == Readiness::Starting {
                is_waiting = true;
                continue;
            }
            shared.with_feed(|feed| feed.languages.note_started(pid));
            if readiness == Readiness::Started {
                for mapped in mappings::current_mappings(pid) {
                    let backing = Mapping::new(&shared.binaries, pid, mapped, None).backing();
                    backing.file().inspect(|it| shared.preload(it));
                }
            }
        }
        is_waiting
    }

    fn walk_snapshots(&self) {
        let (mut priority, mut tidied) = (Priority::raise(), Instant::now());
        let period = || match self.is_short() {
            true => URGENT_TIDY_PERIOD,
            false => TIDY_PERIOD,
        };
        while self.backlog.wait(period()) {
            self.backlog.finish_newest();
            if tidied.elapsed() >= period() {
                self.tidy();
                tidied = Instant::now();
            }
            priority.review();
        }
    }

    fn is_short(&self) -> bool {
        let budget = self.shared.binaries.budget();
        budget.is_short_of_files() || !budget.has_room(Resource::Mappings, 0, 50)
    }

    /// Releases what ended processes held, and what the others have unmapped.
    fn tidy(&self) {
        let dead = lock(&self.shared.processes).find_dead();
        let unchecked = lock(&self.shared.processes).take_unchecked(self.is_short());
        let unmapped: Vec<_> = unchecked.iter().filter_map(Space::unmapped).collect();
        drop(unchecked);
        let now = monotonic_nsecs();
        let was_skipped =
            (lock(&self.generations).as_mut()).is_some_and(Generations::renew_if_skipped);
        let latest = self.shared.with_feed(MappingFeed::collect);
        self.pump.flush();
        let mut processes = self.shared.processes_as_of(latest);
        processes.release(&dead, latest);
        unmapped
            .into_iter()
            .for_each(|it| processes.remove(it, now));
        self.shed_mappings(&mut processes, latest);
        if processes.take_has_replaced_code() && was_skipped {
            self.shared
                .unnoticed_changes
                .fetch_add(1, Ordering::Relaxed);
        }
        for generation in processes.take_dead_generations() {
            self.runtime
                .map(MapName::Spaces)
                .delete(&generation.to_ne_bytes());
        }
        let pids: Vec<_> = dead.iter().map(|(pid, _)| *pid).collect();
        self.shared.with_feed(|feed| feed.forget(&pids));
        self.shared.with_feed(|feed| feed.perf_maps.look());
    }

    /// Makes room at the cost of the processes that take the most.
    fn shed_mappings(&self, processes: &mut Processes, nsecs: u64) {
        let budget = self.shared.binaries.budget();
        let is_full = || !budget.has_room(Resource::Mappings, 0, 90);
        if is_full() {
            budget.refuse(Resource::Mappings);
            processes.drop_retired(u64::MAX, None);
        }
        while is_full() && processes.drop_largest(nsecs) {}
    }
}
