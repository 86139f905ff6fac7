//! Keeps track of the target's threads and descendants, with `bpf/family.h`.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::attach::sys;
use crate::{Error, Result, Runtime, Shared, features};

/// `FAMILY_HELD_WORD`.
const HELD_WORD: usize = 1 << 16;
/// Each search finds only what was born during the one before, so few are ever needed.
const MAX_SEARCHES: usize = 8;

/// While it lives, the kernel adds each new task of the target to the roll.
pub struct Family {
    roll: Roll,
    _link: OwnedFd,
}

impl Family {
    /// With `from_exec`, the process is a held command: it has no relatives, and counts only from
    /// its exec on.
    pub fn track(runtime: &Arc<Runtime>, pid: u32, from_exec: bool) -> Result<Self> {
        let program = runtime.load_support("tl_family_grows");
        let link = sys::bpf::link_raw(
            program.map_err(features::blame)?.as_fd(),
            Some("task_newtask"),
        );
        let link = link.map_err(|error| features::refusal("follow the target's forks", error))?;
        let roll = Roll::of(runtime)?;
        if from_exec {
            roll.0.words()[HELD_WORD].store(pid.into(), Ordering::SeqCst);
            roll.add(pid);
        } else {
            roll.add_with_relatives(pid)?;
        }
        Ok(Self { roll, _link: link })
    }

    pub fn contains(&self, tid: u32) -> bool {
        self.roll.contains(tid)
    }
}

/// The ids of the target's tasks. One that has exited stays until its id is used again.
pub struct Roll(Shared);

impl Roll {
    pub fn of(runtime: &Runtime) -> Result<Self> {
        runtime.map("family").mmap().map(Self)
    }

    pub fn contains(&self, tid: u32) -> bool {
        let word = self.0.words()[..HELD_WORD].get(tid as usize / 64);
        word.is_some_and(|word| word.load(Ordering::Relaxed) >> (tid % 64) & 1 == 1)
    }

    pub fn tids(&self) -> Vec<u32> {
        let mut tids = Vec::new();
        for (index, word) in self.0.words()[..HELD_WORD].iter().enumerate() {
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
        let word = self.0.words()[..HELD_WORD].get(tid as usize / 64);
        word.is_some_and(|word| word.fetch_or(bit, Ordering::SeqCst) & bit == 0)
    }

    /// The kernel adds the children of a process from the moment that it is on the roll, so a
    /// search that finds nothing new has missed nothing.
    fn add_with_relatives(&self, root: u32) -> Result<()> {
        let own_pid = std::process::id();
        if fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() != &*own_pid.to_string()) {
            let cure = "mount one for this namespace, as unshare --mount-proc does";
            return Err(Error::Target(format!(
                "/proc belongs to another pid namespace; {cure}"
            )));
        }
        self.add(root);
        for _ in 0..MAX_SEARCHES {
            let children = children_by_parent();
            let mut pending = vec![root];
            pending.extend(children.keys().filter(|&&parent| self.contains(parent)));
            let (mut seen, mut grew) = (HashSet::new(), false);
            while let Some(pid) = pending.pop() {
                if seen.insert(pid) {
                    grew |= self.add(pid);
                    for tid in threads(pid) {
                        grew |= self.add(tid);
                    }
                    // A tracer that was started from its target is no part of it.
                    let children = children.get(&pid).into_iter().flatten();
                    pending.extend(children.filter(|&&child| child != own_pid));
                }
            }
            if !grew {
                break;
            }
        }
        Ok(())
    }
}

/// The threads that a process has now.
pub(crate) fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    numbers.collect()
}

fn children_by_parent() -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in numbered_entries("/proc") {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        if let Some(parent) = parent_in_stat(&stat) {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

fn parent_in_stat(stat: &[u8]) -> Option<u32> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    fields.nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_parent() {
        assert_eq!(parent_in_stat(b"9 (a) S 1 (\xff) R 42 9 9"), Some(42));
        assert_eq!(parent_in_stat(b""), None);
    }
}
