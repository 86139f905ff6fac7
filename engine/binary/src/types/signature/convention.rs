//! What the calling conventions of both architectures share.

use tracelua_abi::Location;

use super::{aarch64, go, rust, x86_64};
use crate::types::model::{FloatKind, MAX_DEPTH, Node, Pinning};
use crate::types::{Prototype, Shape, Type};

/// No convention splits a value into more scalars than this.
const MAX_LEAVES: usize = 256;

/// How an architecture passes values. Registers are numbered as in `pt_regs`.
pub(in crate::types) struct CallingConvention {
    pub stack_pointer: u8,
    pub instruction_pointer: u8,
    /// The stack pointer and the frame pointer.
    pub frame_registers: [u8; 2],
    /// By DWARF's number.
    pub dwarf_registers: &'static [u8],
    /// The canonical frame address at a function's entry, from the stack pointer.
    pub entry_frame: i64,
    pub(super) result_registers: [u8; 2],
    /// Where the address for a result is passed, if not as the first argument.
    pub(super) result_address: Option<u8>,
    pub(super) c_registers: &'static [u8],
    pub(super) go_registers: &'static [u8],
    pub(super) go_float_registers: usize,
    /// For one that is not pinned.
    pub(super) c_parameter: fn(&mut Allocator, &Type) -> ValueLocation,
    /// Called first, since a result may take an argument register. It is told if that is pinned.
    pub(super) c_result: fn(&mut Allocator, &Type, bool) -> ValueLocation,
}

/// What the types alone do not settle.
#[derive(Clone, Copy, Default)]
pub(super) struct Dialect {
    pub wide: WideIntegers,
    /// x86-64's `ms_abi`.
    pub is_windows: bool,
    /// Which of the doubtful classes are pinned: a bit for the result, then one for each parameter.
    pub pinned: u128,
    /// The 95 of rustc 1.95.
    pub rust_version: u32,
}

/// How x86-64 passes a 128-bit integer for which two registers are not left.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum WideIntegers {
    /// On the stack, aligned to 16 bytes.
    #[default]
    Standard,
    /// Likewise, but later parameters do not get the last register either.
    WastesRegister,
    /// As two integers of 64 bits.
    Split,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::types) enum Language {
    C,
    Rust,
    Go,
    /// Go's older convention, which its assembly functions keep.
    GoStack,
}

/// Where a value is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueLocation {
    /// The pieces that can be had, each with its offset in the value.
    Pieces(Vec<(u64, Location)>),
    /// In memory, at the address that this gives.
    At(Location),
}

#[derive(Clone)]
pub(super) struct Layout {
    pub parameters: Vec<ValueLocation>,
    pub result: ValueLocation,
    /// Where the address of a result is at the entry, if it is not given back.
    pub result_address: Option<Location>,
    /// Where further integer arguments would be.
    pub spare: Vec<Location>,
}

/// Hands out registers and stack slots.
pub(super) struct Allocator {
    pub registers: &'static [u8],
    pub used: usize,
    pub floats_used: usize,
    pub wide: WideIntegers,
    stack_pointer: u8,
    stack_start: i64,
    stack_used: u64,
}

/// A scalar within a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Leaf {
    pub offset: u64,
    pub bytes: u64,
    pub class: Class,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Integer,
    Bitfield,
    Float,
    /// `long double`.
    Extended,
}

impl ValueLocation {
    pub const LOST: Self = Self::Pieces(Vec::new());

    /// Whether a caller can leave this out.
    pub fn needs_no_passing(&self) -> bool {
        let is_constant = |it: &Location| *it == Location::constant(it.offset);
        matches!(self, Self::Pieces(pieces) if pieces.iter().all(|(_, it)| is_constant(it)))
    }

    pub fn whole(location: Location) -> Self {
        Self::Pieces(vec![(0, location)])
    }

