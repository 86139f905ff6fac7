//! Symbols, gathered from every table that a file has.

use std::cmp::Reverse;
use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{self, Sym64, Verdaux, Verdef};

use super::Binary;
use super::bytes::{Strings, Text, records};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    Global,
    Weak,
    Local,
}

#[derive(Clone, Debug)]
pub struct FunctionSymbol {
    /// As the linker knows it, without a version.
    pub name: Text,
    pub version: Option<Text>,
    /// New programs link to this version. True where there is no version.
    pub is_default_version: bool,
    pub address: u64,
    /// Zero where assembly gave none.
    pub size: u64,
    pub is_ifunc: bool,
    pub binding: Binding,
    /// It is in the dynamic symbol table.
    pub is_exported: bool,
}

impl FunctionSymbol {
    pub(super) fn local(name: Text, address: u64, size: u64) -> Self {
        Self {
            name,
            version: None,
            is_default_version: true,
            address,
            size,
            is_ifunc: false,
            binding: Binding::Local,
            is_exported: false,
        }
    }

    fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }

    /// Of several aliases, the one that programmers write sorts first.
    fn obscurity(&self) -> impl Ord {
        let underscores = self.name.len() - self.name.trim_start_matches('_').len();
        (
            (!self.is_exported, !self.is_default_version, self.size == 0),
            (underscores, self.binding, self.name.len(), &*self.name),
        )
    }
}

/// Symbols by address; at one address, the best name first.
#[derive(Default)]
pub(super) struct Table {
    symbols: Vec<FunctionSymbol>,
    /// The highest end of all symbols up to each one, for finding those that enclose others.
    reach: Vec<u64>,
}

impl Table {
    fn new(mut symbols: Vec<FunctionSymbol>) -> Self {
        symbols.sort_unstable_by_key(|symbol| symbol.address);
        for aliases in symbols.chunk_by_mut(|a, b| a.address == b.address) {
            aliases.sort_by(|a, b| {
                let rank =
                    |s: &FunctionSymbol| (!s.is_exported, !s.is_default_version, Reverse(s.size));
                (&*a.name, rank(a)).cmp(&(&*b.name, rank(b)))
            });
        }
        symbols.dedup_by(|a, b| a.address == b.address && *a.name == *b.name);
        for aliases in symbols.chunk_by_mut(|a, b| a.address == b.address) {
            aliases.sort_by(|a, b| a.obscurity().cmp(&b.obscurity()));
        }
        symbols.shrink_to_fit();
        let reach = symbols.iter().scan(0, |reach, symbol| {
            *reach = symbol.end().max(*reach);
            Some(*reach)
        });
        let reach = reach.collect();
        Self { symbols, reach }
    }

    fn count_up_to(&self, address: u64) -> usize {
        self.symbols.partition_point(|s| s.address <= address)
    }

    fn starting_at(&self, address: u64) -> &[FunctionSymbol] {
        let first = self.symbols.partition_point(|s| s.address < address);
        &self.symbols[first..self.count_up_to(address)]
    }

    /// The innermost symbol whose size takes in the address.
    fn covering(&self, address: u64) -> Option<&FunctionSymbol> {
        // Real functions enclose a few others. Crafted ones could make this quadratic.
        const MOST_ENCLOSED: usize = 1024;
        let earlier = (0..self.count_up_to(address)).rev().take(MOST_ENCLOSED);
        let start = earlier
            .take_while(|&index| self.reach[index] > address)
            .map(|index| &self.symbols[index])
            .find(|symbol| symbol.end() > address)?
            .address;
        let mut aliases = self.starting_at(start).iter().take(MOST_ENCLOSED);
        aliases.find(|symbol| symbol.end() > address)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Code,
    Data,
    ThreadData,
}

#[derive(Default)]
struct Found {
    typed: Vec<FunctionSymbol>,
    /// Untyped names in code, which assembly leaves on functions and on jump targets alike.
    labels: Vec<FunctionSymbol>,
}

impl Binary {
    /// Every function symbol, by address; at one address, the public name first.
    pub fn functions(&self) -> &[FunctionSymbol] {
        &self.function_table().symbols
    }

