//! Which of the newly mapped files are a cgroup's own.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use tracelua_probes::Scope;
use tracelua_probes::family::Roll;

use super::Resolvers;
use super::late::Mapped;
use crate::binary::Binary;

const HOST_INIT: u32 = 1;

impl Resolvers {
    /// Those that concern a scope.
    ///
    /// A runtime enters a container's cgroup before it enters its root. To probe the host's C library
    /// for that would slow every process of the host.
    pub(super) fn mapped_in(&self, scope: Scope, mapped: &Mapped) -> Vec<(u32, Arc<Binary>)> {
        let mut mapped = mapped.to_vec();
        let cgroup = self.host.cgroup();
        let Some(cgroup) = cgroup.filter(|_| scope == Scope::Cgroup && !mapped.is_empty()) else {
            return mapped;
        };
        let roll = self.host.runtime_if_made().and_then(|it| Roll::of(it).ok());
        mapped.retain(|&(pid, _)| roll.as_ref().is_some_and(|roll| roll.contains(pid)));
        if mapped.iter().any(|(_, file)| is_in_root(HOST_INIT, file))
            && cgroup.has_only_containers()
            && let Some(&first) = cgroup.programs_oldest_first().first()
        {
            mapped.retain(|(_, file)| !is_in_root(HOST_INIT, file) || is_in_root(first, file));
        }
        mapped
    }
}

/// Whether the file's path leads to it in a process's root.
fn is_in_root(pid: u32, file: &Binary) -> bool {
    let identity = |it: fs::Metadata| (it.dev(), it.ino());
    let mut path = std::ffi::OsString::from(format!("/proc/{pid}/root"));
    path.push(file.path());
    let theirs = fs::metadata(path).map(identity);
    theirs.is_ok_and(|it| file.file().metadata().is_ok_and(|own| identity(own) == it))
}
