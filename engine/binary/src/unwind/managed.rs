//! What a language runtime needs to walk through the x86-64 code that it has generated.

use super::arch::{Arch, Registers};
use super::explore::{explore, has_prologue_before, rule_within_prologue};
use super::request::{Mode, WalkEnd};
use super::rule::{Cursor, Rule, Trust};

const ARCH: Arch = Arch::X86_64;

/// A frame that a runtime has recognised.
pub struct ManagedFrame {
    /// What the runtime calls it, if it could tell.
    pub location: Option<u64>,
    pub caller: Result<Registers, WalkEnd>,
}

impl Cursor {
    /// A runtime's frames keep no other registers for their callers.
    pub(super) fn managed_caller(&self, caller: &Registers) -> Self {
        let (conventions, mut registers) = (ARCH.conventions(), Registers::at(caller.ip));
        for number in [conventions.sp, conventions.fp] {
            registers.set(number, caller.get(number));
        }
        Self {
            registers,
            interrupted: false,
            ..*self
        }
    }
}

impl Rule {
    /// For a frame that the frame pointer points into.
    pub const BY_RECORD: Self = Self::chain(Trust::Inferred);

    /// For code that has pushed nothing.
    pub fn frameless() -> Self {
        Self::at_entry(ARCH)
    }

    /// For a frame of so many bytes, which ends with the caller's frame pointer and return address.
    pub fn with_frame(bytes: u64) -> Self {
        Self {
            offset: bytes as i64,
            fp_depth: 16,
            ..Self::frameless()
        }
    }

    /// The rule after `code`, which begins a function with such a frame, if that is not whole yet.
    pub fn within_prologue(code: &[u8], frame_bytes: u64) -> Option<Self> {
        rule_within_prologue(ARCH, code, Self::with_frame(frame_bytes))
    }

    /// The rule at an address, if a prologue that sets the frame pointer leads there.
    pub fn after_prologue(code: &[u8], code_start: u64, address: u64) -> Option<Self> {
        has_prologue_before(ARCH, code, code_start, address).then_some(Self::BY_RECORD)
    }

    /// What the code from `address` on shows by setting up or leaving a frame, and by returning.
    pub fn ahead(code: &[u8], code_start: u64, address: u64) -> [Option<Self>; 2] {
        let findings = explore(ARCH, code, code_start, address);
        [findings.by_frame, findings.by_return]
    }

    /// The registers of a frame's caller.
    pub fn caller(
        self,
        registers: Registers,
        word: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Result<Registers, WalkEnd> {
        let at = Cursor {
            arch: ARCH,
            registers,
            interrupted: false,
            sp_is_bound: false,
        };
        Ok(self.apply(&at, Mode::Auto, word)?.registers)
    }
}
