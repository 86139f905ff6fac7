//! What DWARF says of one function's parameters at one instruction.

use std::sync::Arc;

use gimli::Operation;
use rustc_hash::{FxHashMap, FxHashSet};

use super::die::Die;
use super::location::Point;
use super::nodes::Types;
use super::reader::{Id, Reader, Value};
use super::{DebugInfo, InlinedCopy};
use crate::types::signature::ValueLocation;
use crate::types::{Prototype, Type};

/// More than a probe can fetch, and more than a convention has registers.
const MAX_PARAMETERS: usize = 64;

/// Clang's `DW_CC_LLVM_Win64`.
const WINDOWS_CONVENTION: u64 = 0xc1;

/// The one place on the stack where a parameter is kept, as in GCC's unoptimised code.
#[derive(Clone, Copy)]
pub(in crate::types) struct FrameSlot {
    /// From the canonical frame address.
    pub offset: i64,
    /// The slot holds the parameter's address.
    pub is_pointer: bool,
}

pub(in crate::types) struct Described {
    pub prototype: Prototype,
    /// All of a Go function's.
    pub results: Vec<(Option<String>, Type)>,
    /// For each parameter: lost if it is nowhere at all, `None` if nothing is said of this address.
    pub placements: Vec<Option<ValueLocation>>,
    pub slots: Vec<Option<FrameSlot>>,
    pub producer: String,
    /// The compiler says that it has the attribute `ms_abi`.
    pub is_windows: bool,
    pub is_in_prologue: bool,
    /// The address is where calls enter the function.
    pub is_start: bool,
    pub is_rust: bool,
    pub is_go: bool,
    pub keeps_convention: bool,
    /// Even under the convention, callers may leave junk in place of an unused or constant argument.
    pub skips_arguments: bool,
}

impl Described {
    pub fn is_gcc(&self) -> bool {
        self.producer.starts_with("GNU")
    }
}

impl DebugInfo {
    /// The function whose code is at `address`. With `inlined_too`, an inlined copy there that has
    /// this name comes first.
    pub(in crate::types) fn describe(
        &self,
        address: u64,
        name: &str,
        inlined_too: bool,
    ) -> Option<Described> {
        let reader = self.reader()?;
        let (function, subject) = reader.function_and_copy(address, name, inlined_too)?;
        self.describe_in(&reader.entry(function)?, subject, address)
    }

    pub(in crate::types) fn describe_inlined(
        &self,
        copy: &InlinedCopy,
        address: u64,
    ) -> Option<Described> {
        let reader = self.reader()?;
        let function = reader.entry(reader.function_around(copy)?)?;
        self.describe_in(&function, copy.0, address)
    }

