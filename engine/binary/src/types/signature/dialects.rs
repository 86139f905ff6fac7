//! Which variants of the C convention a function may follow, by its types and its DWARF.

use super::convention::{
    CallingConvention, Dialect, Language, Layout, ValueLocation, WideIntegers,
};
use crate::types::dwarf::{Described, FrameSlot};
use crate::types::model::Pinning;
use crate::types::{Prototype, Shape, Type};

/// Each doubles the number of layouts to try.
const MOST_DOUBTFUL_CLASSES: usize = 4;
/// The first Clang that never splits a 128-bit integer between a register and the stack.
const CLANG_WITH_WHOLE_INTEGERS: u32 = 18;
/// Windows' callers leave room on the stack for the four registers.
const HOME_AREA: std::ops::Range<i64> = 0..32;

/// The layouts that a function may have.
pub(super) struct Layouts {
    /// Never empty.
    candidates: Vec<Layout>,
    /// DWARF rules out every one.
    pub is_contradicted: bool,
    pub is_windows: bool,
}

impl Layouts {
    pub fn of(prototype: &Prototype, language: Language, described: Option<&Described>) -> Self {
        let lay_out = |is_windows| {
            let machine = CallingConvention::HOST;
            let dialects = dialects(prototype, described, is_windows).into_iter();
            let mut candidates: Vec<_> = dialects
                .map(|dialect| machine.lay_out_in(prototype, language, dialect))
                .collect();
            let fits = |layout: &Layout| described.is_none_or(|it| fits(layout, it));
            let is_contradicted = !candidates.iter().any(fits);
            candidates.retain(|layout| is_contradicted || fits(layout));
            if candidates.is_empty() {
                candidates.push(Layout::lost(prototype.parameters.len()));
            }
            Self {
                candidates,
                is_contradicted,
                is_windows,
            }
        };
        let usual = lay_out(false);
        match described.filter(|_| cfg!(target_arch = "x86_64") && language == Language::C) {
            Some(described) if described.is_windows || usual.uses_home_area(described) => {
                lay_out(true)
            }
            // GCC does not record `ms_abi`.
            Some(described)
                if described.is_gcc() && described.is_start && usual.is_contradicted =>
            {
                let windows = Some(lay_out(true)).filter(|it| !it.is_contradicted);
                windows.unwrap_or(usual)
            }
            _ => usual,
        }
    }

    /// The layouts of a prototype that stands in for the one that `described` has.
    pub fn of_given(
        prototype: &Prototype,
        language: Language,
        described: Option<&Described>,
    ) -> Self {
        let is_windows = |it: &Described| Self::of(&it.prototype, language, Some(it)).is_windows;
        let is_windows = described.is_some_and(is_windows);
        let wide = wide_integers(prototype, described).iter();
        let dialects = wide.map(|&wide| Dialect {
            wide,
            is_windows,
            ..Dialect::default()
        });
        let lay_out = |dialect| CallingConvention::HOST.lay_out_in(prototype, language, dialect);
        Self {
            candidates: dialects.map(lay_out).collect(),
            is_contradicted: false,
            is_windows,
        }
    }

    /// Whether unoptimised code saves above its return address what System V passes in a register.
    fn uses_home_area(&self, described: &Described) -> bool {
        let mut slots = described.slots.iter().enumerate();
        slots.any(|(index, slot)| {
            let in_registers = |it: &Layout| {
                matches!(&it.parameters[index], ValueLocation::Pieces(pieces) if !pieces.is_empty())
            };
            is_in_home_area(*slot) && self.candidates.iter().all(in_registers)
        })
    }

    /// Whether the candidates differ on a parameter.
    pub fn disagree_on(&self, index: usize) -> bool {
        let mut pairs = self.candidates.windows(2);
        pairs.any(|pair| pair[0].parameters[index] != pair[1].parameters[index])
    }

    /// What all candidates have in common.
    pub fn agreed(&self) -> Layout {
        let mut agreed = self.candidates[0].clone();
        for other in &self.candidates[1..] {
            let ours = agreed.parameters.iter_mut().chain([&mut agreed.result]);
            for (ours, theirs) in ours.zip(other.parameters.iter().chain([&other.result])) {
                if ours != theirs {
                    *ours = ValueLocation::LOST;
                }
            }
            if agreed.spare != other.spare {
                agreed.spare.clear();
            }
        }
        agreed
    }
}

