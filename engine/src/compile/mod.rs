//! Compiles actions from Lua's bytecode to the kernel's code, by partial evaluation.
//!
//! The compiler runs an action on [`Value`]s that are constant, known in the kernel at each hit,
//! or opaque. Where the kernel decides a branch, the path forks, and paths merge where they meet.
//! A path starts out exact: the kernel does its effects. At the first step that only Lua can do
//! and that may raise an error or branch, it turns to capturing: the event is sent, and the rest
//! of the code only reads the memory and stacks that Lua may ask for.

// Reading functions.
mod analysis;
mod bytecode;
mod inspect;
mod opcode;

// What is known.
mod assumptions;
mod key;
mod path;
mod range;
mod value;
mod world;

// Following an action.
mod arithmetic;
mod calls;
mod compare;
mod escape;
mod flow;
mod for_loop;
mod interpret;
mod library;
mod lookup;
mod merge;
mod parameters;
mod protect;
mod step;
mod tables;
mod variables;

// Generating code.
mod codegen;
mod convert;
mod emit;
mod graph;
mod object;
mod plan;
mod text;
mod tidy;

pub(crate) use codegen::Codegen;
pub(crate) use emit::on_scratch;
pub(crate) use library::{exit, print, printf, stands_for};
pub(crate) use object::{Compiled, Object, Stop, WordOperands};
pub(crate) use plan::{Place, Placement, Plan, Reason, Request, commit, plan_all};
pub(crate) use value::{Kinds, Opaque, Value};
