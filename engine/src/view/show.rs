//! Views as text.

use std::fmt::Write;
use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, Value};

use super::access::{self, Base, Extent, Side, View};
use super::arguments::Key;
use super::interface::Interface;
use super::layout::{Class, Form, Layout};
use super::locals::InLua;
use super::located::Group;
use super::preview::{MOST_BYTES, MOST_ELEMENTS, MOST_TEXT, step};
use super::replay::{Replay, index, key_at};
use super::sequence::Sequence;
use super::{Views, lua_view, variant};
use crate::compile::Builtin;
use crate::doc::Topic;
use crate::event::Event;
use crate::types::{Type, Variants};

const DEEPEST: usize = 4;
const LONGEST: usize = 1 << 16;

pub(super) const BUILTIN: Builtin<Views> = Builtin {
    doc: Topic::Memory.doc(
        "pretty",
        "fun(value: any): string?",
        "What `print` shows of a string, list, enum or interface of C++, Go or Rust, or of \
         `args().results` if they are such a value or several. It is `nil` for anything else.",
    ),
    call: Some(|views, lua, arguments| {
        let value = arguments.front().cloned().unwrap_or_default();
        let results = value.as_userdata().and_then(|it| it.borrow::<InLua>().ok());
        let value = match results {
            Some(several) if several.all().len() > 1 => {
                return located(lua, &several)?.into_lua_multi(lua);
            }
            Some(one) => {
                let layout = one.all().first().map(|it| views.layouts.of(&it.ty));
                let form = layout.as_ref().and_then(Layout::form);
                match one.get(lua, Key::Position(1))? {
                    Value::Nil if form.is_some() => return "nil".into_lua_multi(lua),
                    value => value,
                }
            }
            None => value,
        };
        let own = lua_view(&value).filter(|it| it.form().is_some());
        (own.map(|_| value.to_string()).transpose()?).into_lua_multi(lua)
    }),
    compile: None,
};

struct Printer<'a> {
    side: Replay<'a>,
    text: String,
}

/// `struct point at 0x5612e0`.
pub(super) fn place(view: &View<i64>) -> String {
    format!("{} at {:#x}", view.type_name(), view.address().unwrap_or(0))
}

/// `struct point {x = 1, y = 2}`, or only the address if the contents were not captured.
pub(super) fn view(views: &Views, lua: &Lua, view: &View<i64>) -> mlua::Result<String> {
    let (side, name) = (Replay::peeking(views, lua), view.type_name());
    let is_live = views.memory.host.event().is_none();
    match (view.address(), view.form()) {
        (Some(address), _) if is_live && !side.has(address, 1) => return Ok(place(view)),
        (Some(address), None) => {
            let size = view.size().filter(|&size| size > 0);
            match size.and_then(|size| side.captured(address, size.min(MOST_BYTES))) {
                None if is_live && size.is_some() => {}
                None => return Ok(place(view)),
                Some(None) => return Ok(place(view) + " (unreadable)"),
                Some(Some(_)) => {}
            }
        }
        _ => {}
    }
    let text = view.form().map_or(name + " ", |_| String::new());
    let mut printer = Printer { side, text };
    printer.object(view, 0)?;
    Ok(printer.text)
}

/// `{fd = 3, buf = 0x7ffd5a10, count = 5}`.
pub(super) fn arguments(views: &Views, lua: &Lua, event: &Rc<Event>) -> mlua::Result<String> {
    let (side, text) = (Replay::peeking(views, lua), "{".to_owned());
    let mut printer = Printer { side, text };
    for (parameter, position) in event.function.parameters.iter().zip(1..) {
        printer.label(position > 1, parameter.name.as_deref());
        let value = Replay::new(views, lua).argument_of(event, Key::Position(position))?;
        let layout = parameter.ty.as_ref().map(|ty| views.layouts.of(ty));
        printer.value(&value, layout.as_ref(), 0, true)?;
    }
    Ok(printer.text + "}")
}

/// `{total = 15, id = nil}`, or for results `{"text", nil}`.
pub(super) fn located(lua: &Lua, values: &InLua) -> mlua::Result<String> {
    let InLua(views, event, group) = values;
    let (side, text) = (Replay::peeking(views, lua), "{".to_owned());
    let mut printer = Printer { side, text };
    for (local, position) in values.all().iter().zip(1..) {
        printer.label(
            position > 1,
            (*group == Group::Locals).then_some(&local.name),
        );
        let value = values.get(lua, Key::Position(position))?;
        let passed = super::located::position(&event.function, *group, local);
        let passed = passed.and_then(|it| match it {
            0 => event.function.result.as_ref()?.ty.as_ref(),
            _ => event.function.parameters[it as usize - 1].ty.as_ref(),
        });
        let layout = views.layouts.of(passed.unwrap_or(&local.ty));
        printer.value(&value, Some(&layout), 0, true)?;
    }
    Ok(printer.text + "}")
}

