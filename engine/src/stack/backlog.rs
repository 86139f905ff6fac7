//! Snapshots that have left the ring and wait for their walk.
//!
//! A walk may have to read a large file first, and the ring must not fill meanwhile.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use tracelua_probes::mappings::abi::RECORD_SNAPSHOT;

use super::finisher::Finisher;
use super::lock;

/// Beyond this the ring is left to fill, and the kernel counts what it loses.
const MOST_BYTES: usize = 64 << 20;

pub(super) struct Backlog {
    /// Locked first, so that records are walked in order.
    finisher: Mutex<Finisher>,
    queue: Mutex<Queue>,
    has_work: Condvar,
}

#[derive(Default)]
struct Queue {
    records: Vec<Box<[u8]>>,
    bytes: usize,
    is_wanted: bool,
}

impl Backlog {
    pub fn new(finisher: Finisher) -> Self {
        Self {
            finisher: Mutex::new(finisher),
            queue: Mutex::default(),
            has_work: Condvar::new(),
        }
    }

    pub fn push(&self, record: &[u8]) {
        let mut queue = lock(&self.queue);
        queue.records.push(record.into());
        queue.bytes += record.len();
        let is_full = queue.bytes > MOST_BYTES;
        drop(queue);
        if is_full {
            self.finish();
        } else if record.starts_with(&RECORD_SNAPSHOT.to_ne_bytes()) {
            self.wake();
        }
    }

    /// Walks all that was pushed so far, on this thread.
    pub fn finish(&self) {
        let mut finisher = lock(&self.finisher);
        let queue = std::mem::take(&mut *lock(&self.queue));
        for record in queue.records {
            finisher.handle(&record);
        }
    }

    pub fn wake(&self) {
        if !std::mem::replace(&mut lock(&self.queue).is_wanted, true) {
            self.has_work.notify_one();
        }
    }

    pub fn wait(&self, timeout: Duration) {
        let queue = lock(&self.queue);
        drop(
            self.has_work
                .wait_timeout_while(queue, timeout, |queue| !queue.is_wanted),
        );
    }
}
