//! Lists and completes specs.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::entries::Reach;
use super::pattern::Pattern;
use super::search::{Library, find};
use super::spec::{Place, Spec, file_name};
use super::{Kind, Options, Resolver, sites, usdt};
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::suggest::printable;
use crate::symbols::source_name;
use crate::types::signature::{self, ValueLocation};
use crate::types::{Function, Local};

impl Resolver {
    /// A line for each probe that a pattern such as `uprobe:libc:*alloc*` matches.
    pub fn list(&self, pattern: &str, with_arguments: bool) -> Result<Vec<String>> {
        let (kind, rest) = pattern.split_once(':').unwrap_or((pattern, ""));
        let library = Library::new(self.files(&Options::default()));
        let spec = match rest {
            "" => Spec::parse("*")?,
            _ if rest.ends_with(':') && !rest.ends_with("::") => Spec::parse(&format!("{rest}*"))?,
            _ => Spec::parse(rest)?,
        };
        let spec = match &spec.place {
            // A file alone stands for all that it has.
            Place::Name(name)
                if spec.file.is_none()
                    && (name.contains('/') || self.target.is_none() && !spec.is_wildcard()) =>
            {
                Spec::symbol(Some(name.clone()), "*".into(), 0)
            }
            _ => spec,
        };
        let Place::Name(name) = &spec.place else {
            return match kind {
                "uprobe" => list_instructions(&library, &spec, with_arguments),
                _ => Err(Error::probe(format!("only a uprobe can be on {spec}"))),
            };
        };
        let mut lines = BTreeSet::new();
        for (index, binary) in files_of(&library, &spec)?.iter().enumerate() {
            let file = file_name(spec.file(), binary.name());
            if kind == "usdt" {
                for note in usdt::notes(binary).iter().filter(|note| note.matches(name)) {
                    let arguments = with_arguments
                        .then(|| note.function(binary, None))
                        .transpose()?;
                    let arguments = arguments.as_ref().map(describe_sizes).unwrap_or_default();
                    lines.insert(format!("usdt:{file}:{}{arguments}", note.full_name()));
                }
                continue;
            }
            let reach = if spec.file.is_none() && index >= library.files.program_count() {
                Reach::Exported
            } else {
                Reach::Symbols
            };
            let code = library.code(binary);
            if !with_arguments {
                let pattern = Pattern::wildcard(name);
                let symbols = binary.functions().iter().filter(|symbol| {
                    !code.is_cold(&symbol.name) && (symbol.is_exported || reach != Reach::Exported)
                });
                let names = symbols.filter_map(|symbol| pattern.match_symbol(binary, symbol));
                lines.extend(names.map(|name| printable(&format!("{kind}:{file}:{name}"))));
                continue;
            }
            for entry in find(&code, name, reach).entries {
                let arguments = signature::describe(&entry.function(None)?);
                lines.insert(printable(&format!(
                    "{kind}:{file}:{}{arguments}",
                    entry.name
                )));
            }
        }
        Ok(lines.into_iter().collect())
    }

    /// Each of these symbols, with each file whose copy of it gets called.
    pub fn definitions(
        &self,
        symbols: &HashSet<String>,
        file: Option<&str>,
        options: &Options,
    ) -> Result<Vec<(Arc<Binary>, String)>> {
        self.files(options).definitions(symbols, file)
    }