    /// `subject` is `function`, or a copy that was inlined into it.
    fn describe_in<'a>(
        &self,
        function: &Die<'_, 'a>,
        subject: Id,
        address: u64,
    ) -> Option<Described> {
        let is_inlined = subject != function.id();
        let chain = function.reader.entry(subject)?.with_origins();
        let language = |entry: &Die| match entry.root()?.value(gimli::DW_AT_language)? {
            Value::Language(language) => Some(language),
            _ => None,
        };
        let language = chain.iter().rev().find_map(language);
        let is_go = language == Some(gimli::DW_LANG_Go);
        let (mut parameters, variadic) = parameters(&chain, is_go && !is_inlined);
        let is_result = |it: &mut Formal| it.is_flagged(gimli::DW_AT_variable_parameter);
        let results: Vec<_> = parameters
            .extract_if(.., |it| is_go && is_result(it))
            .collect();
        let result = type_of(results.first().map_or(&chain, |result| &result.chain));

        let is_prototyped = chain.iter().any(|it| it.flag(gimli::DW_AT_prototyped));
        let says_nothing = parameters.is_empty() && result.is_none() && !is_prototyped;
        if language == Some(gimli::DW_LANG_Mips_Assembler) || says_nothing && !has_types(function) {
            return None;
        }

        let point = Point::new(function, address, is_inlined);
        let place = |formal: &Formal<'_, 'a>| match formal.is_here {
            true => point.placement(&formal.chain[0]),
            false => Some(ValueLocation::LOST),
        };
        let placements: Vec<_> = parameters.iter().map(place).collect();

        // LLVM drops a private function's unused and constant parameters without renaming it.
        let is_private = !chain.iter().any(|it| it.flag(gimli::DW_AT_external));
        let has_gap = placements
            .iter()
            .flatten()
            .any(ValueLocation::needs_no_passing);
        let producer = function.producer();
        let skips_arguments = !is_go && !producer.starts_with("GNU");
        let is_reshaped = is_private && has_gap && skips_arguments;
        let convention = chain
            .iter()
            .find_map(|it| it.number(gimli::DW_AT_calling_convention));
        let is_windows = convention == Some(WINDOWS_CONVENTION);
        let is_normal = convention.is_none_or(|it| it == gimli::DW_CC_normal.0.into());

        // Rust leaves out a closure's first parameter if it describes what that has captured.
        let name = chain.iter().find_map(|it| it.text(gimli::DW_AT_name));
        let is_environment = |formal: &Formal| {
            let ty = formal.chain.iter().find_map(Die::stripped_type);
            let name = ty.and_then(|it| it.text(gimli::DW_AT_name));
            name.is_some_and(|it| it.contains("_env#"))
        };
        let hides_one = language == Some(gimli::DW_LANG_Rust)
            && name.is_some_and(|it| it.starts_with('{'))
            && !parameters.first().is_some_and(is_environment);

        let types = Arc::new(Types::new(self.clone(), Some(address)));
        let declare = |formal: &Formal| {
            let name = formal
                .chain
                .iter()
                .find_map(|it| it.text(gimli::DW_AT_name));
            (name, types.at(type_of(&formal.chain)))
        };
        // Go lists the results of a function with `defer` twice.
        let mut named = FxHashSet::default();
        let results = results.iter().map(declare);
        Some(Described {
            results: results.filter(|it| named.insert(it.0.clone())).collect(),
            prototype: Prototype {
                result: types.at(result),
                parameters: parameters.iter().map(declare).collect(),
                variadic,
            },
            placements,
            slots: (parameters.iter())
                .map(|it| frame_slot(function, &it.chain[0]).filter(|_| it.is_here && !is_inlined))
                .collect(),
            producer,
            is_windows,
            is_in_prologue: point.is_in_prologue,
            is_start: point.is_start && !is_inlined,
            is_rust: language == Some(gimli::DW_LANG_Rust),
            is_go,
            keeps_convention: (is_normal || is_windows) && !is_reshaped && !hides_one,
            skips_arguments,
        })
    }
}

impl Reader<'_> {
    /// The function whose code is at `address`, and then the same again, or with `inlined_too` an
    /// inlined copy there that has this name.
    pub fn function_and_copy(
        &self,
        address: u64,
        name: &str,
        inlined_too: bool,
    ) -> Option<(Id, Id)> {
        let outline = self.outline(self.unit_at(address)?)?;
        let has_name = |id| self.names(id).is_some_and(|names| names.source == name);
        let mut functions: Vec<_> = outline.functions_at(address).collect();
        if functions.len() > 1 {
            functions.sort_by_cached_key(|&index| !has_name(outline.items[index].id));
        }
        let function = *functions.first()?;
        let nesting = inlined_too.then(|| self.nesting(&outline, function, address));
        let named = (nesting.iter().flatten().map(Die::id)).rfind(|&id| has_name(id));
        let id = outline.items[function].id;
        Some((id, named.unwrap_or(id)))
    }

    pub fn function_around(&self, copy: &InlinedCopy) -> Option<Id> {
        let outline = self.outline(self.unit_around(copy.0)?)?;
        let mut outer = std::iter::successors(outline.item(copy.0), |item| outline.parent(item));
        Some(outer.find(|item| item.tag == gimli::DW_TAG_subprogram)?.id)
    }
}

