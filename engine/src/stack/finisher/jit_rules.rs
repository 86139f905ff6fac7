//! What walks have learnt of JIT code, and the code itself, which is read from the live process.

use std::fs::File;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracelua_probes::abi::{JIT_KEY_BYTES, MAX_JIT_RULES, STACK_HASH_FACTOR};

use crate::live_memory::{LiveMemory, PAGE};
use crate::unwind::{JitPlace, Rule};

/// A stale return address can hide the proof that a later stack gives, so a place has several tries.
const MOST_TRIES: u8 = 8;

/// By the keys of `LiveCode::key`.
#[derive(Default)]
pub(super) struct JitRules {
    /// With the number of walks that found no rule.
    rules: FxHashMap<u64, (Option<Rule>, u8)>,
    /// Those of return addresses that walks have used, for the kernel.
    pub used: Vec<(u64, Rule)>,
}

impl JitRules {
    pub fn get(&mut self, key: u64, place: JitPlace) -> Option<Rule> {
        let rule = self.rules.get(&key)?.0?;
        self.used
            .extend((!place.interrupted).then_some((key, rule)));
        Some(rule)
    }

    pub fn learn(&mut self, key: u64, place: JitPlace, rule: Rule) {
        if self.rules.len() == MAX_JIT_RULES {
            self.rules.clear();
        }
        let (known, failures) = self.rules.entry(key).or_default();
        *failures = failures.saturating_add((rule == Rule::UNPROVEN).into());
        if rule != Rule::UNPROVEN || *failures >= MOST_TRIES {
            *known = Some(rule);
            self.get(key, place);
        }
    }
}

/// A process's JIT code. Most walks need none, so its memory is opened late.
pub(super) struct LiveCode {
    pid: u32,
    memory: Option<LiveMemory>,
}

impl LiveCode {
    pub fn new(pid: u32) -> Self {
        Self { pid, memory: None }
    }

    /// A hash of the place and the code around it, as `tl_find_jit_rule` makes it.
    pub fn key(&mut self, place: JitPlace) -> Option<u64> {
        let mix = |hash: u64, word: u64| {
            let hash = (hash ^ word).wrapping_mul(STACK_HASH_FACTOR);
            hash ^ hash >> 29
        };
        let start = place.ip.wrapping_sub((!place.interrupted).into()) & !(JIT_KEY_BYTES - 1);
        let code = &self.page(start)?[(start % PAGE) as usize..][..JIT_KEY_BYTES as usize];
        let words = code.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        let flags = u64::from(place.sp_is_from_record) | u64::from(place.interrupted) << 1;
        Some(words.fold(mix(place.ip.wrapping_mul(STACK_HASH_FACTOR), flags), mix))
    }

    /// The readable pages that lie around an address with no gap, within bounds, and their start.
    pub fn around(&mut self, address: u64, low: u64, high: u64) -> Option<(u64, Vec<u8>)> {
        let mut start = address - address % PAGE;
        while start > low && self.page(start - PAGE).is_some() {
            start -= PAGE;
        }
        let mut code = Vec::new();
        for page in (start..high).step_by(PAGE as usize) {
            let Some(bytes) = self.page(page) else { break };
            code.extend_from_slice(bytes);
        }
        (!code.is_empty()).then_some((start, code))
    }

    fn page(&mut self, address: u64) -> Option<&[u8]> {
        let open = || {
            LiveMemory::new(
                File::open(format!("/proc/{}/mem", self.pid))
                    .ok()
                    .map(Arc::new),
            )
        };
        self.memory.get_or_insert_with(open).page(address)
    }
}
