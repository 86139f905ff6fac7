//! How rustc passes values. It promises no convention, so whatever is in doubt is lost.
//!
//! DWARF does not say which functions are `extern "C"`. Rust's own way is assumed only for values
//! that C passes alike, or that have no meaning in C.

use tracelua_abi::Location;

use super::convention::{
    Allocator, CallingConvention, Dialect, Language, Layout, ValueLocation, low_bytes,
};
use crate::types::model::{MAX_DEPTH, Namespace, Node};
use crate::types::{Member, Prototype, Shape, Type, Variants};

/// The minor version since which an aggregate of two words goes by address.
const WITH_SMALL_INDIRECT: u32 = 61;
/// About when an enum's variants could first share a register with scalars of different kinds.
const WITH_MIXED_PAIRS: std::ops::Range<u32> = 77..80;
/// How many types one value is looked into.
const MOST_STEPS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Signed,
    Unsigned,
    Pointer,
    Float,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Scalar {
    offset: u64,
    bytes: u64,
    kind: Kind,
}

/// What rustc takes a value for: up to two scalars, or else a block of memory.
enum Form {
    Scalars(Vec<Scalar>),
    Memory,
}

enum Passing {
    Registers(Vec<Scalar>),
    Address,
}

struct Classifier {
    version: u32,
    steps: usize,
}

pub(super) fn lay_out(
    machine: &CallingConvention,
    prototype: &Prototype,
    dialect: Dialect,
) -> Layout {
    let mut allocator = Allocator::new(machine, Language::Rust, machine.entry_frame);
    allocator.wide = dialect.wide;
    let mut layout = Layout::lost(prototype.parameters.len());
    let result = &prototype.result;
    if is_aggregate(result) {
        match passing(result, true, dialect.rust_version) {
            Some(Passing::Registers(scalars)) => {
                let registers = machine.result_registers.iter();
                let place = |(it, &register): (&Scalar, _)| {
                    (
                        it.offset,
                        low_bytes(Location::register(register, 0), it.bytes),
                    )
                };
                let pieces = integers(&scalars).zip(registers).map(place);
                layout.result = ValueLocation::Pieces(pieces.collect());
            }
            Some(Passing::Address) => {
                let own = machine.result_address.map(|it| Location::register(it, 0));
                layout.result_address = own.or_else(|| allocator.register(8));
            }
            None if result.size().is_some_and(|bytes| bytes <= 8) => {}
            None => return layout,
        }
    } else if matches!(result.shape(), Shape::Void) || result.size().is_some() {
        layout.result = (machine.c_result)(&mut allocator, result, false);
    } else {
        return layout;
    }
    // Past a value whose passing is not known, nothing is known.
    for (index, (_, ty)) in prototype.parameters.iter().enumerate() {
        let passed = is_aggregate(ty).then(|| passing(ty, false, dialect.rust_version));
        layout.parameters[index] = match passed {
            None if ty.size().is_some() => (machine.c_parameter)(&mut allocator, ty),
            Some(Some(Passing::Address)) => allocator.indirect(),
            // A pair may be split between the last register and the stack.
            Some(Some(Passing::Registers(scalars))) if scalars.len() <= allocator.left() => {
                allocator.floats_used += scalars.len() - integers(&scalars).count();
                let place = |it: &Scalar| Some((it.offset, allocator.register(it.bytes)?));
                ValueLocation::Pieces(integers(&scalars).filter_map(place).collect())
            }
            _ => return layout,
        };
    }
    layout
}

fn is_aggregate(ty: &Type) -> bool {
    matches!(ty.shape(), Shape::Record | Shape::Array { .. })
}

fn integers(scalars: &[Scalar]) -> impl Iterator<Item = &Scalar> {
    scalars.iter().filter(|it| it.kind != Kind::Float)
}

fn passing(ty: &Type, is_result: bool, version: u32) -> Option<Passing> {
    let (bytes, is_own) = (ty.size()?, is_rusts_own(ty));
    let mut classifier = Classifier { version, steps: 0 };
    // Two 128-bit integers are the largest pair.
    let form = match bytes {
        33.. => Some(Form::Memory),
        _ => classifier.form(ty, 0),
    };
    match form {
        Some(Form::Scalars(scalars)) => {
            let is_word =
                |(it, index): (&Scalar, u64)| it.offset == 8 * index && it.kind != Kind::Float;
            let is_as_in_c = scalars.iter().zip(0..).all(is_word);
            let fits = scalars.iter().all(|it| it.bytes <= 8);
            (fits && (is_own || is_as_in_c)).then_some(Passing::Registers(scalars))
        }
        // A pair of over two words has an alignment of 16.
        None if bytes <= 16 || ty.alignment() > 8 => None,
        _ if bytes > 16 => (is_own || is_result).then_some(Passing::Address),
        _ if !is_own => None,
        _ if bytes > 8 => (version >= WITH_SMALL_INDIRECT).then_some(Passing::Address),
        _ => Some(Passing::Registers(vec![Scalar {
            offset: 0,
            bytes,
            kind: Kind::Unsigned,
        }])),
    }
}