    /// Where the object is that a pointer here points to.
    pub(in crate::types) fn followed(self) -> Self {
        let address = match self {
            Self::At(address) => load(address),
            Self::Pieces(pieces) => pieces.first().map_or(Location::MISSING, |it| it.1),
        };
        let mut followed = Self::At(address);
        followed.lose(Location::is_missing);
        followed
    }

    pub(in crate::types) fn lose(&mut self, is_lost: impl Fn(Location) -> bool) {
        match self {
            Self::At(address) if is_lost(*address) => *self = Self::LOST,
            Self::At(_) => {}
            Self::Pieces(pieces) => pieces.retain(|piece| !is_lost(piece.1)),
        }
    }
}

impl Layout {
    pub fn lost(parameters: usize) -> Self {
        Self {
            parameters: vec![ValueLocation::LOST; parameters],
            result: ValueLocation::LOST,
            result_address: None,
            spare: Vec::new(),
        }
    }

    pub fn lose_parameters(&mut self) {
        self.parameters.fill(ValueLocation::LOST);
        self.result_address = None;
        self.spare.clear();
    }
}

impl CallingConvention {
    pub const HOST: &'static Self = if cfg!(target_arch = "aarch64") {
        &aarch64::MACHINE
    } else {
        &x86_64::MACHINE
    };

    pub fn passes_arguments(&self, register: u8) -> bool {
        self.c_registers.contains(&register)
    }

    pub(super) fn argument_registers(&self, language: Language) -> &'static [u8] {
        match language {
            Language::C | Language::Rust => self.c_registers,
            Language::Go => self.go_registers,
            Language::GoStack => &[],
        }
    }

    /// A result whose words at these offsets are in the registers for integers.
    pub(super) fn in_result_registers(
        &self,
        ty: &Type,
        offsets: impl Iterator<Item = u64>,
    ) -> ValueLocation {
        let piece = |(offset, register)| {
            let bytes = ty.size().unwrap_or(8).saturating_sub(offset);
            (offset, low_bytes(Location::register(register, 0), bytes))
        };
        ValueLocation::Pieces(offsets.zip(self.result_registers).map(piece).collect())
    }

    /// Where the convention has the parameters at entry, and the result at a return.
    pub(super) fn lay_out(&self, prototype: &Prototype, language: Language) -> Layout {
        self.lay_out_in(prototype, language, Dialect::default())
    }

    pub(super) fn lay_out_in(
        &self,
        prototype: &Prototype,
        language: Language,
        dialect: Dialect,
    ) -> Layout {
        match language {
            Language::Go | Language::GoStack => return go::lay_out(self, prototype, language),
            Language::Rust => return rust::lay_out(self, prototype, dialect),
            Language::C => {}
        }
        // The result has the number zero.
        let is_pinned = |number: usize, ty: &Type| match ty.pinning() {
            Pinning::Doubtful => dialect.pinned.unbounded_shr(number as u32) & 1 != 0,
            pinning => pinning == Pinning::Pinned,
        };
        if dialect.is_windows {
            return x86_64::lay_out_for_windows(prototype, &is_pinned);
        }
        let mut allocator = Allocator::new(self, language, self.entry_frame);
        allocator.wide = dialect.wide;
        let mut layout = Layout::lost(prototype.parameters.len());
        // Past a value whose passing is not known, nothing is known.
        let is_known = |ty: &Type| {
            matches!(ty.shape(), Shape::Void)
                || ty.pinning() == Pinning::Pinned
                || ty.size().is_some()
        };
        if is_known(&prototype.result) {
            let is_pinned = is_pinned(0, &prototype.result);
            layout.result = (self.c_result)(&mut allocator, &prototype.result, is_pinned);
        } else if prototype.result.size().is_none_or(|bytes| bytes > 8) {
            return layout;
        }
        for (index, (_, ty)) in prototype.parameters.iter().enumerate() {
            if !is_known(ty) {
                return layout;
            }
            layout.parameters[index] = match is_pinned(index + 1, ty) {
                true => allocator.indirect(),
                false => (self.c_parameter)(&mut allocator, ty),
            };
        }
        layout.spare = std::iter::from_fn(|| allocator.register(8)).collect();
        layout
    }
}

