//! Go's conventions: each scalar of a value has a register of its own, or the whole is on the stack.

use super::convention::{
    Allocator, CallingConvention, Class, Language, Layout, ValueLocation, leaves,
};
use crate::types::{Prototype, Type};

/// Above the return address, or on aarch64 the slot for it.
const STACK_START: i64 = 8;

/// Of several results, the prototype has the first.
pub(super) fn lay_out(
    machine: &CallingConvention,
    prototype: &Prototype,
    language: Language,
) -> Layout {
    lay_out_with(machine, prototype, language, &[&prototype.result]).0
}

/// Also where each of these results is, up to the first that is not understood.
pub(super) fn lay_out_with(
    machine: &CallingConvention,
    prototype: &Prototype,
    language: Language,
    results: &[&Type],
) -> (Layout, Vec<ValueLocation>) {
    let mut allocator = Allocator::new(machine, language, STACK_START);
    let floats = match language {
        Language::Go => machine.go_float_registers,
        _ => 0,
    };
    let mut layout = Layout::lost(prototype.parameters.len());
    for (placement, (_, ty)) in layout.parameters.iter_mut().zip(&prototype.parameters) {
        match place(&mut allocator, ty, floats) {
            Some(found) => *placement = found,
            None => return (layout, Vec::new()),
        }
    }
    // Results use the registers again, and the stack from the next whole word.
    (allocator.used, allocator.floats_used) = (0, 0);
    allocator.stack(0, 8);
    let places: Vec<_> = (results.iter())
        .map_while(|ty| place(&mut allocator, ty, floats))
        .collect();
    layout.result = places.first().cloned().unwrap_or(ValueLocation::LOST);
    (layout, places)
}

fn place(allocator: &mut Allocator, ty: &Type, float_registers: usize) -> Option<ValueLocation> {
    let bytes = ty.size()?;
    if let Some(mut leaves) = leaves(ty, 1).filter(|_| bytes > 0) {
        let scalars = leaves.len();
        leaves.retain(|leaf| leaf.class == Class::Integer);
        let floats = allocator.floats_used + scalars - leaves.len();
        if leaves.len() <= allocator.left() && floats <= float_registers {
            allocator.floats_used = floats;
            let pieces = leaves.iter();
            let pieces = pieces.filter_map(|it| Some((it.offset, allocator.register(it.bytes)?)));
            return Some(ValueLocation::Pieces(pieces.collect()));
        }
    }
    Some(ValueLocation::At(allocator.stack(bytes, ty.alignment())))
}
