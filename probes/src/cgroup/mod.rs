//! Cgroups of the unified hierarchy (v2), and the containers that their paths name.

const ID_LENGTH: usize = 64;

/// The id of the innermost container that a cgroup lies in.
pub fn container_id(cgroup_path: &str) -> Option<&str> {
    cgroup_path.rsplit('/').find_map(id_in_name)
}

/// Runtimes name a container's cgroup `ID`, `RUNTIME-ID`, `RUNTIME-ID.scope` or `SLICE:RUNTIME:ID`.
/// CRI-O and Podman name the cgroup of conmon, which watches the container from outside, in the same way.
fn id_in_name(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
    let is_id = id.len() == ID_LENGTH && id.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    (is_id && !runtime.ends_with("conmon")).then_some(id)
}

/// The path of a process's cgroup, from the root of the caller's cgroup namespace.
pub fn cgroup_of(pid: u32) -> Option<String> {
    let listed = std::fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let listed = String::from_utf8_lossy(&listed);
    let path = listed.lines().find_map(|line| line.strip_prefix("0::"))?;
    Some(path.strip_suffix(" (deleted)").unwrap_or(path).to_owned())
}
