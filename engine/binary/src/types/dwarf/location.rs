//! Turns DWARF's location expressions into what a probe can fetch.

use gimli::{Expression, LittleEndian, Operation, RawLocListEntry, Register};
use tracelua_abi::Location;

use super::die::Die;
use super::frame::{frame_address, is_frame_unsettled};
use super::reader::{Slice, Value};
use crate::types::signature::{CallingConvention, ValueLocation};

const MAX_OPERATIONS: usize = 256;
const MAX_LIST: usize = 1 << 16;

/// The instruction at which locations are wanted.
pub(super) struct Point<'e, 'r, 'a> {
    pub address: u64,
    /// The function that owns the frame.
    pub function: &'e Die<'r, 'a>,
    pub is_start: bool,
    pub is_in_prologue: bool,
    /// Whether a range of no length counts.
    takes_empty_ranges: bool,
}

impl<'e, 'r, 'a> Point<'e, 'r, 'a> {
    pub fn new(function: &'e Die<'r, 'a>, address: u64, is_inlined: bool) -> Self {
        let is_start = function.entry_address() == Some(address);
        Self {
            address,
            function,
            is_start,
            is_in_prologue: is_start || !is_inlined && function.is_in_prologue(address),
            takes_empty_ranges: true,
        }
    }

    /// For values as they are at the instruction, after all statements that needed no code.
    pub fn exact(self) -> Self {
        Self {
            takes_empty_ranges: false,
            ..self
        }
    }
}

/// What an expression has computed.
#[derive(Clone, Copy)]
enum Term {
    Constant(i64),
    Register(u8, i64),
    /// The word at a register plus an offset.
    Word(u8, i64),
}

impl Term {
    fn plus(self, addend: i64) -> Option<Self> {
        match self {
            Self::Constant(value) => Some(Self::Constant(value.wrapping_add(addend))),
            Self::Register(base, offset) => Some(Self::Register(base, offset.wrapping_add(addend))),
            Self::Word(..) => None,
        }
    }

    fn load(self) -> Option<Self> {
        match self {
            Self::Register(base, offset) => Some(Self::Word(base, offset)),
            _ => None,
        }
    }

    fn location(self) -> Location {
        match self {
            Self::Constant(value) => Location::constant(value),
            Self::Register(base, offset) => Location::register(base, offset),
            Self::Word(base, offset) => Location::memory(base, offset),
        }
    }
}

/// The state of one piece of an expression.
#[derive(Default)]
struct Evaluation {
    stack: Vec<Term>,
    /// The top of the stack is the value, not its address.
    is_value: bool,
    failed: bool,
}

fn register(number: Register, offset: i64) -> Option<Term> {
    let register = CallingConvention::HOST
        .dwarf_registers
        .get(usize::from(number.0))?;
    Some(Term::Register(*register, offset))
}

fn little_endian(bytes: &[u8]) -> i64 {
    let low = bytes.iter().take(8).rev();
    low.fold(0, |value, &byte| value << 8 | i64::from(byte))
}

impl<'a> Point<'_, '_, 'a> {
    /// Where a parameter is: lost if it is nowhere at all, `None` if nothing is said of this point.
    pub fn placement(&self, parameter: &Die<'_, 'a>) -> Option<ValueLocation> {
        let constant = |value| Some(ValueLocation::whole(Location::constant(value)));
        match parameter.value(gimli::DW_AT_const_value) {
            Some(Value::Sdata(value)) => return constant(value),
            Some(Value::Block(bytes)) => return constant(little_endian(&bytes)),
            Some(other) => return constant(other.udata_value()? as i64),
            None => {}
        }
        let Some(value) = parameter.value(gimli::DW_AT_location) else {
            return Some(ValueLocation::LOST);
        };
        match value.exprloc_value() {
            Some(expression) if expression.0.is_empty() => Some(ValueLocation::LOST),
            Some(expression) => self.evaluate(parameter, expression, true),
            None => self.listed(parameter, value),
        }
    }

