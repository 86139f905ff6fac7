//! One row of an unwind table: evaluated in full, or reduced to a compact rule.

use gimli::{
    CfaRule, CommonInformationEntry, Encoding, EvaluationResult, Expression, LittleEndian,
    Location, Operation, Piece, Reader, RegisterRule, UnwindExpression, UnwindTableRow, Value,
};

use super::arch::Arch;
use super::cfi::Slice;
use super::crossing::Crossing;
use super::request::WalkEnd;
use super::rule::{Base, Cursor, Memory, Rule, Trust};
use crate::elf::Bytes;

const MOST_OPERATIONS: u32 = 256;
/// `rsp + 8 + (((rip & 15) >= N) << 3)`, on either side of the `DW_OP_litN`.
const PLT_EXPRESSION: (&[u8], &[u8]) = (b"\x77\x08\x80\x00\x3f\x1a", b"\x2a\x33\x24\x22");

pub(super) struct Row {
    cfa: CfaRule<usize>,
    registers: Vec<(u16, RegisterRule<usize>)>,
    return_address: u16,
    is_signal_frame: bool,
    encoding: Encoding,
    /// Holds the expressions.
    section: Bytes,
}

impl Row {
    pub fn new(
        row: &UnwindTableRow<usize>,
        cie: &CommonInformationEntry<Slice>,
        section: &Bytes,
    ) -> Self {
        Self {
            cfa: row.cfa().clone(),
            registers: row
                .registers()
                .map(|(number, rule)| (number.0, rule.clone()))
                .collect(),
            return_address: cie.return_address_register().0,
            is_signal_frame: cie.is_signal_trampoline(),
            encoding: cie.encoding(),
            section: section.clone(),
        }
    }

    pub fn has_rule_for(&self, number: u16) -> bool {
        self.rule_of(number).is_some()
    }

    fn rule_of(&self, number: u16) -> Option<&RegisterRule<usize>> {
        let found = self.registers.iter().find(|(it, _)| *it == number);
        found
            .map(|(_, rule)| rule)
            .filter(|rule| **rule != RegisterRule::SameValue)
    }

    fn bytes(&self, expression: &UnwindExpression<usize>) -> &[u8] {
        let rest = self.section.get(expression.offset..).unwrap_or_default();
        rest.get(..expression.length).unwrap_or_default()
    }

    /// The rule for all of the row's addresses, if a compact one says the same.
    pub fn compact(&self, arch: Arch) -> Option<Rule> {
        let (sp, fp) = (arch.conventions().sp, arch.conventions().fp);
        let depth = |number| match self.rule_of(number) {
            None => Some(0),
            Some(RegisterRule::Offset(offset @ ..0)) => offset.checked_neg(),
            _ => None,
        };
        if self.rule_of(self.return_address) == Some(&RegisterRule::Undefined) {
            return Some(Rule::stop(WalkEnd::Complete));
        }
        if self.is_signal_frame
            || self.return_address != arch.conventions().return_address
            || self
                .rule_of(sp)
                .is_some_and(|rule| *rule != RegisterRule::ValOffset(0))
        {
            return None;
        }
        let (base, offset) = match &self.cfa {
            CfaRule::RegisterAndOffset { register, offset } if register.0 == sp => {
                (Base::Sp, *offset)
            }
            CfaRule::RegisterAndOffset { register, offset } if register.0 == fp => {
                (Base::Fp, *offset)
            }
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => match self.register_plus(expression)? {
                (register, offset, b"\x06\x23\x08") if register == sp => (Base::ViaSp, offset),
                (register, offset, b"\x06") if register == fp => (Base::ViaFp, offset),
                _ => return None,
            },
        };
        let fp_depth = match (base, self.rule_of(fp)) {
            (Base::ViaFp, Some(RegisterRule::Expression(at))) => {
                (self.register_plus(at)? == (fp, 0, &[])).then_some(0)?
            }
            (Base::ViaFp, _) => return None,
            _ => depth(fp)?,
        };
        let return_depth = depth(self.return_address)?;
        // libgcc's `__morestack` has this frame, which lies in the previous segment of a split stack.
        let crossing = match (arch, base, offset, return_depth, fp_depth) {
            (Arch::X86_64, Base::Fp, 24, 8, 24) => Crossing::AnyDirection,
            _ => Crossing::None,
        };
        Some(Rule {
            base,
            offset,
            return_depth,
            fp_depth,
            trust: Trust::Table,
            crossing,
        })
    }

    /// Replaces the CFA's offset. `pushed` is added if it counts from x86-64's stack pointer.
    pub fn set_cfa_offset(&mut self, new: i64, pushed: i64) {
        if let CfaRule::RegisterAndOffset { register, offset } = &mut self.cfa {
            let is_sp = *register == gimli::X86_64::RSP;
            *offset = new.saturating_add(if is_sp { pushed } else { 0 });
            // Tables go on pointing to a register's slot after it is popped, and pushes overwrite it.
            let is_popped =
                |rule: &_| matches!(rule, RegisterRule::Offset(at) if at.saturating_add(new) < 0);
            self.registers
                .retain(|(_, rule)| !(is_sp && is_popped(rule)));
        }
    }

