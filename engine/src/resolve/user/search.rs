//! From the specs of one declaration to the entries that they name.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::code::{Code, HOST};
use super::entries::{self, Found, FunctionEntry, Reach, Shape};
use super::files::{Arrival, Files, SpecFiles};
use super::hooks::{Hooks, spot};
use super::pattern::Pattern;
use super::spec::{Place, Spec, file_name};
use super::{Kind, Options, detours, returns, sites, usdt, variables};
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::hook::Resolved;
use crate::suggest::{printable, suggestion};
use crate::symbols::source_name;

/// The files, and the code that has been read from them.
pub(super) struct Library {
    pub files: Files,
    codes: RefCell<HashMap<u32, Rc<Code>>>,
}

impl Library {
    pub fn new(files: Files) -> Self {
        let codes = RefCell::default();
        Self { files, codes }
    }

    pub fn code(&self, binary: &Arc<Binary>) -> Rc<Code> {
        let mut codes = self.codes.borrow_mut();
        codes
            .entry(binary.id())
            .or_insert_with(|| Rc::new(Code::new(binary.clone())))
            .clone()
    }

    /// The target's files, for a spec that names none.
    pub fn of_target(&self, spec: &Spec) -> Result<Vec<Arc<Binary>>> {
        if !self.files.has_target() {
            return Err(Error::probe(format!(
                "\"{spec}\" names no file, and there is no target; write \"FILE:{spec}\", or use -c or -p"
            )));
        }
        self.files.program()?;
        Ok(self.files.loaded()?.to_vec())
    }
}

pub(super) struct Search<'a> {
    library: Library,
    kind: Kind,
    options: &'a Options,
    entries: Vec<FunctionEntry>,
    hooks: Hooks,
    /// The files that have what the latest spec names.
    found_in: Vec<Arc<Binary>>,
}

impl<'a> Search<'a> {
    pub fn new(files: Files, kind: Kind, options: &'a Options) -> Self {
        Self {
            library: Library::new(files),
            kind,
            options,
            entries: Vec::new(),
            hooks: Hooks::default(),
            found_in: Vec::new(),
        }
    }

    pub fn add(&mut self, spec: &Spec) -> Result<()> {
        match self.add_required(spec) {
            Ok(()) => self.hooks.resolved.best_effort |= spec.is_wildcard(),
            Err(error) => (self.hooks.resolved).pass_over(error, self.options.optional)?,
        }
        Ok(())
    }

