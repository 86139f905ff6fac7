//! Rules for JIT code, which has no tables and may keep no frame pointer.
//!
//! The frame pointer may be that of a caller, and following it would skip frames. So it is followed
//! only with proof: the stack holds no earlier return address, or the code shows that it sets it.

use super::arch::Arch;
use super::explore::{explore, explore_past_calls, has_prologue_before, is_returning};
use super::infer;
use super::request::{Mode, WalkEnd};
use super::rule::{Base, Cursor, Rule};
use super::thread::{CodeKind, JitPlace, StoppedThread};

/// How much code on either side of an address is read.
const REACH: u64 = 16 << 10;
const LARGEST_FRAME: u64 = 64 << 10;
const MOST_RECORDS: usize = 1024;
const MOST_PUSHED: u64 = 256;

const BY_RECORD: Rule = Rule::BY_RECORD;

/// `sp_is_from_record` says that the callee was left by its frame record. Runtimes move arguments
/// between frames, so this frame may then start further up than the stack pointer says.
pub(super) fn rule(at: &Cursor, sp_is_from_record: bool, thread: &mut impl StoppedThread) -> Rule {
    let ip = at.registers.ip;
    let place = JitPlace {
        ip,
        interrupted: at.interrupted,
        sp_is_from_record,
    };
    // On aarch64, only a call makes an interrupted function put its return address on the stack.
    let mut has_return_on_stack = !at.interrupted || at.arch == Arch::X86_64;
    if at.interrupted {
        let code = thread.instructions(ip);
        let ahead = explore(at.arch, &code, 0, 0);
        let exact = ahead.by_frame.or(ahead.by_return);
        if let Some(rule) = exact.filter(|&it| leads_to_code(it, at, thread)) {
            return rule;
        }
        // To drop its arguments, it has taken its return address off the stack.
        if is_returning(at.arch, &code) {
            return Rule::UNPROVEN;
        }
        has_return_on_stack |= ahead.calls;
    }
    let is_proven = has_return_on_stack && record_comes_first(at, thread);
    let known = thread.known_rule(place);
    match known {
        _ if is_proven && at.interrupted => return BY_RECORD,
        Some(BY_RECORD) => return BY_RECORD,
        Some(rule) if !is_proven && (rule == Rule::UNPROVEN || leads_to_code(rule, at, thread)) => {
            return rule;
        }
        _ => {}
    }
    let by_code = by_code(at, place, thread);
    let rule = match by_code {
        // The code was read after the hit, and has been replaced.
        Some(rule) if is_proven && rule != BY_RECORD => return BY_RECORD,
        _ if is_proven => BY_RECORD,
        Some(rule) => rule,
        None if has_return_on_stack && is_v8(at, thread) => BY_RECORD,
        None => Rule::UNPROVEN,
    };
    thread.learn_rule(place, rule);
    rule
}

/// For interrupted code that has no frame. All that it has pushed is in use, so the first return
/// address is not a stale one. If none comes before the caller's record, it is in some register.
pub(super) fn frameless_rule(at: &Cursor, thread: &mut impl StoppedThread) -> Rule {
    let entry = Rule::at_entry(at.arch);
    let room = at.fp().saturating_sub(at.sp()).min(MOST_PUSHED) as i64;
    let rules: Vec<_> = match at.arch {
        Arch::X86_64 => (8..=room)
            .step_by(8)
            .map(|offset| Rule { offset, ..entry })
            .collect(),
        Arch::Aarch64 => vec![Rule {
            base: Base::Link,
            ..entry
        }],
    };
    let found = rules.into_iter().find(|&it| leads_to_code(it, at, thread));
    found.unwrap_or(Rule::UNPROVEN)
}

