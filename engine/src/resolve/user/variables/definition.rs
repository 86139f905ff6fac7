//! What one file's symbols and debug info say of a variable.

use std::sync::Arc;

use super::name::{Name, unqualified};
use crate::binary::{Binary, FunctionSymbol};
use crate::error::{Error, Result};
use crate::suggest::printable;
use crate::symbols::source_name;
use crate::types::Type;
use crate::types::dwarf::DebugInfo;
use crate::types::dwarf::globals::{Global, Storage};

const MOST_CHOICES_SHOWN: usize = 6;
const MOST_ALIASES: usize = 16;

pub(super) struct Definition {
    pub binary: Arc<Binary>,
    /// Its address in the file, or its offset among the thread-local variables.
    pub value: u64,
    pub is_per_thread: bool,
    pub is_function: bool,
    described: Option<Global>,
}

/// Which of a file's names count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Exported,
    Everything,
}

impl Definition {
    fn at(binary: &Arc<Binary>, value: u64, is_per_thread: bool) -> Self {
        Self {
            binary: binary.clone(),
            value,
            is_per_thread,
            is_function: false,
            described: None,
        }
    }

    /// Its symbol, and that symbol's aliases.
    pub fn symbols(&self) -> impl Iterator<Item = &FunctionSymbol> {
        let table = table(&self.binary, self.is_per_thread);
        let rest = &table[table.partition_point(|it| it.address < self.value)..];
        let here = rest.iter().take_while(|it| it.address == self.value);
        here.take(MOST_ALIASES)
    }

    pub fn exported_names(&self) -> impl Iterator<Item = &str> {
        self.symbols()
            .filter(|it| it.is_exported)
            .map(|it| &*it.name)
    }

    pub fn size(&self) -> Option<u64> {
        self.symbols().map(|it| it.size).max().filter(|&it| it > 0)
    }

    pub fn ty(&self) -> Option<Type> {
        self.described.as_ref()?.ty.clone()
    }

    fn is_place_of(&self, global: &Global) -> bool {
        match global.storage {
            Storage::Address(address) => !self.is_per_thread && address == self.value,
            Storage::Thread(offset) => self.is_per_thread && offset == self.value,
            _ => false,
        }
    }

    /// The debug info may know it under another of its names.
    fn describe_by_aliases(&mut self) {
        let describe = |symbol: &FunctionSymbol| {
            let name = source_name(&self.binary, &symbol.name);
            let mut all = globals(&self.binary, &name).into_iter();
            all.find(|it| self.is_place_of(it))
        };
        if self.described.is_none() {
            let described = self.symbols().find_map(describe);
            self.described = described;
        }
    }

    /// A name that means this one alone.
    fn spelling(&self, all: &[Self]) -> String {
        let file = self.binary.name();
        let is_unique = |own: &&Global| {
            let others = all.iter().filter_map(|it| it.described.as_ref());
            (others.filter(|it| (&it.source, &it.name) == (&own.source, &own.name))).count() == 1
        };
        printable(&match self.described.as_ref().filter(is_unique) {
            Some(Global { source, name, .. }) => format!("\"{file}:{source}:{name}\""),
            None => format!("\"{file}:{:#x}\"", self.value),
        })
    }
}

fn table(binary: &Binary, is_per_thread: bool) -> &[FunctionSymbol] {
    match is_per_thread {
        true => binary.thread_variables(),
        false => binary.variables(),
    }
}

fn globals(binary: &Arc<Binary>, name: &str) -> Vec<Global> {
    DebugInfo::of(binary).map_or(Vec::new(), |it| it.globals(unqualified(name)))
}

fn is_called(binary: &Binary, symbol: &FunctionSymbol, name: &str) -> bool {
    *symbol.name == *name
        || symbol.name.contains(unqualified(name))
            && source_name(binary, &symbol.name).replace("(anonymous namespace)::", "") == name
}

/// The variables whose symbols have this name.
pub(super) fn by_symbol(binary: &Arc<Binary>, name: &str, reach: Reach) -> Vec<Definition> {
    let mut found = Vec::new();
    for is_per_thread in [false, true] {
        let is_wanted = |it: &&FunctionSymbol| {
            (it.is_exported || reach == Reach::Everything) && is_called(binary, it, name)
        };
        let mut symbols = Vec::from_iter(table(binary, is_per_thread).iter().filter(is_wanted));
        if symbols.iter().any(|it| it.is_default_version) {
            symbols.retain(|it| it.is_default_version);
        }
        symbols.dedup_by_key(|it| it.address);
        let define = |it: &FunctionSymbol| Definition::at(binary, it.address, is_per_thread);
        found.extend(symbols.into_iter().map(define));
    }
    found
}

