//! Searches a whole file for the ways into a few addresses.
//!
//! Decoding all of it would take too long, so bytes that look like a branch or an address are found
//! first, and only the code around those is decoded.

use std::ops::Range;

use super::{Code, Flow};

/// How far a jump with a one-byte distance can be from its target.
const SHORT_REACH: u64 = 130;

/// Something in the file that leads to an address, or may.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub to: u64,
    /// The function and the instruction in it, if this is known to be a direct call.
    pub call: Option<(u64, u64)>,
}

/// Ranges of addresses that do not overlap.
pub(super) struct Places(Vec<Range<u64>>);

impl Places {
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|range| range.start);
        Self(ranges)
    }

    fn span(&self) -> Range<u64> {
        let ends = self.0.first().zip(self.0.last());
        ends.map_or(0..0, |(first, last)| first.start..last.end)
    }

    fn contains(&self, address: u64) -> bool {
        let after = self.0.partition_point(|range| range.start <= address);
        after > 0 && self.0[after - 1].contains(&address)
    }
}

impl Code {
    /// The x86-64 instructions that branch to these places, or take their addresses. Sorted by place.
    pub(super) fn references_in_code(&self, places: &Places) -> Vec<Reference> {
        let mut suspects = Vec::new();
        let span = places.span();
        self.each_piece(
            |it| it.executable && !span.is_empty(),
            |start, bytes| {
                for (at, distance) in bytes.array_windows().enumerate().skip(2) {
                    let position = start.wrapping_add(at as u64);
                    let to =
                        position.wrapping_add_signed(i64::from(i32::from_le_bytes(*distance)) + 4);
                    if span.contains(&to) && takes_a_distance(&bytes[..at]) && places.contains(to) {
                        suspects.push((position, to));
                    }
                }
            },
        );
        for range in &places.0 {
            let nearby = range.start.saturating_sub(SHORT_REACH)..range.end + SHORT_REACH;
            suspects.extend(nearby.filter_map(|position| {
                let to = self.with_bytes(position, |bytes| match *bytes {
                    [0x70..=0x7f | 0xe0..=0xe3 | 0xeb, distance, ..] => {
                        Some(position.wrapping_add_signed(i64::from(distance as i8) + 2))
                    }
                    _ => None,
                })?;
                range.contains(&to).then_some((position, to))
            }));
        }
        let examine = |(position, to)| self.examine(position, to);
        let mut found: Vec<_> = suspects.into_iter().filter_map(examine).collect();
        found.sort_by_key(|it| (it.to, it.call));
        found.dedup_by_key(|it| (it.to, it.call));
        found
    }

    /// Those of the places whose address stands anywhere in the loaded file, as a pointer, in a
    /// relocation or in a table of distances. Code's own distances do not count, nor do the unwinder's.
    pub(super) fn references_in_data(&self, places: &Places) -> Vec<u64> {
        let (mut found, span) = (Vec::new(), places.span());
        let unwinding = [".eh_frame", ".eh_frame_hdr", ".sframe"];
        let unwinding = unwinding.map(|name| self.binary.section_range(name).unwrap_or(0..0));
        // A small number is common, so in a file that can move only a whole, aligned word counts.
        let is_fixed = self.binary.segments().iter().all(|it| it.address != 0);
        self.each_piece(
            |_| !span.is_empty(),
            |start, bytes| {
                for (at, word) in bytes.array_windows().enumerate() {
                    let (position, word) =
                        (start.wrapping_add(at as u64), u32::from_le_bytes(*word));
                    let (absolute, relative) =
                        (word.into(), position.wrapping_add(word as i32 as u64));
                    if span.contains(&absolute) && (is_fixed || position.is_multiple_of(8)) {
                        found.extend(places.contains(absolute).then_some(absolute));
                    }
                    if span.contains(&relative)
                        && position.is_multiple_of(4)
                        && places.contains(relative)
                        && !self.is_in_function(position)
                        && !unwinding.iter().any(|it| it.contains(&position))
                    {
                        found.push(relative);
                    }
                }
            },
        );
        found
    }

    fn is_in_function(&self, address: u64) -> bool {
        self.holds(address) && self.bounds(address).is_some()
    }

    /// `None` if the bytes at this position are part of an instruction that does something else.
    fn examine(&self, position: u64, to: u64) -> Option<Reference> {
        let unknown = Reference { to, call: None };
        let Some(function) = self.start_of(position) else {
            return Some(unknown);
        };
        let body = self.body(function);
        let last = body.instructions.range(..=position).next_back();
        let Some((_, instruction)) = last.filter(|(_, it)| it.end() > position) else {
            return Some(unknown);
        };
        match instruction.flow {
            Flow::Call(Some(callee)) if callee == to => Some(Reference {
                call: Some((function, instruction.address)),
                ..unknown
            }),
            Flow::Branch(target, _) if target == to => Some(unknown),
            _ => (instruction.reference == Some(to)).then_some(unknown),
        }
    }
}

/// Whether these bytes end as a call, a jump, `xbegin` or `lea` does before its distance.
fn takes_a_distance(before: &[u8]) -> bool {
    match before {
        [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f] | [.., 0xc7, 0xf8] => true,
        [.., 0x8d, operand] => operand & 0xc7 == 0x05,
        _ => false,
    }
}
