//! Views in Lua, which read what the kernel captured.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use mlua::{AnyUserData, IntoLua, Lua, MetaMethod, UserData, UserDataMethods, Value};
use tracelua_probes::abi::{CaptureKind, MAX_CAPTURE, READ_UNREADABLE};

use super::access::{self, Extent, Fetched, Outcome, Side, View};
use super::arguments::{self, Key};
use super::layout::{Class, Form};
use super::locals::InLua;
use super::located::Group;
use super::{Views, show};
use crate::captured::{missing, narrowed};
use crate::event::Event;
use crate::host::Host;

pub(super) struct Replay<'a> {
    pub lua: &'a Lua,
    views: &'a Views,
    event: Option<Rc<Event>>,
    /// Reads only from whole objects that were captured, and leaves single reads for the action.
    is_peeking: bool,
}

/// What `args()` gives.
pub(super) struct Arguments(pub Rc<Views>, pub Rc<Event>);

impl<'a> Replay<'a> {
    pub fn new(views: &'a Views, lua: &'a Lua) -> Self {
        Self {
            lua,
            views,
            event: views.memory.host.event(),
            is_peeking: false,
        }
    }

    /// At an event whose action may have ended.
    pub fn at(views: &'a Views, lua: &'a Lua, event: &Rc<Event>) -> Self {
        Self {
            event: Some(event.clone()),
            ..Self::new(views, lua)
        }
    }

    pub fn peeking(views: &'a Views, lua: &'a Lua) -> Self {
        Self {
            is_peeking: true,
            ..Self::new(views, lua)
        }
    }

    /// Bytes from the capture of a whole object: `None` if there is none, and `Some(None)` if the
    /// object was unreadable.
    pub fn captured(&self, address: i64, length: u64) -> Option<Option<&[u8]>> {
        let (captures, highest) = (&self.event.as_ref()?.captures, address as u64);
        let lowest = highest.saturating_sub(MAX_CAPTURE as u64);
        let near = captures.between(CaptureKind::Bytes, lowest, highest);
        near.rev().find_map(|capture| {
            let [start, size] = capture.key;
            let offset = (address as u64).checked_sub(start)?;
            let is_within = offset.checked_add(length)? <= size && size != u64::MAX;
            let rest = capture.bytes.get(offset as usize..);
            let bytes = rest.and_then(|rest| rest.get(..length as usize));
            let bytes = bytes.filter(|_| capture.flags & READ_UNREADABLE == 0);
            is_within.then_some(bytes)
        })
    }

    /// Whether memory from this address can be had: from a capture, or outside an action as it is.
    pub fn has(&self, address: i64, length: u64) -> bool {
        length == 0
            || matches!(self.captured(address, length), Some(Some(_)))
            || self.views.memory.is_readable_now(address)
    }

    /// The result of `exact`, or else what `convert` makes of a whole object's bytes.
    fn recall<T>(
        &self,
        (address, length): (i64, u64),
        exact: impl FnOnce() -> mlua::Result<T>,
        convert: impl FnOnce(Option<&[u8]>) -> mlua::Result<T>,
    ) -> mlua::Result<T> {
        if self.event.is_none() {
            return exact();
        } else if self.is_peeking {
            return convert(self.captured(address, length).flatten());
        }
        exact().or_else(|error| {
            let bytes = self.captured(address, length).ok_or(error)?;
            self.views.memory.excuse();
            convert(bytes)
        })
    }

    pub fn argument_of(&mut self, event: &Rc<Event>, key: Key) -> mlua::Result<Value> {
        self.event = Some(event.clone());
        match arguments::find(&event.function, event.is_return, key) {
            Ok(Some(argument)) => arguments::value(self, &self.views.layouts, &argument),
            Ok(None) => Ok(Value::Nil),
            Err(message) => Err(self.fail(message)),
        }
    }
}

fn fetched(word: Option<i64>) -> Fetched<i64> {
    Fetched {
        word: word.unwrap_or(0),
        is_there: word.is_some().into(),
    }
}

