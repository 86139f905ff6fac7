//! The names of one JVM's places, which outlive its code and the process.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::method::Method;
use crate::budget::{Budget, Charge, Resource};
use crate::language::{FrameNames, SourceFrame};

/// An entry's share of the two tables.
const ENTRY_BYTES: usize = 160;

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Entry {
    /// It takes an offset for each byte of its bytecode.
    Method(Arc<Method>),
    Frames(Vec<SourceFrame>),
}

/// Equal entries are one, so this grows with the program, and not as code is compiled again.
pub(super) struct Names {
    table: Mutex<Table>,
    charge: Charge,
}

#[derive(Default)]
struct Table {
    /// With their first offsets, in order.
    entries: Vec<(u64, Arc<Entry>)>,
    offsets: FxHashMap<Arc<Entry>, u64>,
    end: u64,
}

impl Names {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            table: Mutex::default(),
            charge: budget.charge(Resource::FileMemory, 0),
        }
    }

    /// Its first offset, if the budget has room for it.
    pub fn add(&self, entry: Entry) -> Option<u64> {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&offset) = table.offsets.get(&entry) {
            return Some(offset);
        }
        let (span, bytes) = match &entry {
            Entry::Method(method) => (method.code_size.max(1), method.bytes()),
            Entry::Frames(frames) => (1, size_of_val(&**frames)),
        };
        if !self.charge.try_add((ENTRY_BYTES + bytes) as u64, 100) {
            self.charge.budget().refuse(Resource::FileMemory);
            return None;
        }
        let (entry, offset) = (Arc::new(entry), table.end);
        table.entries.push((offset, entry.clone()));
        table.offsets.insert(entry, offset);
        table.end += span;
        Some(offset)
    }

    /// The copy of a method that the table keeps, so that frames share its strings.
    pub fn method_at(&self, offset: u64) -> Option<Arc<Method>> {
        match &*self.entry_at(offset)?.1 {
            Entry::Method(method) => Some(method.clone()),
            Entry::Frames(_) => None,
        }
    }

    fn entry_at(&self, offset: u64) -> Option<(u64, Arc<Entry>)> {
        let table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let count = table.entries.partition_point(|it| it.0 <= offset);
        table.entries[..count].last().cloned()
    }
}

impl FrameNames for Names {
    fn frames_at(&self, offset: u64) -> Vec<SourceFrame> {
        match self.entry_at(offset).as_ref().map(|it| (it.0, &*it.1)) {
            Some((start, Entry::Method(method))) => vec![method.frame_at(Some(offset - start))],
            Some((_, Entry::Frames(frames))) => frames.clone(),
            None => Vec::new(),
        }
    }
}
