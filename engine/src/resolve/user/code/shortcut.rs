//! Finds a later instruction, which the kernel need not single-step, that can stand for a probed one.

use std::ops::{Range, RangeInclusive};

use rustc_hash::{FxHashMap, FxHashSet};
use tracelua_probes::abi::{MAX_UNDO_STEPS, NO_REGISTER, UndoStep};
use tracelua_probes::features;

use super::references::Places;
use super::{Body, Code, Destination, Flow, Handling, Instruction};
use crate::instructions::{Passing, Sum};

/// How many instructions a probe may pass.
const FURTHEST: usize = 24;
/// The part of the stack that is there unless it overflows, from the stack pointer of an entry.
const STACK: Range<i64> = -4096..128;
/// Each takes a probe, where a return instruction takes one for all.
const MOST_CALLERS: usize = 8;
/// A larger file takes too long to search for callers.
const LARGEST_FILE_OF_CALLERS: u64 = 8 << 20;

/// Straight code, at whose last instruction the registers of its first can be worked out.
#[derive(Clone, Debug)]
pub(in crate::resolve::user) struct Shortcut {
    pub addresses: RangeInclusive<u64>,
    /// Leaves the instruction pointer alone.
    pub undo: Vec<UndoStep>,
    /// The registers that this does not bring back, a bit for each.
    pub lost: u64,
}

impl Shortcut {
    fn after_first(&self) -> Range<u64> {
        self.addresses.start() + 1..self.addresses.end() + 1
    }
}

impl Code {
    /// Whether the kernel turns a probe on this instruction into a call, which costs no trap.
    pub fn is_trap_free(&self, instruction: &Instruction) -> bool {
        instruction.is_long_nop && features::has_trap_free_nop()
    }

    /// For each entry that has one. They come as a function, and the instruction that its probe is on.
    pub fn entry_shortcuts(&self, entries: &[(u64, u64)]) -> Vec<Shortcut> {
        let of_entry = |&(function, probed): &(u64, u64)| {
            let is_stepped = self.instruction(probed)?.handling == Handling::Stepped;
            let shortcut = is_stepped.then(|| self.shortcut(probed, STACK.start..0))??;
            let body = self.body(function);
            (!self.is_go(function) && self.is_straight(&body, &shortcut)).then_some(shortcut)
        };
        self.without_other_ways_in(entries.iter().filter_map(of_entry).collect())
    }

    /// For each static probe whose `nop` is followed by the trap-free kind.
    pub fn static_shortcuts(&self, probed: &[u64]) -> Vec<Shortcut> {
        let of_probe = |&address: &u64| {
            let first = self.instruction(address).filter(|it| it.length == 1)?;
            let next = self.instruction(first.end())?;
            self.is_trap_free(&next).then(|| Shortcut {
                addresses: address..=next.address,
                undo: Vec::new(),
                lost: 0,
            })
        };
        self.without_other_ways_in(probed.iter().filter_map(of_probe).collect())
    }

    /// For each function whose callers are all known, and all have one: from the end of each call.
    pub fn return_shortcuts(&self, functions: &[u64]) -> FxHashMap<u64, Vec<Shortcut>> {
        let size: u64 = self.binary.segments().iter().map(|it| it.file_size).sum();
        let is_eligible = |it: &u64| size <= LARGEST_FILE_OF_CALLERS && self.is_private(*it);
        let mut functions: FxHashSet<u64> = functions.iter().copied().filter(is_eligible).collect();
        let places = |set: &FxHashSet<u64>| Places::new(set.iter().map(|&it| it..it + 1));
        let mut found = FxHashMap::<u64, Vec<Shortcut>>::default();
        let references = self.references_in_code(&places(&functions));
        for references in references.chunk_by(|a, b| a.to == b.to) {
            let shortcuts = references.iter().map(|it| self.after_call(it.call?));
            let shortcuts = (references.len() <= MOST_CALLERS).then(|| shortcuts.collect());
            found.extend(shortcuts.flatten().map(|it| (references[0].to, it)));
        }
        functions.retain(|it| found.contains_key(it));
        for function in self.references_in_data(&places(&functions)) {
            found.remove(&function);
        }
        let whole = |it: &Shortcut| *it.addresses.start()..it.addresses.end() + 1;
        let joins = self.references_in_code(&Places::new(found.values().flatten().map(whole)));
        let is_joined = |it: &Shortcut| joins.iter().any(|join| whole(it).contains(&join.to));
        found.retain(|_, shortcuts| !shortcuts.iter().any(is_joined));
        found
    }

    /// Whether only this file can call it, and it leaves by nothing but single-stepped returns.
    fn is_private(&self, function: u64) -> bool {
        let (aliases, body) = (self.binary.aliases_at(function), self.body(function));
        let returns = |exit: &super::Exit| {
            matches!(exit.to, Destination::Caller)
                && exit.at.handling == Handling::Stepped
                && exit.at.length <= 2
        };
        self.architecture.passing.is_some()
            && u32::try_from(function).is_ok()
            && !aliases.is_empty()
            && !aliases.iter().any(|it| it.is_exported || it.is_ifunc)
            && function != self.binary.entry()
            && !self.is_go(function)
            && !body.is_partial
            && !body.exits.is_empty()
            && body.exits.iter().all(returns)
            && !self.is_fallen_into(function)
    }