/// Whether the first return address above the stack pointer, which can only be the frame's own or
/// a stale one, is the one in the record that the frame pointer points to.
fn record_comes_first(at: &Cursor, thread: &mut impl StoppedThread) -> bool {
    let (sp, fp) = (at.sp(), at.fp());
    let mut holds_return = |slot: u64| {
        let word = thread.word(slot)?;
        let address = thread.original_return_address(word, slot.wrapping_add(8));
        let address = at.arch.without_signature(address);
        // Adapters leave copies of this frame's address. If it is a recursive call's, then the
        // outermost of those calls has another, which is found.
        let is_copy = address == at.registers.ip && slot < fp;
        Some(!is_copy && may_be_return_address(at.arch, address, thread))
    };
    fp.checked_sub(sp).is_some_and(|size| size <= LARGEST_FRAME)
        && holds_return(fp.wrapping_add(8)) == Some(true)
        && (sp..=fp)
            .step_by(8)
            .all(|slot| holds_return(slot) == Some(false))
}

fn may_be_return_address(arch: Arch, address: u64, thread: &mut impl StoppedThread) -> bool {
    match thread.code(address.wrapping_sub(1)) {
        CodeKind::File(tables, before) => {
            let binary = tables.binary();
            !infer::calls_before(binary, arch, before).is_empty()
                || infer::is_signal_return(binary, arch, before.wrapping_add(1), false)
                || infer::starts_context(binary, arch, before)
        }
        // Interpreters push return addresses that follow no call.
        CodeKind::Generated | CodeKind::Bare | CodeKind::Gone => true,
        CodeKind::Unmapped => false,
    }
}

fn leads_to_code(rule: Rule, at: &Cursor, thread: &mut impl StoppedThread) -> bool {
    let caller = rule.apply(at, Mode::Auto, &mut |address| thread.word(address));
    caller.is_ok_and(|caller| {
        let address = thread.original_return_address(caller.registers.ip, caller.sp());
        may_be_return_address(at.arch, at.arch.without_signature(address), thread)
    })
}

/// What the function's epilogue or prologue shows.
fn by_code(at: &Cursor, place: JitPlace, thread: &mut impl StoppedThread) -> Option<Rule> {
    let (arch, ip) = (at.arch, place.ip);
    let (start, code) = thread.generated_code(ip, REACH)?;
    let ahead = explore_past_calls(arch, &code, start, ip);
    let has_prologue = || has_prologue_before(arch, &code, start, ip);
    let Some(rule) = ahead.by_return.filter(|_| !ahead.returns_differ) else {
        return match ahead.by_frame {
            Some(BY_RECORD) => Some(BY_RECORD),
            Some(rule) if at.interrupted && !ahead.calls => {
                leads_to_code(rule, at, thread).then_some(rule)
            }
            _ => has_prologue().then_some(BY_RECORD),
        };
    };
    let saved_fp = at.sp().wrapping_add_signed(rule.offset - rule.fp_depth);
    let restores_record = rule.fp_depth == rule.return_depth + 8 && rule.return_depth != 0;
    if restores_record && (saved_fp == at.fp() || has_prologue()) {
        return Some(BY_RECORD);
    }
    let is_sp_exact = !place.sp_is_from_record && !at.sp_is_bound;
    (is_sp_exact && leads_to_code(rule, at, thread)).then_some(rule)
}

/// All of V8's code keeps frame pointers once it makes calls, and is entered through its builtins.
/// Its optimised frames hold stale return addresses, so this serves once the process is gone.
fn is_v8(at: &Cursor, thread: &mut impl StoppedThread) -> bool {
    let entry = Rule::at_entry(at.arch);
    if at.interrupted && entry.return_depth != 0 && leads_to_code(entry, at, thread) {
        return false;
    }
    let mut at = *at;
    for _ in 0..MOST_RECORDS {
        let Ok(caller) = BY_RECORD.apply(&at, Mode::Auto, &mut |it| thread.word(it)) else {
            break;
        };
        match thread.code(caller.registers.ip.wrapping_sub(1)) {
            CodeKind::Generated => at = caller,
            CodeKind::File(tables, address) => {
                return infer::is_v8_builtin(tables.binary(), address);
            }
            _ => break,
        }
    }
    false
}

impl Rule {
    /// For JIT code whose caller cannot be told.
    pub const UNPROVEN: Self = Self::of(Base::Stop(WalkEnd::UnprovenFrame));
}
