//! The files of a cgroup, whose processes may each have another root and another program.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use tracelua_probes::TargetInfo;
use tracelua_probes::cgroup::Cgroup;

use super::launch::Launch;
use super::{Files, distinct, process};
use crate::binary::Binary;
use crate::error::{Error, ErrorKind, Result};

impl Files {
    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.target.as_ref()?.cgroup.as_deref()
    }

    /// How many of the loaded files, from the first, are programs that a bare name means.
    pub fn program_count(&self) -> usize {
        self.cgroup().map_or(1, |_| self.programs_of_cgroup().len())
    }

    pub(super) fn programs_of_cgroup(&self) -> &[Arc<Binary>] {
        self.programs.get_or_init(|| {
            let program = |pid| {
                let member = TargetInfo::of_process(pid);
                Launch::of(self.binaries.clone(), Some(&member))
                    .program?
                    .ok()
            };
            let members = self.one_process_for_each(|thread| identity(thread, "exe"));
            distinct(members.into_iter().filter_map(program).collect())
        })
    }

    /// What `find` gives in any of the cgroup's roots. It fails only if it fails in each.
    pub(super) fn in_each_root(
        &self,
        find: impl Fn(&Self) -> Result<Vec<Arc<Binary>>>,
    ) -> Result<Vec<Arc<Binary>>> {
        let mut outcome = find(self);
        let view = |thread| {
            let mounts = fs::read_link(format!("/proc/{thread}/ns/mnt")).ok();
            (identity(thread, "root"), mounts)
        };
        for pid in self.one_process_for_each(view).into_iter().skip(1) {
            let target = self.target.clone().map(|it| TargetInfo { pid, ..it });
            let theirs = Self {
                mapped: OnceCell::from(self.mapped().to_vec()),
                programs: OnceCell::from(self.programs_of_cgroup().to_vec()),
                ..Self::seen_by_first(self.binaries.clone(), target)
            };
            if let Ok(found) = find(&theirs) {
                outcome = Ok([outcome.unwrap_or_default(), found].concat());
            }
        }
        outcome
    }

    /// The oldest of the cgroup's processes for each value of `key`, which is given a thread.
    fn one_process_for_each<K: Eq + std::hash::Hash>(&self, key: impl Fn(u32) -> K) -> Vec<u32> {
        let mut pids = self
            .cgroup()
            .map_or(Vec::new(), Cgroup::programs_oldest_first);
        let mut seen = HashSet::new();
        pids.retain(|&pid| seen.insert(key(process::live_thread(pid))));
        pids
    }

    /// Fails if the cgroup has processes, but none in our pid namespace.
    pub(super) fn require_sight_of_cgroup(&self) -> Result<()> {
        match self.cgroup() {
            Some(cgroup) if self.program.is_none() && cgroup.has_hidden_processes() => {
                Err(Error::new(
                    ErrorKind::Target,
                    "the target's processes are outside tracelua's pid namespace, so their files \
                     cannot be found; give tracelua the host's pid namespace",
                ))
            }
            _ => Ok(()),
        }
    }
}

fn identity(thread: u32, link: &str) -> Option<(u64, u64)> {
    let file = fs::metadata(format!("/proc/{thread}/{link}")).ok()?;
    Some((file.dev(), file.ino()))
}
