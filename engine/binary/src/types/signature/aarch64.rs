//! The procedure call standard of aarch64.

use super::convention::{Allocator, CallingConvention, Class, ValueLocation, leaves};
use crate::types::Type;

const X0: u8 = 0;
const FP: u8 = 29;
const SP: u8 = 31;
const PC: u8 = 32;

const FLOAT_REGISTERS: usize = 8;

pub(super) const MACHINE: CallingConvention = CallingConvention {
    stack_pointer: SP,
    instruction_pointer: PC,
    frame_registers: [SP, FP],
    dwarf_registers: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, SP,
    ],
    entry_frame: 0,
    result_registers: [X0, 1],
    result_address: Some(8),
    c_registers: &[0, 1, 2, 3, 4, 5, 6, 7],
    go_registers: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    go_float_registers: 16,
    c_parameter: parameter,
    c_result: result,
};

/// How many float registers a value takes, if it is one to four floats of one size.
fn floats(ty: &Type) -> Option<usize> {
    let leaves = leaves(ty, 4)?;
    let each = leaves.first()?.bytes;
    let is_float = |class| matches!(class, Class::Float | Class::Extended);
    let uniform = (leaves.iter()).all(|leaf| is_float(leaf.class) && leaf.bytes == each);
    let count = ty.size()?.checked_div(each)? as usize;
    (uniform && each <= 16 && count <= leaves.len().min(4)).then_some(count)
}

fn parameter(allocator: &mut Allocator, ty: &Type) -> ValueLocation {
    let (bytes, alignment) = (ty.size().unwrap_or(0), ty.alignment().clamp(8, 16));
    if let Some(count) = floats(ty) {
        allocator.floats_used += count;
        if allocator.floats_used <= FLOAT_REGISTERS {
            return ValueLocation::LOST;
        }
    } else if bytes > 16 {
        return allocator.indirect();
    } else {
        if alignment == 16 {
            allocator.used = allocator.used.next_multiple_of(2);
        }
        if bytes.div_ceil(8) <= allocator.left() as u64 {
            let piece = |offset| Some((offset, allocator.register(bytes - offset)?));
            return ValueLocation::Pieces((0..bytes).step_by(8).filter_map(piece).collect());
        }
        // Once an integer has gone on the stack, all later ones do.
        allocator.used = allocator.registers.len();
    }
    ValueLocation::At(allocator.stack(bytes, alignment))
}

/// The address of a result in memory is passed in x8, which need not survive the call.
fn result(_: &mut Allocator, ty: &Type, is_pinned: bool) -> ValueLocation {
    match ty.size() {
        Some(bytes @ 1..=16) if floats(ty).is_none() && !is_pinned => {
            MACHINE.in_result_registers(ty, (0..bytes).step_by(8))
        }
        _ => ValueLocation::LOST,
    }
}
