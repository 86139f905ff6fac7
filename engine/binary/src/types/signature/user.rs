//! Chooses among `types=`, the built-in prototypes and DWARF for a function of a program.

use std::sync::Arc;

use super::convention::{CallingConvention, Language, Layout, ValueLocation};
use super::dialects::{Layouts, is_in_home_area, is_wide};
use super::{GivenPrototype, as_prototype, assemble, go, is_clone, result, untyped};
use crate::Result;
use crate::elf::{Binary, Binding};
use crate::types::dwarf::{DebugInfo, Described, InlinedCopy};
use crate::types::function::SourcePlace;
use crate::types::{Function, Local, Prototype, Shape, libc};

/// The files whose functions are libc's.
const LIBC_NAMES: [&str; 7] = [
    "libc.so",
    "libc-",
    "libc.musl",
    "ld-musl",
    "libm.so",
    "libpthread",
    "libdl",
];

/// A place in one copy of a function.
#[derive(Clone, Copy)]
pub struct CodePosition<'a> {
    /// As the source has it.
    pub name: &'a str,
    /// As the symbol table has it, or empty.
    pub symbol: &'a str,
    pub address: u64,
    pub place: Place<'a>,
}

#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// The function's first byte. The locations hold until a register or the stack pointer changes.
    Start,
    Inlined(&'a InlinedCopy),
    /// Any other instruction.
    Inside,
}

pub fn user(
    binary: &Arc<Binary>,
    entry: &CodePosition,
    declared: Option<&GivenPrototype>,
) -> Result<Function> {
    let info = DebugInfo::of(binary);
    let scope = info.as_ref().map(|info| info.scope(Some(entry.address)));
    let scope = scope.unwrap_or_default();
    let declared = declared.map(|given| given.parse(&scope)).transpose()?;
    let builtin = || {
        let found = libc::find_prototype(entry.name, &scope).filter(|_| !binary.is_go());
        Some((as_prototype(&found?)?, "built-in libc types"))
    };
    // The built-in names are the same whether or not libc's debug info is installed.
    let is_libc = LIBC_NAMES.iter().any(|it| binary.name().starts_with(it));
    let is_declared = declared.is_some();
    let given = declared.map(|declared| (declared, "types="));
    let given = given.or_else(|| is_libc.then(builtin).flatten());

    let language = match binary.is_go() && entry.name.contains('.') {
        true if entry.symbol.ends_with(".abi0") => Language::GoStack,
        true => Language::Go,
        false => Language::C,
    };
    let is_start = matches!(entry.place, Place::Start);
    let conventional = is_start && (language != Language::C || !is_clone(entry.symbol));
    let described = match (&info, entry.place) {
        _ if given.is_some() && conventional && !is_declared => None,
        (Some(info), Place::Inlined(copy)) => info.describe_inlined(copy, entry.address),
        (Some(info), _) => info.describe(entry.address, entry.name, !is_start),
        (None, _) => None,
    };

    let go_results = described.as_ref().filter(|it| it.is_go && !is_declared);
    let go_results = go_results.map(|described| go_results_of(described, language));
    let mut function = match (described, given) {
        (Some(described), Some((prototype, typed_by))) if conventional => {
            let layout = Layouts::of_given(&prototype, language, Some(&described)).agreed();
            assemble(&prototype, layout, typed_by)
        }
        (Some(described), given) => {
            let layout = lay_out_described(&described, entry, language);
            let (prototype, typed_by) = match given {
                Some(given) if is_alike(&given.0, &described.prototype) => given,
                _ => (described.prototype, "DWARF"),
            };
            assemble(&prototype, layout, typed_by)
        }
        (None, given) => match given.or_else(|| is_public(binary, entry).then(builtin)?) {
            Some((prototype, typed_by)) => {
                let mut layout = Layouts::of_given(&prototype, language, None).agreed();
                if !conventional {
                    layout.lose_parameters();
                }
                assemble(&prototype, layout, typed_by)
            }
            None => untyped(language, conventional),
        },
    };
    function.name = entry.name.to_owned();
    function.scope = Some(scope);
    function.results = go_results.unwrap_or(function.results);
    function.source = info.map(|info| {
        Arc::new(SourcePlace {
            info,
            address: entry.address,
            copy: match entry.place {
                Place::Inlined(copy) => Some(*copy),
                _ => None,
            },
            locals: Default::default(),
        })
    });
    Ok(function)
}

