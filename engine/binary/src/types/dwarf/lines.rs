//! From a source line to its code.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use gimli::{ColumnType, IncompleteLineProgram, LineRow};
use rustc_hash::FxHashSet;

use super::DebugInfo;
use super::die::Die;
use super::reader::{Home, Id, Reader, Slice, Value};
use crate::{Error, Result};

/// A line that is in more places than there can be probes is corrupt.
const MAX_STATEMENTS: usize = 1 << 17;

/// Where one copy of a source line begins.
#[derive(Clone, Debug)]
pub struct LineAddress {
    pub address: u64,
    /// The first line with code, from the one asked for.
    pub line: u32,
    pub function: String,
}

struct Statement {
    unit: Id,
    address: u64,
    column: ColumnType,
    /// It need not be a copy of its own: a macro's statements all have one line and column.
    repeats: bool,
}

/// The statements of the lowest line seen so far.
struct Nearest {
    line: u64,
    statements: Vec<Statement>,
    /// Code of the very line that is not marked as a statement's start. GCC marks none in templates.
    unmarked: Vec<Statement>,
}

impl DebugInfo {
    /// The start of each copy of a line of the file whose path ends in `source`.
    pub fn line(&self, source: &str, line: u32) -> Result<Vec<LineAddress>> {
        let name = self.binary.name();
        let unreadable = || Error::Probe(format!("the debug info of {name} cannot be read"));
        let reader = self.reader().ok_or_else(unreadable)?;
        let wanted = normal(Path::new(source));
        let mut nearest = Nearest {
            line: u32::MAX.into(),
            statements: Vec::new(),
            unmarked: Vec::new(),
        };
        let mut files = BTreeMap::new();
        let units = reader.units().iter().filter(|it| it.home() == Home::Info);
        for &unit in units.take_while(|_| reader.has_time()) {
            if let Some(root) = reader.unit(unit).and_then(|it| reader.entry(it.root()))
                && let Some(program) = root.line_program()
                && let indexes = root.file_indexes(&program, &wanted)
                && !indexes.is_empty()
            {
                let unit = reader.full_unit(unit);
                nearest.scan(&reader, unit, program, &indexes, line.into());
                files.insert(unit, indexes);
            }
        }
        if files.is_empty() {
            let message = format!("the debug info of {name} has no source file '{source}'");
            return Err(Error::NoLine(message));
        }
        if nearest.line != u64::from(line) && !nearest.unmarked.is_empty() {
            nearest.line = line.into();
            nearest.statements = std::mem::take(&mut nearest.unmarked);
        }
        let addresses = reader.copies(&nearest, &files);
        if addresses.is_empty() {
            let message = format!("{name} has no code at or after {source}:{line}");
            return Err(Error::NoLine(message));
        }
        Ok(addresses)
    }
}

/// Without `.`, and without `..` and what it cancels.
fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

fn each_row(program: IncompleteLineProgram<Slice>, mut visit: impl FnMut(&LineRow)) {
    let mut rows = program.rows();
    while let Ok(Some((_, row))) = rows.next_row() {
        if !row.end_sequence() {
            visit(row);
        }
    }
}

impl Nearest {
    fn scan(
        &mut self,
        reader: &Reader,
        unit: Id,
        program: IncompleteLineProgram<Slice>,
        files: &FxHashSet<u64>,
        from: u64,
    ) {
        let mut previous = None;
        each_row(program, |row| {
            let Some(line) = row
                .line()
                .map(u64::from)
                .filter(|&it| row.is_stmt() || it == from)
            else {
                return;
            };
            let place = Some((row.file_index(), line, row.column()));
            let repeats = !row.is_stmt() || std::mem::replace(&mut previous, place) == place;
            if !(from..=self.line).contains(&line)
                || !files.contains(&row.file_index())
                || reader.unit_at(row.address()) != Some(unit)
            {
                return;
            }
            if line < self.line && row.is_stmt() {
                self.line = line;
                self.statements.clear();
            }
            let list = if row.is_stmt() {
                &mut self.statements
            } else {
                &mut self.unmarked
            };
            if list.len() < MAX_STATEMENTS {
                list.push(Statement {
                    unit,
                    address: row.address(),
                    column: row.column(),
                    repeats,
                });
            }
        });
    }
}

impl<'a> Reader<'a> {
    fn copies(&self, nearest: &Nearest, files: &BTreeMap<Id, FxHashSet<u64>>) -> Vec<LineAddress> {
        let mut by_function: BTreeMap<Option<Id>, Vec<&Statement>> = BTreeMap::new();
        for statement in nearest.statements.iter().take_while(|_| self.has_time()) {
            let holder = self.holder(statement, nearest.line, &files[&statement.unit]);
            // Code that was mixed into another function's does not start a further copy.
            if !statement.repeats || holder.is_none_or(|(_, has_line)| has_line) {
                let function = holder.map(|(id, _)| id);
                by_function.entry(function).or_default().push(statement);
            }
        }
        let mut addresses = Vec::new();
        for (function, mut statements) in by_function {
            let entry = function.and_then(|id| self.entry(id));
            // The cold part of a function comes first in the file, but runs later.
            let start = entry.as_ref().and_then(Die::entry_address);
            statements.sort_by_key(|it| (Some(it.address) < start, it.address));
            let column = statements[0].column;
            statements.retain(|statement| statement.column == column);
            let is_exact = entry.is_some_and(|entry| entry.marks_statements_exactly());
            if !is_exact || statements.iter().any(|statement| statement.repeats) {
                statements.truncate(1);
            }
            for statement in statements {
                let from_dwarf = function.and_then(|id| Some(self.names(id)?.source));
                let symbol = || Some(self.binary.function_at(statement.address)?.name.to_string());
                addresses.push(LineAddress {
                    address: statement.address,
                    line: nearest.line as u32,
                    function: from_dwarf.or_else(symbol).unwrap_or_default(),
                });
            }
        }
        addresses.sort_by_key(|it| it.address);
        addresses.dedup_by_key(|it| it.address);
        addresses
    }

