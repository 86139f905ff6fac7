//! Stacks that are read from a file.

use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::ByFacts;
use super::{Facts, Frame, Stack};

/// Makes the equal frames of one file one value, and its equal stacks too.
#[derive(Default)]
pub(crate) struct SavedStacks {
    frames: FxHashSet<ByFacts>,
    stacks: FxHashMap<(Vec<usize>, Option<String>), Stack>,
    new_bytes: usize,
}

impl SavedStacks {
    pub fn frame(&mut self, facts: Facts) -> Frame {
        let frame = ByFacts(facts.into());
        if let Some(known) = self.frames.get(&frame) {
            return known.0.clone();
        }
        self.new_bytes += frame.0.bytes() as usize + frame.0.module().len();
        self.frames.insert(ByFacts(frame.0.clone()));
        frame.0
    }

    /// The frames come from `frame`, innermost first. Only an incomplete stack has a reason.
    pub fn stack(&mut self, frames: &[Frame], reason: Option<&str>) -> Stack {
        const OVERHEAD: usize = 160;
        let identities = frames.iter().map(Frame::identity).collect();
        let entry = self.stacks.entry((identities, reason.map(String::from)));
        let make = || {
            self.new_bytes += 2 * (size_of_val(frames) + reason.map_or(0, str::len)) + OVERHEAD;
            Stack::saved(frames, reason)
        };
        entry.or_insert_with(make).clone()
    }

    /// About how much memory it has taken since the last call.
    pub fn take_new_bytes(&mut self) -> usize {
        std::mem::take(&mut self.new_bytes)
    }
}
