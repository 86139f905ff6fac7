//! Values that are fetched from their registers or memory when an action asks for them: a
//! function's variables, and all its results.

use std::rc::Rc;

use tracelua_probes::abi::Location;

use super::access::{Base, Fetched, Outcome, Piece, Side, fetch, load};
use super::arguments::{self, Key};
use super::layout::{Form, Layouts, advice};
use crate::types::signature::ValueLocation;
use crate::types::{Function, Local};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Group {
    Locals,
    Results,
}

impl Group {
    pub fn name(self) -> &'static str {
        match self {
            Self::Locals => "locals()",
            Self::Results => "args().results",
        }
    }

    pub fn of(self, function: &Function, is_return: bool) -> Result<&[Local], String> {
        match self {
            Self::Results => Ok(&function.results),
            Self::Locals if is_return => Err(
                "locals() has nothing at a return, when the frame is gone; probe the line of the \
                 return statement"
                    .into(),
            ),
            Self::Locals => function.locals().map(|it| &it.in_scope[..]).ok_or_else(|| {
                format!(
                    "locals() needs a uprobe in code that was built with -g, and no debug info \
                     describes {}",
                    function.name
                )
            }),
        }
    }

    /// `None` for what there is no value of here.
    pub fn find<'a>(
        self,
        function: &'a Function,
        is_return: bool,
        key: Key,
    ) -> Result<Option<&'a Local>, String> {
        let all = self.of(function, is_return)?;
        let name = match key {
            Key::Position(position) => return Ok(all.get((position as usize).wrapping_sub(1))),
            Key::Name(name) => String::from_utf8_lossy(name),
        };
        let found = all.iter().find(|it| it.name == name);
        let locals = function.locals().filter(|_| self == Self::Locals);
        let elsewhere = locals.iter().flat_map(|it| &it.elsewhere);
        if found.is_some() || elsewhere.clone().any(|it| *it == name) {
            return Ok(found);
        }
        let known = all.iter().map(|it| &it.name).chain(elsewhere);
        let what = match self {
            Self::Locals => "variable",
            Self::Results => "result",
        };
        let advice = advice(&name, known.map(String::as_str));
        Err(format!("{} has no {what} '{name}'{advice}", function.name))
    }
}

fn word<S: Side>(side: &mut S, location: Location) -> Result<Fetched<S::Word>, S::Error> {
    if location == Location::constant(location.offset).narrowed(location.bytes, false) {
        return Ok(Fetched {
            word: S::constant(location.offset),
            is_there: S::constant(1),
        });
    }
    let register = side.register(location.register)?;
    let word = side.add(register.word, S::constant(location.offset));
    if !location.reads_memory() {
        return Ok(Fetched { word, ..register });
    }
    let stored = side.read(word, location.bytes)?;
    Ok(Fetched {
        is_there: side.multiply(stored.is_there, register.is_there),
        ..stored
    })
}

pub(super) fn piece<S: Side>(
    side: &mut S,
    &(offset, location): &(u64, Location),
) -> Result<Piece<S::Word>, S::Error> {
    Ok(Piece {
        offset,
        bytes: location.bytes,
        value: word(side, location)?,
    })
}

/// Where a value is, and 1 if that could be had.
type Found<W> = (Base<W>, W);

/// It does not branch.
pub(super) fn base<S: Side>(
    side: &mut S,
    place: &ValueLocation,
) -> Result<Found<S::Word>, S::Error> {
    Ok(match place {
        ValueLocation::At(address) => {
            let Fetched { word, is_there } = word(side, *address)?;
            (Base::Memory(word), is_there)
        }
        ValueLocation::Pieces(pieces) => {
            let all = pieces.iter().map(|it| piece(side, it));
            let base = Base::Registers(all.collect::<Result<_, _>>()?, 0);
            (base, S::constant((!pieces.is_empty()).into()))
        }
    })
}

/// The position among the arguments, if the event has the value as one of them.
pub(super) fn position(function: &Function, group: Group, local: &Local) -> Option<i64> {
    match group {
        Group::Locals => Some(function.passed_as(local)? as i64 + 1),
        Group::Results => (std::ptr::eq(local, &function.results[0])
            && (local.place == ValueLocation::LOST || function.source.is_none()))
        .then_some(0),
    }
}

/// `locals().name` or `args().results[position]`.
pub(super) fn value<S: Side>(
    side: &mut S,
    layouts: &Rc<Layouts>,
    (function, is_return): (&Function, bool),
    group: Group,
    key: Key,
) -> Outcome<S> {
    let found = group.find(function, is_return, key);
    let Some(local) = found.map_err(|message| side.fail(message))? else {
        return Ok(S::nil());
    };
    if let Some(position) = position(function, group, local) {
        return match arguments::find(function, is_return, Key::Position(position)) {
            Ok(Some(argument)) => arguments::value(side, layouts, &argument),
            _ => Ok(S::nil()),
        };
    }
    let (layout, (base, mut is_there)) = (layouts.of(&local.ty), base(side, &local.place)?);
    // So `if err then` means what `if err != nil` does.
    if let Some(Form::Interface(_)) = layout.form() {
        let head = fetch(side, &base, 0, 64)?.map_or(S::constant(0), |it| it.word);
        let is_set = side.is_below(S::constant(0), head);
        is_there = side.multiply(is_there, is_set);
    }
    side.when(is_there, &mut |side| load(side, &layout, &base, 0, None))
}