impl Printer<'_> {
    fn label(&mut self, follows: bool, name: Option<&str>) {
        if follows {
            self.text += ", ";
        }
        if let Some(name) = name {
            let _ = write!(self.text, "{} = ", name.escape_debug());
        }
    }

    fn object(&mut self, view: &View<i64>, depth: usize) -> mlua::Result<()> {
        let is_shown = match view.form() {
            Some(_) if depth > 2 * DEEPEST => false,
            Some(Form::Sequence(sequence)) => self.sequence(view, sequence, depth)?,
            Some(Form::Variants(variants)) => self.variant(view, variants, depth)?,
            Some(Form::Interface(interface)) => self.interface(view, *interface, depth)?,
            None => return self.contents(view, ['{', '}'], depth),
        };
        if !is_shown {
            self.text += &view.address().map_or("?".into(), |it| format!("{it:#x}"));
        }
        Ok(())
    }

    fn contents(
        &mut self,
        view: &View<i64>,
        [open, close]: [char; 2],
        depth: usize,
    ) -> mlua::Result<()> {
        self.text.push(open);
        for position in 0.. {
            let key = key_at(&mut self.side, view, position)?;
            let field = key.is_string().then(|| &view.element.fields()[position]);
            if key.is_nil() {
                break;
            }
            let layout =
                field.map_or_else(|| view.element.clone(), |it| view.element.inner(&it.ty));
            let size = layout.size().unwrap_or(0);
            let offset = field.map_or(position as u64 * size, |it| it.bit_offset / 8);
            let is_past_capture = (view.address())
                .is_some_and(|it| !self.side.has(it.wrapping_add(offset as i64), size.min(1)));
            let is_long = field.is_none() && position as u64 == MOST_ELEMENTS;
            if is_long || is_past_capture || depth > DEEPEST || self.text.len() > LONGEST {
                self.label(position > 0, None);
                self.text += "...";
                break;
            }
            let name = field.and_then(|field| field.name.as_deref());
            self.label(position > 0, name.filter(|_| open == '{'));
            let value = index(&mut self.side, view, &key)?;
            self.value(&value, Some(&layout), depth, false)?;
        }
        self.text.push(close);
        Ok(())
    }

    /// `"text"` or `{4, 5, 6}`. False if even its length is not known.
    fn sequence(
        &mut self,
        view: &View<i64>,
        sequence: &Sequence,
        depth: usize,
    ) -> mlua::Result<bool> {
        let span = sequence.span(&mut self.side, &view.base)?;
        let Some(span) = span.filter(|it| it.is_there != 0) else {
            return Ok(false);
        };
        let length = span.length as u64;
        match &sequence.element {
            Some(ty) if !sequence.is_text() => {
                if self
                    .side
                    .has(span.start, length.min(step(&view.element, sequence)).min(1))
                {
                    let all = View {
                        element: view.element.inner(ty),
                        extent: Extent::Array(Some(length)),
                        base: Base::Memory(span.start),
                    };
                    self.contents(&all, ['{', '}'], depth)?;
                } else {
                    let _ = write!(self.text, "<{length} elements at {:#x}>", span.start);
                }
            }
            _ if length == 0 => self.text += "\"\"",
            _ => match (self.side).bytes(span.start, length.min(MOST_TEXT) as i64, false)? {
                Value::String(bytes) => {
                    self.text += &quoted(&bytes.as_bytes());
                    self.text += if length > MOST_TEXT { "..." } else { "" };
                }
                _ => self.text += &format!("<{length} bytes at {:#x}>", span.start),
            },
        }
        Ok(true)
    }

    /// `None`, `Some(3)` or `Move {x = 1}`.
    fn variant(
        &mut self,
        view: &View<i64>,
        variants: &Variants,
        depth: usize,
    ) -> mlua::Result<bool> {
        let number = variant::number(&mut self.side, variants, &view.base)?;
        let Some((_, case)) = variants.cases.get(number as usize) else {
            return Ok(false);
        };
        let _ = write!(
            self.text,
            "{}",
            case.name.as_deref().unwrap_or_default().escape_debug()
        );
        let fields = View {
            element: view.element.inner(&case.ty),
            extent: Extent::Pointer,
            base: access::advance(&mut self.side, &view.base, case.bit_offset / 8),
        };
        if !fields.element.fields().is_empty() {
            self.text += if is_tuple(&fields) { "" } else { " " };
            self.record(&fields, depth)?;
        }
        Ok(true)
    }

    fn record(&mut self, view: &View<i64>, depth: usize) -> mlua::Result<()> {
        match is_tuple(view) {
            true => self.contents(view, ['(', ')'], depth),
            false => self.object(view, depth),
        }
    }

    /// `nil`, `syscall.Errno(2)` or `&errors.errorString {s = "gone"}`.
    fn interface(
        &mut self,
        view: &View<i64>,
        interface: Interface,
        depth: usize,
    ) -> mlua::Result<bool> {
        let held = interface.held(&mut self.side, &view.base)?;
        let Some(held) = held.filter(|it| it.head.is_there * it.data.is_there != 0) else {
            return Ok(false);
        };
        let (descriptor, hash, data) = (held.descriptor as u64, held.hash, held.data.word);
        let ty =
            (hash.is_there != 0).then(|| view.element.ty.go_type(descriptor, hash.word as u32));
        let Some(layout) = ty.flatten().map(|ty| (view.element.inner(&ty), ty)) else {
            self.text += &match held.head.word {
                0 => "nil".into(),
                _ => format!("<interface with {data:#x}>"),
            };
            return Ok(true);
        };
        let (layout, ty) = layout;
        let name = |ty: &Type| ty.name().replace("struct ", "").escape_debug().to_string();
        let (layout, title) = match &layout.class {
            Class::Pointer(target) => (layout.inner(target), format!("&{}", name(target))),
            _ => (layout.clone(), name(&ty)),
        };
        let is_pointer_itself = !title.starts_with('&') && is_held_as_it_is(&layout);
        if is_pointer_itself || !self.side.has(data, layout.size().unwrap_or(1).min(1)) {
            let _ = write!(self.text, "{title}({data:#x})");
            return Ok(true);
        }
        let value = access::load(&mut self.side, &layout, &Base::Memory(data), 0, None)?;
        let is_struct = matches!(layout.class, Class::Record) && layout.form().is_none();
        self.text += &(title + if is_struct { " " } else { "(" });
        self.value(&value, Some(&layout), depth, false)?;
        self.text += if is_struct { "" } else { ")" };
        Ok(true)
    }

    fn value(
        &mut self,
        value: &Value,
        layout: Option<&Rc<Layout>>,
        depth: usize,
        is_outermost: bool,
    ) -> mlua::Result<()> {
        let class = layout.map(|layout| &layout.class);
        let text = match value {
            Value::Integer(address) if matches!(class, Some(Class::Address)) => {
                format!("{address:#x}")
            }
            Value::Integer(integer) => {
                let mut constants = layout.into_iter().flat_map(|it| it.constants());
                let constant = constants.find(|(_, value)| value == integer);
                constant.map_or_else(|| integer.to_string(), |(name, _)| name.clone())
            }
            Value::String(text) => format!("\"{}\"", text.as_bytes().escape_ascii()),
            Value::UserData(inner) => {
                let inner = inner.borrow::<View<i64>>()?.clone();
                let is_shown = layout
                    .and_then(|it| it.shown_target(is_outermost))
                    .is_some();
                let is_followed = matches!(class, Some(Class::Pointer(_))) && !is_shown
                    || inner.extent == Extent::Array(None);
                let is_missing = |&address: &i64| {
                    let length = inner.size().unwrap_or(1).min(1);
                    inner.form().is_none() && !self.side.has(address, length)
                };
                match inner.address().filter(|it| is_followed || is_missing(it)) {
                    Some(address) => format!("{address:#x}"),
                    None => return self.record(&inner, depth + 1),
                }
            }
            other => other.to_string()?,
        };
        self.text += &text;
        Ok(())
    }
}