impl Side for Replay<'_> {
    type Word = i64;
    type Value = Value;
    type Error = mlua::Error;

    fn fail(&mut self, message: String) -> mlua::Error {
        mlua::Error::runtime(message)
    }

    fn constant(value: i64) -> i64 {
        value
    }

    fn add(&mut self, a: i64, b: i64) -> i64 {
        a.wrapping_add(b)
    }

    fn subtract(&mut self, a: i64, b: i64) -> i64 {
        a.wrapping_sub(b)
    }

    fn divide(&mut self, word: i64, by: u64) -> i64 {
        (word as u64 / by) as i64
    }

    fn multiply(&mut self, a: i64, b: i64) -> i64 {
        a.wrapping_mul(b)
    }

    fn shift_right(&mut self, word: i64, bits: u64) -> i64 {
        (word as u64 >> bits) as i64
    }

    fn narrow(&mut self, word: i64, bits: u32, signed: bool) -> i64 {
        narrowed(word, bits, signed)
    }

    fn is_below(&mut self, a: i64, b: i64) -> i64 {
        ((a as u64) < b as u64).into()
    }

    fn switch(
        &mut self,
        selector: i64,
        values: Range<i64>,
        case: &mut dyn FnMut(&mut Self, i64) -> Outcome<Self>,
    ) -> Outcome<Self> {
        match values.contains(&selector) {
            true => case(self, selector),
            false => Ok(Value::Nil),
        }
    }

    fn argument(&mut self, index: usize) -> Fetched<i64> {
        fetched(self.event.as_ref().and_then(|event| event.argument(index)))
    }

    fn register(&mut self, number: u8) -> mlua::Result<Fetched<i64>> {
        let event = self.event.as_ref();
        let capture = event.and_then(|it| it.find(CaptureKind::Registers, number.into(), 0));
        let why =
            "the register that holds this value was not captured at the event; --explain says why";
        let capture = capture.ok_or_else(|| missing(&self.views.memory.host, self.lua, why))?;
        Ok(fetched(Some(capture.word() as i64)))
    }

    fn read(&mut self, address: i64, bytes: u8) -> mlua::Result<Fetched<i64>> {
        let exact = || self.views.memory.integer(address, bytes, false);
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &it| word << 8 | i64::from(it));
        let found = self.recall((address, bytes.into()), exact, |bytes| Ok(bytes.map(word)));
        found.map(fetched)
    }

    fn nil() -> Value {
        Value::Nil
    }

    fn integer(word: i64) -> Value {
        Value::Integer(word)
    }

    fn float(&mut self, bits: i64, bytes: u8) -> Value {
        Value::Number(match bytes {
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits as u64),
        })
    }

    fn name(&mut self, name: &str) -> mlua::Result<Value> {
        name.into_lua(self.lua)
    }

    fn text(&mut self, address: i64, size: u32) -> mlua::Result<Value> {
        let exact = || self.views.memory.string(self.lua, address, size.into());
        let convert = |bytes: Option<&[u8]>| {
            let text = bytes.and_then(|bytes| bytes.split(|&byte| byte == 0).next());
            text.map(mlua::BString::from).into_lua(self.lua)
        };
        self.recall((address, size.into()), exact, convert)
    }

    fn bytes(&mut self, address: i64, size: i64, _: bool) -> mlua::Result<Value> {
        let exact = || self.views.memory.bytes(self.lua, address, size);
        let convert = |bytes: Option<&[u8]>| bytes.map(mlua::BString::from).into_lua(self.lua);
        self.recall((address, size as u64), exact, convert)
    }

    fn c_string(&mut self, address: i64, most: i64) -> mlua::Result<Value> {
        self.views.memory.string(self.lua, address, most)
    }

    fn view(&mut self, view: View<i64>) -> mlua::Result<Value> {
        if self.event.is_none() {
            self.views.has_fixed_view.set(true);
        }
        let process = self.event.as_ref().map(|event| event.header.pid);
        let is_foreign = process.is_some_and(|it| Some(it) != self.views.memory.host.target_pid());
        to_lua(self.lua, view, is_foreign)
    }
}

/// `is_foreign` says that its address may be one in another process than the target's first.
pub(super) fn to_lua(lua: &Lua, view: View<i64>, is_foreign: bool) -> mlua::Result<Value> {
    let is_foreign = is_foreign && view.address().is_some_and(|it| it >= 0);
    let userdata = lua.create_any_userdata(view)?;
    if is_foreign {
        userdata.set_user_value(true)?;
    }
    Ok(Value::UserData(userdata))
}

/// Fails if reading the view now would show the memory of another process than its own.
pub(super) fn check_process(host: &Host, view: &AnyUserData) -> mlua::Result<()> {
    if host.event().is_none() && view.user_value::<bool>()? {
        return Err(mlua::Error::runtime(
            "this view may be of another process than the target's first, so it reads memory \
             only in the action of a probe",
        ));
    }
    Ok(())
}

pub(super) fn readable(views: &Views, userdata: &AnyUserData) -> mlua::Result<View<i64>> {
    check_process(&views.memory.host, userdata)?;
    Ok(userdata.borrow::<View<i64>>()?.clone())
}

fn bad_key(what: &str, key: &Value) -> mlua::Error {
    let kind = key.type_name();
    mlua::Error::runtime(format!(
        "{what} takes a name or an integer as its index, not a {kind}"
    ))
}

/// An integer, or a float with an integer's value.
pub(super) fn as_integer(value: &Value) -> Option<i64> {
    match *value {
        Value::Integer(integer) => Some(integer),
        Value::Number(float) => {
            Some(float as i64).filter(|&it| it as f64 == float && it != i64::MAX)
        }
        _ => None,
    }
}

/// Calls `get` with a key of `args()` or the like.
pub(super) fn with_lua_key(
    what: &str,
    key: &Value,
    get: impl FnOnce(Key) -> mlua::Result<Value>,
) -> mlua::Result<Value> {
    match key {
        Value::String(name) => get(Key::Name(&name.as_bytes())),
        _ => get(Key::Position(
            as_integer(key).ok_or_else(|| bad_key(what, key))?,
        )),
    }
}

