//! Whether a spec means a file that the target has mapped since the probe was declared.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::launch::is_program;
use super::{is_called, short_name};
use crate::binary::Binary;
use crate::resolve::user::pattern::glob;

#[derive(Clone)]
pub(crate) struct Arrival {
    pub binary: Arc<Binary>,
    /// A process that has mapped it.
    pub pid: u32,
    /// The files in which the spec has found sites so far.
    pub earlier: Vec<Arc<Binary>>,
    /// Whether the target can load plug-ins, any of which a bare name may mean.
    pub is_open_ended: bool,
}

impl Arrival {
    /// Whether a spec with this first part means the file as a whole.
    pub(in crate::resolve::user) fn is_named(&self, file: Option<&str>) -> bool {
        match file {
            Some(path) if path.contains('/') => self.is_replacement() || self.is_at(path.as_ref()),
            Some("") | None => self.is_namesake() && self.is_program(),
            Some(short) => is_called(&self.binary, short),
        }
    }

    /// Whether it has the path that a file with sites had.
    pub(crate) fn is_replacement(&self) -> bool {
        (self.earlier.iter()).any(|it| it.path() == self.binary.path())
    }

    /// Whether the spec has found sites in a file, and this is not the same build.
    pub(in crate::resolve::user) fn is_another_build(&self) -> bool {
        let is_same = |it: &Arc<Binary>| {
            it.build_id()
                .is_some_and(|id| Some(id) == self.binary.build_id())
        };
        !self.earlier.is_empty() && !self.earlier.iter().any(is_same)
    }

    /// Whether it is another copy of a file that has sites, such as a container's C library.
    pub(crate) fn is_namesake(&self) -> bool {
        let name = short_name(&self.binary);
        self.earlier.iter().any(|it| short_name(it) == name)
    }

    pub(in crate::resolve::user) fn is_program(&self) -> bool {
        is_program(&self.binary) || self.is_static()
    }

    fn is_static(&self) -> bool {
        let dynamic = self.binary.dynamic();
        dynamic.needed.is_empty() && dynamic.soname.is_none() && self.binary.entry() != 0
    }

    /// Whether a path leads to the file now, in our root or in the process's.
    fn is_at(&self, path: &Path) -> bool {
        let pattern = path.file_name().and_then(|name| name.to_str());
        let path = match pattern.filter(|name| name.contains('*')) {
            Some(name) if glob(&name.split('*').collect::<Vec<_>>(), self.binary.name()) => {
                path.with_file_name(self.binary.name())
            }
            _ => path.into(),
        };
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        let Ok(wanted) = self.binary.file().metadata().map(identity) else {
            return false;
        };
        let in_root = |it| Path::new(&format!("/proc/{}/root", self.pid)).join(it);
        let theirs = path.strip_prefix("/").ok().map(in_root);
        let mut paths = theirs.iter().chain([&path]);
        paths.any(|it| fs::metadata(it).is_ok_and(|it| identity(it) == wanted))
    }
}

/// The files in which one spec has found sites.
#[derive(Clone)]
pub(crate) struct SpecFiles {
    pub files: Vec<Arc<Binary>>,
    /// Whether the target was seen to map any of them.
    pub is_mapped: bool,
    /// A file with the name of one of them, which the target has mapped.
    pub namesake: Option<PathBuf>,
}
