//! ELF files, held open and read on demand.
//!
//! Other users control these files, so nothing in them is trusted: see `open` and `source`.
//! A part that cannot be read is absent, with one warning.

mod bytes;
mod cache;
mod data;
mod debug_file;
mod debuginfod;
#[cfg(test)]
mod debuginfod_tests;
mod dwarf;
mod dynamic;
mod frames;
mod go;
mod headers;
mod lookup;
mod mapped;
mod member;
mod open;
mod outline;
mod sections;
mod source;
mod split;
mod table;
mod units;

use std::any::Any;
use std::fmt::{self, Display};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tracelua_abi::FileId;

pub use bytes::Bytes;
pub use cache::Binaries;
pub use data::ThreadSlot;
pub(crate) use dwarf::DwarfCopy;
pub use dynamic::{Dynamic, Target};
pub use go::GoInlinedCopy;
pub use headers::{Machine, Segment};
pub use mapped::MappedIdentity;
pub use open::Root;
pub use outline::Outline;
pub use sections::Section;
pub use table::{Binding, FunctionSymbol};

pub(crate) use split::{SplitFile, SplitFiles, SplitOffset};
pub(crate) use units::{open_unit, parse_unit, type_unit_header};

use crate::budget::{Budget, Charge, Resource};
use crate::report::{Progress, Reporter};
use headers::Headers;
use source::Source;

/// Work on fewer bytes than this is over before anyone wonders.
const WORTH_A_NOTICE: u64 = 16 << 20;

/// About what is kept for each section before it is read.
const SECTION_BYTES: u64 = 160;

/// What the binaries of one tracer share.
struct Shared {
    reporter: Reporter,
    budget: Arc<Budget>,
    debuginfod: Option<debuginfod::Debuginfod>,
    last_id: AtomicU32,
}

/// A 64-bit little-endian ELF file. Addresses are its own, as `nm` prints them.
pub struct Binary {
    id: u32,
    path: PathBuf,
    name: String,
    root: Root,
    source: Source,
    headers: Headers,
    shared: Arc<Shared>,
    /// It holds debug info for another file, so it has no debug file itself.
    is_companion: bool,
    _open_file: Charge,
    contents: Vec<OnceLock<Option<Bytes>>>,
    dynamic: OnceLock<Dynamic>,
    linkage: OnceLock<dynamic::Linkage>,
    functions: OnceLock<table::Table>,
    variables: OnceLock<table::Table>,
    thread_variables: OnceLock<table::Table>,
    unwind_ranges: OnceLock<Vec<Range<u64>>>,
    go: OnceLock<Option<go::GoTable>>,
    debug_file: OnceLock<Option<Box<Binary>>>,
    dwarf_copy: OnceLock<Option<DwarfCopy>>,
    attached: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Binary {
    fn new(file: File, path: PathBuf, root: Root, shared: Arc<Shared>) -> io::Result<Self> {
        Self::of(Source::new(file, &shared.budget)?, path, root, shared)
    }

    fn of(mut source: Source, path: PathBuf, root: Root, shared: Arc<Shared>) -> io::Result<Self> {
        // Package managers replace a file, which leaves the open one as it was.
        if !path.starts_with("/usr") {
            source.snapshot_if_small();
        }
        let mut headers = Headers::read(&source)?;
        if headers.sections.is_empty() {
            headers.sections = dynamic::sections_from_segments(&source, &headers);
        }
        source
            .charge
            .add(size_of::<Self>() as u64 + headers.sections.len() as u64 * SECTION_BYTES);
        let name = path.file_name().unwrap_or(path.as_os_str());
        let binary = Self {
            id: shared.last_id.fetch_add(1, Ordering::Relaxed) + 1,
            name: name.to_string_lossy().into(),
            contents: vec![OnceLock::new(); headers.sections.len()],
            _open_file: shared.budget.charge(Resource::Files, 1),
            path,
            root,
            source,
            headers,
            shared,
            is_companion: false,
            dynamic: OnceLock::new(),
            linkage: OnceLock::new(),
            functions: OnceLock::new(),
            variables: OnceLock::new(),
            thread_variables: OnceLock::new(),
            unwind_ranges: OnceLock::new(),
            go: OnceLock::new(),
            debug_file: OnceLock::new(),
            dwarf_copy: OnceLock::new(),
            attached: Mutex::default(),
        };
        if let Some(damage) = &binary.headers.damage {
            binary.warn("the section headers", damage);
        }
        Ok(binary)
    }

    fn companion(&self, file: File, path: PathBuf, root: Root) -> io::Result<Self> {
        let mut binary = Self::new(file, path, root, self.shared.clone())?;
        binary.is_companion = true;
        if self.source.is_exempt() {
            binary.source.exempt();
        }
        Ok(binary)
    }

    /// Takes it out of the budget for files' memory, because the script asked for it.
    pub fn exempt(&self) {
        self.source.exempt();
    }

    /// Charges the budget for an index of the file, and says whether it may be built.
    pub fn affords(&self, bytes: u64) -> bool {
        self.source.try_charge(bytes)
    }

    /// Never zero, and never given to another binary of the same tracer.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Where the file was when it was opened, with links resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The last part of the path: a frame's module.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn file(&self) -> &Arc<File> {
        &self.source.file
    }

