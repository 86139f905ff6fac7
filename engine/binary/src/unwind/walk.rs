//! Walks one stack.

use std::sync::Arc;

use super::arch::{Arch, Registers};
use super::crossing::{Crosser, Crossing};
use super::request::{Limit, Mode, WalkEnd};
use super::rule::{Base, Cursor, Rule, Trust};
use super::tables::Step;
use super::thread::{CodeKind, StoppedThread};
use super::{generated, infer};

/// What a frame's address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Role {
    /// The next instruction to run, rather than a return address.
    pub interrupted: bool,
    /// In the code that a signal handler returns to.
    pub is_signal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeAddress {
    /// A byte of the instruction that is running or calling: a return address less one.
    pub address: u64,
    pub role: Role,
    /// Its stack pointer and its caller's, or zero if it could not be left.
    pub extent: (u64, u64),
    /// What a language runtime calls it.
    pub location: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Walk {
    pub frames: Vec<CodeAddress>,
    pub ending: WalkEnd,
}

pub fn walk(
    arch: Arch,
    registers: Registers,
    thread: &mut impl StoppedThread,
    mode: Mode,
    limit: Limit,
) -> Walk {
    let start = Cursor {
        arch,
        registers,
        interrupted: !thread.starts_after_return(),
        sp_is_bound: false,
    };
    let quickly = match mode {
        Mode::FramePointer => None,
        Mode::Auto | Mode::Dwarf => walk_ordinary(start, thread, limit),
    };
    quickly.unwrap_or_else(|| walk_in_full(start, thread, mode, limit))
}

fn note_caller(frames: &mut [CodeAddress], caller: &Cursor) {
    if let Some(frame) = frames.last_mut() {
        frame.extent.1 = caller.sp();
    }
}

fn address_of(at: &Cursor, rule: Option<Rule>) -> CodeAddress {
    CodeAddress {
        address: at.registers.ip.wrapping_sub(u64::from(!at.interrupted)),
        role: Role {
            interrupted: at.interrupted,
            is_signal: rule == Some(Rule::SIGNAL),
        },
        extent: (at.sp(), 0),
        location: None,
    }
}

/// Gives up at the first frame that is not ordinary: that may need a register that was not kept.
pub(super) fn walk_ordinary(
    mut at: Cursor,
    thread: &mut impl StoppedThread,
    limit: Limit,
) -> Option<Walk> {
    let mut frames = Vec::new();
    let ending = loop {
        if frames.len() == limit.frames() {
            break WalkEnd::Limit;
        }
        let frame = address_of(&at, None);
        let CodeKind::File(tables, address) = thread.code(frame.address) else {
            return None;
        };
        frames.push(frame);
        match tables.leave_ordinary(address, &at, &mut |address| thread.word(address)) {
            Some(caller) => at = caller,
            None => match tables.rule_at(address, at.interrupted)?.base {
                Base::Stop(ending) => break ending,
                _ => return None,
            },
        }
        note_caller(&mut frames, &at);
        at.registers.ip = return_address(&at, thread);
    };
    Some(Walk { frames, ending })
}

pub(super) fn walk_in_full(
    mut at: Cursor,
    thread: &mut impl StoppedThread,
    mode: Mode,
    limit: Limit,
) -> Walk {
    let mut frames = Vec::new();
    let (mut may_have_skipped, mut sp_is_from_record) = (false, false);
    let mut crosser = Crosser::new(thread.goroutine());
    let ending = loop {
        if frames.len() == limit.frames() {
            break WalkEnd::Limit;
        }
        if mode == Mode::Auto
            && let Some(managed) = thread.leave_managed(at.registers, at.interrupted)
        {
            frames.push(CodeAddress {
                location: managed.location,
                ..address_of(&at, None)
            });
            match managed.caller {
                Ok(caller) => at = at.managed_caller(&caller),
                Err(ending) => break ending,
            }
            sp_is_from_record = false;
            at.registers.ip = return_address(&at, thread);
            continue;
        }
        let Some(step) = step_at(&at, mode, sp_is_from_record, thread) else {
            break WalkEnd::NotCode;
        };
        frames.push(address_of(&at, step.rule()));
        match cross(&step, at, mode, &mut crosser, thread) {
            Ok(caller) => at = caller,
            Err(WalkEnd::Complete) if may_have_skipped => break WalkEnd::MayHaveSkipped,
            Err(ending) => break ending,
        }
        note_caller(&mut frames, &at);
        may_have_skipped |= step
            .rule()
            .is_some_and(|rule| rule.trust == Trust::Doubtful);
        sp_is_from_record = step.rule().is_some_and(|rule| rule.base == Base::Chain);
        at.registers.ip = return_address(&at, thread);
    };
    Walk { frames, ending }
}

/// Leaves a frame for its caller, on whichever stack that is.
fn cross(
    step: &Step,
    at: Cursor,
    mode: Mode,
    crosser: &mut Crosser,
    thread: &mut impl StoppedThread,
) -> Result<Cursor, WalkEnd> {
    let crossing = step.rule().map_or(Crossing::None, |rule| rule.crossing);
    let at = crosser.before(crossing, at, &mut |address| thread.word(address))?;
    let caller = leave(step, &at, mode, thread)?;
    crosser.after(crossing, caller, &mut |address| thread.word(address))
}

fn return_address(at: &Cursor, thread: &mut impl StoppedThread) -> u64 {
    let address = thread.original_return_address(at.registers.ip, at.sp());
    at.arch.without_signature(address)
}

fn step_at(
    at: &Cursor,
    mode: Mode,
    sp_is_from_record: bool,
    thread: &mut impl StoppedThread,
) -> Option<Arc<Step>> {
    let address = address_of(at, None).address;
    let rule = match thread.code(address) {
        CodeKind::File(tables, address) => return Some(tables.step(address, at.interrupted)),
        CodeKind::Generated if mode == Mode::Dwarf => Rule::stop(WalkEnd::NoTables),
        CodeKind::Generated => generated::rule(at, sp_is_from_record, thread),
        CodeKind::Bare if at.interrupted => infer::in_bare(at.arch, &thread.instructions(address)),
        CodeKind::Bare => infer::in_bare(at.arch, &[]),
        CodeKind::Gone => Rule::stop(WalkEnd::FileGone),
        CodeKind::Unmapped => return None,
    };
    Some(Arc::new(Step::Compact(rule, None)))
}

pub(super) fn leave(
    step: &Step,
    at: &Cursor,
    mode: Mode,
    thread: &mut impl StoppedThread,
) -> Result<Cursor, WalkEnd> {
    let (rule, row) = match step {
        Step::Rich(_) if mode == Mode::FramePointer && !at.interrupted => {
            return Err(WalkEnd::NoFramePointer);
        }
        Step::Rich(row) => return row.apply(at, &mut |address| thread.word(address)),
        Step::Compact(rule, row) => (*rule, row.as_ref()),
        Step::Frameless => (generated::frameless_rule(at, thread), None),
    };
    let memory = &mut |address| thread.word(address);
    let mut caller = rule.apply(at, mode, memory)?;
    let (sp, fp) = (at.arch.conventions().sp, at.arch.conventions().fp);
    let is_other = |number| number != sp && number != fp;
    match row {
        Some(row) => row.restore(is_other, caller.sp(), at, &mut caller, memory),
        None if caller.interrupted => {}
        // Without a table there is no telling where the frame has saved them.
        None => (0..32)
            .filter(|&it| is_other(it))
            .for_each(|it| caller.registers.set(it, None)),
    }
    Ok(caller)
}
