//! The System V convention of x86-64, and Windows' for functions that are marked `ms_abi`.

use tracelua_abi::Location;

use super::convention::{
    Allocator, CallingConvention, Class, Layout, ValueLocation, WideIntegers, leaves, load,
    low_bytes,
};
use crate::types::model::{FloatKind, Node};
use crate::types::{Prototype, Shape, Type};

const R15: u8 = 0;
const R14: u8 = 1;
const R13: u8 = 2;
const R12: u8 = 3;
const RBP: u8 = 4;
const RBX: u8 = 5;
const R11: u8 = 6;
const R10: u8 = 7;
const R9: u8 = 8;
const R8: u8 = 9;
const RAX: u8 = 10;
const RCX: u8 = 11;
const RDX: u8 = 12;
const RSI: u8 = 13;
const RDI: u8 = 14;
const RIP: u8 = 16;
const RSP: u8 = 19;

const FLOAT_REGISTERS: usize = 8;
const WINDOWS_REGISTERS: [u8; 4] = [RCX, RDX, R8, R9];

pub(super) const MACHINE: CallingConvention = CallingConvention {
    stack_pointer: RSP,
    instruction_pointer: RIP,
    frame_registers: [RSP, RBP],
    dwarf_registers: &[
        RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
    ],
    entry_frame: 8,
    result_registers: [RAX, RDX],
    result_address: None,
    c_registers: &[RDI, RSI, RDX, RCX, R8, R9],
    go_registers: &[RAX, RBX, RCX, RDI, RSI, R8, R9, R10, R11],
    go_float_registers: 15,
    c_parameter: parameter,
    c_result: result,
};

/// The kind of register that each 8 bytes of a value need.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Word {
    Padding,
    Float,
    Integer,
    Extended,
}

/// `None` for a value that always goes in memory.
fn classify(ty: &Type) -> Option<[Word; 2]> {
    match ty.definition() {
        Node::Void => return Some([Word::Padding; 2]),
        Node::Float {
            kind: FloatKind::Vector,
            ..
        } => {
            return Some([Word::Float, Word::Padding]);
        }
        Node::Float {
            bytes: 32, name, ..
        } if name.contains("long double") => {
            return Some([Word::Extended; 2]);
        }
        _ if ty.size()? > 16 => return None,
        _ => {}
    }
    let mut words = [Word::Padding; 2];
    for leaf in leaves(ty, 16)?.iter().filter(|leaf| leaf.bytes > 0) {
        let (word, last) = match leaf.class {
            Class::Bitfield => (Word::Integer, leaf.offset + leaf.bytes - 1),
            _ if leaf.offset % leaf.bytes != 0 => return None,
            Class::Integer => (Word::Integer, leaf.offset + leaf.bytes - 1),
            // A 16-byte float fills one register.
            Class::Float => (Word::Float, leaf.offset),
            Class::Extended => (Word::Extended, leaf.offset),
        };
        for index in [leaf.offset / 8, last / 8] {
            let merged = words.get_mut(index as usize)?;
            *merged = word.max(*merged);
        }
    }
    Some(words)
}

fn parameter(allocator: &mut Allocator, ty: &Type) -> ValueLocation {
    if matches!(ty.shape(), Shape::Integer { bytes: 16, .. }) && allocator.left() < 2 {
        match allocator.wide {
            WideIntegers::Standard => {}
            WideIntegers::WastesRegister => allocator.used = allocator.registers.len(),
            WideIntegers::Split => {
                let low = allocator.register(8);
                let low = low.unwrap_or_else(|| load(allocator.stack(8, 8)));
                allocator.stack(8, 8);
                return ValueLocation::whole(low);
            }
        }
    }
    let bytes = ty.size().unwrap_or(0);
    let words = classify(ty);
    let count = |kind| words.iter().flatten().filter(|&&word| word == kind).count();
    if let Some(words) = words
        && count(Word::Extended) == 0
        && count(Word::Integer) <= allocator.left()
        && allocator.floats_used + count(Word::Float) <= FLOAT_REGISTERS
    {
        allocator.floats_used += count(Word::Float);
        let offsets = [0, 8].into_iter().zip(words);
        let integers = offsets.filter(|&(_, word)| word == Word::Integer);
        let piece = |(offset, _)| Some((offset, allocator.register(bytes.saturating_sub(offset))?));
        return ValueLocation::Pieces(integers.filter_map(piece).collect());
    }
    ValueLocation::At(allocator.stack(bytes, ty.alignment().max(8)))
}

fn result(allocator: &mut Allocator, ty: &Type, is_pinned: bool) -> ValueLocation {
    let rax = Location::register(RAX, 0);
    match classify(ty).filter(|_| !is_pinned) {
        Some(words) if words.contains(&Word::Extended) => ValueLocation::LOST,
        Some(words) => {
            let offsets = [0, 8].into_iter().zip(words);
            let integers = offsets.filter(|it| it.1 == Word::Integer);
            MACHINE.in_result_registers(ty, integers.map(|it| it.0))
        }
        // The caller passes the address of the result first, and gets it back.
        None => {
            allocator.register(8);
            ValueLocation::At(rax)
        }
    }
}

/// Each value has one word, by its position. What does not fill a word exactly goes by address.
pub(super) fn lay_out_for_windows(
    prototype: &Prototype,
    is_pinned: &dyn Fn(usize, &Type) -> bool,
) -> Layout {
    let mut layout = Layout::lost(prototype.parameters.len());
    let fills_word = |ty: &Type| matches!(ty.size(), Some(1 | 2 | 4 | 8));
    let (result, rax) = (&prototype.result, Location::register(RAX, 0));
    let mut position = 0;
    match result.shape() {
        Shape::Void | Shape::Float { bytes: ..=8 } | Shape::Integer { bytes: 16, .. } => {}
        // Compilers differ on these.
        Shape::Float { .. } | Shape::Opaque => return layout,
        _ if fills_word(result) && !is_pinned(0, result) => {
            layout.result = ValueLocation::whole(low_bytes(rax, result.size().unwrap_or(8)));
        }
        _ => (layout.result, position) = (ValueLocation::At(rax), 1),
    }
    for (index, (_, ty)) in prototype.parameters.iter().enumerate() {
        let Some(bytes) = ty.size().filter(|&bytes| bytes > 0) else {
            return layout;
        };
        let register = WINDOWS_REGISTERS.get(position);
        let register = register.map(|&register| Location::register(register, 0));
        let slot = Location::register(RSP, MACHINE.entry_frame + 8 * position as i64);
        layout.parameters[index] = match register {
            _ if !fills_word(ty) || is_pinned(index + 1, ty) => {
                ValueLocation::At(register.unwrap_or(load(slot)))
            }
            Some(_) if matches!(ty.shape(), Shape::Float { .. }) => ValueLocation::LOST,
            Some(register) => ValueLocation::whole(low_bytes(register, bytes)),
            None => ValueLocation::At(slot),
        };
        position += 1;
    }
    let spare = WINDOWS_REGISTERS.iter().skip(position);
    layout.spare = spare.map(|&it| Location::register(it, 0)).collect();
    layout
}
