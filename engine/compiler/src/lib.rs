//! Compiles actions from Lua's bytecode to the kernel's code, by partial evaluation.
//!
//! The compiler runs an action on [`Value`]s that are constant, known in the kernel at each hit,
//! or opaque. Where the kernel decides a branch, the path forks, and paths merge where they meet.
//! A path starts out exact: the kernel does its effects. At the first step that only Lua can do
//! and that may raise an error or branch, it turns to capturing: the event is sent, and the rest
//! of the code only reads the memory and stacks that Lua may ask for.
//!
//! It needs no kernel. It serves `tracelua-engine` alone, and its interface may change in any release.

mod bytecode;
mod codegen;
pub mod doc;
mod ending;
mod error;
mod evaluate;
mod format;
mod graph;
mod inspect;
mod key;
mod output;
mod plan;
mod range;
mod request;
mod tidy;

#[cfg(test)]
mod tests;

pub use codegen::Codegen;
pub use codegen::builtin::{Builtin, Call, Compile, Registry};
pub use codegen::copies::CHANGED_COPY;
pub use codegen::kept::{Addition, VariableStore};
pub use codegen::object::{Compiled, Object, Stop, Tag, WordOperands};
pub use codegen::route::Route;
pub use codegen::tuple::MOST_TUPLE_PARTS;
pub use codegen::value::{Kinds, Opaque, Value};
pub use ending::{detach, exit};
pub use error::{Error, Reason, Result};
pub use output::{print, printf};
pub use plan::{Compiler, Place, Plan, Reads, commit};
pub use request::{Parameter, Placement, Request, Services, Signature};