/// A parameter.
struct Formal<'r, 'a> {
    /// Its entry, then that entry's origins.
    chain: Vec<Die<'r, 'a>>,
    /// The first entry belongs to this copy of the function.
    is_here: bool,
}

impl Formal<'_, '_> {
    fn is_flagged(&self, name: gimli::DwAt) -> bool {
        self.chain.iter().any(|entry| entry.flag(name))
    }

    fn declaration(&self) -> Option<Id> {
        self.chain.last().map(Die::id)
    }
}

fn frame_slot<'a>(function: &Die<'_, 'a>, parameter: &Die<'_, 'a>) -> Option<FrameSlot> {
    let operations = |entry: &Die<'_, 'a>, name| {
        let expression = entry.value(name)?.exprloc_value()?;
        Some(expression.operations(entry.unit.inner.encoding()))
    };
    let base = operations(function, gimli::DW_AT_frame_base)?.next();
    let mut location = operations(parameter, gimli::DW_AT_location)?;
    let (Operation::CallFrameCFA, Operation::FrameOffset { offset }) =
        (base.ok()??, location.next().ok()??)
    else {
        return None;
    };
    let is_pointer = match location.next().ok()? {
        None => false,
        Some(Operation::Deref { .. }) => true,
        Some(_) => return None,
    };
    Some(FrameSlot { offset, is_pointer })
}

fn type_of(chain: &[Die]) -> Option<Id> {
    chain.iter().find_map(|it| it.reference(gimli::DW_AT_type))
}

/// `-g1` and `-gline-tables-only` describe functions, but neither parameters nor types.
fn has_types(function: &Die) -> bool {
    let outline = function.reader.outline(function.unit.id);
    outline.is_some_and(|it| it.items.iter().any(|it| it.tag == gimli::DW_TAG_base_type))
}

/// The parameters that one entry lists, and whether more may follow them.
fn listed<'r, 'a>(function: &Die<'r, 'a>, is_here: bool) -> (Vec<Formal<'r, 'a>>, bool) {
    let (mut entries, mut variadic) = (Vec::new(), false);
    for child in function.children() {
        match child.tag() {
            _ if entries.len() >= MAX_PARAMETERS => break,
            gimli::DW_TAG_formal_parameter => entries.push(child),
            gimli::DW_TAG_GNU_formal_parameter_pack => entries.extend(child.children()),
            gimli::DW_TAG_unspecified_parameters => variadic = true,
            _ => {}
        }
    }
    let formal = |entry: Die<'r, 'a>| Formal {
        chain: entry.with_origins(),
        is_here,
    };
    let formals = entries.into_iter().take(MAX_PARAMETERS).map(formal);
    (formals.collect(), variadic)
}

/// The parameters in the source's order. A copy may list only some, in any order.
fn parameters<'r, 'a>(chain: &[Die<'r, 'a>], is_complete: bool) -> (Vec<Formal<'r, 'a>>, bool) {
    let (own, variadic) = listed(&chain[0], true);
    let is_copy = |entry: &&Die| entry.value(gimli::DW_AT_abstract_origin).is_some();
    let copies = chain.iter().take_while(is_copy).count();
    let Some(original) = chain.get(copies).filter(|_| copies > 0 && !is_complete) else {
        return (own, variadic);
    };
    let (declared, variadic) = listed(original, false);
    // GCC gives the copy of a parameter pack no origin.
    if own.iter().any(|formal| formal.chain.len() == 1) && own.len() >= declared.len() {
        return (own, variadic);
    }
    let mut own: FxHashMap<_, _> = own.into_iter().map(|it| (it.declaration(), it)).collect();
    let merge = |(index, declared): (usize, Formal<'r, 'a>)| {
        // The original of a constructor has hidden parameters that only some copies take.
        let is_hidden = index > 0 && declared.is_flagged(gimli::DW_AT_artificial);
        let here = own.remove(&declared.declaration());
        here.or((!is_hidden).then_some(declared))
    };
    let merged = declared.into_iter().enumerate().filter_map(merge);
    (merged.collect(), variadic)
}
