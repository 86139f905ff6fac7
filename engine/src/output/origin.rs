//! Where a snapshot's values came from.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use tracelua_probes::{TargetInfo, cgroup};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Origin {
    /// `None` if nothing was traced.
    pub subject: Option<Arc<Subject>>,
    /// If the values count samples of CPU time: the nanoseconds that each stands for.
    pub cpu_period: Option<u64>,
}

/// What a run traces. It is read at the start, since the target may be gone by the end.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Subject {
    /// For people to read: the target's command line, if it has one.
    pub description: Vec<u8>,
    pub pid: Option<u32>,
    pub program: Option<PathBuf>,
    pub container: Option<String>,
}

impl Subject {
    pub fn of(target: Option<&TargetInfo>) -> Self {
        let Some(target) = target else {
            return Self {
                description: format!("traced on {}", host_name()).into(),
                ..Self::default()
            };
        };
        if let Some(path) = target.cgroup.as_ref().map(|it| it.path()) {
            let path = path.to_string_lossy();
            let container = cgroup::container_id(&path);
            let description = container.map(|id| format!("container {id}"));
            return Self {
                description: description.unwrap_or_else(|| path.to_string()).into(),
                container: container.map(String::from),
                ..Self::default()
            };
        }
        let pid = target.pid;
        let (description, program) = match &target.command {
            Some(command) => {
                let words = Vec::from_iter(command.words.iter().map(|word| word.as_bytes()));
                (words.join(&b' '), fs::canonicalize(&command.path))
            }
            None => {
                let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
                let words = Vec::from_iter(words.split(|&byte| byte == 0));
                let line = words.join(&b' ').trim_ascii_end().into();
                (line, fs::read_link(format!("/proc/{pid}/exe")))
            }
        };
        Self {
            description,
            pid: Some(pid),
            program: program.ok(),
            container: container_of(pid),
        }
    }
}

pub(super) fn container_of(pid: u32) -> Option<String> {
    cgroup::container_id(&cgroup::cgroup_of(pid)?).map(String::from)
}

pub(super) fn host_name() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    name.trim_end().into()
}
