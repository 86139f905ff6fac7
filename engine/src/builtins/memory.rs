//! Memory and registers at the instant of the event.

use mlua::Lua;

use super::Builtin;

pub(crate) const BUILTINS: &[Builtin] = &[];

fn not_captured<T>() -> mlua::Result<T> {
    Err(mlua::Error::runtime("this memory was not captured"))
}

/// The integer that `Codegen::read_integer` captured, or `None` if the memory was unreadable.
/// An error if it was not captured.
pub(crate) fn integer(
    _lua: &Lua,
    _address: i64,
    _bytes: u8,
    _signed: bool,
) -> mlua::Result<Option<i64>> {
    not_captured()
}

/// The string that `Codegen::read_characters` captured, or nil.
pub(crate) fn characters(_lua: &Lua, _address: i64, _size: u32) -> mlua::Result<mlua::Value> {
    not_captured()
}

/// The string that `Codegen::read_bytes` captured, or nil.
pub(crate) fn bytes(_lua: &Lua, _address: i64, _size: i64) -> mlua::Result<mlua::Value> {
    not_captured()
}
