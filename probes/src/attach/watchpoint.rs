//! Watchpoints: a debug register in each of the target's threads.
//!
//! Threads and forks inherit the event, with its address, and an exec removes it. So only a process
//! that has loaded the place anew needs events of its own.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{Job, duplicate, flavour, open_on_thread};
use crate::abi::ProgramName;
use crate::family::{Roll, wait_for_births};
use crate::mappings::start_of_stack;
use crate::sys::perf::{self, Event};
use crate::watch::{Armer, Watch};
use crate::{Error, Result, Runtime, Scope, SiteId, features, sys, tasks};

const TRIES_ON_THREADS: usize = 32;
/// A watchpoint that was just detached gives its register back in the background.
const LONGEST_WAIT_FOR_A_REGISTER: Duration = Duration::from_millis(300);
const PAUSE: Duration = Duration::from_millis(10);
/// Any address will do for an event that is never enabled.
const UNUSED_ADDRESS: u64 = 4096;

/// One loading of the place, which forks share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Loading {
    /// Differs after each exec.
    stack: u64,
    address: u64,
}

struct Armed {
    watch: Arc<Watch>,
    runtime: Arc<Runtime>,
    scope: Scope,
    program: OwnedFd,
    coverage: Mutex<Coverage>,
}

#[derive(Default)]
struct Coverage {
    /// An event serves its task's descendants too, so it is kept while any of them may live.
    events: HashMap<Loading, Vec<OwnedFd>>,
    /// What each process had at the last look.
    seen: HashMap<u32, Option<Loading>>,
    /// Holds a register until the first process has the place, so that a lack shows at once.
    reservation: Option<OwnedFd>,
}

pub(super) fn attach(job: &mut Job, site: SiteId, watch: &Arc<Watch>) -> Result<()> {
    let first = match job.scope {
        Scope::Family(root) | Scope::Process(root) => Some(root),
        Scope::Cgroup => None,
        Scope::System => {
            return Err(Error::Target(
                "a watchpoint needs a process; use -c or -p".into(),
            ));
        }
    };
    let program = job.load(flavour(ProgramName::Watchpoint, [site.into(), 0]))?;
    let armed = Arc::new(Armed {
        watch: watch.clone(),
        runtime: job.runtime.clone(),
        scope: job.scope,
        program: duplicate(&program)?,
        coverage: Mutex::default(),
    });
    if armed.arm_new_processes()?.is_empty()
        && let Some(root) = first
    {
        let reservation = open_patiently(armed.event(UNUSED_ADDRESS), root).map_err(refusal)?;
        let mut coverage = armed
            .coverage
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        coverage.reservation = reservation;
    }
    watch.add_armer(Arc::<Armed>::downgrade(&armed));
    job.attachment.keep(armed);
    Ok(())
}

impl Armer for Armed {
    /// A task that is born meanwhile may or may not have inherited an event, and with two it would
    /// count twice. So this starts over then.
    fn arm_new_processes(&self) -> Result<Vec<u32>> {
        let mut coverage = self.coverage.lock().unwrap_or_else(PoisonError::into_inner);
        // One that has left a cgroup keeps its events, and would have two if it came back.
        let earlier = HashSet::<u32>::from_iter(coverage.seen.keys().copied());
        let members = || self.members(&earlier);
        for _ in 0..TRIES_ON_THREADS {
            let now =
                HashMap::from_iter(members()?.into_iter().map(|it| (it, self.loading_in(it))));
            let new = now
                .iter()
                .filter_map(|(&pid, &loading)| Some((pid, loading?)));
            let new = Vec::from_iter(new.filter(|&(pid, it)| !coverage.has(pid, it, &now)));
            let threads = || {
                let of = |&(pid, it): &(u32, Loading)| {
                    tasks::threads(pid).into_iter().map(move |tid| (tid, it))
                };
                HashSet::<(u32, Loading)>::from_iter(new.iter().flat_map(of))
            };
            let armed = threads();
            if !armed.is_empty() {
                coverage.reservation = None;
            }
            let events = self.open_on(&armed).map_err(refusal)?;
            let has_grown = || {
                let stacks = HashSet::<u64>::from_iter(new.iter().map(|(_, it)| it.stack));
                let is_fork = |pid: &u32| {
                    !now.contains_key(pid)
                        && start_of_stack(*pid).is_some_and(|it| stacks.contains(&it))
                };
                Ok::<_, Error>(!threads().is_subset(&armed) || members()?.iter().any(is_fork))
            };
            if !armed.is_empty() {
                wait_for_births(armed.iter().map(|&(tid, _)| tid));
                if has_grown()? {
                    continue;
                }
            }
            for (loading, event) in events {
                coverage.events.entry(loading).or_default().push(event);
            }
            if !coverage.events.is_empty() {
                self.watch.note_armed();
            }
            coverage.forget_the_ended(&now, members)?;
            coverage.seen = now;
            return Ok(new.into_iter().map(|(pid, _)| pid).collect());
        }
        Err(Error::Target(
            "the target starts threads or processes too fast for all of them to be watched; \
             start it with -c"
                .into(),
        ))
    }
}

