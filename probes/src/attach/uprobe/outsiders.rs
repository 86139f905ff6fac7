//! The processes outside the target, which trap too when a uprobe cannot be kept to it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use object::elf::{DF_1_PIE, DT_FLAGS_1, ET_EXEC, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};

use super::{Batch, by_file};
use crate::attach::Job;
use crate::cgroup::Cgroup;
use crate::tasks::{family, processes};
use crate::{HeldFile, Scope};

const FILES_NAMED: usize = 3;

/// Comes before the breakpoints do. `cause` says why they cannot be kept to the target.
pub(super) fn warn(job: &Job, batch: &Batch, cause: &str) {
    if job.wants_every_process {
        return;
    }
    let files = by_file(&batch.sites).into_iter().map(|(file, _)| file);
    let shared: Vec<&str> = (files.filter(|file| use_file(file, job.scope, job.runtime.cgroup())))
        .map(|file| &*file.path)
        .collect();
    let names = match shared.len() {
        0 => return,
        1..=FILES_NAMED => shared.join(" or "),
        count => format!("{} or {} more files", shared[0], count - 1),
    };
    let hijack = match batch.returns {
        true => ", and have their return addresses replaced",
        false => "",
    };
    (job.warn)(format!(
        "other processes that use {names} pay for a trap at each probe too{hijack}: {cause}"
    ));
}

/// Any process may load a library. A program counts if one outside the scope runs it now.
pub(super) fn use_file(file: &HeldFile, scope: Scope, cgroup: Option<&Cgroup>) -> bool {
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    let wanted = file.file.metadata().map(identity).ok();
    let runs_it = |pid: &u32| fs::metadata(format!("/proc/{pid}/exe")).map(identity).ok() == wanted;
    // Other containers of the image have the same file, under another identity.
    if is_program(file) != Some(true) || scope == Scope::Cgroup && file.is_on_overlay() {
        return true;
    }
    let runners: Vec<u32> = processes().into_iter().filter(runs_it).collect();
    let members = match scope {
        Scope::System => Vec::new(),
        Scope::Process(pid) => vec![pid],
        Scope::Family(root) => family(root),
        Scope::Cgroup => cgroup.map_or(Vec::new(), Cgroup::processes),
    };
    // A member that has ended meanwhile is missing from the family.
    runners
        .iter()
        .any(|pid| !members.contains(pid) && runs_it(pid))
}

/// A library can have an entry point and an interpreter too, as glibc does, but never this flag.
fn is_program(file: &HeldFile) -> Option<bool> {
    // Opened anew, as reading moves the position that all copies of a descriptor share.
    let bytes = &ReadCache::new(fs::File::open(file.link()).ok()?);
    let header = FileHeader64::<Endianness>::parse(bytes).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, bytes).ok()?.iter();
    let mut entries =
        (segments.filter_map(|segment| segment.dynamic(endian, bytes).ok()?)).flatten();
    let is_pie = entries.any(|entry| {
        entry.d_tag(endian) == DT_FLAGS_1 && entry.d_val(endian) & u64::from(DF_1_PIE) != 0
    });
    Some(is_pie || header.e_type(endian) == ET_EXEC)
}