    pub fn identity(&self) -> FileId {
        self.source.identity
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.headers.build_id.as_deref()
    }

    pub fn machine(&self) -> Machine {
        self.headers.machine
    }

    pub fn entry(&self) -> u64 {
        self.headers.entry
    }

    /// The loadable segments.
    pub fn segments(&self) -> &[Segment] {
        &self.headers.loads
    }

    /// The addresses that are made read-only once the file is relocated.
    pub fn relro(&self) -> Option<Range<u64>> {
        let segment = self.headers.segment(object::elf::PT_GNU_RELRO)?;
        Some(segment.address..segment.address + segment.memory_size)
    }

    pub fn offset_to_address(&self, offset: u64) -> Option<u64> {
        let holders = self.segments().iter().filter(|segment| {
            (segment.offset..segment.offset + segment.file_size).contains(&offset)
        });
        let segment = holders.min_by_key(|segment| !segment.executable)?;
        Some(segment.address + (offset - segment.offset))
    }

    pub fn address_to_offset(&self, address: u64) -> Option<u64> {
        self.headers.locate(address).map(|(offset, _)| offset)
    }

    /// The file's bytes at an address: fewer than `length` where the segment ends first.
    pub fn bytes_at(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let (offset, left) = self.headers.locate(address)?;
        self.source.read(offset, left.min(length as u64)).ok()
    }

    /// The binary's one `T`: a place for what another module learns of it.
    /// It must not hold the binary, or neither is ever freed.
    pub fn cached<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut attached = self.attached.lock().unwrap_or_else(PoisonError::into_inner);
        let found = attached.iter().find_map(|any| any.clone().downcast().ok());
        found.unwrap_or_else(|| {
            let new = Arc::new(T::default());
            attached.push(new.clone());
            new
        })
    }

    /// Says that a part of the file is of no use.
    pub fn warn(&self, part: &str, why: impl Display) {
        let (part, path) = (part.escape_debug(), self.path.display());
        let text = format!("cannot read {part} of {path}: {why}; names or frames may be missing");
        self.shared.reporter.warn(text);
    }

    fn or_warn<T>(&self, part: &str, outcome: io::Result<T>) -> Option<T> {
        match outcome {
            // The summary says so once, for all files.
            Err(error) if error.kind() == io::ErrorKind::QuotaExceeded => None,
            outcome => outcome.map_err(|error| self.warn(part, error)).ok(),
        }
    }

    fn progress(&self, bytes: u64, doing: &str) -> Option<Progress> {
        let text = || format!("{doing} {} ({} MB)", self.name, bytes >> 20);
        (bytes >= WORTH_A_NOTICE).then(|| self.shared.reporter.progress(text()))
    }
}

impl fmt::Debug for Binary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Binary({})", self.path.display())
    }
}

fn real_path(file: &File) -> Option<PathBuf> {
    let path = std::fs::read_link(open::descriptor_path(file)).ok()?;
    Some(open::without_deleted_mark(&path).into())
}