    /// The function or inlined copy whose source has the line. It need not be the innermost one,
    /// since a statement can begin with the code of a function that it calls. Also gives whether
    /// any had it.
    fn holder(
        &self,
        statement: &Statement,
        line: u64,
        files: &FxHashSet<u64>,
    ) -> Option<(Id, bool)> {
        let outline = self.outline(statement.unit)?;
        let function = outline.functions_at(statement.address).next()?;
        let nesting = self.nesting(&outline, function, statement.address);
        let ranked = nesting.into_iter().map(|entry| {
            let (id, chain) = (entry.id(), entry.with_origins());
            let is_elsewhere = chain.iter().find_map(|entry| {
                let file = entry.number(gimli::DW_AT_decl_file)?;
                Some(entry.unit.id == statement.unit && !files.contains(&file))
            });
            // Go gives its inlined functions no line.
            let first_line = chain
                .iter()
                .find_map(|it| it.number(gimli::DW_AT_decl_line));
            let first_line = Some(first_line.unwrap_or(line));
            (
                first_line.filter(|&it| it <= line && is_elsewhere != Some(true)),
                id,
            )
        });
        ranked
            .max_by_key(|&(rank, _)| rank)
            .map(|(rank, id)| (id, rank.is_some()))
    }
}

impl<'a> Die<'_, 'a> {
    /// The root entry that has this one's lines: for a split unit, its skeleton's.
    pub fn line_owner(&self) -> Option<Self> {
        let reader = self.reader;
        match self.unit.id.as_split() {
            Some((skeleton, _)) => reader.entry(reader.unit(reader.skeleton(skeleton)?)?.root()),
            None => self.root(),
        }
    }

    pub fn line_program(&self) -> Option<IncompleteLineProgram<Slice<'a>>> {
        let root = self.line_owner()?;
        let Value::DebugLineRef(offset) = root.value(gimli::DW_AT_stmt_list)? else {
            return None;
        };
        let (section, size) = (&root.dwarf().debug_line, root.unit.inner.address_size());
        section.program(offset, size, None, None).ok()
    }

    fn path(&self, value: Value<'a>) -> Option<&'a Path> {
        let bytes = self.reader.string(&self.unit, value)?;
        Some(Path::new(std::str::from_utf8(bytes).ok()?))
    }

    /// The whole path of a file of this root entry's line program.
    pub fn file_path(
        &self,
        program: &IncompleteLineProgram<Slice<'a>>,
        index: u64,
    ) -> Option<PathBuf> {
        let header = program.header();
        let file = header.file(index)?;
        // The folder with the number zero is that of the compilation.
        let folder = file
            .directory(header)
            .filter(|_| file.directory_index() != 0);
        let folders = [self.value(gimli::DW_AT_comp_dir), folder]
            .into_iter()
            .flatten();
        let folders = folders.filter_map(|value| self.path(value));
        Some(folders.chain([self.path(file.path_name())?]).collect())
    }

    fn file_indexes(
        &self,
        program: &IncompleteLineProgram<Slice<'a>>,
        wanted: &Path,
    ) -> FxHashSet<u64> {
        let header = program.header();
        let is_wanted = |&index: &u64| {
            let name = self.path(header.file(index)?.path_name())?;
            (name.file_name() == wanted.file_name()).then_some(())?;
            Some(normal(&self.file_path(program, index)?).ends_with(wanted))
        };
        let indexes = 0..=header.file_names().len() as u64;
        indexes
            .filter(|index| is_wanted(index) == Some(true))
            .collect()
    }

    /// Optimising GCC marks only the start of a statement, so that a second mark is a second copy.
    /// Other marks may be anywhere in one.
    fn marks_statements_exactly(&self) -> bool {
        let producer = self.producer();
        let level = producer.split(' ').rfind(|word| word.starts_with("-O"));
        producer.starts_with("GNU C") && level.is_some_and(|level| level != "-O0")
    }

    pub fn producer(&self) -> String {
        let producer = self
            .root()
            .and_then(|root| root.text(gimli::DW_AT_producer));
        producer.unwrap_or_default()
    }

    /// The number of the source file, and the line, of an address in this function.
    pub fn position_of(&self, address: u64) -> Option<(u64, u64)> {
        let range = self.ranges().into_iter().find(|it| it.contains(&address))?;
        let mut nearest = (range.start, None);
        each_row(self.line_program()?, |row| {
            if (nearest.0..=address).contains(&row.address()) {
                let position = row.line().map(|line| (row.file_index(), line.get()));
                nearest = (row.address(), position);
            }
        });
        nearest.1
    }

    /// Whether this function may not have set up its frame yet at `address`.
    pub fn is_in_prologue(&self, address: u64) -> bool {
        let (Some(start), Some(program)) = (self.entry_address(), self.line_program()) else {
            return true;
        };
        let end = self.ranges().into_iter().find(|it| it.contains(&start));
        let body = start..end.map_or(start, |range| range.end);
        let (mut marked, mut second_statement) = (None, None);
        each_row(program, |row| {
            if body.contains(&row.address()) {
                marked = marked.or(row.prologue_end().then_some(row.address()));
                let is_later = row.is_stmt() && row.address() > start;
                second_statement = second_statement.or(is_later.then_some(row.address()));
            }
        });
        (start..marked.or(second_statement).unwrap_or(body.end)).contains(&address)
    }
}
