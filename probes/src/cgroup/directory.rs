//! One cgroup with those below it, as its directory shows them.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::hierarchy::{Hierarchy, is_unified};
use super::{cgroup_of, container_id, tree};
use crate::tasks::stat_fields;
use crate::{Error, Result};

#[derive(Debug)]
pub struct Cgroup {
    /// Stays this cgroup's even if another takes its name.
    pub(crate) directory: File,
    pub(crate) id: u64,
}

impl Cgroup {
    /// The path is that of its directory, or starts at the root of the hierarchy.
    pub fn at(path: &Path) -> Result<Self> {
        match is_unified(path) {
            true => Self::open(path),
            false => Self::open(&Hierarchy::find()?.directory(path)?),
        }
    }

    /// A unique prefix of the id will do.
    pub fn of_container(id: &str) -> Result<Self> {
        Self::open(&Hierarchy::find()?.container(id)?)
    }

    fn open(path: &Path) -> Result<Self> {
        if fs::read(path.join("cgroup.type")).is_ok_and(|it| it == b"threaded\n") {
            return Err(Error::Target(format!(
                "{} is a threaded cgroup, which holds parts of processes; give its domain above it",
                path.display()
            )));
        }
        let failed = |error| Error::system(format!("open the cgroup {}", path.display()), error);
        let directory = File::open(path).map_err(failed)?;
        let id = directory.metadata().map_err(failed)?.ino();
        Ok(Self { directory, id })
    }

    /// Where its directory is.
    pub fn path(&self) -> PathBuf {
        fs::read_link(link(&self.directory)).unwrap_or_default()
    }

    /// Whether each of its processes is in a container, as in a pod.
    pub fn has_only_containers(&self) -> bool {
        let mut paths = self.processes().into_iter().filter_map(cgroup_of);
        paths.all(|path| container_id(&path).is_some())
    }

    pub fn is_removed(&self) -> bool {
        fs::exists(link(&self.directory).join("cgroup.procs")).is_ok_and(|exists| !exists)
    }

    /// Those that our pid namespace has, but for the tracer.
    pub fn processes(&self) -> Vec<u32> {
        let mut pids = self.listed();
        pids.retain(|&pid| pid != 0 && pid != std::process::id());
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    pub fn has(&self, pid: u32) -> bool {
        self.processes().contains(&pid)
    }

    /// Whether it has any that our pid namespace lacks.
    pub fn has_hidden_processes(&self) -> bool {
        self.listed().contains(&0)
    }

    /// Without the kernel's threads.
    pub fn programs_oldest_first(&self) -> Vec<u32> {
        const FLAGS: usize = 9;
        const START_TIME: usize = 22;
        const PF_KTHREAD: u64 = 0x20_0000;
        let dated = |pid| {
            let [flags, started] = stat_fields(&format!("/proc/{pid}"), [FLAGS, START_TIME])?;
            (flags & PF_KTHREAD == 0).then_some((started, pid))
        };
        let mut processes = Vec::from_iter(self.processes().into_iter().filter_map(dated));
        processes.sort_unstable();
        processes.into_iter().map(|(_, pid)| pid).collect()
    }

    /// Of all that have ever run in it. `None` once it is removed.
    pub fn cpu_time(&self) -> Option<Duration> {
        let stat = fs::read_to_string(link(&self.directory).join("cpu.stat")).ok()?;
        let usage = stat.lines().find_map(|it| it.strip_prefix("usage_usec "))?;
        usage.parse().ok().map(Duration::from_micros)
    }

    fn listed(&self) -> Vec<u32> {
        let read = |directory: PathBuf| fs::read_to_string(directory.join("cgroup.procs")).ok();
        let lists: String = tree(&link(&self.directory)).filter_map(read).collect();
        lists.lines().filter_map(|it| it.parse().ok()).collect()
    }
}

fn link(directory: &File) -> PathBuf {
    format!("/proc/self/fd/{}", directory.as_raw_fd()).into()
}