/// Text in any language stays readable, and all else is escaped.
fn quoted(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        let valid = format!("{:?}", chunk.valid());
        let _ = write!(
            text,
            "{}{}",
            &valid[1..valid.len() - 1],
            chunk.invalid().escape_ascii()
        );
    }
    format!("\"{text}\"")
}

/// Rust numbers the fields of tuples.
fn is_tuple(view: &View<i64>) -> bool {
    let fields = view.element.fields();
    let is_numbered = |(index, it): (usize, &crate::types::Member)| {
        it.name.as_deref() == Some(&format!("__{index}"))
    };
    !view.is_array() && !fields.is_empty() && fields.iter().enumerate().all(is_numbered)
}

/// Go keeps in an interface's own word whatever is one pointer, however wrapped.
fn is_held_as_it_is(layout: &Rc<Layout>) -> bool {
    let inner = |layout: &Rc<Layout>| match (&layout.class, layout.fields()) {
        (Class::Array { element, .. }, _) => Some(layout.inner(element)),
        (_, [.., last]) => Some(layout.inner(&last.ty)),
        _ => None,
    };
    let levels = std::iter::successors(Some(layout.clone()), inner);
    let is_pointer = |it: Rc<Layout>| {
        matches!(it.class, Class::Pointer(_) | Class::Address) || it.ty.name().starts_with("func(")
    };
    layout.size() == Some(8) && levels.take(4 * DEEPEST).any(is_pointer)
}
