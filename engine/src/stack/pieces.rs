//! Mirrors what one scratch of the kernel knows that it has sent of stacks.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tracelua_probes::mappings::abi::{PIECE_SIZE, REMEMBERED_PIECES};

/// Empty if the memory could not be read.
type Bytes = Box<[u8]>;

#[derive(Default)]
pub(super) struct Pieces {
    /// By slot, with their addresses.
    remembered: FxHashMap<usize, (u64, Bytes)>,
    /// Those that lost their slots since the last snapshot, which a large one still needs.
    displaced: FxHashMap<u64, Bytes>,
}

fn slot(address: u64) -> usize {
    address as usize / PIECE_SIZE % REMEMBERED_PIECES
}

impl Pieces {
    pub fn put(&mut self, address: u64, bytes: &[u8]) {
        let old = self
            .remembered
            .insert(slot(address), (address, bytes.into()));
        self.displaced
            .extend(old.filter(|(old, _)| *old != address));
    }

    /// Only the snapshot's own ranges are up to date.
    pub fn word(&self, ranges: &[Range<u64>], address: u64) -> Option<u64> {
        ranges
            .iter()
            .find(|range| range.contains(&address) && address % 8 == 0)?;
        let offset = address as usize % PIECE_SIZE;
        let start = address - offset as u64;
        let bytes = match self.remembered.get(&slot(address)) {
            Some((at, bytes)) if *at == start => bytes,
            _ => self.displaced.get(&start)?,
        };
        Some(u64::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
    }

    pub fn end_snapshot(&mut self) {
        self.displaced = FxHashMap::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_may_be_larger_than_what_is_remembered() {
        let far = (PIECE_SIZE * REMEMBERED_PIECES) as u64;
        let mut pieces = Pieces::default();
        pieces.put(0, &[1; PIECE_SIZE]);
        pieces.put(512, &[]);
        pieces.put(far, &[0; PIECE_SIZE]);
        let ranges = [0..1024, far..far + 512];
        let words = [8, 520, far].map(|address| pieces.word(&ranges, address));
        assert_eq!(words, [Some(0x0101_0101_0101_0101), None, Some(0)]);
        assert_eq!(pieces.word(&ranges[..1], far), None);
    }
}
