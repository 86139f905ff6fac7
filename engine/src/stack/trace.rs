//! Stacks before they are named, by their ids.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracelua_probes::mappings::abi::{self, Definition, PROVISIONAL_STACK};

use super::split;
use crate::space::Location;
use crate::unwind::{Ending, Limit};

/// At least this many of the latest provisional ids are kept, and at most twice as many.
const PROVISIONAL_IDS: usize = 1_500_000;

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Trace {
    User(UserTrace),
    Kernel(KernelTrace),
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct UserTrace {
    /// The frames that come before these.
    pub inner: Option<u64>,
    pub frames: Box<[Location]>,
    pub ending: Ending,
    pub limit: Limit,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct KernelTrace {
    pub addresses: Box<[u64]>,
    pub origin: u32,
    pub link_register: u64,
    pub limit: Limit,
}

impl Trace {
    /// The id and the trace, if the record is a definition.
    pub fn from_definition(record: &[u8]) -> Option<(u64, Self)> {
        let (definition, frames) = split::<Definition>(record)?;
        let words = frames.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        let limit = Limit::from_code(definition.limit);
        let trace = match definition.record {
            abi::RECORD_KERNEL_STACK => Self::Kernel(KernelTrace {
                addresses: words.collect(),
                origin: definition.ending,
                link_register: definition.previous,
                limit,
            }),
            abi::RECORD_USER_STACK => Self::User(UserTrace {
                inner: Some(definition.previous).filter(|&id| id != 0),
                frames: words.map(Location).collect(),
                ending: Ending::from_code(definition.ending),
                limit,
            }),
            _ => return None,
        };
        Some((definition.id, trace))
    }
}

#[derive(Default)]
pub(super) struct Traces {
    defined: FxHashMap<u64, Arc<Trace>>,
    /// What snapshots have come to, each once.
    finished: FxHashSet<Arc<Trace>>,
    provisional: FxHashMap<u64, Arc<Trace>>,
    older_provisional: FxHashMap<u64, Arc<Trace>>,
}

impl Traces {
    /// A trace that is once given out is never freed or replaced.
    pub fn insert(&mut self, id: u64, trace: Trace) {
        if id & PROVISIONAL_STACK == 0 {
            self.defined.entry(id).or_insert_with(|| Arc::new(trace));
            return;
        }
        let trace = self
            .finished
            .get(&trace)
            .cloned()
            .unwrap_or_else(|| Arc::new(trace));
        self.finished.insert(trace.clone());
        if self.provisional.len() == PROVISIONAL_IDS {
            self.older_provisional = std::mem::take(&mut self.provisional);
        }
        self.provisional.insert(id, trace);
    }

    pub fn get(&self, id: u64) -> Option<Arc<Trace>> {
        let places = [&self.defined, &self.provisional, &self.older_provisional];
        places.into_iter().find_map(|place| place.get(&id)).cloned()
    }

    /// All the frames of a trace, if no part of it is missing.
    pub fn frames<'a>(&'a self, mut trace: &'a UserTrace) -> Option<Vec<Location>> {
        let mut parts = vec![&*trace.frames];
        while let Some(inner) = trace.inner {
            match &**self.defined.get(&inner)? {
                Trace::User(inner) if parts.len() < Limit::MAX as usize => trace = inner,
                _ => return None,
            }
            parts.push(&trace.frames);
        }
        parts.reverse();
        Some(parts.concat())
    }
}
