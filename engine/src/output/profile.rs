//! What pprof's profiles and OpenTelemetry's have in common.

use std::hash::Hash;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::{Row, Snapshot};
use crate::binary::Outline;
use crate::stack::{Frame, Stack};

/// The root of stacks that lack their outermost frames.
pub(super) const INCOMPLETE: &str = "[incomplete]";

const PAGE_MASK: u64 = 4095;
/// Stacks are the same from any process, so files that can load anywhere get made-up addresses.
const FIRST_BASE: u64 = 0x7000_0000_0000;

/// Numbers distinct values from one.
#[derive(Default)]
pub(super) struct Numbered<T>(FxHashMap<T, u64>);

impl<T: Eq + Hash> Numbered<T> {
    pub fn id(&mut self, value: T) -> u64 {
        let next = self.0.len() as u64 + 1;
        *self.0.entry(value).or_insert(next)
    }

    pub fn into_list(self, with_id: impl Fn(T, u64) -> T) -> Vec<T> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by_key(|(_, id)| *id);
        all.into_iter()
            .map(|(value, id)| with_id(value, id))
            .collect()
    }
}

/// A range of addresses that holds a segment of a file, or all code of some kind that has no file.
#[derive(Default)]
pub(super) struct Region {
    pub start: u64,
    pub limit: u64,
    pub file_offset: u64,
    pub file: Vec<u8>,
    /// In hexadecimal, or empty.
    pub build_id: String,
}

impl Region {
    /// The region that holds a frame, and the frame's address in it.
    pub fn around(frame: &Frame) -> (Self, u64) {
        let in_file = (frame.place()).and_then(|(binary, offset)| Self::in_file(binary, offset));
        in_file.unwrap_or_else(|| {
            let whole = Self {
                limit: u64::MAX,
                // The brackets tell readers not to look for such a file.
                file: format!("[{}]", frame.module().trim_matches(['[', ']'])).into(),
                ..Self::default()
            };
            (whole, frame.address())
        })
    }

    fn in_file(binary: &Outline, offset: u64) -> Option<(Self, u64)> {
        let segments = &binary.segments;
        let mut holding = segments
            .iter()
            .filter(|it| offset.wrapping_sub(it.offset) < it.file_size);
        let segment = holding.next_back()?;
        let is_movable = segments.first()?.address == 0;
        let base = if is_movable {
            FIRST_BASE + (u64::from(binary.id) << 32)
        } else {
            0
        };
        let start = base.wrapping_add(segment.address);
        let lead = (start & PAGE_MASK).min(segment.offset);
        let build_id = binary.build_id.as_deref().unwrap_or_default().iter();
        let region = Self {
            start: start - lead,
            limit: start
                .saturating_add(segment.file_size)
                .saturating_add(PAGE_MASK)
                & !PAGE_MASK,
            file_offset: segment.offset - lead,
            file: binary.path.as_os_str().as_bytes().into(),
            build_id: build_id.map(|byte| format!("{byte:02x}")).collect(),
        };
        Some((region, start.wrapping_add(offset - segment.offset)))
    }
}

/// Each physical frame, after those that were inlined into it.
pub(super) fn physical_frames(stack: &Stack) -> impl Iterator<Item = &[Frame]> {
    stack.frames().split_inclusive(|frame| !frame.is_inlined())
}

/// The file of a row's outermost frame that is not in a library, and that frame.
pub(super) fn program_of(row: &Row) -> Option<(&Path, &Frame)> {
    let stacks = row.stacks().into_iter();
    let mut frames = stacks.flat_map(|stack| stack.frames().iter().rev());
    frames.find_map(|frame| {
        let (path, name) = (&*frame.place()?.0.path, frame.module());
        let is_library = name.ends_with(".so") || name.contains(".so.") || name.starts_with('[');
        (!is_library).then_some((path, frame))
    })
}

/// The spelling that pprof scales.
pub(super) fn unit(snapshot: &Snapshot) -> &str {
    let counts_values = snapshot.rows().iter().any(|row| row.statistics.is_some());
    match snapshot.unit().filter(|_| !counts_values) {
        None | Some("samples") => "count",
        Some("ns" | "nsecs") => "nanoseconds",
        Some("us" | "µs" | "usecs") => "microseconds",
        Some("ms" | "msecs") => "milliseconds",
        Some("s" | "secs") => "seconds",
        Some("B") => "bytes",
        Some(other) => other,
    }
}