    /// glibc's lazy binder on aarch64 leaves the pair that the PLT pushed out of its frame, so its
    /// table has the return address above the CFA. It pops the pair before its last instruction.
    pub fn include_pair_of_plt(&mut self, is_last_instruction: bool) {
        const PAIR: i64 = 16;
        let is_above = self.rule_of(self.return_address) == Some(&RegisterRule::Offset(8));
        let CfaRule::RegisterAndOffset { offset, .. } = &mut self.cfa else {
            return;
        };
        if !is_above || self.is_signal_frame {
            return;
        }
        if is_last_instruction && *offset == 0 {
            return self.registers.clear();
        }
        *offset = offset.saturating_add(PAIR);
        for (_, rule) in &mut self.registers {
            if let RegisterRule::Offset(at) = rule {
                *at = at.saturating_sub(PAIR);
            }
        }
    }

    /// The rule for one address of an x86-64 PLT, all of whose entries share a row.
    pub fn compact_in_plt(&self, address: u64) -> Option<Rule> {
        let CfaRule::Expression(expression) = &self.cfa else {
            return None;
        };
        let (before, after) = PLT_EXPRESSION;
        let &[literal @ 0x30..=0x3f] = self
            .bytes(expression)
            .strip_prefix(before)?
            .strip_suffix(after)?
        else {
            return None;
        };
        let has_pushed = address % 16 >= u64::from(literal - 0x30);
        Some(Rule {
            offset: if has_pushed { 16 } else { 8 },
            trust: Trust::Table,
            ..Rule::at_entry(Arch::X86_64)
        })
    }

    /// The register and offset that an expression starts with, and the rest of it.
    fn register_plus(&self, expression: &UnwindExpression<usize>) -> Option<(u16, i64, &[u8])> {
        let mut bytes = Slice::new(self.bytes(expression), LittleEndian);
        match Operation::parse(&mut bytes, self.encoding).ok()? {
            Operation::RegisterOffset {
                register, offset, ..
            } => Some((register.0, offset, bytes.slice())),
            _ => None,
        }
    }

    /// The caller's frame, by every rule of the row.
    pub fn apply(&self, at: &Cursor, memory: &mut Memory) -> Result<Cursor, WalkEnd> {
        let sp = at.arch.conventions().sp;
        let cfa = match &self.cfa {
            _ if at.sp_is_bound => None,
            CfaRule::RegisterAndOffset { register, offset } => at
                .registers
                .get(register.0)
                .map(|base| base.wrapping_add_signed(*offset)),
            CfaRule::Expression(expression) => self.evaluate(expression, None, at, memory),
        };
        let cfa = cfa.ok_or(WalkEnd::BadTables)?;
        let return_address = match self.rule_of(self.return_address) {
            Some(rule) => self
                .value(rule, cfa, at, memory)
                .ok_or(WalkEnd::Unreadable)?,
            None => {
                let link = at.registers.get(self.return_address);
                link.filter(|_| at.interrupted).ok_or(WalkEnd::BadTables)?
            }
        };
        let mut caller = at.caller(cfa, return_address);
        caller.interrupted = self.is_signal_frame;
        self.restore(|_| true, cfa, at, &mut caller, memory);
        match return_address {
            0 if !self.is_signal_frame => Err(WalkEnd::Complete),
            // A row that gives the stack pointer itself may lead to another stack.
            _ if self.has_rule_for(sp) || self.is_signal_frame || at.ascends_to(cfa) => Ok(caller),
            _ => Err(WalkEnd::NotAscending),
        }
    }

    /// Sets the caller's registers that are `wanted`.
    pub fn restore(
        &self,
        wanted: impl Fn(u16) -> bool,
        cfa: u64,
        at: &Cursor,
        caller: &mut Cursor,
        memory: &mut Memory,
    ) {
        for (number, rule) in &self.registers {
            if *rule != RegisterRule::SameValue && wanted(*number) {
                caller
                    .registers
                    .set(*number, self.value(rule, cfa, at, memory));
            }
        }
    }

    fn value(
        &self,
        rule: &RegisterRule<usize>,
        cfa: u64,
        at: &Cursor,
        memory: &mut Memory,
    ) -> Option<u64> {
        match rule {
            RegisterRule::Offset(offset) => memory(cfa.wrapping_add_signed(*offset)),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
            RegisterRule::Register(other) => at.registers.get(other.0),
            RegisterRule::Expression(address) => {
                let address = self.evaluate(address, Some(cfa), at, memory)?;
                memory(address)
            }
            RegisterRule::ValExpression(value) => self.evaluate(value, Some(cfa), at, memory),
            _ => None,
        }
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        cfa: Option<u64>,
        at: &Cursor,
        memory: &mut Memory,
    ) -> Option<u64> {
        let bytes = Slice::new(self.bytes(expression), LittleEndian);
        if bytes.is_empty() {
            return None;
        }
        let mut evaluation = Expression(bytes).evaluation(self.encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory {
                    address,
                    size: size @ 1..=8,
                    ..
                } => {
                    let word = memory(address)? & (u64::MAX >> (64 - 8 * size));
                    evaluation.resume_with_memory(Value::Generic(word))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = match (at.arch, register.0) {
                        (Arch::X86_64, 16) | (Arch::Aarch64, 32) => at.registers.ip,
                        (_, number) => at.registers.get(number)?,
                    };
                    evaluation.resume_with_register(Value::Generic(value))
                }
                _ => return None,
            };
        }
        match evaluation.as_result() {
            [
                Piece {
                    location: Location::Address { address },
                    ..
                },
            ] => Some(*address),
            _ => None,
        }
    }
}
