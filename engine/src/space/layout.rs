//! The executable mappings of one process at one time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Mapping;

/// Cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Space {
    pub pid: u32,
    /// Differs for each program that a pid has run.
    pub serial: u64,
    pub(super) mappings: Arc<BTreeMap<u64, Mapping>>,
}

impl Space {
    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;
        mapping.range.contains(&address).then_some(mapping)
    }

    /// In order of address.
    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.values()
    }

    /// An earlier state, with those mappings of this one that no record has dated.
    pub fn filling_gaps_of(&self, earlier: &Self) -> Self {
        let mut filled = earlier.clone();
        let undated = self.mappings().filter(|it| it.mapped_at().is_none());
        undated.for_each(|mapping| filled.insert_in_gap(mapping.clone()));
        filled
    }

    pub(super) fn insert_in_gap(&mut self, new: Mapping) {
        if self.overlapping(&new.range).next().is_none() {
            self.insert(new);
        }
    }

    /// Gives the mappings that it replaces, in whole or in part.
    pub(super) fn insert(&mut self, new: Mapping) -> Vec<Mapping> {
        let replaced: Vec<_> = self.overlapping(&new.range).cloned().collect();
        let mappings = Arc::make_mut(&mut self.mappings);
        for old in &replaced {
            mappings.remove(&old.range.start);
            let rests = [
                old.range.start..new.range.start,
                new.range.end..old.range.end,
            ];
            for rest in rests.into_iter().filter(|rest| !rest.is_empty()) {
                mappings.insert(rest.start, old.part(rest));
            }
        }
        mappings.insert(new.range.start, new);
        replaced
    }

    fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &Mapping> {
        let earlier = self
            .mappings
            .range(..range.end)
            .rev()
            .map(|(_, mapping)| mapping);
        earlier.take_while(|mapping| mapping.range.end > range.start)
    }
}
