//! Chooses the instruction that stands for an entry.

use super::{Body, Code, Flow, Handling, Instruction};
use crate::instructions::Jump;

/// How many instructions a probe may move.
const FURTHEST: usize = 16;
/// Go saves and restores every argument around the call that grows the stack.
const LONGEST_GROWTH: usize = 80;

#[derive(Clone, Copy, Debug, Default)]
pub(in crate::resolve::user) struct Placement {
    pub address: u64,
    /// Registers that no longer have their values of the entry, a bit for each.
    pub spoiled: u64,
    /// The kernel would not probe the entry itself, so its work is done when the probe fires.
    pub is_late: bool,
    /// Jumps back to the entry end before the probe: they are how Go retries with more stack.
    pub is_past_stack_check: bool,
}

impl Code {
    /// The cheapest probe that fires once for each pass over a function's entry, with the same
    /// arguments and stack.
    pub fn place_entry(&self, entry: u64, is_taken: &dyn Fn(u64) -> bool) -> Option<Placement> {
        self.place(entry, &self.stack_check(entry), &self.body(entry), is_taken)
    }

    /// A probe on this instruction or, if it may move, on the nearest that the kernel accepts.
    pub fn place_inside(&self, address: u64, may_move: bool) -> Option<Placement> {
        let instruction = self.instruction(address)?;
        if instruction.can_be_probed() || self.is_trap_free(&instruction) {
            return Some(Placement {
                address,
                ..Placement::default()
            });
        }
        let body = self.body(self.start_of(address).filter(|_| may_move)?);
        self.place(address, &[], &body, &|_| true)
    }

    fn place(
        &self,
        start: u64,
        check: &[Instruction],
        body: &Body,
        is_taken: &dyn Fn(u64) -> bool,
    ) -> Option<Placement> {
        let first = check.last().map_or(start, Instruction::end);
        let mut placement = Placement {
            address: first,
            spoiled: check
                .iter()
                .fold(0, |set, instruction| set | instruction.writes),
            is_late: false,
            is_past_stack_check: !check.is_empty(),
        };
        let mut nearest = None;
        for instruction in self.sweep(first).take(FURTHEST) {
            let address = instruction.address;
            let is_joined = body.targets.contains(&address) || self.is_function(address);
            if address != first && (is_joined || nearest.is_some() && is_taken(address)) {
                break;
            }
            placement.address = address;
            // A table may lead back to any instruction but the prologue's. And the kernel's
            // stand-in for a call would upset a shadow stack.
            let is_cheap = instruction.handling == Handling::Emulated
                && !matches!(instruction.flow, Flow::Call(_))
                && (!body.has_tables || self.moves_stack(&instruction));
            let is_unjoined = address == first || !body.has_tables;
            if is_cheap || is_unjoined && self.is_trap_free(&instruction) {
                return Some(placement);
            }
            if instruction.can_be_probed() {
                nearest.get_or_insert(placement);
            }
            if !instruction.is_inert {
                if nearest.is_some()
                    || instruction.flow != Flow::Next
                    || self.moves_stack(&instruction)
                {
                    break;
                }
                placement.spoiled |= instruction.writes;
                placement.is_late = true;
            }
        }
        nearest
    }

    /// The start of a Go function, which runs again each time that the stack has been moved.
    fn stack_check(&self, entry: u64) -> Vec<Instruction> {
        if !self.is_go(entry) {
            return Vec::new();
        }
        let grows_stack = |instruction: &Instruction| {
            let Flow::Branch(target, _) = instruction.flow else {
                return false;
            };
            let mut flows = self.sweep(target).take(LONGEST_GROWTH).map(|i| i.flow);
            let mut next = || flows.find(|flow| *flow != Flow::Next);
            let callee = match next() {
                Some(Flow::Call(Some(callee))) => self.binary.function_at(callee),
                _ => None,
            };
            callee.is_some_and(|symbol| symbol.name.starts_with("runtime.morestack"))
                && next() == Some(Flow::Branch(entry, Jump::Always))
        };
        let start = self.sweep(entry).take(FURTHEST).take_while(|instruction| {
            !self.moves_stack(instruction)
                && (instruction.flow == Flow::Next || grows_stack(instruction))
        });
        let mut check: Vec<_> = start.collect();
        check.truncate(
            check
                .iter()
                .rposition(|i| i.flow != Flow::Next)
                .map_or(0, |last| last + 1),
        );
        check
    }

    /// Whether a register points at the running goroutine at the function's entry and exits.
    pub fn keeps_goroutine(&self, entry: u64, body: &Body, placement: &Placement) -> bool {
        let Some(frames) = self.binary.go_frames(entry) else {
            return false;
        };
        let mut files = frames.iter().filter_map(|frame| frame.file.as_deref());
        let is_assembly = files.any(|file| file.ends_with(".s"));
        let register = 1 << self.architecture.goroutine;
        let borrows_it = body.calls().next().is_none()
            && body
                .instructions
                .values()
                .any(|instruction| instruction.writes & register != 0);
        let fetches_it = placement.spoiled & !self.architecture.go_scratch != 0;
        let is_always_there = self.architecture.go_scratch == u64::MAX;
        is_always_there || !is_assembly && !borrows_it && !fetches_it
    }
}
