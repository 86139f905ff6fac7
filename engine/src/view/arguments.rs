//! Finds an argument by name or position, and gives it its type.

use std::rc::Rc;

use tracelua_probes::abi::Location;

use super::access::{Base, Fetched, Outcome, Piece, Side, aggregate, from_word};
use super::layout::{Class, Layouts, advice};
use super::located;
use super::preview::{Previewer, leads_elsewhere};
use crate::compile::Compiled;
use crate::types::signature::{Part, ValueLocation};
use crate::types::{Function, Parameter};

/// A key of `args()`.
#[derive(Clone, Copy)]
pub(super) enum Key<'a> {
    Name(&'a [u8]),
    /// From 1. The result is 0.
    Position(i64),
}

/// A parameter or the result, and where the event has it.
pub(super) struct Argument<'a> {
    pub parameter: &'a Parameter,
    pub index: usize,
    /// For a struct in registers, the offset, size and index of each piece that can be had.
    pub pieces: Vec<(u64, u8, usize)>,
    /// The pieces of a result after its first, which are not among the event's arguments.
    pub later_pieces: Vec<(u64, Location)>,
}

/// Whether the key stands for the list of all results.
pub(super) fn means_results(function: &Function, is_return: bool, key: Key) -> bool {
    let is_taken = |it: &Parameter| it.name.as_deref() == Some("results");
    match key {
        Key::Name(b"results") => is_return && !function.parameters.iter().any(is_taken),
        Key::Position(-1) => is_return,
        _ => false,
    }
}

/// `None` for a position that has no parameter.
pub(super) fn find<'a>(
    function: &'a Function,
    is_return: bool,
    key: Key,
) -> Result<Option<Argument<'a>>, String> {
    let names = function.parameters.iter().map(|it| it.name.as_deref());
    let position = match key {
        Key::Position(position) => position,
        Key::Name(name) => match names
            .clone()
            .position(|it| it.map(str::as_bytes) == Some(name))
        {
            Some(index) => index as i64 + 1,
            None if is_return && name == b"result" => 0,
            None if function.is_syscall_exit && name == b"result" => 1,
            None => {
                let name = String::from_utf8_lossy(name);
                let advice = match function.typed_by {
                    None => "; without debug info, give names in types=".to_owned(),
                    Some(_) => advice(&name, names.flatten()),
                };
                return Err(format!(
                    "{} has no argument '{name}'{advice}",
                    function.name
                ));
            }
        },
    };
    let first = usize::from(is_return);
    let (parameter, index, own) = match usize::try_from(position.wrapping_sub(1)) {
        Ok(own) => (
            function.parameters.get(own),
            own.wrapping_add(first),
            Some(own),
        ),
        Err(_) => (
            function
                .result
                .as_ref()
                .filter(|_| is_return && position == 0),
            0,
            None,
        ),
    };
    let parts = function
        .parts
        .iter()
        .zip(first + function.parameters.len()..);
    let of_result = parts.clone().find(|it| it.0.parameter == Part::RESULT);
    let index = of_result.filter(|_| own.is_none()).map_or(index, |it| it.1);
    let later_pieces = match function.results.first().map(|it| &it.place) {
        Some(ValueLocation::Pieces(all)) if own.is_none() && function.source.is_some() => {
            all.iter().filter(|it| it.0 > 0).copied().collect()
        }
        _ => Vec::new(),
    };
    let parts = parts.filter(|(part, _)| Some(part.parameter) == own);
    let parts = parts.map(|(part, index)| (part.offset, part.location, index));
    let pieces = parameter
        .map(|it| (0, it.location, index))
        .into_iter()
        .chain(parts);
    let pieces = pieces.filter(|(_, location, _)| !location.is_missing());
    let pieces = pieces
        .map(|(offset, location, index)| (offset, location.bytes, index))
        .collect();
    Ok(parameter.map(|parameter| Argument {
        parameter,
        index,
        pieces,
        later_pieces,
    }))
}

fn in_registers<S: Side>(side: &mut S, argument: &Argument) -> Result<Base<S::Word>, S::Error> {
    let mut pieces = Vec::new();
    for &(offset, bytes, index) in &argument.pieces {
        pieces.push(Piece {
            offset,
            bytes,
            value: side.argument(index),
        });
    }
    for later in &argument.later_pieces {
        pieces.push(located::piece(side, later)?);
    }
    Ok(Base::Registers(pieces.into(), 0))
}

/// Whether [`preview`] has anything to capture.
pub(super) fn has_preview(layouts: &Rc<Layouts>, argument: &Argument) -> bool {
    let layout = argument.parameter.ty.as_ref().map(|ty| layouts.of(ty));
    !argument.later_pieces.is_empty() || layout.is_some_and(|it| leads_elsewhere(&it))
}

/// Captures what is printed of the argument at a position.
pub(super) fn preview(
    previewer: &mut Previewer,
    layouts: &Rc<Layouts>,
    function: &Function,
    position: i64,
) -> Compiled<()> {
    let cg = previewer.codegen();
    let found = find(function, cg.is_return(), Key::Position(position));
    let found = found.ok().flatten().filter(|it| has_preview(layouts, it));
    let Some((argument, ty)) = found
        .as_ref()
        .and_then(|it| Some((it, it.parameter.ty.as_ref()?)))
    else {
        return Ok(());
    };
    let layout = layouts.of(ty);
    let base = match layout.class {
        Class::Record => in_registers(cg, argument)?,
        Class::Array { .. } => Base::Memory(Side::argument(cg, argument.index).word),
        _ => {
            let whole = Piece {
                offset: 0,
                bytes: 8,
                value: Side::argument(cg, argument.index),
            };
            Base::Registers([whole].into(), 0)
        }
    };
    previewer.value(&layout, &base)
}

/// `args().name`.
pub(super) fn value<S: Side>(
    side: &mut S,
    layouts: &Rc<Layouts>,
    argument: &Argument,
) -> Outcome<S> {
    let Argument {
        parameter, index, ..
    } = argument;
    let layout = parameter.ty.as_ref().map(|ty| layouts.of(ty));
    if let Some(layout) = layout
        .as_ref()
        .filter(|it| matches!(it.class, Class::Record))
    {
        let base = in_registers(side, argument)?;
        return aggregate(side, layout, base);
    }
    let Fetched { word, is_there } = side.argument(*index);
    side.when(is_there, &mut |side| match (parameter.text, &layout) {
        (Some(size), _) => side.text(word, size),
        (None, Some(layout)) => from_word(side, layout, word),
        (None, None) => Ok(S::integer(word)),
    })
}
