//! Rust's enums: which variant a value is, and that variant's fields.

use super::access::{Base, Fetched, Outcome, Side, View, fetch, is_equal, load, pick};
use super::layout::advice;
use crate::types::Variants;

/// The field that gives the name of the variant.
const NAME: &str = "variant";

/// The number of the variant, which is -1 for a tag that none has. It does not branch.
pub(super) fn number<S: Side>(
    side: &mut S,
    variants: &Variants,
    base: &Base<S::Word>,
) -> Result<S::Word, S::Error> {
    let cases = || variants.cases.iter().zip(0..);
    let Some(tag) = &variants.tag else {
        // The others hold a type that has no values, and so no size.
        let largest = |ty: &crate::types::Type| ty.members().iter().map(|it| it.ty.size()).max();
        let only = cases().max_by_key(|((_, case), _)| largest(&case.ty).flatten().unwrap_or(0));
        return Ok(S::constant(only.map_or(-1, |it| it.1)));
    };
    let other = cases().find(|((value, _), _)| value.is_none());
    let bytes = tag.ty.size().unwrap_or(8).clamp(1, 8);
    let Some(Fetched { word, is_there }) = fetch(side, base, tag.bit_offset, 8 * bytes)? else {
        return Ok(S::constant(-1));
    };
    // In a register, only the lowest bit of a tag with two values is set.
    let is_bit = matches!(base, Base::Registers(..))
        && cases().all(|((value, _), _)| value.is_some_and(|it| it < 2));
    let bits = if is_bit { 1 } else { 8 * bytes as u32 };
    let word = side.narrow(word, bits, false);
    let mut found = S::constant(other.map_or(-1, |it| it.1));
    for ((value, _), number) in cases() {
        if let Some(value) = value {
            let is_it = is_equal(side, word, (value & u64::MAX >> (64 - bits)) as i64);
            found = pick(side, is_it, S::constant(number), found);
        }
    }
    Ok(pick(side, is_there, found, S::constant(-1)))
}

/// `view.Some` is the variant's fields, or nil if the value is another. `view.variant` is `"Some"`.
pub(super) fn field<S: Side>(
    side: &mut S,
    view: &View<S::Word>,
    variants: &Variants,
    name: &[u8],
) -> Outcome<S> {
    let names: Vec<_> = (variants.cases.iter())
        .map(|(_, case)| case.name.as_deref().unwrap_or_default())
        .collect();
    let wanted = names.iter().position(|it| it.as_bytes() == name);
    if wanted.is_none() && name != NAME.as_bytes() {
        let name = String::from_utf8_lossy(name);
        let advice = advice(&name, names.into_iter().chain([NAME]));
        let message = format!("'{}' has no variant '{name}'{advice}", view.type_name());
        return Err(side.fail(message));
    }
    let found = number(side, variants, &view.base)?;
    match wanted {
        Some(wanted) => side.switch(found, wanted as i64..wanted as i64 + 1, &mut |side, _| {
            let case = &variants.cases[wanted].1;
            let layout = view.element.inner(&case.ty);
            load(side, &layout, &view.base, case.bit_offset, None)
        }),
        None => side.switch(found, 0..names.len() as i64, &mut |side, number| {
            side.name(names[number as usize])
        }),
    }
}