/// Such a slot is filled by the prologue, though it lies in the caller's part of the frame.
pub(super) fn is_in_home_area(slot: Option<FrameSlot>) -> bool {
    slot.is_some_and(|slot| HOME_AREA.contains(&slot.offset))
}

pub(super) fn is_wide(ty: &Type) -> bool {
    matches!(ty.shape(), Shape::Integer { bytes: 16, .. })
}

/// None if there are too many.
fn dialects(
    prototype: &Prototype,
    described: Option<&Described>,
    is_windows: bool,
) -> Vec<Dialect> {
    let parameters = prototype.parameters.iter().map(|(_, ty)| ty);
    let values = (0..u128::BITS).zip([&prototype.result].into_iter().chain(parameters));
    let mut choices = vec![0u128];
    for (number, _) in values.filter(|(_, ty)| ty.pinning() == Pinning::Doubtful) {
        let index = (number as usize).checked_sub(1);
        let pinned = choices.iter().map(|others| others | 1 << number);
        match described
            .zip(index)
            .and_then(|(it, index)| is_indirect(it, index))
        {
            Some(true) => choices = pinned.collect(),
            Some(false) => {}
            None if choices.len() == 1 << MOST_DOUBTFUL_CLASSES => return Vec::new(),
            None => choices = pinned.chain(choices.iter().copied()).collect(),
        }
    }
    let each = |&wide| {
        choices.iter().map(move |&pinned| Dialect {
            wide,
            is_windows,
            pinned,
            rust_version: described.and_then(rust_version).unwrap_or(0),
        })
    };
    let wide = wide_integers(prototype, described).iter();
    wide.flat_map(each).collect()
}

fn rust_version(described: &Described) -> Option<u32> {
    let (_, version) = described.producer.split_once("rustc version 1.")?;
    version.split('.').next()?.parse().ok()
}

/// Whether DWARF reaches a parameter through a pointer that the caller passed.
fn is_indirect(described: &Described, index: usize) -> Option<bool> {
    if let Some(slot) = described.slots[index] {
        return Some(slot.is_pointer);
    }
    match described.placements[index]
        .as_ref()
        .filter(|_| described.is_start)?
    {
        ValueLocation::At(address) => {
            let is_passed = CallingConvention::HOST.passes_arguments(address.register);
            is_passed.then_some(true)
        }
        pieces => (!pieces.needs_no_passing()).then_some(false),
    }
}

fn wide_integers(prototype: &Prototype, described: Option<&Described>) -> &'static [WideIntegers] {
    use WideIntegers::{Split, Standard, WastesRegister};
    if !prototype.parameters.iter().any(|(_, ty)| is_wide(ty))
        || described.is_some_and(Described::is_gcc)
    {
        return &[Standard];
    }
    let clang = described.and_then(|it| {
        let (_, version) = it.producer.split_once("clang version ")?;
        version.split('.').next()?.parse::<u32>().ok()
    });
    match clang {
        Some(..CLANG_WITH_WHOLE_INTEGERS) => &[Split],
        Some(_) => &[Standard, WastesRegister],
        None => &[Standard, WastesRegister, Split],
    }
}

/// Whether no scalar is in one register by DWARF, and somewhere else by the layout.
fn fits(layout: &Layout, described: &Described) -> bool {
    let register = |placement: &ValueLocation| match placement {
        ValueLocation::Pieces(pieces) => {
            let (offset, location) = pieces.first()?;
            let plain = tracelua_abi::Location::register(location.register, 0);
            (*offset == 0 && location.narrowed(8, false) == plain).then_some(location.register)
        }
        ValueLocation::At(_) => None,
    };
    let types = described.prototype.parameters.iter().map(|(_, ty)| ty);
    let mut all = types.zip(&layout.parameters).zip(&described.placements);
    !described.is_start
        || !all.any(|((ty, expected), found)| {
            let found = found.as_ref().and_then(register);
            matches!(
                ty.shape(),
                Shape::Integer { bytes: ..=8, .. } | Shape::Pointer(_)
            ) && *expected != ValueLocation::LOST
                && found.is_some_and(|it| Some(it) != register(expected))
        })
}
