//! The two threads behind stacks: one reads the stack ring, and one follows mappings.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracelua_probes::mappings::Generations;
use tracelua_probes::{Bell, Pump, Runtime, Scope, Waiter};

use super::finisher::Finisher;
use super::lock;
use super::publisher::Publisher;
use super::trace::Traces;
use crate::binary::Binaries;
use crate::error::Result;
use crate::notice::Notices;
use crate::space::{Feed, Modules, Processes};

const TIDY_PERIOD: Duration = Duration::from_millis(500);

/// Locks are taken in the order of the fields, after the pump's.
pub(super) struct Shared {
    pub binaries: Arc<Binaries>,
    pub processes: Mutex<Processes>,
    pub feed: Mutex<Option<Feed>>,
    pub modules: Mutex<Modules>,
    pub traces: Mutex<Traces>,
}

impl Shared {
    pub fn new(binaries: Arc<Binaries>, notices: Notices) -> Self {
        Self {
            binaries,
            processes: Mutex::default(),
            feed: Mutex::default(),
            modules: Mutex::new(Modules::new(notices)),
            traces: Mutex::default(),
        }
    }

    /// Every snapshot from before that time must have been walked.
    pub fn processes_as_of(&self, nsecs: u64) -> MutexGuard<'_, Processes> {
        let mut processes = lock(&self.processes);
        processes.apply(self.with_feed(|feed| feed.take_until(nsecs)));
        processes
    }

    pub fn with_feed<T: Default>(&self, work: impl FnOnce(&mut Feed) -> T) -> T {
        lock(&self.feed).as_mut().map(work).unwrap_or_default()
    }
}

pub(super) struct Collector {
    follower: Arc<Follower>,
    thread: Option<JoinHandle<()>>,
    scopes: Vec<Scope>,
    _generations: Option<Generations>,
}

struct Follower {
    shared: Arc<Shared>,
    runtime: Arc<Runtime>,
    pump: Pump,
    waiter: Arc<Waiter>,
    bell: Bell,
    stopping: AtomicBool,
}

impl Collector {
    pub fn start(shared: &Arc<Shared>, runtime: Arc<Runtime>, notices: &Notices) -> Result<Self> {
        let generations = Generations::start(&runtime).inspect_err(|error| {
            notices.warn(format!(
                "stacks will be walked in user space, which is slower: {error}"
            ));
        });
        let publisher = generations.is_ok().then(|| Publisher::new(runtime.clone()));
        let mut finisher = Finisher::new(shared.clone(), publisher);
        let (waiter, bell) = (Arc::new(Waiter::new()?), Bell::new()?);
        waiter.watch(bell.as_fd())?;
        *lock(&shared.feed) = Some(Feed::new(shared.binaries.clone(), waiter.clone())?);
        let follower = Arc::new(Follower {
            shared: shared.clone(),
            pump: Pump::spawn(&runtime, "stack_ring", move |record| {
                _ = finisher.handle(record)
            })?,
            runtime,
            waiter,
            bell,
            stopping: AtomicBool::new(false),
        });
        Ok(Self {
            thread: Some(follower.clone().spawn()?),
            follower,
            scopes: Vec::new(),
            _generations: generations.ok(),
        })
    }

    pub fn watch(&mut self, scope: Scope) -> Result<()> {
        if !self.scopes.contains(&scope)
            && let Some(feed) = &mut *lock(&self.follower.shared.feed)
        {
            feed.watch(scope)?;
            self.scopes.push(scope);
        }
        Ok(())
    }

    /// Takes in every stack that the kernel has sent so far.
    pub fn flush(&self) {
        self.follower.pump.flush();
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.follower.stopping.store(true, Ordering::Relaxed);
        self.follower.bell.ring();
        let _ = self.thread.take().map(JoinHandle::join);
        self.flush();
        let shared = &self.follower.shared;
        drop(shared.processes_as_of(u64::MAX));
        *lock(&shared.feed) = None;
    }
}

impl Follower {
    fn spawn(self: Arc<Self>) -> Result<JoinHandle<()>> {
        let (muted, is_muted) = mpsc::sync_channel(1);
        let work = move || {
            let _muted = self.runtime.mute_this_thread();
            let _ = muted.send(());
            self.run();
        };
        let thread = thread::Builder::new().name("mappings".into()).spawn(work);
        let thread =
            thread.map_err(|error| tracelua_probes::Error::system("start a thread", error))?;
        // Else a host that traces itself could see the thread start.
        let _ = is_muted.recv();
        Ok(thread)
    }

    fn run(&self) {
        let mut tidied = Instant::now();
        while !self.stopping.load(Ordering::Relaxed) {
            self.waiter.wait(Some(TIDY_PERIOD));
            self.shared.with_feed(Feed::collect);
            if tidied.elapsed() >= TIDY_PERIOD {
                self.tidy();
                tidied = Instant::now();
            }
        }
    }

    /// Releases what ended processes held.
    fn tidy(&self) {
        // A walk that is reading a large file must not hold up the opening of new ones.
        let Ok(dead) = self.shared.processes.try_lock().map(|it| it.find_dead()) else {
            return;
        };
        let latest = self.shared.with_feed(Feed::collect);
        self.pump.flush();
        let mut processes = self.shared.processes_as_of(latest);
        processes.release(&dead, latest);
        for generation in processes.take_dead_generations() {
            self.runtime.map("spaces").delete(&generation.to_ne_bytes());
        }
        let pids: Vec<_> = dead.iter().map(|(pid, _)| *pid).collect();
        self.shared.with_feed(|feed| feed.forget(&pids));
    }
}