    fn add_required(&mut self, spec: &Spec) -> Result<()> {
        if self.kind == Kind::Usdt {
            return self.add_static(spec);
        }
        let Some(file) = &spec.file else {
            return self.add_in_target(spec);
        };
        let files = self.find_files(file)?;
        let (mut is_found, mut failure) = (false, None);
        for binary in &files {
            match self.add_in(spec, binary, self.reach()) {
                Ok(any) => is_found |= any,
                Err(error) if matches!(spec.place, Place::Line(..)) => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        match is_found || files.is_empty() {
            true => Ok(()),
            false => Err(failure.unwrap_or_else(|| self.unknown(spec, &files))),
        }
    }

    pub fn take_files(&mut self) -> Option<SpecFiles> {
        (self.library.files).record(std::mem::take(&mut self.found_in))
    }

    pub fn add_late(&mut self, spec: &Spec, arrival: &Arrival) -> Result<()> {
        self.hooks.resolved.best_effort = true;
        let binary = &arrival.binary;
        let is_named = |file: &String| arrival.is_named(Some(file));
        match &spec.file {
            _ if binary.machine() != HOST => {}
            _ if self.kind == Kind::Usdt => {
                let readings = usdt::readings(spec).into_iter();
                for (file, name) in readings.filter(|(file, _)| file.as_ref().is_none_or(is_named))
                {
                    usdt::add(
                        &mut self.hooks,
                        &self.library.code(binary),
                        file.as_deref(),
                        &name,
                        self.options,
                    )?;
                }
            }
            file if arrival.is_named(file.as_deref()) => {
                let is_found = self.add_in(spec, binary, self.reach())?;
                if !is_found && !file.as_ref().is_some_and(|file| file.contains('*')) {
                    return Err(self.unknown(spec, std::slice::from_ref(binary)));
                }
            }
            None if !matches!(spec.place, Place::Name(_)) => {}
            None if arrival.is_program() && self.library.files.cgroup().is_some() => {
                _ = self.add_in(spec, binary, self.reach())?
            }
            None if arrival.is_namesake() => {
                _ = self.add_in(spec, binary, Reach::Exported)?
                    || self.add_in(spec, binary, Reach::Symbols)?
            }
            None if arrival.is_open_ended => _ = self.add_in(spec, binary, Reach::Exported)?,
            _ => {}
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Resolved> {
        let mut seen = HashSet::new();
        self.entries
            .retain(|entry| seen.insert(spot(&entry.code, entry.address)));
        let placed = self
            .hooks
            .place(self.entries, self.kind, self.options.types.as_ref())?;
        if self.kind == Kind::Uretprobe {
            returns::count_inlined(&mut self.hooks, &placed)?;
        }
        match self.kind {
            Kind::Uretprobe if self.options.trampoline => {
                returns::add_trampolines(&mut self.hooks, &placed)?
            }
            Kind::Uretprobe => returns::add_exits(&mut self.hooks, &self.library, &placed),
            _ if self.options.trampoline => {
                return Err(Error::probe("trampoline= is for uretprobe only"));
            }
            _ => self.hooks.add_entries(&placed),
        }
        detours::add_for_calls(&mut self.hooks, &placed);
        Ok(self.hooks.resolved)
    }

    fn reach(&self) -> Reach {
        if self.options.inlined {
            Reach::Inlined
        } else {
            Reach::Symbols
        }
    }

    fn find_files(&mut self, name: &str) -> Result<Vec<Arc<Binary>>> {
        (self.library.files).find_to_probe(name, self.options.optional, &mut self.hooks.resolved)
    }

    /// A bare name means the program's functions and what its libraries export. Failing those, it
    /// means what the libraries keep to themselves, or else what plug-ins have.
    fn add_in_target(&mut self, spec: &Spec) -> Result<()> {
        let files = self.library.of_target(spec)?;
        let (program, libraries) =
            files.split_at(self.library.files.program_count().min(files.len()));
        if let Place::Address(_) | Place::Line(..) = spec.place {
            return match self.add_in_each(spec, program, self.reach())? {
                true => Ok(()),
                false => Err(self.unknown(spec, program)),
            };
        }
        self.hooks.resolved.open_ended |= self.library.files.may_load_more();
        let in_program = self.add_in_each(spec, program, self.reach())?;
        if self.add_in_each(spec, libraries, Reach::Exported)?
            || in_program
            || self.add_in_each(spec, libraries, Reach::Symbols)?
            || self.add_in_each(spec, &self.library.files.plug_ins(), self.reach())?
        {
            return Ok(());
        }
        Err(self.unknown(spec, &files))
    }

    fn add_in_each(&mut self, spec: &Spec, files: &[Arc<Binary>], reach: Reach) -> Result<bool> {
        files.iter().try_fold(false, |any, binary| {
            Ok(self.add_in(spec, binary, reach)? | any)
        })
    }

    /// Returns whether the file has what the spec names.
    fn add_in(&mut self, spec: &Spec, binary: &Arc<Binary>, reach: Reach) -> Result<bool> {
        let code = self.library.code(binary);
        let mut entries = match &spec.place {
            Place::Name(name) => self.functions(&code, name, reach)?,
            Place::Offset(name, offset) => {
                let reach = if reach == Reach::Inlined {
                    Reach::Symbols
                } else {
                    reach
                };
                sites::at_offset(find(&code, name, reach).entries, name, *offset)?
            }
            Place::Address(address) => vec![sites::at_address(&code, *address)?],
            Place::Line(source, line) => {
                let (entries, warning) = sites::at_line(&code, source, *line)?;
                self.hooks.resolved.warnings.extend(warning);
                entries
            }
        };
        let instructions = entries
            .iter_mut()
            .filter(|e| matches!(e.shape, Shape::Instruction));
        for entry in instructions.filter(|_| self.kind == Kind::Uretprobe) {
            if !code.is_function(entry.address) {
                let name = printable(&entry.name);
                return Err(Error::probe(format!(
                    "{spec} is inside {name}, and a return probe needs a function's start"
                )));
            }
            entry.shape = Shape::Function;
        }
        let (kind, file) = (self.kind.name(), file_name(spec.file(), binary.name()));
        for entry in &mut entries {
            entry.spec = format!("{kind}:{file}:{}", spec.place.matching(&entry.name));
        }
        let is_found = !entries.is_empty();
        self.found_in.extend(is_found.then(|| binary.clone()));
        self.entries.append(&mut entries);
        Ok(is_found)
    }

    fn functions(
        &mut self,
        code: &Rc<Code>,
        name: &str,
        reach: Reach,
    ) -> Result<Vec<FunctionEntry>> {
        let (mut found, mut reach) = (find(code, name, reach), reach);
        // A narrow search picks the functions, but each of them still has all its clones and copies.
        if reach != self.reach() && !found.entries.is_empty() {
            let names: HashSet<_> = found.entries.into_iter().map(|it| it.name).collect();
            reach = self.reach();
            found = find(code, name, reach);
            found.entries.retain(|it| names.contains(&it.name));
        }
        let Found {
            entries,
            mut warnings,
            cold_parts,
            has_go_copies,
        } = found;
        let (binary, file) = (&code.binary, code.binary.name());
        if entries.is_empty() && !name.contains('*') {
            if let Some(part) = cold_parts.first() {
                return Err(Error::probe(format!(
                    "{} in {file} is a function's cold part, which nothing calls; probe the function, or an address",
                    printable(part)
                )));
            }
            return warnings
                .pop()
                .map_or(Ok(entries), |why| Err(Error::probe(why)));
        }
        warnings.dedup();
        self.hooks.resolved.warnings.append(&mut warnings);
        if reach == Reach::Inlined && !entries.is_empty() && !binary.has_dwarf() && !has_go_copies {
            // Other files, at least, cannot have inlined what a library exports.
            let is_exported = |entry: &FunctionEntry| {
                matches!(entry.shape, Shape::Implementation)
                    || binary
                        .aliases_at(entry.address)
                        .iter()
                        .any(|symbol| symbol.is_exported)
            };
            let resolved = &mut self.hooks.resolved;
            let list = if entries.iter().all(is_exported) {
                &mut resolved.notes
            } else {
                &mut resolved.warnings
            };
            list.push(format!(
                "{file} has no debug info, so calls that were inlined are not seen"
            ));
        }
        Ok(entries)
    }

    fn add_static(&mut self, spec: &Spec) -> Result<()> {
        let mut failure = None;
        for (file, name) in usdt::readings(spec) {
            let files = match &file {
                Some(file) => self.find_files(file),
                None => self.library.of_target(spec),
            };
            let files = match files {
                Ok(files) if files.is_empty() => return Ok(()),
                Ok(files) => files,
                Err(error)
                    if failure.is_none() || file.is_some() && !self.library.files.has_target() =>
                {
                    failure = Some(error);
                    continue;
                }
                Err(_) => continue,
            };
            for binary in &files {
                let code = self.library.code(binary);
                if usdt::waits_for_loading(&self.library.files, binary, &name)
                    || usdt::add(&mut self.hooks, &code, file.as_deref(), &name, self.options)?
                {
                    self.found_in.push(binary.clone());
                }
            }
            if !self.found_in.is_empty() {
                self.hooks.resolved.open_ended |=
                    file.is_none() && self.library.files.may_load_more();
                return Ok(());
            }
            failure = Some(usdt::unknown(&name, &files, file.is_none()));
        }
        Err(failure.unwrap_or_else(|| {
            Error::probe(format!(
                "bad probe spec \"{spec}\"; write FILE:PROVIDER:NAME"
            ))
        }))
    }

    fn unknown(&self, spec: &Spec, files: &[Arc<Binary>]) -> Error {
        let place = match (&spec.file, files) {
            (Some(_), [file, ..]) => file.path().display().to_string(),
            _ => "the target or its libraries".into(),
        };
        let (Place::Name(name) | Place::Offset(name, _)) = &spec.place else {
            return Error::probe(format!("{place} has no code for {spec}")).absence();
        };
        let loaded = self.library.files.loaded().unwrap_or_default().iter();
        let mut others = loaded.filter(|file| files.iter().all(|tried| tried.id() != file.id()));
        let owner = others.find(|file| {
            !find(&self.library.code(file), name, Reach::Exported)
                .entries
                .is_empty()
        });
        let names = files.iter().flat_map(|file| {
            let symbols = file
                .functions()
                .iter()
                .filter(|s| s.is_exported || Arc::ptr_eq(file, &files[0]));
            symbols.map(|symbol| source_name(file, &symbol.name))
        });
        let is_imported = files
            .iter()
            .any(|file| file.imports().iter().any(|import| **import == **name));
        let is_stripped = files
            .first()
            .is_some_and(|file| file.functions().iter().all(|s| s.is_exported));
        let cure = match owner {
            Some(owner) => format!("; it is in {0}, so write \"{0}:{name}\"", owner.name()),
            None if files.iter().any(|file| variables::is_in(file, name)) => format!(
                "; it is a variable, which var(\"{spec}\") reads and watchpoint(\"{spec}\", ...) watches"
            ),
            None if is_imported => "; it is imported, so name the library that defines it".into(),
            None => {
                suggestion(name.trim_matches('*'), names).unwrap_or_else(|| match is_stripped {
                    true => "; the file is stripped, so install its debug file or give an address"
                        .into(),
                    false => "; -l 'uprobe:FILE:*' lists a file's functions".into(),
                })
            }
        };
        Error::probe(format!("no function {name} in {place}{cure}")).absence()
    }
}

/// An exact name wins over a wildcard.
pub(super) fn find(code: &Rc<Code>, name: &str, reach: Reach) -> Found {
    let wildcard = Pattern::wildcard(name);
    // Only in these can a star be part of a name.
    let may_be_exact = name.contains("operator") || name.contains(['<', '[']);
    let exact = (wildcard.is_wildcard() && may_be_exact)
        .then(|| entries::find(code, &Pattern::exact(name), reach));
    exact
        .filter(|found| !found.entries.is_empty())
        .unwrap_or_else(|| entries::find(code, &wildcard, reach))
}
