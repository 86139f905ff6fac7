//! One executable mapping, and the file behind it.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use tracelua_probes::mappings::Mapped;

use crate::binary::{Binaries, Binary, MappedIdentity, Segment};
use crate::budget::{Budget, Charge, Resource};

/// About what a mapping takes beside its path, with its place in a space.
const BYTES: u64 = 384;
/// Few processes have more.
pub(super) const USUAL_COUNT: usize = 256;
/// Files that may never show in a stack are opened up to this percentage of the budget.
const EAGER_SHARE: u64 = 75;
/// The kernel's mark on the path of a file that has no name any more.
const DELETED: &[u8] = b" (deleted)";

#[derive(Clone)]
pub(crate) struct Mapping {
    pub range: Range<u64>,
    /// Of the range's start, in the file.
    offset: u64,
    source: Arc<Source>,
}

struct Source {
    binaries: Arc<Binaries>,
    pid: u32,
    mapped: Mapped,
    mapped_at: Option<u64>,
    backing: OnceLock<Backing>,
    lease: OnceLock<Arc<()>>,
    charge: Charge,
}

#[derive(Clone)]
pub(crate) enum Backing {
    File(Arc<Binary>),
    /// A file that vanished before it could be opened, or that is not ELF. With its name.
    Gone(Arc<str>),
    /// A file that the budget has no room for at present. With its name.
    Refused(Arc<str>),
    /// Memory that the process writes code into.
    Generated,
    /// The kernel's pages for uprobes, which are no part of the program.
    Scaffolding,
}

impl Backing {
    pub fn file(&self) -> Option<&Arc<Binary>> {
        match self {
            Self::File(binary) => Some(binary),
            _ => None,
        }
    }

    /// A probe is placed by its offset in a whole file.
    pub(super) fn file_for_probes(&self) -> Option<&Arc<Binary>> {
        self.file().filter(|it| it.start_in_file() == 0)
    }
}

impl Mapping {
    /// Whether to follow a process that has so many. A usual number is never refused, so that
    /// one process cannot take the names of all the others.
    pub(super) fn is_room_for(binaries: &Binaries, count: usize) -> bool {
        let (budget, bytes) = (binaries.budget(), count as u64 * BYTES);
        let fits = count <= USUAL_COUNT || budget.has_room(Resource::Mappings, bytes, 100);
        if !fits {
            budget.refuse(Resource::Mappings);
        }
        fits
    }

