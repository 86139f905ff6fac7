//! Stacks as values.

mod frame;
mod lua;
mod value;

pub(crate) use frame::Facts;
pub use frame::Frame;
pub(crate) use lua::{from_lua, to_lua};
pub(crate) use value::Interner;
pub use value::Stack;
