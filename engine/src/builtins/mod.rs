//! The functions that an action calls. Each has its name, documentation, behaviour in Lua and
//! code generation in one place.

pub(crate) mod cgroups;
pub(crate) mod context;
pub(crate) mod memory;
pub(crate) mod printing;
mod registers;
pub(crate) mod stacks;
pub(crate) mod target;
pub(crate) mod threads;

pub(crate) use tracelua_compiler::{Builtin, Call, Compile};
