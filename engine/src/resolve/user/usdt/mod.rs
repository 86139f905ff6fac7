//! Static probes, from the notes that `sys/sdt.h` leaves.

mod argument;
mod note;
mod pages;

use std::sync::Arc;

pub(super) use note::{Note, notes};
pub(crate) use pages::PageSharing;

use super::code::Code;
use super::files::Files;
use super::hooks::Hooks;
use super::pattern::glob;
use super::spec::{Place, Spec, file_name};
use super::{Options, detours};
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::suggest::{printable, suggestion};
use crate::types::signature::{self, GivenPrototype};
use crate::types::{Function, Parameter};

/// The files and names that a spec may mean: `a:b` is a provider in the target, or a file.
pub(super) fn readings(spec: &Spec) -> Vec<(Option<String>, String)> {
    let Place::Name(name) = &spec.place else {
        return Vec::new();
    };
    let mut readings = vec![(spec.file.clone(), name.clone())];
    if let Some(provider) = spec
        .file
        .as_ref()
        .filter(|file| !file.contains('/') && !name.contains(':'))
    {
        readings.insert(0, (None, format!("{provider}:{name}")));
    }
    readings
}

impl Note {
    /// As DTrace does, takes a dash for two underscores.
    pub fn matches(&self, pattern: &str) -> bool {
        let (provider, name) = pattern.split_once(':').unwrap_or(("*", pattern));
        let matches = |pattern: &str, text: &str| {
            let parts: Vec<_> = pattern.split('*').collect();
            glob(&parts, text) || glob(&parts, &text.replace("__", "-"))
        };
        matches(provider, &self.provider) && matches(name, &self.name)
    }

    pub fn full_name(&self) -> String {
        printable(&format!("{}:{}", self.provider, self.name))
    }

    pub fn function(
        &self,
        binary: &Arc<Binary>,
        types: Option<&GivenPrototype>,
    ) -> Result<Function> {
        let entry = signature::CodePosition {
            name: &self.name,
            symbol: "",
            address: self.address,
            place: signature::Place::Start,
        };
        let declared = types
            .map(|_| signature::user(binary, &entry, types))
            .transpose()?;
        let variable = |name: &str| {
            let mut named = binary
                .variables()
                .iter()
                .filter(|symbol| *symbol.name == *name);
            // Of several statics of one name, any might be meant.
            named
                .next()
                .filter(|_| named.next().is_none())
                .map(|symbol| symbol.address)
        };
        let site = argument::NoteContext {
            machine: binary.machine(),
            address: self.address,
            variable: &variable,
        };
        let parameters =
            site.locations(&self.arguments)
                .into_iter()
                .enumerate()
                .map(|(index, location)| {
                    let declared = declared
                        .as_ref()
                        .and_then(|function| function.parameters.get(index));
                    let ty = declared.and_then(|parameter| parameter.ty.clone());
                    let name = declared.and_then(|parameter| parameter.name.clone());
                    let narrowed = ty.as_ref().map(|ty| signature::narrow(location, ty));
                    Parameter {
                        name: name.or_else(|| Some(format!("arg{}", index + 1))),
                        location: narrowed
                            .filter(|narrowed| narrowed.bytes <= location.bytes)
                            .unwrap_or(location),
                        ty,
                        text: None,
                    }
                });
        Ok(Function {
            name: self.name.clone(),
            parameters: parameters.collect(),
            result: None,
            typed_by: Some("the probe's note"),
            ..declared.unwrap_or_default()
        })
    }
}

/// Whether the file has such a probe, and it is better attached once a running target has loaded
/// the file: only then does the kernel find its semaphore.
pub(super) fn waits_for_loading(files: &Files, binary: &Binary, pattern: &str) -> bool {
    let is_shadowed = |note: &Note| {
        let sharing = (note.semaphore).map(|address| PageSharing::of_data(binary, address));
        note.matches(pattern) && sharing == Some(PageSharing::WhileLoading)
    };
    files.is_running() && !files.is_loaded(binary) && notes(binary).iter().any(is_shadowed)
}

/// Returns whether the file has such a probe. `file` is what the spec calls it.
pub(super) fn add(
    hooks: &mut Hooks,
    code: &Code,
    file: Option<&str>,
    pattern: &str,
    options: &Options,
) -> Result<bool> {
    let binary = &code.binary;
    let mut found = Vec::new();
    for note in notes(binary).iter().filter(|note| note.matches(pattern)) {
        // A note outlives code that the linker threw away.
        if !code
            .instruction(note.address)
            .is_some_and(|instruction| instruction.is_inert)
        {
            continue;
        }
        let semaphore = match note
            .semaphore
            .map(|address| binary.address_to_offset(address))
        {
            None => 0,
            Some(Some(offset)) if offset.is_multiple_of(2) => offset,
            Some(_) => {
                return Err(Error::probe(format!(
                    "the semaphore of {} is not in the data of {}, so the kernel cannot raise it; \
                     define it in the section .probes",
                    note.full_name(),
                    binary.name()
                )));
            }
        };
        let sharing = (note.semaphore).map(|address| PageSharing::of_data(binary, address));
        if sharing == Some(PageSharing::Always) {
            return Err(Error::probe(format!(
                "two writable segments of {} share the page that has the semaphore of {}, so the \
                 kernel would write into the wrong one; link it with -z separate-loadable-segments",
                binary.name(),
                note.full_name()
            )));
        }
        let function = Arc::new(Function {
            spec: format!(
                "usdt:{}:{}",
                file_name(file, binary.name()),
                note.full_name()
            ),
            ..note.function(binary, options.types.as_ref())?
        });
        hooks
            .of_kind(binary, note.address, semaphore, false, &function)
            .is_entry = true;
        found.push(note.address);
    }
    detours::add_for_static_probes(hooks, code, &found);
    Ok(!found.is_empty())
}

pub(super) fn unknown(name: &str, files: &[Arc<Binary>], is_target: bool) -> Error {
    let place = match files {
        [file, ..] if !is_target => file.path().display().to_string(),
        _ => "the target or its libraries".into(),
    };
    let notes: Vec<Note> = files.iter().flat_map(|file| notes(file)).collect();
    let cure = match suggestion(name, notes.iter().map(Note::full_name)) {
        Some(near) => near,
        None if notes.is_empty() => "; it was built without any".into(),
        None => "; -l 'usdt:FILE:*' lists a file's".into(),
    };
    Error::probe(format!("no static probe {name} in {place}{cure}")).absence()
}

/// Runs the parsers of notes and operands on anything.
#[cfg(any(test, fuzzing))]
pub(super) fn fuzz(bytes: &[u8]) {
    use crate::binary::Machine;
    let notes = note::parse(bytes, Some(0x1000))
        .into_iter()
        .map(|note| note.arguments);
    for text in notes.chain([String::from_utf8_lossy(bytes).into()]) {
        for machine in [Machine::X86_64, Machine::Aarch64] {
            let site = argument::NoteContext {
                machine,
                address: 0x1000,
                variable: &|_| None,
            };
            assert!(
                site.locations(&text)
                    .iter()
                    .all(|location| location.register < 32)
            );
        }
    }
}
