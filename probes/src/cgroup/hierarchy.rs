//! Finds a cgroup by its path, or by its container's id.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{id_in_name, tree};
use crate::{Error, Result};

const ROOT_ID: u64 = 1;
const IDS_SHOWN: usize = 4;
/// As `docker ps` shows an id.
const SHORT_ID_LENGTH: usize = 12;

/// The highest directory of the unified hierarchy that this process can reach.
pub(super) struct Hierarchy(PathBuf);

impl Hierarchy {
    /// In a container that shares the host's pid namespace, process 1 has all of it. Mounting it
    /// anew is no way out, as that resets the options of the host's mount.
    pub fn find() -> Result<Self> {
        let mounts = [("self", "/"), ("1", "/proc/1/root")].map(|(process, root)| {
            let table = fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
            let table = String::from_utf8_lossy(&table);
            Vec::from_iter(unified_mounts(&table).map(|it| Path::new(root).join(&it[1..])))
        });
        let mounts = mounts.into_iter().flatten().filter(|it| is_unified(it));
        mounts.map(Self).min_by_key(|it| !it.is_whole()).ok_or_else(|| {
            Error::Target(
                "cgroup v2 is not mounted, and v1 will not do; boot with \
                 systemd.unified_cgroup_hierarchy=1, or in a container, mount the host's /sys/fs/cgroup"
                    .into(),
            )
        })
    }

    fn is_whole(&self) -> bool {
        fs::metadata(&self.0).is_ok_and(|it| it.ino() == ROOT_ID)
    }

    /// The directory of a path as `/proc/PID/cgroup` has it.
    pub fn directory(&self, path: &Path) -> Result<PathBuf> {
        let directory = self.0.join(path.strip_prefix("/").unwrap_or(path));
        if is_unified(&directory) && !path.as_os_str().is_empty() {
            return Ok(directory);
        }
        Err(match file_system(path) {
            Some(libc::CGROUP_SUPER_MAGIC) => Error::Target(format!(
                "{} belongs to cgroup v1; give the path after 0:: in /proc/PID/cgroup",
                path.display()
            )),
            _ => self.missing(
                format!("there is no cgroup {path:?} in {}", self.0.display()),
                "give the path after 0:: in /proc/PID/cgroup",
            ),
        })
    }

    /// The outermost directory of the container whose id starts so.
    pub fn container(&self, given: &str) -> Result<PathBuf> {
        // Kubernetes puts the runtime's name first.
        let prefix = given.split_once("://").map_or(given, |(_, id)| id);
        let prefix = prefix.to_ascii_lowercase();
        if prefix.is_empty() || !prefix.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Err(Error::Target(format!(
                "{given:?} is not a container's id, which is hexadecimal; \
                 docker ps, podman ps or crictl ps shows the id of a name"
            )));
        }
        let mut matches = BTreeMap::new();
        for directory in tree(&self.0) {
            let id = directory
                .file_name()
                .and_then(|it| id_in_name(it.to_str()?));
            if let Some(id) = id.filter(|id| id.starts_with(&prefix)) {
                matches.entry(id.to_owned()).or_insert(directory.clone());
            }
        }
        if matches.len() > 1 {
            return Err(ambiguous(&prefix, Vec::from_iter(matches.into_keys())));
        }
        matches.into_values().next().ok_or_else(|| {
            let what = format!("no running container has an id that starts with {prefix}");
            self.missing(what, "docker ps, podman ps or crictl ps lists them")
        })
    }

    fn missing(&self, what: String, cure: &str) -> Error {
        Error::Target(match self.is_whole() {
            true => format!("{what}; {cure}"),
            false => format!(
                "{what}; tracelua sees only the cgroups of its own container, \
                 so give it the host's pid namespace"
            ),
        })
    }
}

/// Shows enough of each id to tell them apart.
fn ambiguous(prefix: &str, ids: Vec<String>) -> Error {
    let shared = |pair: &[String]| {
        let bytes = pair[0].bytes().zip(pair[1].bytes());
        bytes.take_while(|(a, b)| a == b).count()
    };
    let longest = ids.windows(2).map(shared).max().unwrap_or(0);
    let length = SHORT_ID_LENGTH.max(longest + 1);
    let mut shown = Vec::from_iter(ids.iter().take(IDS_SHOWN).map(|id| &id[..length]));
    shown.extend((ids.len() > IDS_SHOWN).then_some("..."));
    Error::Target(format!(
        "{} containers have an id that starts with {prefix} ({}); give more of it",
        ids.len(),
        shown.join(", ")
    ))
}

/// The mount points of cgroup v2 in a `mountinfo` file.
fn unified_mounts(table: &str) -> impl Iterator<Item = &str> {
    let lines = table.lines().filter(|line| line.contains(" - cgroup2 "));
    lines.filter_map(|line| line.split(' ').nth(4).filter(|it| it.starts_with('/')))
}

/// Whether it is the directory of a cgroup.
pub(super) fn is_unified(path: &Path) -> bool {
    file_system(path) == Some(libc::CGROUP2_SUPER_MAGIC) && path.is_dir()
}

fn file_system(path: &Path) -> Option<i64> {
    rustix::fs::statfs(path).ok().map(|it| it.f_type)
}
