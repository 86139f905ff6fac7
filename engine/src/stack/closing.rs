//! Learns what stacks need of a file before it is closed.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::trace::Trace;
use super::{Stacks, lock};
use crate::space::{FrameWord, Module};

impl Stacks {
    /// `kept` are the ids that are still held, and `locations` their frames, by module.
    pub(super) fn name_before_closing(
        &self,
        orphans: Vec<(usize, Module)>,
        kept: &[u64],
        locations: &FxHashMap<usize, FxHashSet<FrameWord>>,
    ) {
        let mut closing = BTreeMap::from_iter(orphans);
        // Tail calls are restored from all the files of a stack, so before the first is closed.
        let mut by_first_orphan = FxHashMap::<usize, Vec<u64>>::default();
        if closing.keys().any(|number| locations.contains_key(number)) {
            for id in FxHashSet::from_iter(kept.iter().copied()) {
                let modules = self.unnamed_frames(id).into_iter().map(FrameWord::module);
                if let Some(first) = modules.filter(|it| closing.contains_key(it)).min() {
                    by_first_orphan.entry(first).or_default().push(id);
                }
            }
        }
        let mut namer = self.namer.borrow_mut();
        // One at a time, as naming opens more files.
        while let Some(&number) = closing.keys().next() {
            let module =
                |it: FrameWord| (closing.get(&it.module()).cloned()).or_else(|| self.module(it));
            for &location in locations.get(&number).into_iter().flatten() {
                namer.frames(location, || module(location));
            }
            for id in by_first_orphan.remove(&number).unwrap_or_default() {
                namer.stack(&self.unnamed_frames(id), module);
            }
            closing.remove(&number);
        }
        namer.symbolizer.forget_closed_files();
    }

    /// None unless it is a user stack that has no names yet.
    fn unnamed_frames(&self, id: u64) -> Vec<FrameWord> {
        let traces = lock(&self.shared.traces);
        let unnamed = traces.get(id).filter(|known| known.named.get().is_none());
        match unnamed.map(|known| &known.trace) {
            Some(Trace::User(trace)) => {
                Vec::from_iter(traces.words(trace).unwrap_or_default().physical())
            }
            _ => Vec::new(),
        }
    }
}
