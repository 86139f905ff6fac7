//! The processes that come into a cgroup from outside, which `bpf/cgroups.h` notes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Roll;
use crate::abi::{FAMILY_NEWCOMERS_WORD, MapName};
use crate::{Result, Runtime};

pub struct Newcomers {
    runtime: Arc<Runtime>,
    roll: Roll,
    /// The kernel's count of them, at the last look.
    count: u64,
}

impl Newcomers {
    pub fn of(runtime: &Arc<Runtime>) -> Result<Self> {
        Ok(Self {
            runtime: runtime.clone(),
            roll: Roll::of(runtime)?,
            count: 0,
        })
    }

    pub fn roll(&self) -> &Roll {
        &self.roll
    }

    /// Those since the last call. If there were too many to note, all of the cgroup's processes.
    pub fn take(&mut self) -> Vec<u32> {
        let count = self.roll.0.words()[FAMILY_NEWCOMERS_WORD].load(Ordering::SeqCst);
        let mut pids = Vec::new();
        if std::mem::replace(&mut self.count, count) == count {
            return pids;
        }
        let map = self.runtime.map(MapName::Newcomers);
        let outcome = map.drain(|pid, _| pids.push(bytemuck::pod_read_unaligned(pid)));
        let is_whole = outcome.is_ok() && pids.len() < map.max_entries() as usize;
        match self.runtime.cgroup() {
            Some(cgroup) if !is_whole => cgroup.processes(),
            _ => pids,
        }
    }
}