    /// The specs, or their first parts, that start with a prefix.
    pub fn complete(&self, kind: Kind, prefix: &str) -> Vec<String> {
        let library = Library::new(self.files(&Options::default()));
        let Ok(spec) = Spec::parse(&format!("{prefix}*")) else {
            return Vec::new();
        };
        let head = spec
            .file
            .as_ref()
            .map(|file| format!("{file}:"))
            .unwrap_or_default();
        let mut candidates = BTreeSet::new();
        if spec.file.is_none() {
            candidates.extend(
                library
                    .files
                    .short_names()
                    .into_iter()
                    .map(|name| name + ":"),
            );
            candidates.extend(paths(prefix));
        }
        let files = files_of(&library, &spec).unwrap_or_default();
        // With no file named, the libraries' functions would drown the program's.
        for binary in files
            .iter()
            .take(if prefix.is_empty() { 1 } else { usize::MAX })
        {
            let names: Vec<String> = match kind {
                Kind::Usdt => usdt::notes(binary)
                    .iter()
                    .map(usdt::Note::full_name)
                    .collect(),
                _ => binary
                    .functions()
                    .iter()
                    .map(|s| printable(&source_name(binary, &s.name)))
                    .collect(),
            };
            candidates.extend(names.iter().map(|name| format!("{head}{name}")));
        }
        candidates
            .into_iter()
            .filter(|candidate| candidate.starts_with(prefix))
            .collect()
    }
}

/// The instructions that a line, an offset or an address stands for, and the variables there.
fn list_instructions(library: &Library, spec: &Spec, with_variables: bool) -> Result<Vec<String>> {
    let (mut lines, mut first_fault) = (Vec::new(), None);
    for binary in files_of(library, spec)? {
        let code = library.code(&binary);
        let entries = match &spec.place {
            Place::Name(_) => Ok(Vec::new()),
            Place::Offset(name, offset) => {
                sites::at_offset(find(&code, name, Reach::Symbols).entries, name, *offset)
            }
            Place::Address(address) => sites::at_address(&code, *address).map(|it| vec![it]),
            Place::Line(source, line) => sites::at_line(&code, source, *line).map(|it| it.0),
        };
        let entries = entries.map_err(|fault| first_fault.get_or_insert(fault));
        for entry in entries.unwrap_or_default() {
            let file = file_name(spec.file(), binary.name());
            let (name, address) = (&entry.name, entry.address);
            lines.push(printable(&format!("uprobe:{file}:{address:#x} in {name}")));
            if with_variables {
                lines.extend(describe_variables(&entry.function(None)?));
            }
        }
        if !lines.is_empty() {
            return Ok(lines);
        }
    }
    first_fault.map_or(Ok(lines), Err)
}

fn describe_variables(function: &Function) -> Vec<String> {
    let describe = |local: &Local| {
        let is_there = match function.passed_as(local) {
            Some(index) => !function.parameters[index].location.is_missing(),
            None => local.place != ValueLocation::LOST,
        };
        let remark = if is_there { "" } else { " (nil here)" };
        printable(&format!("    {}{remark}", local.ty.declare(&local.name)))
    };
    let locals = function.locals().into_iter().flat_map(|it| &it.in_scope);
    locals.map(describe).collect()
}

fn files_of(library: &Library, spec: &Spec) -> Result<Vec<Arc<Binary>>> {
    let Some(name) = &spec.file else {
        return library.of_target(spec);
    };
    let files = library.files.find(name)?;
    if files.is_empty() {
        Err(library.files.missing(name))
    } else {
        Ok(files)
    }
}

fn paths(prefix: &str) -> Vec<String> {
    let Some(folder) = prefix.rfind('/').map(|at| &prefix[..=at]) else {
        return Vec::new();
    };
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let paths =
        entries.filter_map(|entry| Some(format!("{folder}{}", entry.file_name().to_str()?)));
    paths
        .map(|path| {
            format!(
                "{}{}",
                printable(&path),
                if Path::new(&path).is_dir() { '/' } else { ':' }
            )
        })
        .collect()
}

/// A static probe's note gives only widths and signs.
fn describe_sizes(function: &Function) -> String {
    let sizes = function
        .parameters
        .iter()
        .map(|parameter| match parameter.location {
            location if location.is_missing() => "?".into(),
            location => format!(
                "{}{}",
                if location.signed != 0 { 'i' } else { 'u' },
                location.bytes * 8
            ),
        });
    format!("({})", sizes.collect::<Vec<_>>().join(", "))
}
