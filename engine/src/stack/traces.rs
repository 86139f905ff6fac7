//! What each stack id stands for, for as long as something may hold the id.

use std::collections::btree_map::{BTreeMap, Entry};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};
use tracelua_probes::abi::{MAX_BYTECODE, PROVISIONAL_STACK};

use super::Stack;
use super::trace::{Trace, UserTrace, Words};
use crate::budget::{Budget, Charge, Resource};
use crate::language::cpython::Code;
use crate::space::FrameWord;
use crate::unwind::Limit;

/// An entry of a hash table, with its share of the empty ones.
const ID_BYTES: u64 = 32;

pub(super) struct Known {
    pub trace: Trace,
    pub named: OnceLock<Stack>,
}

impl Known {
    fn bytes(&self) -> u64 {
        let frames = match &self.trace {
            Trace::User(trace) => trace.words.bytes(),
            Trace::Kernel(trace) => size_of_val(&*trace.addresses),
            Trace::Named(_) => 0,
        };
        (size_of::<Self>() + frames) as u64 + ID_BYTES
    }
}

impl PartialEq for Known {
    fn eq(&self, other: &Self) -> bool {
        self.trace == other.trace
    }
}

impl Eq for Known {}

impl Hash for Known {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.trace.hash(state);
    }
}

/// The ids that came between two collections, or that the first one kept.
pub(super) struct Batch {
    by_id: FxHashMap<u64, Arc<Known>>,
    /// What snapshots have come to, each once.
    finished: FxHashSet<Arc<Known>>,
    /// By id. A trace holds those that it needs.
    codes: BTreeMap<u64, Arc<Code>>,
    charge: Charge,
}

impl Batch {
    fn new(budget: &Arc<Budget>) -> Self {
        Self {
            by_id: FxHashMap::default(),
            finished: FxHashSet::default(),
            codes: BTreeMap::new(),
            charge: budget.charge(Resource::Stacks, 0),
        }
    }
}

pub(super) struct Traces {
    current: Batch,
    /// During a collection, the ids from before it.
    condemned: Option<Batch>,
    /// Those that actions have stored in maps meanwhile.
    stored: FxHashSet<u64>,
    /// Whether one was turned away for lack of room.
    pub has_overflowed: bool,
}

impl Traces {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            current: Batch::new(budget),
            condemned: None,
            stored: FxHashSet::default(),
            has_overflowed: false,
        }
    }

    pub fn insert(&mut self, id: u64, trace: Trace) {
        let current = &mut self.current;
        if current.by_id.contains_key(&id) {
            return;
        }
        let named = OnceLock::new();
        let known = Known { trace, named };
        let is_snapshot = id & PROVISIONAL_STACK != 0;
        let equal = is_snapshot.then(|| current.finished.get(&known)).flatten();
        let bytes = ID_BYTES + equal.map_or(known.bytes(), |_| 0);
        if !current.charge.try_add(bytes, 100) {
            self.has_overflowed = true;
            return;
        }
        let known = equal.cloned().unwrap_or_else(|| Arc::new(known));
        if is_snapshot {
            current.finished.insert(known.clone());
        }
        current.by_id.insert(id, known);
    }

    pub fn get(&self, id: u64) -> Option<&Arc<Known>> {
        let condemned = || self.condemned.as_ref()?.by_id.get(&id);
        self.current.by_id.get(&id).or_else(condemned)
    }

    /// All the words of a trace, if no part of it is missing.
    pub fn words<'a>(&'a self, mut trace: &'a UserTrace) -> Option<Words> {
        let mut parts = vec![&trace.words];
        while let Some(inner) = trace.inner {
            match &self.get(inner)?.trace {
                Trace::User(inner) if parts.len() < Limit::MAX as usize => trace = inner,
                _ => return None,
            }
            parts.push(&trace.words);
        }
        let mut words = Words::default();
        parts.into_iter().rev().for_each(|part| words.append(part));
        Some(words)
    }

    pub fn insert_code(&mut self, code: Code) {
        let current = &mut self.current;
        if let Entry::Vacant(entry) = current.codes.entry(code.id) {
            match current.charge.try_add(ID_BYTES + code.bytes(), 100) {
                true => _ = entry.insert(code.into()),
                false => current.charge.budget().refuse(Resource::Stacks),
            }
        }
    }

    /// The code object of a Python frame.
    pub fn code(&self, frame: FrameWord) -> Option<Arc<Code>> {
        let ids = frame.payload().saturating_sub(MAX_BYTECODE)..=frame.payload();
        let batches = std::iter::once(&self.current).chain(&self.condemned);
        let nearest = batches.filter_map(|it| it.codes.range(ids.clone()).next_back());
        Some(nearest.max_by_key(|(id, _)| **id)?.1.clone())
    }

    /// Begins a collection.
    pub fn condemn(&mut self) {
        let fresh = Batch::new(self.current.charge.budget());
        self.condemned = Some(std::mem::replace(&mut self.current, fresh));
    }

    pub fn note_stored(&mut self, id: u64) {
        if self.condemned.is_some() && self.current.charge.try_add(ID_BYTES, 100) {
            self.stored.insert(id);
        }
    }

    pub fn take_stored(&mut self) -> FxHashSet<u64> {
        std::mem::take(&mut self.stored)
    }

    /// Has an id outlive the collection, and gives what it stands for.
    pub fn keep(&mut self, id: u64) -> Option<Arc<Known>> {
        let known = self.get(id)?.clone();
        let current = &mut self.current;
        if current.by_id.insert(id, known.clone()).is_none() {
            let is_new = id & PROVISIONAL_STACK == 0 || current.finished.insert(known.clone());
            (current.charge).add(ID_BYTES + if is_new { known.bytes() } else { 0 });
        }
        Some(known)
    }

    /// Ends a collection. The result takes long to drop, which is best done with no lock held.
    pub fn take_condemned(&mut self) -> Option<Batch> {
        self.stored = FxHashSet::default();
        self.condemned.take()
    }
}
