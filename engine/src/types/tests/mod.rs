mod btf;
mod declarations;
mod dwarf;

use super::{Shape, Type};

/// Asks of a type all that a script can, and follows it some way. On any input this must end.
fn exercise(ty: &Type, depth: usize) {
    let size = ty.size();
    assert!(size.is_none_or(|size| size < 1 << 48));
    assert!(ty.alignment().is_power_of_two());
    assert!(ty.name().len() < 1 << 20);
    let _ = (ty.constants(), ty.is_text(), ty.is_pinned(), ty.resolved());
    let inner = match ty.shape() {
        Shape::Pointer(inner) | Shape::Array { element: inner, .. } => vec![inner],
        Shape::Function(prototype) => {
            super::signature::tests::lay_out_everywhere(&prototype);
            Vec::from_iter(prototype.parameters.into_iter().map(|(_, ty)| ty))
        }
        _ => Vec::from_iter(ty.fields().into_iter().map(|field| field.ty)),
    };
    for inner in inner.iter().take(6).filter(|_| depth > 0) {
        exercise(inner, depth - 1);
    }
}

/// Changes a few bytes, favouring the values that make lengths and references go wrong.
fn damage(bytes: &mut [u8], random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..6) {
        let at = random.usize(..bytes.len());
        bytes[at] = match random.u8(..5) {
            0 => 0,
            1 => 0xff,
            2 => bytes[at] ^ 1 << random.u8(..8),
            3 => bytes[random.usize(..bytes.len())],
            _ => random.u8(..),
        };
    }
}