pub(super) fn index(side: &mut Replay, view: &View<i64>, key: &Value) -> mlua::Result<Value> {
    match key {
        Value::String(name) => access::field(side, view, &name.as_bytes()),
        _ => access::element(
            side,
            view,
            as_integer(key).ok_or_else(|| bad_key("a view", key))?,
        ),
    }
}

/// The key of the `position`th field or element.
pub(super) fn key_at(side: &mut Replay, view: &View<i64>, position: usize) -> mlua::Result<Value> {
    let lua = side.lua;
    let count = match (view.extent, &view.element.class) {
        (Extent::Pointer, _) if matches!(view.form(), Some(Form::Sequence(_))) => {
            access::length(side, view)?.as_i64().unwrap_or(0) as u64
        }
        (Extent::Pointer | Extent::Row, Class::Record) => {
            let field = view.element.fields().get(position);
            return field.and_then(|field| field.name.as_deref()).into_lua(lua);
        }
        (Extent::Pointer | Extent::Row, _) => 1,
        (Extent::Array(count), _) => count.unwrap_or(0),
    };
    Some(position)
        .filter(|&it| (it as u64) < count)
        .into_lua(lua)
}

/// The iterator of `pairs`, from the key and value at each position.
pub(super) fn iterator(
    lua: &Lua,
    pair_at: impl Fn(&Lua, usize) -> mlua::Result<(Value, Value)> + 'static,
) -> mlua::Result<mlua::Function> {
    let next = Cell::new(0);
    lua.create_function(move |lua, ()| pair_at(lua, next.replace(next.get() + 1)))
}

/// Gives views their metamethods.
pub(super) fn register_type(views: &Rc<Views>, lua: &Lua) -> mlua::Result<()> {
    lua.register_userdata_type::<View<i64>>(|methods| {
        let [for_index, for_length, for_text, for_pairs] = [(); 4].map(|()| views.clone());
        methods.add_meta_function(
            MetaMethod::Index,
            move |lua, (view, key): (AnyUserData, Value)| {
                let view = readable(&for_index, &view)?;
                index(&mut Replay::new(&for_index, lua), &view, &key)
            },
        );
        methods.add_meta_method(MetaMethod::NewIndex, |_, _, ()| {
            Err::<(), _>(mlua::Error::runtime(
                "a view cannot change the memory that it shows",
            ))
        });
        methods.add_meta_function(MetaMethod::Len, move |lua, userdata: AnyUserData| {
            let mut view = userdata.borrow::<View<i64>>()?.clone();
            if !view.is_array() {
                view = readable(&for_length, &userdata)?;
            }
            access::length(&mut Replay::new(&for_length, lua), &view)
        });
        methods.add_meta_function(MetaMethod::Eq, |_, (a, b): (Value, Value)| {
            let (a, b) = (super::address_of(&a), super::address_of(&b));
            Ok(a.is_some() && a == b)
        });
        methods.add_meta_function(MetaMethod::ToString, move |lua, userdata: AnyUserData| {
            match readable(&for_text, &userdata) {
                Ok(view) => show::view(&for_text, lua, &view),
                Err(_) => Ok(show::place(&*userdata.borrow::<View<i64>>()?)),
            }
        });
        methods.add_meta_function(MetaMethod::Pairs, move |lua, view: AnyUserData| {
            let (views, view) = (for_pairs.clone(), readable(&for_pairs, &view)?);
            iterator(lua, move |lua, position| {
                match key_at(&mut Replay::new(&views, lua), &view, position)? {
                    Value::Nil => Ok((Value::Nil, Value::Nil)),
                    key => Ok((
                        key.clone(),
                        index(&mut Replay::new(&views, lua), &view, &key)?,
                    )),
                }
            })
        });
    })
}

impl UserData for Arguments {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::Index, |lua, Self(views, event), key: Value| {
            with_lua_key("args()", &key, |key| {
                match arguments::means_results(&event.function, event.is_return, key) {
                    true => InLua(views.clone(), event.clone(), Group::Results).into_lua(lua),
                    false => Replay::new(views, lua).argument_of(event, key),
                }
            })
        });
        methods.add_meta_method(MetaMethod::Len, |_, Self(_, event), ()| {
            Ok(event.function.parameters.len())
        });
        methods.add_meta_method(MetaMethod::ToString, |lua, Self(views, event), ()| {
            show::arguments(views, lua, event)
        });
        methods.add_meta_method(MetaMethod::Pairs, |lua, Self(views, event), ()| {
            let (views, event) = (views.clone(), event.clone());
            iterator(lua, move |lua, index| {
                let position = index as i64 + 1;
                let key = match event.function.parameters.get(index).map(|it| &it.name) {
                    None => return Ok((Value::Nil, Value::Nil)),
                    Some(None) => Value::Integer(position),
                    Some(Some(name)) => name.as_str().into_lua(lua)?,
                };
                Ok((
                    key,
                    Replay::new(&views, lua).argument_of(&event, Key::Position(position))?,
                ))
            })
        });
    }
}