    /// The functions that start exactly here.
    pub fn aliases_at(&self, address: u64) -> &[FunctionSymbol] {
        self.function_table().starting_at(address)
    }

    /// The function that holds an address, under its public name.
    pub fn function_at(&self, address: u64) -> Option<&FunctionSymbol> {
        let table = self.function_table();
        table.covering(address).or_else(|| {
            let start = table.symbols[..table.count_up_to(address)].last()?.address;
            let aliases = table.starting_at(start);
            let is_unsized = aliases.iter().all(|symbol| symbol.size == 0);
            (is_unsized && self.runs_on(start, address)).then(|| &aliases[0])
        })
    }

    /// Whether code that has no size, and no symbol after it up to `address`, reaches that far.
    fn runs_on(&self, start: u64, address: u64) -> bool {
        if let Some(range) = self
            .unwind_range(address)
            .or_else(|| self.unwind_range(start))
        {
            return range.contains(&start) && range.contains(&address);
        }
        // Where local symbols were stripped, another function may lie between.
        let has_locals = |binary: &Binary| binary.section_of_kind(elf::SHT_SYMTAB).is_some();
        let is_whole = has_locals(self) || self.debug_file().is_some_and(has_locals);
        let sections = self.headers.sections.iter();
        let mut code = sections.filter(|s| s.has_flag(elf::SHF_EXECINSTR));
        start == address
            || is_whole && code.any(|s| s.address <= start && s.addresses().contains(&address))
    }

    /// Every data symbol, by address.
    pub fn variables(&self) -> &[FunctionSymbol] {
        &self.variable_table().symbols
    }

    /// Every thread-local variable. Its `address` is its offset among them.
    pub fn thread_variables(&self) -> &[FunctionSymbol] {
        let read = || Table::new(self.gather(Wanted::ThreadData).typed);
        &self.thread_variables.get_or_init(read).symbols
    }

    pub fn variable_at(&self, address: u64) -> Option<&FunctionSymbol> {
        self.variable_table().covering(address)
    }

    fn variable_table(&self) -> &Table {
        self.variables
            .get_or_init(|| Table::new(self.gather(Wanted::Data).typed))
    }

    fn function_table(&self) -> &Table {
        self.functions.get_or_init(|| {
            let Found { typed, mut labels } = self.gather(Wanted::Code);
            let mut table = Table::new(typed);
            labels.retain(|label| {
                let around = table.covering(label.address);
                around.is_none_or(|function| function.address == label.address)
            });
            // Go's own table is the poorer one: it has no sizes, and shortens generic names.
            let mut more = self.go_functions();
            more.retain(|function| table.covering(function.address).is_none());
            more.append(&mut labels);
            if more.is_empty() {
                return table;
            }
            table.symbols.append(&mut more);
            Table::new(table.symbols)
        })
    }

    fn gather(&self, wanted: Wanted) -> Found {
        let mut found = Found::default();
        self.read_symbols(elf::SHT_DYNSYM, wanted, &mut found);
        let has_own = self.read_symbols(elf::SHT_SYMTAB, wanted, &mut found);
        let mut read = |file: &Binary| file.read_symbols(elf::SHT_SYMTAB, wanted, &mut found);
        let has_separate = self.debug_file().is_some_and(|file| read(file).is_some());
        if has_own.is_none()
            && !has_separate
            && let Some(embedded) = self.mini_debug_info()
        {
            read(&embedded);
        }
        found
    }

