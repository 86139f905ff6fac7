//! Finds the instructions that calls return to.

use rustc_hash::FxHashSet;

use super::{Code, Flow, Instruction, PIECE};
use crate::binary::{Segment, Target};

/// How many tail calls may lie between a call and the function.
const MOST_HOPS: usize = 3;
/// Stubs are multiples of this long.
const STUB_UNIT: usize = 8;

/// The instruction after a call.
pub(in crate::resolve::user) struct Landing {
    pub address: u64,
    /// The branches that lead there too.
    pub bypasses: Vec<u64>,
}

impl Code {
    /// Where direct calls of these functions return, as far as probes can tell returns there.
    pub fn landings(&self, mut callees: FxHashSet<u64>) -> Vec<Landing> {
        let mut landings = Vec::new();
        let mut seen = callees.clone();
        for _ in 0..MOST_HOPS {
            for (address, is_call) in self.transfers_to(&std::mem::take(&mut callees)) {
                let Some(caller) = self.start_of(address) else {
                    continue;
                };
                if is_call {
                    landings.extend(self.landing(caller, address));
                } else if self.body(caller).instructions.contains_key(&address)
                    && seen.insert(caller)
                {
                    callees.insert(caller);
                }
            }
        }
        landings
    }

    /// The entries of the procedure linkage table that lead to these symbols.
    pub fn stubs_for(&self, is_wanted: &dyn Fn(&str) -> bool) -> Vec<u64> {
        let tables = [".plt", ".plt.sec", ".plt.got"].map(|name| self.binary.section_range(name));
        let starts = tables.into_iter().flatten().flat_map(|table| {
            table
                .step_by(STUB_UNIT)
                .take_while(|&address| self.holds(address))
        });
        let leads_there = |&address: &u64| matches!(self.stub_at(address), Some(Target::Symbol(name)) if is_wanted(name));
        starts.filter(leads_there).collect()
    }

    /// Bytes that look like calls or jumps to the targets. They may be parts of other instructions.
    fn transfers_to(&self, targets: &FxHashSet<u64>) -> Vec<(u64, bool)> {
        let mut found = Vec::new();
        let is_wanted = |it: &Segment| it.executable && !targets.is_empty();
        self.each_piece(is_wanted, |start, bytes| {
            for at in (0..bytes.len().min(PIECE)).step_by(self.architecture.alignment) {
                let address = start.wrapping_add(at as u64);
                if let Some((target, is_call)) = (self.architecture.transfer)(&bytes[at..], address)
                    && targets.contains(&target)
                {
                    found.push((address, is_call));
                }
            }
        });
        found
    }

    fn landing(&self, caller: u64, call: u64) -> Option<Landing> {
        // A cold part's branches are its function's to know.
        let body = self.is_function(caller).then(|| self.body(caller))?;
        let address = body.instructions.get(&call)?.end();
        let leads_there = |i: &&Instruction| matches!(i.flow, Flow::Branch(to, _) if to == address);
        let bypasses: Vec<_> = body.instructions.values().filter(leads_there).collect();
        let is_sure = !body.has_tables
            && !body.is_partial
            && !self.is_function(address)
            && body.instructions.get(&address)?.can_be_probed()
            && bypasses.iter().all(|branch| branch.can_be_probed());
        let bypasses = bypasses.iter().map(|branch| branch.address).collect();
        is_sure.then_some(Landing { address, bypasses })
    }
}
