//! Stacks as Lua sees them.

use mlua::{
    AnyUserData, Either, IntoLua, Lua, MetaMethod, Table, UserData, UserDataMethods, Value,
};

use super::{Frame, Stack};

/// Names a weak table in Lua's registry: the userdata of each stack that Lua still refers to.
const LIVE: &str = "tracelua.stacks";

struct LuaStack(Stack);

/// The one userdata for this stack.
pub(crate) fn to_lua(lua: &Lua, stack: &Stack) -> mlua::Result<Value> {
    let live = live(lua)?;
    let key = stack.identity() as i64;
    if let known @ Value::UserData(_) = live.raw_get(key)? {
        return Ok(known);
    }
    let made = Value::UserData(lua.create_userdata(LuaStack(stack.clone()))?);
    live.raw_set(key, &made)?;
    Ok(made)
}

/// The stack, if the value is one.
pub(crate) fn from_lua(value: &Value) -> Option<Stack> {
    let stack = value.as_userdata()?.borrow::<LuaStack>().ok()?;
    Some(stack.0.clone())
}

/// Has Lua let go of the stacks that the script cannot reach, unless it has stopped the collector.
pub(crate) fn release_unreachable(lua: &Lua) -> mlua::Result<()> {
    if !lua.gc_is_running() {
        return Ok(());
    }
    lua.gc_collect()?;
    // A table shrinks only as it grows.
    if let Some(old) = lua.named_registry_value::<Option<Table>>(LIVE)? {
        let new = renew_live(lua)?;
        old.for_each(|key: i64, stack: Value| new.raw_set(key, stack))?;
    }
    // Finalized values are only freed by the next cycle.
    lua.gc_collect()
}

fn live(lua: &Lua) -> mlua::Result<Table> {
    let known: Option<Table> = lua.named_registry_value(LIVE)?;
    known.map_or_else(|| renew_live(lua), Ok)
}

fn renew_live(lua: &Lua) -> mlua::Result<Table> {
    let live = lua.create_table()?;
    live.set_metatable(Some(lua.create_table_from([("__mode", "v")])?))?;
    lua.set_named_registry_value(LIVE, &live)?;
    Ok(live)
}

impl UserData for LuaStack {
    fn add_fields<F: mlua::UserDataFields<Self>>(fields: &mut F) {
        fields.add_meta_field(MetaMethod::Type, "stack");
        fields.add_field_method_get("complete", |_, this| Ok(this.0.is_complete()));
        fields.add_field_method_get("reason", |lua, this| this.0.reason().into_lua(lua));
    }

    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_method("names", |lua, this, ()| {
            lua.create_sequence_from(this.0.frames().iter().map(Frame::name))
        });
        methods.add_method("fields", |lua, this, name: String| {
            fields(lua, this.0.frames(), &name)
        });
        methods.add_method("folded", |_, this, ()| Ok(this.0.folded()));
        methods.add_meta_method(MetaMethod::Len, |_, this, ()| Ok(this.0.frames().len()));
        methods.add_meta_method(MetaMethod::ToString, |_, this, ()| Ok(this.0.to_string()));
        methods.add_meta_method(MetaMethod::Index, |lua, this, key: Value| {
            let frame = position(&key).and_then(|index| this.0.frames().get(index));
            frame.map(|frame| frame_table(lua, frame)).transpose()
        });
        methods.add_meta_function(MetaMethod::Pairs, |lua, this: AnyUserData| {
            Ok((lua.create_function(next_frame)?, this, 0))
        });
    }
}

fn fields(lua: &Lua, frames: &[Frame], name: &str) -> mlua::Result<Table> {
    fn list(lua: &Lua, all: impl Iterator<Item = Option<impl IntoLua>>) -> mlua::Result<Table> {
        lua.create_sequence_from(all.map(|it| it.map_or(Either::Right(false), Either::Left)))
    }
    let frames = frames.iter();
    match name {
        "module" => lua.create_sequence_from(frames.map(Frame::module)),
        "kind" => lua.create_sequence_from(frames.map(|it| it.kind().name())),
        "file" => list(lua, frames.map(Frame::file)),
        "line" => list(lua, frames.map(Frame::line)),
        _ => Err(mlua::Error::runtime(format!(
            "fields takes module, file, line or kind, not '{name}'"
        ))),
    }
}

/// The index from zero that a Lua key stands for.
fn position(key: &Value) -> Option<usize> {
    let index = match *key {
        Value::Integer(index) => index,
        Value::Number(index) if index.fract() == 0.0 => index as i64,
        _ => return None,
    };
    usize::try_from(index).ok()?.checked_sub(1)
}

fn next_frame(
    lua: &Lua,
    (stack, done): (mlua::UserDataRef<LuaStack>, usize),
) -> mlua::Result<(Option<usize>, Option<Table>)> {
    match stack.0.frames().get(done) {
        Some(frame) => Ok((Some(done + 1), Some(frame_table(lua, frame)?))),
        None => Ok((None, None)),
    }
}

/// A fresh table, so that a script which changes it does not change the stack.
fn frame_table(lua: &Lua, frame: &Frame) -> mlua::Result<Table> {
    let table = lua.create_table_with_capacity(0, 10)?;
    table.raw_set("name", frame.name())?;
    table.raw_set("offset", frame.offset() as i64)?;
    table.raw_set("address", frame.address() as i64)?;
    table.raw_set("module", frame.module())?;
    table.raw_set("file", frame.file())?;
    table.raw_set("line", frame.line())?;
    table.raw_set("inlined", frame.is_inlined())?;
    table.raw_set("tail_call", frame.is_tail_call())?;
    table.raw_set("kind", frame.kind().name())?;
    table.raw_set("approximate", frame.is_approximate())?;
    Ok(table)
}
