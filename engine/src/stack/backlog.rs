//! Snapshots that have left the ring and wait for their walk.
//!
//! The newest goes first, because it shows which rules the kernel lacks now. In the order of
//! arrival, a hot probe would keep sending snapshots for as long as any were waiting.

use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tracelua_probes::abi::StackSnapshot;

use super::finisher::Finisher;
use super::lock;
use super::pieces::StackCopy;
use super::trace::Words;
use crate::language::Instances;
use crate::space::Space;

/// Beyond this the ring is left to fill, and the kernel counts what it loses.
const MOST_BYTES: usize = 64 << 20;
/// About what a job keeps of a space that has changed since.
const SPACE_BYTES: usize = 1024;

/// All that a walk needs.
pub(super) struct Job {
    pub snapshot: StackSnapshot,
    /// A caller's stack pointer, and the return address that a trampoline replaced there.
    pub hijacks: Vec<[u64; 2]>,
    pub stack: StackCopy,
    pub space: Space,
    pub languages: Instances,
    /// The Python frames that the kernel has walked.
    pub python: Words,
}

pub(super) struct Backlog {
    /// Held from before a job is taken, so that a job is always either waiting or done.
    finisher: Mutex<Finisher>,
    queue: Mutex<Queue>,
    has_work: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: FxHashMap<u64, Box<Job>>,
    /// The ids in order of arrival, some of which are done.
    order: Vec<u64>,
    bytes: usize,
    is_closed: bool,
}

impl Job {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.stack.bytes + self.python.bytes() + SPACE_BYTES
    }
}

impl Queue {
    fn take(&mut self, id: u64) -> Option<Box<Job>> {
        self.jobs
            .remove(&id)
            .inspect(|job| self.bytes -= job.bytes())
    }

    fn take_newest(&mut self) -> Option<Box<Job>> {
        loop {
            let id = self.order.pop()?;
            if let Some(job) = self.take(id) {
                return Some(job);
            }
        }
    }
}

impl Backlog {
    pub fn new(finisher: Finisher) -> Self {
        Self {
            finisher: Mutex::new(finisher),
            queue: Mutex::default(),
            has_work: Condvar::new(),
        }
    }

    pub fn push(&self, job: Job) {
        let mut queue = lock(&self.queue);
        queue.bytes += job.bytes();
        queue.order.push(job.snapshot.id);
        queue.jobs.insert(job.snapshot.id, Box::new(job));
        let (is_first, is_full) = (queue.order.len() == 1, queue.bytes > MOST_BYTES);
        drop(queue);
        if is_full {
            self.finish_newest();
        } else if is_first {
            self.has_work.notify_one();
        }
    }

    /// Says whether there was one.
    pub fn finish_newest(&self) -> bool {
        self.finish_one(Queue::take_newest)
    }

    /// Returns once this snapshot is walked, if it was pushed.
    pub fn finish(&self, id: u64) {
        self.finish_one(|queue| queue.take(id));
    }

    /// Waits for a job, for a while. Says whether more may come.
    pub fn wait(&self, timeout: Duration) -> bool {
        let is_idle = |queue: &mut Queue| queue.order.is_empty() && !queue.is_closed;
        let queue = self
            .has_work
            .wait_timeout_while(lock(&self.queue), timeout, is_idle);
        queue.is_ok_and(|(queue, _)| !queue.is_closed)
    }

    /// No walk is under way while this is held.
    pub fn finisher(&self) -> MutexGuard<'_, Finisher> {
        lock(&self.finisher)
    }

    pub fn close(&self) {
        lock(&self.queue).is_closed = true;
        self.has_work.notify_one();
    }

    fn finish_one(&self, choose: impl FnOnce(&mut Queue) -> Option<Box<Job>>) -> bool {
        let mut finisher = lock(&self.finisher);
        let job = choose(&mut lock(&self.queue));
        job.map(|job| finisher.finish(*job)).is_some()
    }
}