/// Whether it holds an enum with data, a slice, a tuple or a vector, which C cannot be given.
fn is_rusts_own(ty: &Type) -> bool {
    let mut pending = vec![ty.clone()];
    for _ in 0..MOST_STEPS {
        let Some(ty) = pending.pop() else { break };
        let name = ty.record_name().unwrap_or_default();
        let is_named_so = ["&", "*", "(", "Vec<"]
            .iter()
            .any(|it| name.starts_with(it));
        if is_named_so || ty.variants().is_some() {
            return true;
        }
        pending.extend(ty.members().into_iter().map(|it| it.ty));
    }
    false
}

fn filled(ty: &Type) -> Vec<Member> {
    let mut members = ty.members();
    members.retain(|it| it.ty.size() != Some(0));
    members.sort_by_key(|it| it.bit_offset);
    members
}

impl Classifier {
    /// `None` if it is in doubt.
    fn form(&mut self, ty: &Type, depth: usize) -> Option<Form> {
        self.steps += 1;
        let bytes = ty
            .size()
            .filter(|_| self.steps < MOST_STEPS && depth < MAX_DEPTH)?;
        let kind = match (ty.shape(), ty.definition()) {
            _ if bytes == 0 => return Some(Form::Scalars(Vec::new())),
            (Shape::Integer { signed: true, .. }, _) => Kind::Signed,
            (Shape::Integer { .. }, _) => Kind::Unsigned,
            (Shape::Pointer(_), _) => Kind::Pointer,
            (Shape::Float { .. }, _) => Kind::Float,
            (Shape::Array { .. }, _) => return Some(Form::Memory),
            (
                _,
                Node::Record {
                    namespace: Namespace::Struct,
                    ..
                },
            ) => {
                let form = match ty.variants() {
                    Some(variants) => self.of_enum(&variants, depth),
                    None => self.of_fields(&filled(ty), depth),
                };
                return Some(match form? {
                    Form::Scalars(scalars) if fill(&scalars, bytes) => Form::Scalars(scalars),
                    _ => Form::Memory,
                });
            }
            _ => return None,
        };
        Some(Form::Scalars(vec![Scalar {
            offset: 0,
            bytes,
            kind,
        }]))
    }

    /// One field gives its form, and two scalars make a pair.
    fn of_fields(&mut self, fields: &[Member], depth: usize) -> Option<Form> {
        let mut all = Vec::new();
        for field in fields.iter().filter(|_| fields.len() <= 2) {
            let Form::Scalars(scalars) = self.form(&field.ty, depth + 1)? else {
                return Some(Form::Memory);
            };
            all.extend(scalars.into_iter().map(|it| Scalar {
                offset: it.offset.wrapping_add(field.bit_offset / 8),
                ..it
            }));
        }
        Some(match fields.len().max(all.len()) {
            ..=2 => Form::Scalars(all),
            _ => Form::Memory,
        })
    }

    fn of_enum(&mut self, variants: &Variants, depth: usize) -> Option<Form> {
        let mut cases: Vec<_> = (variants.cases.iter())
            .map(|(value, case)| (value, filled(&case.ty)))
            .collect();
        let has_own_tag = cases.iter().all(|(value, _)| value.is_some());
        cases.retain(|(_, fields)| !fields.is_empty());
        let Some(tag) = variants.tag.clone().filter(|_| has_own_tag) else {
            // The tag lies among the values that a field of the largest variant never has.
            let (_, largest) = cases.iter().find(|(value, _)| value.is_none())?;
            let form = self.of_fields(largest, depth)?;
            return (cases.len() == 1 || matches!(form, Form::Memory)).then_some(form);
        };
        let Form::Scalars(mut pair) = self.of_fields(&[tag], depth)? else {
            return None;
        };
        for (_, fields) in &cases {
            let payload = match self.of_fields(fields, depth)? {
                Form::Scalars(scalars) if scalars.len() == 1 => scalars[0],
                _ => return Some(Form::Memory),
            };
            match pair.get(1).copied() {
                None => pair.push(payload),
                Some(shared) if shared == payload => {}
                Some(shared)
                    if (shared.offset, shared.bytes) != (payload.offset, payload.bytes)
                        || [shared.kind, payload.kind].contains(&Kind::Float)
                        || self.version < WITH_MIXED_PAIRS.start =>
                {
                    return Some(Form::Memory);
                }
                Some(_) if WITH_MIXED_PAIRS.contains(&self.version) => return None,
                Some(_) => {}
            }
        }
        Some(Form::Scalars(pair))
    }
}

/// Whether the scalars lie as they would by themselves, with no packing and no further alignment.
fn fill(scalars: &[Scalar], bytes: u64) -> bool {
    let (mut end, mut alignment) = (0u64, 1);
    for scalar in scalars {
        if scalar.offset != end.next_multiple_of(scalar.bytes) {
            return false;
        }
        end = scalar.offset + scalar.bytes;
        alignment = scalar.bytes.max(alignment);
    }
    end.next_multiple_of(alignment) == bytes
}
