//! Reads types from arbitrary bytes, for `fuzzing.rs`.

use std::sync::Arc;

use super::btf::Btf;
use super::{Declarations, Shape, Type, TypeScope};

pub(crate) fn btf(bytes: &[u8]) {
    if let Ok(btf) = Btf::parse(bytes.to_vec(), None).map(Arc::new) {
        (0..16).for_each(|id| exercise(&Type::stored(btf.clone(), id), 1, &|_| {}));
        let _ = TypeScope::new(btf).find_defined("struct node");
    }
}

pub(crate) fn declaration(bytes: &[u8]) {
    let (text, mut declarations) = (String::from_utf8_lossy(bytes), Declarations::default());
    let _ = declarations.add(&text, TypeScope::default());
    for text in [&text, "struct node", "node"] {
        if let Ok(ty) = declarations.scope().find(text) {
            exercise(&ty, 2, &|_| {});
        }
    }
}

/// Asks of a type all that a script can, and follows it some way. On any input this must end.
pub(super) fn exercise(ty: &Type, depth: usize, on_function: &dyn Fn(&super::Prototype)) {
    let size = ty.size();
    assert!(size.is_none_or(|size| size < 1 << 48));
    assert!(ty.alignment().is_power_of_two());
    assert!(ty.name().len() < 1 << 20);
    let _ = (ty.constants(), ty.is_text(), ty.pinning(), ty.resolved());
    let _ = (ty.variants(), ty.first_argument(), ty.is_reference());
    let inner = match ty.shape() {
        Shape::Pointer(inner) | Shape::Array { element: inner, .. } => vec![inner],
        Shape::Function(prototype) => {
            on_function(&prototype);
            Vec::from_iter(prototype.parameters.into_iter().map(|(_, ty)| ty))
        }
        _ => Vec::from_iter(ty.fields().into_iter().map(|field| field.ty)),
    };
    for inner in inner.iter().take(6).filter(|_| depth > 0) {
        exercise(inner, depth - 1, on_function);
    }
}