    fn is_fallen_into(&self, function: u64) -> bool {
        // Padding is shorter than this.
        let before = (1..=64).find_map(|back| self.start_of(function.checked_sub(back)?));
        before.is_some_and(|before| {
            let body = self.body(before);
            let leads_there =
                |it: &super::Exit| matches!(it.to, Destination::Function(to) if to == function);
            body.is_partial || body.exits.iter().any(leads_there)
        })
    }

    fn after_call(&self, (caller, call): (u64, u64)) -> Option<Shortcut> {
        let body = self.is_function(caller).then(|| self.body(caller))?;
        let landing = body.instructions.get(&call)?.end();
        // The callee's results may be in the caller's frame, and its return address is just below.
        let shortcut = self.shortcut(landing, 0..0)?;
        let moves_stack = |it: &UndoStep| it.to == self.architecture.stack_pointer;
        let is_sure = body.instructions.contains_key(&landing)
            && !body.targets.contains(&landing)
            && !self.is_function(landing)
            && !shortcut.undo.iter().any(moves_stack);
        (is_sure && self.is_straight(&body, &shortcut)).then_some(shortcut)
    }

    /// `own_frame` is what the code may write, from the stack pointer at the start.
    fn shortcut(&self, start: u64, own_frame: Range<i64>) -> Option<Shortcut> {
        let passing = self.architecture.passing.as_ref()?;
        let (mut passed, mut depth) = (Vec::new(), 0);
        // The registers that hold what the loader put into the global offset table.
        let mut from_loader = 0_u64;
        for instruction in self.sweep(start).take(FURTHEST) {
            if instruction.handling == Handling::Emulated {
                // Not every kernel's stand-in for a call knows of shadow stacks.
                if matches!(instruction.flow, Flow::Call(_)) && features::has_shadow_stacks() {
                    return None;
                }
                let (undo, lost) = undo(&passed, passing)?;
                return Some(Shortcut {
                    addresses: start..=instruction.address,
                    undo,
                    lost,
                });
            }
            let address = instruction.address;
            let passage = self.with_bytes(address, |bytes| (passing.passage)(bytes, address))?;
            if passage
                .thread_offset
                .is_some_and(|it| from_loader >> it & 1 == 0)
            {
                return None;
            }
            from_loader &= !instruction.writes;
            let is_slot = |it| {
                self.binary
                    .section_range(".got")
                    .is_some_and(|got| got.contains(&it))
            };
            if passage.loads.is_some_and(is_slot) {
                from_loader |= instruction.writes;
            }
            if let Some(used) = passage.stack {
                let room = if passage.stores { &own_frame } else { &STACK };
                if used.start + depth < room.start || used.end + depth > room.end {
                    return None;
                }
            }
            if self.moves_stack(&instruction) {
                let sum = passage
                    .sum
                    .filter(|it| it.from == it.to && it.addend.is_none());
                depth += i64::from(sum.filter(|it| it.offset < 0)?.offset);
            }
            passed.push((instruction.writes, passage.sum));
        }
        None
    }

    fn is_straight(&self, body: &Body, shortcut: &Shortcut) -> bool {
        let is_joined = |address| body.targets.contains(&address) || self.is_function(address);
        // A table may lead to any instruction but the prologue's.
        let last = self.instruction(*shortcut.addresses.end());
        let is_in_prologue = last.is_some_and(|it| it.flow == Flow::Next && self.moves_stack(&it));
        let mut passed = body.instructions.range(shortcut.after_first());
        !body.is_partial
            && (!body.has_tables || is_in_prologue && shortcut.undo.is_empty())
            && !passed.any(|(&address, _)| is_joined(address))
    }

    /// Hand-written functions jump into the middle of one another.
    fn without_other_ways_in(&self, mut shortcuts: Vec<Shortcut>) -> Vec<Shortcut> {
        let places = Places::new(shortcuts.iter().map(Shortcut::after_first));
        let joins = self.references_in_code(&places);
        shortcuts.retain(|shortcut| {
            let range = shortcut.after_first();
            let next = joins.get(joins.partition_point(|it| it.to < range.start));
            next.is_none_or(|it| !range.contains(&it.to))
        });
        shortcuts
    }
}

/// Works backwards through instructions, each given by what it writes. Gives the steps and the
/// lost registers, or `None` if a stack could not be walked without those.
fn undo(passed: &[(u64, Option<Sum>)], passing: &Passing) -> Option<(Vec<UndoStep>, u64)> {
    let (mut steps, mut lost) = (Vec::new(), 0_u64);
    for &(writes, sum) in passed.iter().rev() {
        let is_known = |register: u8| lost >> register & 1 == 0;
        let is_of_use = |it: &Sum| it.from == it.to || !is_known(it.from);
        let sum =
            sum.filter(|it| is_known(it.to) && it.addend.is_none_or(is_known) && is_of_use(it));
        lost |= writes;
        if let Some(sum) = sum {
            lost &= !(1 << sum.from);
            steps.push(UndoStep {
                to: sum.from,
                from: sum.to,
                less: sum.addend.unwrap_or(NO_REGISTER),
                padding: 0,
                offset: -sum.offset,
            });
        }
    }
    // Two are left for the instruction pointer and the return address.
    let fits = steps.len() + 2 <= MAX_UNDO_STEPS;
    let flags = u64::from(!passed.is_empty()) << passing.flags;
    (fits && lost & passing.preserved == 0).then_some((steps, lost | flags))
}