/// The type with which a file's source declares another file's variable.
pub(super) fn declared_type(binary: &Arc<Binary>, name: &str) -> Option<Type> {
    let mut all = globals(binary, name).into_iter();
    all.find(|it| it.storage == Storage::Declared && it.name == name)?
        .ty
}

pub(super) fn function(binary: &Arc<Binary>, name: &str) -> Result<Option<Definition>> {
    let is_wanted = |it: &&FunctionSymbol| it.is_default_version && is_called(binary, it, name);
    let symbols = Vec::from_iter(binary.functions().iter().filter(is_wanted));
    if symbols.iter().any(|it| it.is_ifunc) {
        return Err(Error::probe(format!(
            "{name} is a function of which the loader chooses a version, so it has no one address"
        )));
    }
    let define = |it: &&FunctionSymbol| Definition {
        is_function: true,
        ..Definition::at(binary, it.address, false)
    };
    // A clone has its function's name too.
    let exact = Vec::from_iter(symbols.iter().filter(|it| *it.name == *name).map(define));
    match exact.is_empty() {
        true => only(symbols.iter().map(define).collect(), name),
        false => only(exact, name),
    }
}

/// `None` if the file has no such variable, and an error if it has several.
pub(super) fn find(binary: &Arc<Binary>, name: &Name, reach: Reach) -> Result<Option<Definition>> {
    let is_mapped = |address: u64| {
        let mut segments = binary.segments().iter();
        segments.any(|it| address.wrapping_sub(it.address) < it.memory_size)
    };
    if let Some(address) = name.address() {
        let mut definition = Definition::at(binary, address, false);
        definition.describe_by_aliases();
        return Ok(is_mapped(address).then_some(definition));
    }
    let mut found = by_symbol(binary, name.variable, reach);
    if found.is_empty() && reach == Reach::Exported {
        return Ok(None);
    }
    let all = globals(binary, name.variable);
    let is_exact = |it: &&Global| it.name == name.variable;
    let is_shadowed = !found.is_empty() || all.iter().any(|it| is_exact(&it));
    let is_meant = |it: &&Global| {
        let is_bare = name.variable == unqualified(name.variable);
        is_exact(it) || it.is_in_function && is_bare && !is_shadowed
    };
    for global in all
        .iter()
        .filter(|_| reach == Reach::Everything)
        .filter(is_meant)
    {
        let definition = match global.storage {
            Storage::Address(address) if is_mapped(address) => {
                Definition::at(binary, address, false)
            }
            Storage::Thread(offset) => Definition::at(binary, offset, true),
            _ => continue,
        };
        // The offset of one that the linker has dropped is zero, which may be another's.
        let is_own = |it: &FunctionSymbol| it.name.contains(unqualified(name.variable));
        let is_kept = !definition.is_per_thread || definition.symbols().any(is_own);
        if is_kept && !found.iter().any(|it| it.is_place_of(global)) {
            found.push(definition);
        }
    }
    let is_alone = found.len() == 1;
    for definition in &mut found {
        let here = || all.iter().filter(|it| definition.is_place_of(it));
        let described = here().find(is_exact).or_else(|| here().next());
        // On some machines, compilers give a thread's variable no location.
        let unplaced = all
            .iter()
            .filter(is_exact)
            .find(|it| it.storage == Storage::Dropped);
        let unplaced = unplaced.filter(|_| is_alone && definition.is_per_thread);
        definition.described = described.or(unplaced).cloned();
        definition.describe_by_aliases();
    }
    found.retain(|it| name.admits_source(it.described.as_ref().map_or("", |it| &it.source)));
    let is_lost = |it: &&Global| match it.storage {
        Storage::Transformed => name.admits_source(&it.source),
        Storage::Dropped => found.is_empty() && name.admits_source(&it.source),
        _ => false,
    };
    if let Some(lost) = all.iter().filter(is_exact).find(is_lost) {
        let cure = match found.iter().any(|it| it.described.is_some()) {
            true => format!("for another of that name, write \"SOURCE:{}\"", lost.name),
            false => "declare it volatile, or build with -O0".into(),
        };
        return Err(Error::probe(printable(&format!(
            "the compiler has optimised {} of {} away, or into another form; {cure}",
            lost.name, lost.source
        ))));
    }
    only(found, name.variable)
}

/// The one definition, if there is any.
pub(super) fn only(mut found: Vec<Definition>, name: &str) -> Result<Option<Definition>> {
    if found.len() < 2 {
        return Ok(found.pop());
    }
    let shown = found.iter().take(MOST_CHOICES_SHOWN);
    let choices = Vec::from_iter(shown.map(|it| it.spelling(&found))).join(" or ");
    Err(Error::probe(format!(
        "{name} is defined {} times; choose one, as in {choices}",
        found.len()
    )))
}
