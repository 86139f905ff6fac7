//! Decodes machine code, for placing probes and for unwinding code that has no tables.

mod aarch64;
mod effect;
mod jump;
mod passage;
mod x86_64;

pub(crate) use effect::Effect;
pub use jump::Jump;
pub use passage::{Passage, Sum};

use crate::elf::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    pub handling: Handling,
    pub(crate) effect: Effect,
    /// The general registers that it changes, a bit for each in the order of `pt_regs`.
    pub writes: u64,
    /// It changes nothing but the flags, and cannot fault.
    pub is_inert: bool,
    pub is_addition: bool,
    /// The no-op that newer kernels turn into a call, and older ones refuse to probe.
    pub is_long_nop: bool,
    /// A fixed address that it computes or reads.
    pub reference: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call(Option<u64>),
    Branch(u64, Jump),
    Indirect(Jump),
    Return,
    Stop,
}

/// What the kernel does with an instruction that has a probe on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Emulated,
    /// Three times the cost.
    Stepped,
    /// It refuses the probe, or would run the instruction wrongly.
    Refused,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    pub fn can_be_probed(&self) -> bool {
        self.handling != Handling::Refused
    }

    pub fn falls_through(&self) -> bool {
        match self.flow {
            Flow::Next | Flow::Call(_) => true,
            Flow::Branch(_, jump) => jump != Jump::Always,
            Flow::Indirect(_) | Flow::Return | Flow::Stop => false,
        }
    }
}

/// Where a direct call or jump goes, and whether it is a call.
pub type Transfer = (u64, bool);

/// What differs between architectures.
pub struct Architecture {
    pub decode: fn(&[u8], u64, &mut KnownAddresses) -> Option<Instruction>,
    /// What these bytes would do if they were an instruction.
    pub transfer: fn(&[u8], u64) -> Option<Transfer>,
    /// What a call of these bytes amounts to, if they are the end of a retpoline.
    pub flow_of_calling: fn(&[u8]) -> Option<Flow>,
    pub alignment: usize,
    pub stack_pointer: u8,
    /// The stack pointer in DWARF, and how far below the frame's address it is at entry.
    pub entry_frame: (gimli::Register, i64),
    pub goroutine: u8,
    /// What Go's stack check changes, when the goroutine is in its register.
    pub go_scratch: u64,
    /// Absent where probes pass only inert instructions.
    pub passing: Option<Passing>,
}

/// What moving a probe past instructions that do work needs to know.
pub struct Passing {
    pub passage: fn(&[u8], u64) -> Option<Passage>,
    /// The stack pointer and the registers that a call preserves, a bit for each.
    pub preserved: u64,
    pub flags: u8,
    pub instruction_pointer: u8,
}

impl Architecture {
    pub fn of(machine: Machine) -> &'static Self {
        match machine {
            Machine::Aarch64 => &aarch64::ARCHITECTURE,
            _ => &x86_64::ARCHITECTURE,
        }
    }
}

/// The addresses that earlier instructions left in registers: aarch64 takes two to make one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KnownAddresses([u64; 32]);
