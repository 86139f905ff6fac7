//! The one description of the processes that are traced.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::cgroup::Cgroup;
use crate::{Scope, tasks};

#[derive(Clone, Debug)]
pub struct TargetInfo {
    /// The first process. Of a cgroup it is the oldest at the start, or 0 if there was none.
    pub pid: u32,
    /// Set if the tracer starts the target, which may not have run yet.
    pub command: Option<CommandInfo>,
    pub cgroup: Option<Arc<Cgroup>>,
}

impl TargetInfo {
    pub fn of_process(pid: u32) -> Self {
        Self {
            pid,
            command: None,
            cgroup: None,
        }
    }

    pub fn of_cgroup(cgroup: Arc<Cgroup>) -> Self {
        Self {
            pid: cgroup.programs_oldest_first().first().copied().unwrap_or(0),
            command: None,
            cgroup: Some(cgroup),
        }
    }

    pub fn scope(&self) -> Scope {
        match self.cgroup {
            Some(_) => Scope::Cgroup,
            None => Scope::Family(self.pid),
        }
    }

    /// As the kernel's files list them now, so without a family's orphans.
    pub fn processes(&self) -> Vec<u32> {
        match &self.cgroup {
            Some(cgroup) => cgroup.processes(),
            None => tasks::family(self.pid),
        }
    }
}

#[derive(Clone, Debug)]
pub struct CommandInfo {
    pub path: PathBuf,
    /// Its name and its arguments.
    pub words: Vec<OsString>,
    /// Its whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
}
