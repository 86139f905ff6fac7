//! Finds the variable that a name means, among the files that a probe's spec would search.

mod definition;
mod name;

use std::sync::Arc;

use super::files::Files;
use crate::binary::{Binary, Target};
use crate::error::{Error, Result};
use crate::resolve::variable::{Home, Image, Route, Variable};
use crate::suggest::{printable, suggestion};
use crate::symbols::source_name;
use crate::types::Type;
use crate::types::dwarf::DebugInfo;
use definition::{Definition, Reach, by_symbol, declared_type, only};
use name::Name;

/// `probed` is the file that a bare name means if the target has no such variable.
pub(super) fn find(files: &Files, text: &str, probed: Option<&str>) -> Result<Variable> {
    let name = Name::parse(text)?;
    let named = |file| match files.find(file)? {
        found if found.is_empty() => Err(files.missing(file)),
        found => Ok(found),
    };
    let (mut first, mut libraries) = (Vec::new(), &[][..]);
    match (name.file, files.loaded()?) {
        (Some(file), _) => first = named(file)?,
        (None, [program, rest @ ..]) => (first, libraries) = (vec![program.clone()], rest),
        (None, []) if probed.is_some() => {}
        (None, []) if files.has_target() => first = vec![files.program()?],
        (None, []) => {
            return Err(Error::probe(format!(
                "\"{text}\" names no file, and there is no target; write \"FILE:{text}\" or \
                 \"vmlinux:{text}\", or use -c or -p"
            )));
        }
    }
    let is_bare = name.file.is_none();
    let probed = probed.filter(|_| is_bare).and_then(|it| named(it).ok());
    let probed = probed.unwrap_or_default();
    let first_in = |files: &[Arc<Binary>], reach| {
        let mut all = files.iter().map(|it| definition::find(it, &name, reach));
        all.find_map(Result::transpose).transpose()
    };
    let only_in = |files: &[Arc<Binary>]| {
        let all = files
            .iter()
            .map(|it| definition::find(it, &name, Reach::Everything));
        only(
            all.filter_map(Result::transpose).collect::<Result<_>>()?,
            name.variable,
        )
    };
    let searched = [&first[..], &probed, libraries].concat();
    let steps: [&dyn Fn() -> Result<Option<Definition>>; 6] = [
        &|| first_in(&first, Reach::Everything),
        &|| first_in(libraries, Reach::Exported),
        &|| first_in(&probed, Reach::Everything),
        &|| only_in(libraries),
        &|| {
            only_in(&if is_bare {
                files.plug_ins()
            } else {
                Vec::new()
            })
        },
        &|| {
            let mut all = searched
                .iter()
                .map(|it| definition::function(it, name.variable));
            all.find_map(Result::transpose).transpose()
        },
    ];
    match steps.iter().find_map(|step| step().transpose()) {
        Some(found) => describe(files, found?, name.variable),
        None => Err(unknown(files, &name, &searched)),
    }
}

/// Whether a file has a variable's symbol of this name.
pub(super) fn is_in(binary: &Arc<Binary>, name: &str) -> bool {
    !by_symbol(binary, name, Reach::Everything).is_empty()
}

fn describe(files: &Files, found: Definition, name: &str) -> Result<Variable> {
    let loaded = files.loaded().unwrap_or_default();
    let copy = copy_in_program(loaded, &found);
    Ok(Variable {
        home: home(copy.as_ref().unwrap_or(&found), name)?,
        ty: found
            .ty()
            .or_else(|| type_from_others(loaded, &found, name)),
        scope: DebugInfo::of(&found.binary).map(|it| it.scope(None)),
        value: found.value,
        size: found.size(),
        is_function: found.is_function,
    })
}

/// The word through which a library's own code finds a variable that it exports. It leads to the
/// program's copy, in the processes that have one.
fn slot_of(found: &Definition) -> Option<u64> {
    let mut relocations = found.binary.relocations().iter();
    let is_own = |name: &str| found.exported_names().any(|own| own == name);
    let slot = relocations.find(|it| matches!(&it.target, Target::Symbol(name) if is_own(name)));
    Some(slot.filter(|_| !found.binary.is_program())?.slot)
}