impl Armed {
    fn members(&self, earlier: &HashSet<u32>) -> Result<Vec<u32>> {
        if let Scope::Process(pid) = self.scope {
            return Ok(vec![pid]);
        }
        let (roll, mut pids) = (Roll::of(&self.runtime)?, tasks::processes());
        let has_left = |pid| self.scope == Scope::Cgroup && earlier.contains(&pid);
        pids.retain(|&pid| roll.contains(pid) || has_left(pid));
        Ok(pids)
    }

    fn loading_in(&self, pid: u32) -> Option<Loading> {
        let (stack, address) = (start_of_stack(pid)?, self.watch.address_in(pid)?);
        Some(Loading { stack, address })
    }

    fn event(&self, address: u64) -> Event {
        let watched = &self.watch.watched;
        Event::watchpoint(address, watched.size, watched.includes_reads)
    }

    fn open_on(&self, threads: &HashSet<(u32, Loading)>) -> io::Result<Vec<(Loading, OwnedFd)>> {
        sys::make_room_for_descriptors(self.runtime.settings(), threads.len());
        let mut events = Vec::new();
        for &(tid, loading) in threads {
            let has_children = !matches!(self.scope, Scope::Process(_));
            let event = self.event(loading.address).inherited(has_children);
            if let Some(event) = open_patiently(event, tid)? {
                perf::set_program(&event, self.program.as_fd())?;
                perf::enable(&event)?;
                events.push((loading, event));
            }
        }
        Ok(events)
    }
}

impl Coverage {
    /// Whether a process has events for this loading, its own or inherited.
    fn has(&self, pid: u32, loading: Loading, now: &HashMap<u32, Option<Loading>>) -> bool {
        const PARENT: usize = 4;
        const FLAGS: usize = 9;
        const FORKED_WITHOUT_EXEC: u32 = 0x40;
        if let Some(&earlier) = self.seen.get(&pid) {
            return earlier == Some(loading);
        }
        let field = |number| tasks::stat_field::<u32>(&format!("/proc/{pid}"), number);
        // Then it has loaded the file itself, perhaps where a sibling did.
        let parent_lacks_it = field(PARENT).is_some_and(|parent| {
            now.get(&parent) != Some(&Some(loading))
                && start_of_stack(parent) == Some(loading.stack)
        });
        self.events.contains_key(&loading)
            && field(FLAGS).is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
            && !parent_lacks_it
    }

    /// A process may fork and end between two looks, so the list is made again before any is dropped.
    fn forget_the_ended(
        &mut self,
        now: &HashMap<u32, Option<Loading>>,
        members: impl Fn() -> Result<Vec<u32>>,
    ) -> Result<()> {
        let loaded = HashSet::<&Loading>::from_iter(now.values().flatten());
        if self.events.keys().any(|it| !loaded.contains(it)) {
            let born = members()?.into_iter().filter(|pid| !now.contains_key(pid));
            let stacks = HashSet::<u64>::from_iter(born.filter_map(start_of_stack));
            (self.events).retain(|it, _| loaded.contains(it) || stacks.contains(&it.stack));
        }
        Ok(())
    }
}

fn open_patiently(event: Event, tid: u32) -> io::Result<Option<OwnedFd>> {
    let start = Instant::now();
    loop {
        match open_on_thread(event, tid) {
            Err(error)
                if error.raw_os_error() == Some(libc::ENOSPC)
                    && start.elapsed() < LONGEST_WAIT_FOR_A_REGISTER =>
            {
                thread::sleep(PAUSE)
            }
            outcome => return outcome,
        }
    }
}

fn refusal(error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENOSPC) => Error::Limit(
            "no debug register is free: a thread has four, for all watchpoints and debuggers, \
             and an action that is compiled again needs a second for a moment; detach a watchpoint"
                .into(),
        ),
        Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => {
            Error::Kernel("this kernel or machine offers no debug registers".into())
        }
        _ => features::refusal("set a watchpoint", error),
    }
}
