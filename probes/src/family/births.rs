//! Waits out the forks that are under way.
//!
//! A new task inherits perf events early in its fork, and shows up only at the end. So one that is
//! being born when its parent gets an event has none, and no list has it yet.

use std::thread;
use std::time::{Duration, Instant};

use crate::tasks::stat_field;
use crate::wait::wait_for_stalled_cpus;

/// A busy thread cannot be told from a forking one, so the wait needs an end.
const LONGEST_FORK: Duration = Duration::from_millis(20);
const PAUSE: Duration = Duration::from_micros(500);

/// Returns at once if all these threads are asleep.
pub(crate) fn wait_for_births(tids: impl IntoIterator<Item = u32>) {
    // SAFETY: takes no argument.
    let own_tid = unsafe { libc::gettid() } as u32;
    let mut parents: Vec<u32> = tids.into_iter().filter(|&tid| tid != own_tid).collect();
    let start = Instant::now();
    loop {
        parents.retain(|&tid| may_be_forking(tid));
        if parents.is_empty() {
            return;
        }
        if start.elapsed() > LONGEST_FORK {
            return wait_for_stalled_cpus();
        }
        thread::sleep(PAUSE);
    }
}

/// Within a fork, a thread runs or sleeps uninterruptibly.
fn may_be_forking(tid: u32) -> bool {
    const STATE: usize = 3;
    let state = stat_field(&format!("/proc/{tid}/task/{tid}"), STATE);
    matches!(state, Some('R' | 'D'))
}