/// The program's copy of a variable that its library has no such word for.
fn copy_in_program(loaded: &[Arc<Binary>], found: &Definition) -> Option<Definition> {
    let program = loaded.first().filter(|_| !found.binary.is_program())?;
    let mut namesakes = (found.exported_names().filter(|_| slot_of(found).is_none()))
        .flat_map(|name| by_symbol(program, name, Reach::Exported));
    namesakes.find(|it| !it.is_per_thread && program.has_copy_at(it.value))
}

/// What the library that a copy came from says, or else the program's declaration.
fn type_from_others(loaded: &[Arc<Binary>], found: &Definition, name: &str) -> Option<Type> {
    let (program, libraries) = loaded.split_first()?;
    found.exported_names().next()?;
    let original = |library| {
        let name = Name::parse(name).ok()?;
        definition::find(library, &name, Reach::Exported).ok()?
    };
    let is_copy = found.binary.has_copy_at(found.value);
    let original = libraries.iter().filter(|_| is_copy).find_map(original);
    (original.and_then(|it| it.ty())).or_else(|| declared_type(program, name))
}

fn home(found: &Definition, name: &str) -> Result<Home> {
    let (binary, is_per_thread) = (&found.binary, found.is_per_thread);
    let file = binary.name();
    let image = Image::of(binary).ok_or_else(|| {
        Error::probe(format!(
            "{file} has no code, by which to find it in a process"
        ))
    })?;
    let (slot, distance) = if !is_per_thread {
        match slot_of(found) {
            Some(slot) => (Some(slot), 0),
            None => (None, image.distance_to(found.value)),
        }
    } else if let Some(block) = binary.thread_block() {
        (None, block.wrapping_add(found.value))
    } else {
        let slots = binary.thread_slots();
        let own = slots.iter().find(|it| it.offset == found.value);
        let known = own.or(slots.iter().find(|it| !it.is_by_name)).ok_or_else(|| {
            Error::probe(format!(
                "{name} is thread-local, and only the loader knows where each thread has those of \
                 {file}; build it with -ftls-model=initial-exec"
            ))
        })?;
        (Some(known.slot), found.value.wrapping_sub(known.offset))
    };
    let route = Route {
        slot: slot.map(|it| image.distance_to(it)),
        distance,
        is_per_thread,
    };
    Ok(Home::File(image, route))
}

fn unknown(files: &Files, name: &Name, searched: &[Arc<Binary>]) -> Error {
    let wanted = name.variable;
    let mut place = match searched {
        [file, ..] if name.file.is_some() || !files.has_target() => {
            file.path().display().to_string()
        }
        _ => "the target or its libraries".into(),
    };
    if let Some(source) = name.source {
        place = format!("{source} of {place}");
    }
    let names = searched.iter().enumerate().flat_map(|(index, file)| {
        let symbols = file.variables().iter().chain(file.thread_variables());
        let symbols = symbols.filter(move |it| it.is_exported || index == 0);
        symbols.map(|it| source_name(file, &it.name))
    });
    let mut loaded = files.loaded().unwrap_or_default().iter();
    let owner = loaded.find(|it| is_in(it, wanted));
    let is_stripped = |file: &Arc<Binary>| file.functions().iter().all(|it| it.is_exported);
    let cure = match owner {
        Some(owner) if name.source.is_some() && !owner.has_dwarf() => {
            format!("; {} has no debug info to tell sources apart", owner.name())
        }
        Some(owner) => format!("; it is in {0}, so write \"{0}:{wanted}\"", owner.name()),
        None => suggestion(wanted, names).unwrap_or_else(|| match searched.first() {
            Some(file) if is_stripped(file) => {
                format!("; {} is stripped, so install its debug file", file.name())
            }
            _ => String::new(),
        }),
    };
    Error::probe(printable(&format!("no variable {wanted} in {place}{cure}"))).absence()
}
