//! The form in which the action compiler hands over its work.
//!
//! Variables live in the hit's scratch memory, where the verifier does not track them, and it sees
//! no jump go backward. So verifying costs time in proportion to the code's length.

use std::os::fd::RawFd;
use std::sync::Arc;

use crate::{FunctionName, SCOPE_FAMILY, SCOPE_SYSTEM};

/// A 64-bit variable, below `abi::MAX_SLOTS`. C sees it as `s->slots[n]`. It starts as junk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(pub u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Const(i64),
    Slot(Slot),
}

/// Wrapping arithmetic, as BPF defines it: a shift takes its count modulo 64, division by zero
/// gives zero, and the remainder by zero is the dividend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    UnsignedDivide,
    UnsignedRemainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    SignedShiftRight,
}

/// Comparisons are signed unless they say otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    UnsignedLess,
    UnsignedGreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    Value(Operand),
    /// `struct scratch *`.
    Scratch,
    /// The program's context. Only for a `TL_HIDDEN` function.
    Context,
    /// A map, which must stay open until the program is loaded. Only for a `TL_HIDDEN` function.
    Map(RawFd),
    /// A pointer to this slot and those after it. Only for a `TL_HIDDEN` function.
    Slots(Slot),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Move(Slot, Operand),
    /// The slot gets the result of the two operands.
    Compute(Slot, Arithmetic, Operand, Operand),
    /// Jumps forward if the condition holds of the two operands.
    Branch(Condition, Operand, Operand, Label),
    Jump(Label),
    Label(Label),
    /// Starts a loop's iteration. The loop is entered only from the operation before.
    Loop(Label),
    /// Goes back to the `Loop` of this label. `tl_loop_step` must have allowed it.
    Repeat(Label),
    /// Calls a function of the C runtime. [`crate::RuntimeCall`] gives the first two fields.
    Call {
        function: FunctionName,
        arguments: Vec<Argument>,
        result: Option<Slot>,
    },
    /// Has the event sent to Lua once the action ends.
    Send,
    /// Ends the action. The end of the code does so too.
    Return,
    /// What follows comes from this line of this source.
    Line(Arc<str>, u32),
}

/// An action's code. Lowering drops whatever cannot be reached.
pub type Body = Vec<Op>;

/// Whose hits count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    System,
    /// The target, whose first process this is, with its threads and descendants.
    Family(u32),
    /// The target, which is a cgroup with those below it.
    Cgroup,
    /// The threads of one process.
    Process(u32),
}

impl Scope {
    /// What the runtime knows it by.
    pub fn code(self) -> i64 {
        match self {
            Self::System => SCOPE_SYSTEM,
            Self::Family(_) | Self::Cgroup => SCOPE_FAMILY,
            Self::Process(pid) => pid.into(),
        }
    }
}

/// One action of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub declaration: u32,
    /// The first of the declaration's `abi::COUNTS` counters.
    pub counters: u32,
    pub scope: Scope,
    /// Whether `calls.h` decides when it runs.
    pub is_return: bool,
    pub body: Body,
}

impl Action {
    pub fn has_loops(&self) -> bool {
        self.body.iter().any(|op| matches!(op, Op::Repeat(_)))
    }

    /// Whether `bpf_loop` calls it: once for each call that returns, and for each iteration.
    pub fn is_callback(&self) -> bool {
        self.is_return || self.has_loops()
    }
}
