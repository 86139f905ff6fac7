//! Where a parameter, or the end of a jump, is at a hit.
//!
//! Registers are numbered in the order of `pt_regs`.

use crate::{Location, LocationKind, PackedJump};

impl Default for Location {
    fn default() -> Self {
        bytemuck::Zeroable::zeroed()
    }
}

impl Location {
    pub const MISSING: Self = Self::new(LocationKind::Nowhere, 0, 0);

    pub const fn constant(value: i64) -> Self {
        Self::new(LocationKind::Constant, 0, value)
    }

    /// The value is `register + offset`.
    pub const fn register(register: u8, offset: i64) -> Self {
        Self::new(LocationKind::Register, register, offset)
    }

    /// The value is in memory at `register + offset`.
    pub const fn memory(register: u8, offset: i64) -> Self {
        Self::new(LocationKind::Memory, register, offset)
    }

    /// The value is the address of a tracepoint's dynamic field, whose `__data_loc` word is at
    /// `offset` in the record that `register` points to.
    pub const fn dynamic_field(register: u8, offset: i64) -> Self {
        Self::new(LocationKind::DynamicField, register, offset)
    }

    pub const fn narrowed(self, bytes: u8, signed: bool) -> Self {
        let signed = signed as u8;
        Self {
            bytes,
            signed,
            ..self
        }
    }

    pub const fn indexed(self, index: u8, scale: u8) -> Self {
        Self {
            index,
            scale,
            ..self
        }
    }

    pub const fn is_missing(self) -> bool {
        self.kind == Self::MISSING.kind
    }

    /// Whether fetching the value reads memory, and so can fail.
    pub const fn reads_memory(self) -> bool {
        self.kind >= Self::memory(0, 0).kind
    }

    /// Those that the value depends on, a bit for each.
    pub const fn registers(self) -> u64 {
        let index = ((self.scale != 0) as u64).unbounded_shl(self.index as u32);
        match self.kind > Self::constant(0).kind {
            true => 1_u64.unbounded_shl(self.register as u32) | index,
            false => 0,
        }
    }

    const fn new(kind: LocationKind, register: u8, offset: i64) -> Self {
        Self {
            kind: kind as u8,
            register,
            bytes: 8,
            signed: 0,
            scale: 0,
            index: 0,
            padding: 0,
            offset,
        }
    }
}

impl PackedJump {
    /// As a hook's `call` holds it.
    pub fn word(self) -> i64 {
        bytemuck::cast(self)
    }
}
