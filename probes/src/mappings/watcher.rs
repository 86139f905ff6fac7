//! Has the kernel report mappings, forks, execs and exits, through one perf ring for each CPU.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use libbpf_sys::{PERF_COUNT_SW_DUMMY, PERF_SAMPLE_TIME, PERF_TYPE_SOFTWARE, perf_event_attr};

use super::record::{Change, Record};
use crate::cgroup::Cgroup;
use crate::family::wait_for_births;
use crate::sys;
use crate::{Error, Result, Scope, Shared, Waiter, tasks};

const RING_SIZE: usize = 512 << 10;
/// A ring with less room than this may have turned a record away.
const LARGEST_RECORD: usize = libc::PATH_MAX as usize + 128;
/// Words of `perf_event_mmap_page`.
const DATA_HEAD: usize = 128;
const DATA_TAIL: usize = 129;
/// What an event takes in the kernel, which charges it to no cgroup.
const EVENT_SIZE: usize = 1300;
/// New threads inherit their events, so only a race needs more than a few looks.
const MOST_LOOKS: usize = 16;

pub struct Watcher {
    waiter: Arc<Waiter>,
    page_size: usize,
    cpus: usize,
    /// Whether a scope's threads may each have an event for each CPU.
    may_inherit: bool,
    rings: HashMap<usize, (OwnedFd, Shared)>,
    other_events: Vec<OwnedFd>,
    threads: HashSet<u32>,
    hears_everyone: bool,
}

impl Watcher {
    /// The waiter wakes at each record. Where inherited events would take more than
    /// `bytes_a_thread` of the kernel's memory, it listens to the whole machine instead.
    pub fn new(waiter: Arc<Waiter>, bytes_a_thread: usize) -> Result<Self> {
        let cpus = libbpf_rs::num_possible_cpus()
            .map_err(|error| Error::Kernel(format!("cannot count the CPUs: {error}")))?;
        Ok(Self {
            waiter,
            page_size: sys::page_size(),
            cpus,
            may_inherit: cpus * EVENT_SIZE <= bytes_a_thread,
            rings: HashMap::new(),
            other_events: Vec::new(),
            threads: HashSet::new(),
            hears_everyone: false,
        })
    }

    /// Reports on a scope from now on, and perhaps on other processes. Gives those that it has now.
    pub fn watch(&mut self, scope: Scope, cgroup: Option<&Cgroup>) -> Result<Vec<u32>> {
        let members = || match scope {
            Scope::System => tasks::processes(),
            Scope::Family(root) => tasks::family(root),
            Scope::Cgroup => cgroup.map_or(Vec::new(), Cgroup::processes),
            Scope::Process(pid) => vec![pid],
        };
        if matches!(scope, Scope::System | Scope::Cgroup) || !self.may_inherit {
            self.hear_everyone()?;
            return Ok(members());
        }
        // Those that may have begun a fork before they had an event.
        let mut unsettled = Vec::new();
        for _ in 0..MOST_LOOKS {
            let pids = members();
            let threads = pids.iter().flat_map(|&pid| tasks::threads(pid));
            let new: Vec<_> = threads.filter(|tid| !self.threads.contains(tid)).collect();
            if self.hears_everyone || (new.is_empty() && unsettled.is_empty()) {
                return Ok(pids);
            }
            if new.is_empty() {
                wait_for_births(unsettled.drain(..));
                continue;
            }
            if (self.threads.len() + new.len()) * self.cpus > spare_descriptors() {
                self.hear_everyone()?;
                continue;
            }
            for tid in new {
                self.open_on_each_cpu(Some(tid))?;
                self.threads.insert(tid);
                unsettled.push(tid);
            }
        }
        // The target never holds still, so some of its tasks may have no event.
        self.hear_everyone()?;
        Ok(members())
    }

    /// Takes the records that have come. Those of different CPUs are not in order.
    pub fn drain(&mut self, mut take: impl FnMut(Record)) {
        for (_, ring) in self.rings.values() {
            let (head, tail) = (&ring.words()[DATA_HEAD], &ring.words()[DATA_TAIL]);
            let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
            let (offset, length) = (start as usize % RING_SIZE, (end - start) as usize);
            let before_wrap = length.min(RING_SIZE - offset);
            // SAFETY: the kernel does not write between the tail and the head.
            let parts = unsafe {
                [
                    ring.bytes(self.page_size + offset, before_wrap),
                    ring.bytes(self.page_size, length - before_wrap),
                ]
            };
            let bytes = parts.concat();
            tail.store(end, Ordering::SeqCst);
            let was_full =
                (head.load(Ordering::SeqCst) - start) as usize > RING_SIZE - LARGEST_RECORD;

            let (mut rest, mut nsecs) = (&bytes[..], 0);
            while let Some(&[.., low, high]) = rest.first_chunk::<8>()
                && let size @ 8.. = usize::from(u16::from_ne_bytes([low, high]))
                && let Some((record, after)) = rest.split_at_checked(size)
            {
                nsecs = Record::time_of(record).unwrap_or(nsecs);
                Record::parse(record).map(&mut take);
                rest = after;
            }
            // The kernel's own notice of a loss comes only with the next record, which is too late.
            if was_full {
                let change = Change::Lost;
                take(Record {
                    nsecs,
                    pid: 0,
                    change,
                });
            }
        }
    }

    fn hear_everyone(&mut self) -> Result<()> {
        if !self.hears_everyone {
            self.open_on_each_cpu(None)?;
            self.hears_everyone = true;
        }
        Ok(())
    }

    fn open_on_each_cpu(&mut self, tid: Option<u32>) -> Result<()> {
        let failed = |error| Error::system("follow what processes map (perf_event_open)", error);
        for cpu in 0..self.cpus {
            let event = match open_event(tid, cpu) {
                // The thread has ended, or the CPU is offline.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {
                    continue;
                }
                outcome => outcome.map_err(failed)?,
            };
            match self.rings.entry(cpu) {
                Entry::Vacant(entry) => {
                    let ring = Shared::map(event.as_fd(), 0, self.page_size + RING_SIZE, true)?;
                    self.waiter.watch_edges(event.as_fd())?;
                    entry.insert((event, ring));
                }
                Entry::Occupied(entry) => {
                    sys::perf::set_output(&event, &entry.get().0).map_err(failed)?;
                    self.other_events.push(event);
                }
            }
        }
        Ok(())
    }
}

fn open_event(tid: Option<u32>, cpu: usize) -> io::Result<OwnedFd> {
    let mut attributes = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: PERF_COUNT_SW_DUMMY.into(),
        sample_type: PERF_SAMPLE_TIME.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.__bindgen_anon_2.wakeup_watermark = 1;
    attributes.set_inherit(tid.is_some().into());
    for set in [
        perf_event_attr::set_watermark,
        perf_event_attr::set_use_clockid,
        perf_event_attr::set_sample_id_all,
        perf_event_attr::set_exclude_kernel,
        perf_event_attr::set_mmap,
        perf_event_attr::set_mmap2,
        perf_event_attr::set_comm,
        perf_event_attr::set_comm_exec,
        perf_event_attr::set_task,
    ] {
        set(&mut attributes, 1);
    }
    sys::perf::open(attributes, tid.map_or(-1, |tid| tid as i32), cpu as i32)
}

/// How many events are worth opening before one for each CPU, which hears everyone, is better.
fn spare_descriptors() -> usize {
    (sys::descriptor_limit() / 4).min(8192)
}
