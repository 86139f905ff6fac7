//! One executable mapping, and the file behind it.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use tracelua_probes::mappings::Mapped;

use crate::binary::{Binaries, Binary, MappedIdentity};

#[derive(Clone)]
pub(crate) struct Mapping {
    pub range: Range<u64>,
    /// Of the range's start, in the file.
    pub offset: u64,
    source: Arc<Source>,
}

struct Source {
    binaries: Arc<Binaries>,
    pid: u32,
    mapped: Mapped,
    mapped_at: Option<u64>,
    backing: OnceLock<Backing>,
}

pub(crate) enum Backing {
    File(Arc<Binary>),
    /// A file that vanished before it could be opened, or that is not ELF. With its name.
    Gone(Arc<str>),
    /// Memory that the process writes code into.
    Generated,
    /// The kernel's pages for uprobes, which are no part of the program.
    Scaffolding,
}

impl Mapping {
    /// Opens nothing yet.
    pub fn new(binaries: &Arc<Binaries>, pid: u32, mapped: Mapped, mapped_at: Option<u64>) -> Self {
        Self {
            range: mapped.range.clone(),
            // perf gives an address here for a mapping of no file.
            offset: if mapped.inode == 0 { 0 } else { mapped.offset },
            source: Arc::new(Source {
                binaries: binaries.clone(),
                pid,
                mapped,
                mapped_at,
                backing: OnceLock::new(),
            }),
        }
    }

    /// Opens the file on first use, and holds it.
    pub fn backing(&self) -> &Backing {
        self.source.backing.get_or_init(|| self.source.open())
    }

    pub fn backing_if_open(&self) -> Option<&Backing> {
        self.source.backing.get()
    }

    /// When it was made, if that is known.
    pub fn mapped_at(&self) -> Option<u64> {
        self.source.mapped_at
    }

    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset
            .wrapping_add(address.wrapping_sub(self.range.start))
    }

    pub(super) fn part(&self, range: Range<u64>) -> Self {
        Self {
            offset: self.offset_of(range.start),
            range,
            source: self.source.clone(),
        }
    }
}

impl Source {
    fn open(&self) -> Backing {
        let mapped = &self.mapped;
        let path = mapped.path.as_os_str().as_bytes();
        let binary = match path {
            b"[vdso]" => self.binaries.vdso(),
            _ if path.starts_with(b"[uprobes") => return Backing::Scaffolding,
            _ if mapped.inode == 0 => return Backing::Generated,
            _ => {
                let identity = MappedIdentity {
                    device: mapped.device,
                    inode: mapped.inode,
                    generation: mapped.generation,
                    mapped_at: self.mapped_at,
                };
                let range = mapped.range.clone();
                self.binaries
                    .open_mapped(self.pid, range, &mapped.path, &identity)
            }
        };
        let shared_memory = ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"];
        match binary {
            Some(binary) => Backing::File(binary),
            None if shared_memory
                .iter()
                .any(|it| path.starts_with(it.as_bytes())) =>
            {
                Backing::Generated
            }
            None => {
                let name = mapped
                    .path
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy();
                Backing::Gone(name.trim_end_matches(" (deleted)").into())
            }
        }
    }
}
