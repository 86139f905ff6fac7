//! Puts stacks together from pieces, of which the kernel sends only those that have changed.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;
use tracelua_probes::abi::{PIECE_SIZE, REMEMBERED_PIECES};

use crate::live_memory::LiveMemory;

/// `None` if the memory could not be read.
type Piece = Option<Arc<[u8; PIECE_SIZE]>>;

/// Mirrors what one scratch of the kernel knows that it has sent.
pub(super) struct Pieces {
    /// By slot, with their addresses.
    remembered: Vec<(u64, Piece)>,
    /// Those that lost their slots since the last snapshot, which a large one still needs.
    displaced: FxHashMap<u64, Piece>,
    /// The start and end of each range of the snapshot that is arriving.
    ranges: Vec<[u64; 2]>,
    fresh: usize,
}

/// The memory of one snapshot. It shares unchanged pieces with the others.
pub(super) struct StackCopy {
    /// Each from its address on.
    ranges: Vec<(u64, Vec<Piece>)>,
    /// About how much memory it adds to the earlier ones'.
    pub bytes: usize,
    /// In place of the ranges, for a thread that is at rest.
    live: Option<RefCell<LiveMemory>>,
}

fn slot(address: u64) -> usize {
    address as usize / PIECE_SIZE % REMEMBERED_PIECES
}

impl Default for Pieces {
    fn default() -> Self {
        Self {
            remembered: vec![(0, None); REMEMBERED_PIECES],
            displaced: FxHashMap::default(),
            ranges: Vec::new(),
            fresh: 0,
        }
    }
}

impl Pieces {
    pub fn put(&mut self, address: u64, bytes: &[u8]) {
        self.replace(address, bytes.try_into().ok().map(Arc::new));
        self.fresh += bytes.len();
    }

    pub fn put_zeros(&mut self, address: u64) {
        static ZEROS: LazyLock<Piece> = LazyLock::new(|| Some(Arc::new([0; PIECE_SIZE])));
        self.replace(address, ZEROS.clone());
    }

    fn replace(&mut self, address: u64, piece: Piece) {
        let slot = &mut self.remembered[slot(address)];
        let (old_address, old) = std::mem::replace(slot, (address, piece));
        if old_address != address {
            self.displaced.insert(old_address, old);
        }
    }

    /// The ranges of a snapshot that was lost are dropped when the next one begins.
    pub fn put_range(&mut self, index: u64, start: u64, end: u64) {
        self.ranges.truncate(index as usize);
        self.ranges.push([start, end]);
    }

    /// Ends a snapshot.
    pub fn take(&mut self) -> StackCopy {
        let displaced = std::mem::take(&mut self.displaced);
        let piece = |address| match &self.remembered[slot(address)] {
            (at, piece) if *at == address => piece.clone(),
            _ => displaced.get(&address)?.clone(),
        };
        let ranges = self.ranges.iter().map(|&[start, end]| {
            let pieces: Vec<_> = (start..end).step_by(PIECE_SIZE).map(piece).collect();
            (start, pieces)
        });
        let ranges: Vec<_> = ranges.collect();
        let lists: usize = ranges
            .iter()
            .map(|(_, pieces)| size_of_val(&pieces[..]))
            .sum();
        let bytes = std::mem::take(&mut self.fresh) + lists;
        StackCopy {
            ranges,
            bytes,
            live: None,
        }
    }
}

impl StackCopy {
    /// Copies each page when the walk comes to it.
    pub fn on_demand(memory: LiveMemory) -> Self {
        Self {
            ranges: Vec::new(),
            bytes: 0,
            live: Some(memory.into()),
        }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        if let Some(memory) = &self.live {
            return memory
                .borrow_mut()
                .member(address, 0)
                .filter(|_| address.is_multiple_of(8));
        }
        for (start, pieces) in &self.ranges {
            let offset = address.wrapping_sub(*start) as usize;
            if let Some(Some(piece)) = pieces.get(offset / PIECE_SIZE)
                && offset.is_multiple_of(8)
            {
                return Some(u64::from_ne_bytes(
                    *piece[offset % PIECE_SIZE..].first_chunk()?,
                ));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONES: u64 = 0x0101_0101_0101_0101;

    #[test]
    fn a_snapshot_may_be_larger_than_what_is_remembered() {
        let far = 4096 + (PIECE_SIZE * REMEMBERED_PIECES) as u64;
        let mut pieces = Pieces::default();
        pieces.put(4096, &[1; PIECE_SIZE]);
        pieces.put(4608, &[]);
        pieces.put(far, &[0; PIECE_SIZE]);
        pieces.put_range(0, 4096, 5120);
        pieces.put_range(1, far, far + 512);
        let copy = pieces.take();
        assert_eq!(
            [4104, 4616, far].map(|at| copy.word(at)),
            [Some(ONES), None, Some(0)]
        );
    }

    #[test]
    fn a_later_snapshot_keeps_what_did_not_change_and_leaves_the_earlier_alone() {
        let mut pieces = Pieces::default();
        pieces.put_range(0, 4096, 5120);
        pieces.put(4096, &[1; PIECE_SIZE]);
        pieces.put(4608, &[1; PIECE_SIZE]);
        let earlier = pieces.take();
        pieces.put(4096, &[0; PIECE_SIZE]);
        let later = pieces.take();
        assert_eq!([4096, 4608].map(|at| earlier.word(at)), [Some(ONES); 2]);
        assert_eq!(
            [4096, 4608, 5120].map(|at| later.word(at)),
            [Some(0), Some(ONES), None]
        );
    }
}