    /// gimli's own iterator skips empty ranges. GCC uses one for the value that a parameter has
    /// on entry, before statements that needed no code have changed it.
    fn listed(&self, parameter: &Die<'_, 'a>, value: Value<'a>) -> Option<ValueLocation> {
        let unit = &parameter.unit.inner;
        let is_split = parameter.unit.id.as_split().is_some();
        let name = match unit.version() {
            ..5 => ".debug_loc",
            _ => ".debug_loclists",
        };
        let section;
        let lists = if is_split {
            parameter.dwarf().locations
        } else {
            section = parameter.reader.binary.debug_section(name)?;
            gimli::LocationLists::new(
                gimli::DebugLoc::new(&section.data, LittleEndian),
                gimli::DebugLocLists::new(&section.data, LittleEndian),
            )
        };
        let offset = match value {
            Value::LocationListsRef(offset) => offset,
            Value::DebugLocListsIndex(index) => {
                (lists.get_offset(unit.encoding(), unit.loclists_base, index)).ok()?
            }
            _ => return None,
        };
        let indexed = |index| parameter.dwarf().address(unit, index).ok();
        let mut entries = match is_split {
            true => lists.raw_locations_dwo(offset, unit.encoding()).ok()?,
            false => lists.raw_locations(offset, unit.encoding()).ok()?,
        };
        let mut base = unit.low_pc;
        for _ in 0..MAX_LIST {
            let (start, end, data) = match entries.next().ok()?? {
                RawLocListEntry::BaseAddress { addr } => {
                    base = addr;
                    continue;
                }
                RawLocListEntry::BaseAddressx { addr } => {
                    base = indexed(addr)?;
                    continue;
                }
                RawLocListEntry::AddressOrOffsetPair { begin, end, data }
                | RawLocListEntry::OffsetPair { begin, end, data } => {
                    (base.wrapping_add(begin), base.wrapping_add(end), data)
                }
                RawLocListEntry::StartxEndx { begin, end, data } => {
                    (indexed(begin)?, indexed(end)?, data)
                }
                RawLocListEntry::StartxLength {
                    begin,
                    length,
                    data,
                } => (indexed(begin)?, indexed(begin)?.wrapping_add(length), data),
                RawLocListEntry::StartEnd { begin, end, data } => (begin, end, data),
                RawLocListEntry::StartLength {
                    begin,
                    length,
                    data,
                } => (begin, begin.wrapping_add(length), data),
                RawLocListEntry::DefaultLocation { data } => (0, u64::MAX, data),
            };
            if self.takes_empty_ranges && start == self.address
                || (start..end).contains(&self.address)
            {
                return self.evaluate(parameter, data, false);
            }
        }
        None
    }

    /// `is_sole` says that the expression stands for the whole function, and so ignores its prologue.
    fn evaluate(
        &self,
        owner: &Die,
        expression: Expression<Slice>,
        is_sole: bool,
    ) -> Option<ValueLocation> {
        let mut operations = expression.operations(owner.unit.inner.encoding());
        let (mut piece, mut pieces, mut offset) = (Evaluation::default(), Vec::new(), 0u64);
        for _ in 0..MAX_OPERATIONS {
            match operations.next().ok()? {
                None if offset > 0 => {
                    return (!pieces.is_empty()).then_some(ValueLocation::Pieces(pieces));
                }
                None => {
                    let location = piece.top()?.location();
                    return Some(match piece.is_value {
                        true => ValueLocation::whole(location),
                        false => ValueLocation::At(location),
                    });
                }
                Some(Operation::Piece {
                    size_in_bits,
                    bit_offset,
                }) => {
                    let (piece, bytes) = (std::mem::take(&mut piece), size_in_bits / 8);
                    let value = piece
                        .top()
                        .and_then(|it| if piece.is_value { Some(it) } else { it.load() });
                    if bit_offset.is_some() {
                        return None;
                    } else if let Some(value) = value.filter(|_| matches!(bytes, 1 | 2 | 4 | 8)) {
                        pieces.push((offset, value.location().narrowed(bytes as u8, false)));
                    }
                    offset = offset.checked_add(bytes)?;
                }
                Some(operation) => {
                    piece.failed |= self.step(owner, operation, is_sole, &mut piece).is_none();
                }
            }
        }
        None
    }