    /// Opens nothing yet.
    pub fn new(binaries: &Arc<Binaries>, pid: u32, mapped: Mapped, mapped_at: Option<u64>) -> Self {
        let bytes = BYTES + mapped.path.as_os_str().len() as u64;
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
                lease: OnceLock::new(),
                charge: binaries.budget().charge(Resource::Mappings, bytes),
            }),
        }
    }

    /// Opens the file on first use, and holds it.
    pub fn backing(&self) -> Backing {
        self.open_within(100).cloned().unwrap_or_else(|| {
            self.source.binaries.refuse();
            Backing::Refused(self.source.name())
        })
    }

    /// Opens the file before it can vanish, unless files are running short.
    pub(super) fn open_early(&self) -> Option<&Backing> {
        self.open_within(EAGER_SHARE)
    }

    /// Opens the file whatever the budget says, and does not hold it.
    pub(super) fn open_for_probes(&self) -> Option<Arc<Binary>> {
        let backing = self.backing_if_open().cloned();
        let backing = backing.unwrap_or_else(|| self.source.open());
        backing.file_for_probes().cloned()
    }

    fn open_within(&self, percent: u64) -> Option<&Backing> {
        let source = &*self.source;
        let may_open = source.backing.get().is_some()
            || source.mapped.inode == 0
            || source.binaries.has_room_for(&source.identity(), percent);
        may_open.then(|| source.backing.get_or_init(|| source.open()))
    }

    pub(super) fn budget(&self) -> &Arc<Budget> {
        self.source.charge.budget()
    }

    /// What keeps its file's module open, once it has one.
    pub(super) fn lease(&self) -> &OnceLock<Arc<()>> {
        &self.source.lease
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.range == other.range && self.has_source_of(other)
    }

    /// Whether both are parts of what was once one mapping.
    pub(super) fn has_source_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source)
    }

    /// Whether the other is a part of this one.
    pub(super) fn has(&self, other: &Self) -> bool {
        let (outer, inner) = (&self.range, &other.range);
        self.has_source_of(other) && outer.start <= inner.start && inner.end <= outer.end
    }

    pub(super) fn is_of_open_file(&self) -> bool {
        matches!(self.backing_if_open(), Some(Backing::File(_)))
    }

    /// Whether the process may have written it, as far as can be told without opening anything.
    pub(super) fn may_be_copy(&self) -> bool {
        let mapped = &self.source.mapped;
        let path = mapped.path.as_os_str().as_bytes();
        let is_kernels = path.starts_with(b"[") && !path.starts_with(b"[anon");
        let has_no_name = mapped.inode == 0 || mapped.is_shared || path.ends_with(DELETED);
        has_no_name && !is_kernels && !self.is_of_open_file()
    }

    pub fn backing_if_open(&self) -> Option<&Backing> {
        self.source.backing.get()
    }

    /// When it was made, if that is known.
    pub fn mapped_at(&self) -> Option<u64> {
        self.source.mapped_at
    }

    /// Whether it had been made by then, as far as is known.
    pub fn existed_at(&self, nsecs: u64) -> bool {
        self.mapped_at().is_none_or(|at| at <= nsecs)
    }

    /// In the ELF file, which may be a member of the file that is mapped.
    pub fn offset_of(&self, address: u64) -> u64 {
        (self.offset_in_whole_file(address)).wrapping_sub(self.start_of_member())
    }

    /// What was added to the addresses of its file, if it has that file's code.
    pub fn bias_of(&self, binary: &Binary) -> Option<u64> {
        let (start, end) = (
            self.offset_of(self.range.start),
            self.offset_of(self.range.end),
        );
        let is_mapped = |it: &&Segment| it.offset < end && start < it.offset + it.file_size;
        let mut code = binary.segments().iter().filter(|it| it.executable);
        let segment = code.find(is_mapped)?;
        let first_byte = self
            .range
            .start
            .wrapping_add(segment.offset.wrapping_sub(start));
        Some(first_byte.wrapping_sub(segment.address))
    }

    pub(super) fn name(&self) -> Arc<str> {
        self.source.name()
    }

    pub(super) fn part(&self, range: Range<u64>) -> Self {
        Self {
            offset: self.offset_in_whole_file(range.start),
            range,
            source: self.source.clone(),
        }
    }

    /// The same file from an offset on, at other addresses.
    pub(super) fn elsewhere(&self, range: Range<u64>, offset: u64) -> Self {
        Self {
            offset,
            range,
            source: self.source.clone(),
        }
    }

    fn offset_in_whole_file(&self, address: u64) -> u64 {
        self.offset
            .wrapping_add(address.wrapping_sub(self.range.start))
    }

    fn start_of_member(&self) -> u64 {
        let binary = self.backing_if_open().and_then(Backing::file);
        binary.map_or(0, |it| it.start_in_file())
    }
}

impl Source {
    fn identity(&self) -> MappedIdentity {
        MappedIdentity {
            device: self.mapped.device,
            inode: self.mapped.inode,
            generation: self.mapped.generation,
            mapped_at: self.mapped_at,
        }
    }

    fn name(&self) -> Arc<str> {
        let name = self.mapped.path.file_name().unwrap_or_default();
        name.to_string_lossy().trim_end_matches(" (deleted)").into()
    }

    fn open(&self) -> Backing {
        let mapped = &self.mapped;
        let path = mapped.path.as_os_str().as_bytes();
        let binary = match path {
            b"[vdso]" => self.binaries.vdso(),
            _ if path.starts_with(b"[uprobes") => return Backing::Scaffolding,
            _ if mapped.inode == 0 => return Backing::Generated,
            _ => self.open_file(),
        };
        match binary {
            Some(binary) => Backing::File(binary),
            None if self.is_for_generated_code() => Backing::Generated,
            None => Backing::Gone(self.name()),
        }
    }

    fn open_file(&self) -> Option<Arc<Binary>> {
        let Mapped { range, path, .. } = &self.mapped;
        let (binaries, identity) = (&self.binaries, self.identity());
        let whole = binaries.open_mapped(self.pid, range.clone(), path, &identity);
        let offset = self.mapped.offset;
        let is_whole = |it: &Arc<Binary>| it.is_loaded_from(offset);
        // A JIT compiler's file is large and mapped often, and the search is not free.
        if whole.as_ref().is_some_and(is_whole) || self.mapped.is_shared && self.is_unlinked() {
            return whole;
        }
        (binaries.open_member(self.pid, range.clone(), offset, path, &identity)).or(whole)
    }

    fn is_unlinked(&self) -> bool {
        self.mapped.path.as_os_str().as_bytes().ends_with(DELETED)
    }

    /// Whether a file that is not ELF is one that code is written to, through another mapping.
    /// Loaders map privately, and by name.
    fn is_for_generated_code(&self) -> bool {
        let path = self.mapped.path.as_os_str().as_bytes();
        let memory = ["/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage"];
        self.mapped.is_shared
            || self.mapped_at.is_some() && self.is_unlinked()
            || memory.iter().any(|it| path.starts_with(it.as_bytes()))
    }
}
