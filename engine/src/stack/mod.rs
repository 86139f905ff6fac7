//! Stacks as values.

mod frame;
mod lua;
mod stacks;
mod value;

pub(crate) use frame::Facts;
pub use frame::Frame;
pub(crate) use lua::{from_lua, to_lua};
pub(crate) use stacks::Stacks;
pub(crate) use value::Interner;
pub use value::Stack;
