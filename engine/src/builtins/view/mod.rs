//! Typed views of memory: `args()` and `cast()`.

use super::Builtin;

pub(crate) const BUILTINS: &[Builtin] = &[];

/// The address of a view, if the value is one.
pub(crate) fn address_of(_: &mlua::Value) -> Option<i64> {
    None
}
