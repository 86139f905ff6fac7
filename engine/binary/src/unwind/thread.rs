//! A walk's view of a thread.

use std::sync::Arc;

use tracelua_abi::Goroutine;

use super::arch::Registers;
use super::managed::ManagedFrame;
use super::rule::Rule;
use super::tables::Tables;

/// What a walk reads.
pub trait StoppedThread {
    fn word(&mut self, address: u64) -> Option<u64>;

    fn code(&mut self, address: u64) -> CodeKind;

    /// Some bytes of code from an address on, for code that is in no file.
    fn instructions(&mut self, _address: u64) -> Vec<u8> {
        Vec::new()
    }

    /// JIT code as it is now, up to `reach` bytes on either side of an address, and its start.
    fn generated_code(&mut self, _address: u64, _reach: u64) -> Option<(u64, Vec<u8>)> {
        None
    }

    /// What an earlier walk learnt of a place, if its code is the same.
    fn known_rule(&mut self, _site: JitPlace) -> Option<Rule> {
        None
    }

    fn learn_rule(&mut self, _site: JitPlace, _rule: Rule) {}

    /// Lets a language runtime leave a frame of its own.
    fn leave_managed(&mut self, _registers: Registers, _interrupted: bool) -> Option<ManagedFrame> {
        None
    }

    fn goroutine(&self) -> Option<Goroutine> {
        None
    }

    /// Undoes a return probe's trampoline. `frame` is the caller's stack pointer.
    fn original_return_address(&mut self, address: u64, _frame: u64) -> u64 {
        address
    }

    /// Whether the first frame's address is a return address.
    fn starts_after_return(&self) -> bool {
        false
    }
}

/// What is at an address.
pub enum CodeKind {
    /// With the address as the file has it.
    File(Arc<Tables>, u64),
    /// JIT code.
    Generated,
    /// Code with no tables and no known function bounds.
    Bare,
    /// Code from a file that cannot be read.
    Gone,
    Unmapped,
}

/// A place in JIT code, with what else its rule depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JitPlace {
    pub ip: u64,
    pub interrupted: bool,
    pub sp_is_from_record: bool,
}
