//! Global and static variables.

use std::collections::BTreeSet;
use std::sync::Arc;

use gimli::Operation;
use rustc_hash::FxHashMap;

use super::DebugInfo;
use super::die::Die;
use super::nodes::Types;
use super::reader::{Id, Reader, Value};
use crate::types::Type;
use crate::types::model::MAX_DEPTH;

/// A variable that outlives calls, or a declaration of one.
#[derive(Clone, Debug)]
pub struct Global {
    /// Behind the names of the namespaces, classes and function around it.
    pub name: String,
    pub is_in_function: bool,
    /// The source file that was compiled.
    pub source: String,
    pub storage: Storage,
    pub ty: Option<Type>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Address(u64),
    /// An offset among the file's thread-local variables.
    Thread(u64),
    /// The compiler has split it, or keeps it in another form than its type's.
    Transformed,
    /// It is defined, but has no place.
    Dropped,
    Declared,
}

/// What the units that have been read say of one name.
#[derive(Default)]
struct Mentions {
    /// The entries that have the name, with the entries around each.
    named: FxHashMap<Id, Vec<Id>>,
    /// The variables that take their name from another entry.
    derived: Vec<Id>,
}

impl DebugInfo {
    /// The variables whose unqualified name this is.
    pub fn globals(&self, name: &str) -> Vec<Global> {
        let Some(reader) = self.reader().filter(|_| !name.is_empty()) else {
            return Vec::new();
        };
        let mut mentions = Mentions::default();
        let read = |units: &BTreeSet<Id>, mentions: &mut Mentions| {
            for &unit in units.iter().take_while(|_| reader.has_time()) {
                mentions.read(&reader, unit, name);
            }
        };
        let units = reader.units_naming(name);
        read(&units, &mut mentions);
        let mut entries = Vec::from_iter(mentions.named.keys().copied());
        read(
            &(&reader.units_deriving_from(&entries) - &units),
            &mut mentions,
        );
        entries.extend(&mentions.derived);
        entries.sort_unstable();
        entries.dedup();
        let types = Arc::new(Types::new(self.clone(), None));
        let describe = |id| mentions.describe(reader.entry(id)?, name, &types);
        let entries = entries.into_iter().take_while(|_| reader.has_time());
        entries.filter_map(describe).collect()
    }
}

impl Mentions {
    /// Stops at the first thing that is corrupt.
    fn read(&mut self, reader: &Reader, unit: Id, name: &str) -> Option<()> {
        let unit = reader.unit(unit)?;
        let mut entries = unit.inner.entries_raw(None).ok()?;
        let mut enclosing: Vec<(isize, Id)> = Vec::new();
        // An honest unit spends a byte or more on most attributes.
        let mut budget = 4 * unit.inner.header.unit_length() + 4096;
        while !entries.is_empty() {
            let (id, depth) = (unit.id_of(entries.next_offset()), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation().ok()? else {
                continue;
            };
            let attributes = abbreviation.attributes();
            budget = budget.checked_sub(attributes.len())?;
            while enclosing.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            if abbreviation.has_children() && depth > 0 {
                enclosing.push((depth, id));
            }
            let has = |wanted| attributes.iter().any(|it| it.name() == wanted);
            let is_variable = match abbreviation.tag() {
                gimli::DW_TAG_variable => true,
                gimli::DW_TAG_member => has(gimli::DW_AT_declaration),
                _ => false,
            };
            if !is_variable {
                entries.skip_attributes(attributes).ok()?;
                continue;
            }
            let (mut has_origin, mut is_static) = (false, false);
            for &specification in attributes {
                let attribute = entries.read_attribute(specification).ok()?;
                match (attribute.name(), attribute.value()) {
                    (gimli::DW_AT_name, value)
                        if reader.string(&unit, value) == Some(name.as_bytes()) =>
                    {
                        let around = enclosing.iter().map(|&(_, outer)| outer);
                        let around = around.filter(|&outer| outer != id).take(MAX_DEPTH);
                        self.named.insert(id, around.collect());
                    }
                    (gimli::DW_AT_specification | gimli::DW_AT_abstract_origin, _) => {
                        has_origin = true;
                    }
                    (gimli::DW_AT_location, Value::Exprloc(_)) => is_static = true,
                    _ => {}
                }
            }
            self.derived.extend((has_origin && is_static).then_some(id));
        }
        Some(())
    }

    /// `None` for a variable of another name, or one that lives in a call.
    fn describe(&self, entry: Die, name: &str, types: &Arc<Types>) -> Option<Global> {
        let (reader, storage) = (entry.reader, storage(&entry));
        let chain = entry.with_origins();
        let (named, around) =
            (chain.iter().rev()).find_map(|it| Some((it, self.named.get(&it.id())?)))?;
        let (mut scopes, mut is_in_function) = (Vec::new(), false);
        for outer in around.iter().filter_map(|&id| reader.entry(id)) {
            match outer.tag() {
                gimli::DW_TAG_subprogram => {
                    is_in_function = true;
                    scopes = Vec::from_iter(reader.names(outer.id()).map(|it| it.source));
                }
                _ => scopes.extend(outer.text(gimli::DW_AT_name)),
            }
        }
        if is_in_function && !matches!(storage, Storage::Address(_) | Storage::Thread(_)) {
            return None;
        }
        scopes.push(name.into());
        let ty = chain.iter().find_map(|it| it.reference(gimli::DW_AT_type));
        let source = named.root().and_then(|it| it.text(gimli::DW_AT_name));
        Some(Global {
            name: scopes.join("::"),
            is_in_function,
            source: source.unwrap_or_default(),
            storage,
            ty: ty.map(|id| types.at(Some(id))),
        })
    }
}

fn storage(entry: &Die) -> Storage {
    let expression = match entry.value(gimli::DW_AT_location) {
        Some(Value::Exprloc(expression)) => expression,
        Some(_) => return Storage::Transformed,
        None if entry.flag(gimli::DW_AT_declaration) => return Storage::Declared,
        None => return Storage::Dropped,
    };
    let mut operations = expression.operations(entry.unit.inner.encoding());
    let indexed = |index| entry.dwarf().address(&entry.unit.inner, index).ok();
    let (number, is_address) = match operations.next() {
        Ok(Some(Operation::Address { address })) => (Some(address), true),
        Ok(Some(Operation::AddressIndex { index })) => (indexed(index), true),
        Ok(Some(Operation::UnsignedConstant { value })) => (Some(value), false),
        Ok(Some(Operation::ConstantIndex { index })) => (indexed(index), false),
        _ => (None, false),
    };
    match (number, operations.next(), operations.next()) {
        // What the linker has dropped.
        (Some(0 | u64::MAX), Ok(None), _) if is_address => Storage::Dropped,
        (Some(address), Ok(None), _) if is_address => Storage::Address(address),
        // One of several that were merged.
        (Some(address @ 1..), Ok(Some(Operation::PlusConstant { value })), Ok(None))
            if is_address =>
        {
            Storage::Address(address.wrapping_add(value))
        }
        (Some(offset), Ok(Some(Operation::TLS)), Ok(None)) => Storage::Thread(offset),
        _ => Storage::Transformed,
    }
}