    fn read_symbols(&self, kind: u32, wanted: Wanted, found: &mut Found) -> Option<()> {
        let header = self.section_of_kind(kind)?;
        let symbols = self.read_section(header)?;
        // The section is charged for already, and gives way to the table.
        let count = records::<Sym64<LE>>(&symbols).len();
        let growth = count * (size_of::<FunctionSymbol>() - size_of::<Sym64<LE>>());
        self.affords(growth as u64).then_some(())?;
        let mut names = Strings::new(self.read_section(self.linked_section(header)?)?);
        let is_exported = kind == elf::SHT_DYNSYM;
        let versions = is_exported.then(|| self.read_versions(&mut names));
        let (version_indices, versions) = versions.flatten().unwrap_or_default();

        for (index, raw) in records::<Sym64<LE>>(&symbols).iter().enumerate() {
            let home = raw.st_shndx.get(LE);
            let is_in_code = || {
                let section = self.headers.sections.get(usize::from(home));
                section.is_some_and(|s| {
                    s.has_flag(elf::SHF_EXECINSTR) && s.addresses().contains(&raw.st_value.get(LE))
                })
            };
            let list = match (wanted, raw.st_type()) {
                _ if home == elf::SHN_UNDEF || home == elf::SHN_ABS => continue,
                (Wanted::Code, elf::STT_FUNC | elf::STT_GNU_IFUNC) => &mut found.typed,
                (Wanted::Code, elf::STT_NOTYPE) if is_in_code() => &mut found.labels,
                (Wanted::Data, elf::STT_OBJECT) | (Wanted::ThreadData, elf::STT_TLS) => {
                    &mut found.typed
                }
                _ => continue,
            };
            let name = names.get(raw.st_name.get(LE));
            let Some(name) = name.filter(|name| !is_marker(name, raw.st_type())) else {
                continue;
            };
            let mut symbol = FunctionSymbol {
                is_ifunc: raw.st_type() == elf::STT_GNU_IFUNC,
                binding: match raw.st_bind() {
                    elf::STB_LOCAL => Binding::Local,
                    elf::STB_WEAK => Binding::Weak,
                    _ => Binding::Global,
                },
                is_exported,
                ..FunctionSymbol::local(name, raw.st_value.get(LE), raw.st_size.get(LE))
            };
            if let Some(&[low, high]) = version_indices.get(index * 2..index * 2 + 2) {
                let version = u16::from_le_bytes([low, high]);
                symbol.version = versions.get(&(version & elf::VERSYM_VERSION)).cloned();
                symbol.is_default_version = version & elf::VERSYM_HIDDEN == 0;
            } else if symbol.name.contains('@') && !self.is_go() {
                let default = symbol.name.cut("@@");
                symbol.is_default_version = default.is_some();
                let (name, version) = default.or_else(|| symbol.name.cut("@"))?;
                (symbol.name, symbol.version) = (name, Some(version));
            }
            list.push(symbol);
        }
        Some(())
    }

    /// Each dynamic symbol's version index, and the names of the versions that the file defines.
    fn read_versions(&self, names: &mut Strings) -> Option<(Vec<u8>, HashMap<u16, Text>)> {
        let definitions = self.read_section(self.section_of_kind(elf::SHT_GNU_VERDEF)?)?;
        let indices = self.read_section(self.section_of_kind(elf::SHT_GNU_VERSYM)?)?;
        let mut versions = HashMap::new();
        let mut rest = &definitions[..];
        loop {
            let definition: &Verdef<LE> = records(rest).first()?;
            let first: &Verdaux<LE> =
                records(rest.get(definition.vd_aux.get(LE) as usize..)?).first()?;
            if definition.vd_flags.get(LE) & elf::VER_FLG_BASE == 0 {
                versions.insert(
                    definition.vd_ndx.get(LE),
                    names.get(first.vda_name.get(LE))?,
                );
            }
            match definition.vd_next.get(LE) {
                0 => return Some((indices, versions)),
                next => rest = rest.get(next as usize..)?,
            }
        }
    }
}

/// Names that tools leave in code for their own use.
fn is_marker(name: &str, kind: u8) -> bool {
    let is_label = kind == elf::STT_NOTYPE;
    name.is_empty()
        || is_label && name.starts_with(['$', '.'])
        // mold names the entries of the PLT.
        || ["$plt", "$pltgot", "$got"].iter().any(|end| name.ends_with(end))
        || matches!(name, "runtime.text" | "runtime.etext" | "_PROCEDURE_LINKAGE_TABLE_")
}