fn go_results_of(described: &Described, language: Language) -> Vec<Local> {
    let types: Vec<_> = described.results.iter().map(|(_, ty)| ty).collect();
    let machine = CallingConvention::HOST;
    let (_, places) = go::lay_out_with(machine, &described.prototype, language, &types);
    let places = (places.into_iter()).chain(std::iter::repeat(ValueLocation::LOST));
    (described.results.iter().zip(places))
        .map(|((name, ty), place)| result(name.as_deref(), ty, place))
        .collect()
}

/// A global `malloc` is an implementation of libc's. A static `send` may be anything.
fn is_public(binary: &Binary, entry: &CodePosition) -> bool {
    let symbol = binary.function_at(entry.address);
    symbol.is_some_and(|symbol| symbol.binding != Binding::Local)
}

/// Whether locations that were found for one prototype can serve the other.
fn is_alike(given: &Prototype, described: &Prototype) -> bool {
    let mut pairs = given.parameters.iter().zip(&described.parameters);
    given.parameters.len() <= described.parameters.len()
        && pairs.all(|((_, given), (_, described))| given.size() <= described.size())
}

/// At a function's start the convention is the better guide, since unoptimised code describes
/// only where the prologue will put a parameter. But compilers drop the convention for functions
/// whose callers they all see, so it is checked against whatever DWARF does say.
fn lay_out_described(described: &Described, entry: &CodePosition, language: Language) -> Layout {
    let language = match language {
        _ if described.is_rust => Language::Rust,
        Language::Go if !described.is_go => Language::C,
        other => other,
    };
    let layouts = Layouts::of(&described.prototype, language, Some(described));
    let mut layout = layouts.agreed();
    let is_go = matches!(language, Language::Go | Language::GoStack);
    let conventional = described.is_start
        && !matches!(entry.place, Place::Inlined(_))
        && (is_go || !is_clone(entry.symbol))
        && described.keeps_convention
        && !layouts.is_contradicted
        && !may_move_result_address(&layout, described);
    if !conventional {
        layout.lose_parameters();
        // LLVM returns only what the callers of a private function use.
        if language == Language::Rust && matches!(described.prototype.result.shape(), Shape::Record)
        {
            layout.result = ValueLocation::LOST;
        }
    }
    for (index, found) in described.placements.iter().enumerate() {
        let is_unfilled = layouts.is_windows
            && described.is_in_prologue
            && is_in_home_area(described.slots[index]);
        // GCC may name the registers of a 128-bit integer's halves the wrong way round.
        let may_be_swapped = described.is_gcc()
            && matches!(found, Some(it @ ValueLocation::Pieces(_)) if !it.needs_no_passing())
            && is_wide(&described.prototype.parameters[index].1);
        if let Some(found) = found
            && (!conventional
                || layouts.disagree_on(index)
                || described.skips_arguments && found.needs_no_passing())
        {
            layout.parameters[index] = match is_unfilled || may_be_swapped {
                true => ValueLocation::LOST,
                false => found.clone(),
            };
        }
    }
    layout
}

/// In an optimised private function, LLVM makes the address of the result an ordinary parameter.
fn may_move_result_address(layout: &Layout, described: &Described) -> bool {
    let is_in_register = |it: &ValueLocation| !it.needs_no_passing();
    CallingConvention::HOST.result_address.is_some()
        && layout.result_address.is_some()
        && (described.placements.iter().flatten().any(is_in_register)
            || described.placements.iter().all(Option::is_some))
}
