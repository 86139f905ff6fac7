//! Cgroups of the unified hierarchy (v2), and the containers that their paths name.

mod directory;
mod hierarchy;

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

pub use directory::Cgroup;

const ID_LENGTH: usize = 64;

/// The id of the innermost container that a cgroup lies in.
pub fn container_id(cgroup_path: &str) -> Option<&str> {
    cgroup_path.rsplit('/').find_map(id_in_name)
}

/// Runtimes name a container's cgroup `ID`, `RUNTIME-ID`, `RUNTIME-ID.scope` or `SLICE:RUNTIME:ID`.
/// CRI-O and Podman name the cgroup of conmon, which watches the container from outside, in the same way.
/// `bpf/cgroup_names.h` has this rule too.
fn id_in_name(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
    let is_id = id.len() == ID_LENGTH && id.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    (is_id && !runtime.ends_with("conmon")).then_some(id)
}

/// The path of a process's cgroup, from the root of the caller's cgroup namespace.
pub fn cgroup_of(pid: u32) -> Option<String> {
    let listed = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let listed = String::from_utf8_lossy(&listed);
    let path = listed.lines().find_map(|line| line.strip_prefix("0::"))?;
    Some(path.strip_suffix(" (deleted)").unwrap_or(path).to_owned())
}

/// Whether v2 has never been mounted, so that every task is in its root.
pub fn is_v2_unused() -> bool {
    let listed = fs::read_to_string("/proc/self/cgroup");
    listed.is_ok_and(|it| !it.lines().any(|line| line.starts_with("0::")))
}

/// A cgroup's directory, then those below it, the highest first.
fn tree(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut waiting = VecDeque::from([top.to_owned()]);
    std::iter::from_fn(move || {
        let directory = waiting.pop_front()?;
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let below = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        waiting.extend(below.map(|it| it.path()));
        Some(directory)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_come_from_the_paths_of_each_runtime_and_driver() {
        let (id, outer) = ("0123456789abcdef".repeat(4), "f".repeat(64));
        let id_in = |path: &str| {
            let path = path.replace("ID", &id).replace("OUTER", &outer);
            container_id(&path).map(str::to_owned)
        };
        for path in [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/kubepods/burstable/pod1b4e28ba-2fa1-11d2-883f-0016d3cca427/ID",
            "/kubepods.slice/kubepods-pod1b4e28ba_2fa1.slice/cri-containerd-ID.scope",
            "/system.slice/containerd.service/kubepods-pod1b4e.slice:cri-containerd:ID",
            "/kubepods.slice/crio-ID.scope/container",
            "/kubepods/besteffort/pod1b4e/crio-ID",
            "/machine.slice/libpod-ID.scope/container",
            "/libpod_parent/libpod-ID",
            "/docker/OUTER/kubelet/ID/init.scope",
            "/../docker-ID.scope",
        ] {
            assert_eq!(id_in(path).as_ref(), Some(&id), "{path}");
        }
        for path in [
            "/",
            "/system.slice/docker.service",
            "/machine.slice/libpod-conmon-ID.scope",
            "/kubepods/pod1b4e/crio-conmon-ID",
            "/system.slice/var-lib-docker-containers-ID-mounts-shm.mount",
            "/docker/ID0",
            "/docker/xID",
        ] {
            assert_eq!(id_in(path), None, "{path}");
        }
    }
}