    fn step(
        &self,
        owner: &Die,
        operation: Operation<Slice>,
        is_sole: bool,
        piece: &mut Evaluation,
    ) -> Option<()> {
        let machine = CallingConvention::HOST;
        // Before the prologue has run, only the caller's part of the frame holds anything.
        let usable = |term| match term {
            Term::Register(base, _) if self.is_in_prologue && !machine.passes_arguments(base) => {
                let is_callee_saved = is_sole || machine.frame_registers.contains(&base);
                (!is_callee_saved).then_some(term)
            }
            _ => Some(term),
        };
        let in_file = |address: u64| {
            let distance = address.wrapping_sub(self.address) as i64;
            Term::Register(machine.instruction_pointer, distance)
        };
        let term = match operation {
            Operation::UnsignedConstant { value } => Term::Constant(value as i64),
            Operation::SignedConstant { value } => Term::Constant(value),
            Operation::Register { register: number } => {
                piece.is_value = true;
                usable(register(number, 0)?)?
            }
            Operation::RegisterOffset {
                register: number,
                offset,
                base_type,
            } if base_type.0 == 0 => usable(register(number, offset)?)?,
            Operation::FrameOffset { offset } => self.frame_base(offset)?,
            Operation::CallFrameCFA => self.frame_address(0)?,
            Operation::Address { address } => in_file(address),
            Operation::AddressIndex { index } => {
                in_file(owner.dwarf().address(&owner.unit.inner, index).ok()?)
            }
            Operation::EntryValue { expression } if self.is_start => {
                let mut inner = Expression(expression).operations(owner.unit.inner.encoding());
                match inner.next().ok()?? {
                    Operation::Register { register: number } => register(number, 0)?,
                    _ => return None,
                }
            }
            Operation::ImplicitValue { data } => {
                piece.is_value = true;
                Term::Constant(little_endian(&data))
            }
            Operation::StackValue => {
                piece.is_value = true;
                return Some(());
            }
            Operation::Deref { size: 8, .. } => piece.stack.pop()?.load()?,
            Operation::PlusConstant { value } => piece.stack.pop()?.plus(value as i64)?,
            Operation::Plus => match (piece.stack.pop()?, piece.stack.pop()?) {
                (Term::Constant(addend), term) | (term, Term::Constant(addend)) => {
                    term.plus(addend)?
                }
                _ => return None,
            },
            Operation::Minus => match (piece.stack.pop()?, piece.stack.pop()?) {
                (Term::Constant(value), term) => term.plus(value.wrapping_neg())?,
                _ => return None,
            },
            // GCC writes large constants as a shift.
            Operation::Shl => match (piece.stack.pop()?, piece.stack.pop()?) {
                (Term::Constant(by @ 0..64), Term::Constant(value)) => Term::Constant(value << by),
                _ => return None,
            },
            _ => return None,
        };
        piece.stack.push(term);
        Some(())
    }

    fn frame_base(&self, offset: i64) -> Option<Term> {
        let base = self.function.value(gimli::DW_AT_frame_base)?;
        let encoding = self.function.unit.inner.encoding();
        match base.exprloc_value()?.operations(encoding).next().ok()?? {
            Operation::CallFrameCFA => self.frame_address(offset),
            Operation::Register { register: number }
                if !self.is_in_prologue
                    && !is_frame_unsettled(self.function.reader.binary, self.address) =>
            {
                register(number, offset)
            }
            _ => None,
        }
    }

    fn frame_address(&self, offset: i64) -> Option<Term> {
        let machine = CallingConvention::HOST;
        if self.is_in_prologue && offset < 0 {
            return None;
        } else if self.is_start {
            return Term::Register(machine.stack_pointer, machine.entry_frame).plus(offset);
        }
        let (number, distance) = frame_address(self.function.reader.binary, self.address)?;
        register(number, distance)?.plus(offset)
    }
}

impl Evaluation {
    fn top(&self) -> Option<Term> {
        self.stack.last().copied().filter(|_| !self.failed)
    }
}