impl Allocator {
    pub fn new(machine: &CallingConvention, language: Language, stack_start: i64) -> Self {
        Self {
            registers: machine.argument_registers(language),
            used: 0,
            floats_used: 0,
            wide: WideIntegers::Standard,
            stack_pointer: machine.stack_pointer,
            stack_start,
            stack_used: 0,
        }
    }

    pub fn left(&self) -> usize {
        self.registers.len().saturating_sub(self.used)
    }

    /// The next integer register, of which only `bytes` count.
    pub fn register(&mut self, bytes: u64) -> Option<Location> {
        let register = *self.registers.get(self.used)?;
        self.used += 1;
        Some(low_bytes(Location::register(register, 0), bytes))
    }

    /// The address of the next stack slot.
    pub fn stack(&mut self, bytes: u64, alignment: u64) -> Location {
        let offset = self.stack_used.next_multiple_of(alignment);
        self.stack_used = (offset + bytes).min(1 << 48);
        Location::register(self.stack_pointer, self.stack_start + offset as i64)
    }

    /// A value that is passed as a pointer to a copy.
    pub fn indirect(&mut self) -> ValueLocation {
        let register = self.register(8);
        ValueLocation::At(register.unwrap_or_else(|| load(self.stack(8, 8))))
    }
}

pub(super) fn low_bytes(location: Location, bytes: u64) -> Location {
    location.narrowed(bytes.clamp(1, 8).next_power_of_two() as u8, false)
}

/// The word at the address that `address` gives, if a location can say that.
pub(super) fn load(address: Location) -> Location {
    let plain = Location::register(address.register, address.offset);
    if address == plain.indexed(address.index, address.scale) {
        Location::memory(address.register, address.offset).indexed(address.index, address.scale)
    } else {
        Location::MISSING
    }
}

/// The scalars of a value, or `None` if it has too many or is not understood. Arrays longer than
/// `longest_array` count as too many.
pub(super) fn leaves(ty: &Type, longest_array: u64) -> Option<Vec<Leaf>> {
    let (mut pending, mut leaves) = (vec![(ty.clone(), 0u64, 0)], Vec::new());
    for _ in 0..MAX_LEAVES {
        let Some((ty, offset, depth)) = pending.pop() else {
            leaves.sort_by_key(|leaf: &Leaf| leaf.offset);
            return Some(leaves);
        };
        let bytes = ty
            .size()
            .filter(|_| depth < MAX_DEPTH && offset < 1 << 48)?;
        let mut add = |offset, bytes, class| {
            leaves.push(Leaf {
                offset,
                bytes,
                class,
            })
        };
        match ty.definition() {
            Node::Record { .. } => {
                for member in ty.members() {
                    let offset = offset + member.bit_offset / 8;
                    match member.bit_size {
                        Some(bits) => {
                            let bytes = (member.bit_offset % 8 + bits.min(64)).div_ceil(8);
                            add(offset, bytes, Class::Bitfield);
                        }
                        None => pending.push((member.ty, offset, depth + 1)),
                    }
                }
            }
            Node::Array(element, count) => {
                let count = Some(count.unwrap_or(0)).filter(|&count| count <= longest_array)?;
                let each = |index| (element.clone(), offset + index * (bytes / count), depth + 1);
                pending.extend((0..count).map(each));
            }
            Node::Float { name, kind, .. } => {
                let class = match name.contains("long double") {
                    true => Class::Extended,
                    false => Class::Float,
                };
                let halves = if kind == FloatKind::Complex { 2 } else { 1 };
                for half in 0..halves {
                    add(offset + half * bytes / 2, bytes / halves, class);
                }
            }
            _ => add(offset, bytes, Class::Integer),
        }
    }
    None
}
