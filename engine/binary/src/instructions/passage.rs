//! What it takes to move a probe past an instruction.

use std::ops::Range;

/// An instruction that goes on to the next, and cannot fault unless the stack overflows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Passage {
    /// How it sets a whole register, if that can be worked backwards.
    pub sum: Option<Sum>,
    /// The bytes of the stack that it uses, from the stack pointer before it.
    pub stack: Option<Range<i64>>,
    /// It writes to those. It writes to no other memory.
    pub stores: bool,
    /// It sets a whole register to the word at this address.
    pub loads: Option<u64>,
    /// It cannot fault only if this register has the offset of a thread-local variable.
    pub thread_offset: Option<u8>,
}

/// `to = from + addend + offset`, with registers numbered in the order of `pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sum {
    pub to: u8,
    pub from: u8,
    /// Never `to`.
    pub addend: Option<u8>,
    pub offset: i32,
}
