//! Keeps track of the target's threads and descendants, with `bpf/family.h`, or of a cgroup's
//! tasks, with `bpf/cgroups.h`.

mod births;
mod newcomers;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::abi::{FAMILY_BIRTHS_WORD, FAMILY_HELD_WORD, MapName, ProgramName};
use crate::cgroup::Cgroup;
use crate::sys;
use crate::tasks::{parent_of, processes, threads};
use crate::{Error, Result, Runtime, Shared, features};
pub(crate) use births::wait_for_births;
pub use newcomers::Newcomers;

/// A search may find only one more generation, so this is also the deepest tree of processes.
const MAX_SEARCHES: usize = 1024;
/// A process that was gone before it could be read may have been a member.
const SEARCHES_FOR_THE_VANISHED: usize = 16;

/// While it lives, the kernel adds each new task of the target to the roll.
pub struct Family {
    roll: Roll,
    _links: Vec<OwnedFd>,
}

impl Family {
    /// With `from_exec`, the process is a held command: it has no relatives, and counts only from
    /// its exec on.
    pub fn track(runtime: &Arc<Runtime>, pid: u32, from_exec: bool) -> Result<Self> {
        let _links = vec![link(runtime, ProgramName::FamilyGrows, "task_newtask")?];
        let roll = Roll::of(runtime)?;
        if from_exec {
            roll.0.words()[FAMILY_HELD_WORD].store(pid.into(), Ordering::SeqCst);
            roll.add(pid);
        } else {
            roll.add_with_relatives(pid)?;
        }
        Ok(Self { roll, _links })
    }

    /// The kernel also takes those that leave off the roll.
    pub fn track_cgroup(runtime: &Arc<Runtime>, cgroup: &Cgroup) -> Result<Self> {
        require_own_proc()?;
        let _links = vec![
            link(runtime, ProgramName::CgroupGrows, "task_newtask")?,
            link(runtime, ProgramName::CgroupMoves, "cgroup_attach_task")?,
        ];
        let roll = Roll::of(runtime)?;
        for tid in cgroup.processes().into_iter().flat_map(threads) {
            roll.add(tid);
        }
        Ok(Self { roll, _links })
    }

    pub fn contains(&self, tid: u32) -> bool {
        self.roll.contains(tid)
    }
}

fn link(runtime: &Runtime, name: ProgramName, tracepoint: &str) -> Result<OwnedFd> {
    let program = runtime.load_support(name).map_err(features::blame)?;
    let link = sys::bpf::link_raw(program.as_fd(), Some(tracepoint));
    link.map_err(|error| features::refusal("follow the target's forks", error))
}

fn require_own_proc() -> Result<()> {
    let own_pid = std::process::id().to_string();
    if fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() != &*own_pid) {
        let cure = "mount one for this namespace, as unshare --mount-proc does";
        return Err(Error::Target(format!(
            "/proc belongs to another pid namespace; {cure}"
        )));
    }
    Ok(())
}

/// The ids of the target's tasks. One that has exited stays until its id is used again.
pub struct Roll(Shared);

impl Roll {
    pub fn of(runtime: &Runtime) -> Result<Self> {
        runtime.map(MapName::Family).mmap().map(Self)
    }

    pub fn contains(&self, tid: u32) -> bool {
        let word = self.0.words()[..FAMILY_HELD_WORD].get(tid as usize / 64);
        word.is_some_and(|word| word.load(Ordering::Relaxed) >> (tid % 64) & 1 == 1)
    }

    /// How many threads and processes the target has made since it was first tracked.
    pub(crate) fn births(&self) -> u64 {
        self.0.words()[FAMILY_BIRTHS_WORD].load(Ordering::Relaxed)
    }

    pub fn tids(&self) -> Vec<u32> {
        let mut tids = Vec::new();
        for (index, word) in self.0.words()[..FAMILY_HELD_WORD].iter().enumerate() {
            let mut bits = word.load(Ordering::Relaxed);
            while bits != 0 {
                tids.push(index as u32 * 64 + bits.trailing_zeros());
                bits &= bits - 1;
            }
        }
        tids
    }

    /// Whether it was missing.
    fn add(&self, tid: u32) -> bool {
        let bit = 1 << (tid % 64);
        let word = self.0.words()[..FAMILY_HELD_WORD].get(tid as usize / 64);
        word.is_some_and(|word| word.fetch_or(bit, Ordering::SeqCst) & bit == 0)
    }

    /// The kernel adds the children of a process from the moment that it is on the roll, so a
    /// search that finds nothing new has missed nothing.
    fn add_with_relatives(&self, root: u32) -> Result<()> {
        let own_pid = std::process::id();
        require_own_proc()?;
        self.add(root);
        let mut outsiders = HashMap::new();
        for search in 1..=MAX_SEARCHES {
            let (mut grew, mut vanished) = (false, false);
            let pids: BTreeSet<u32> = processes().into_iter().collect();
            // A process whose parent has gone has a new one, which may be a member.
            outsiders.retain(|_, parent| pids.contains(parent));
            // The newest first, as they may be gone soon, leaving children that are not listed.
            for pid in pids.into_iter().rev() {
                let parent = outsiders.remove(&pid).or_else(|| parent_of(pid));
                // A tracer that was started from its target is no part of it.
                let is_child = pid != own_pid && parent.is_some_and(|it| self.contains(it));
                if is_child || self.contains(pid) {
                    grew |= self.add(pid);
                    grew |= threads(pid)
                        .into_iter()
                        .filter(|&tid| self.add(tid))
                        .count()
                        > 0;
                } else if let Some(parent) = parent {
                    outsiders.insert(pid, parent);
                } else {
                    vanished = true;
                }
            }
            if !grew && (!vanished || search >= SEARCHES_FOR_THE_VANISHED) {
                break;
            }
        }
        Ok(())
    }
}
