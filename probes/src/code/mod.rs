//! Generated code: its form, and its lowering to a BPF object.

mod assembler;
mod btf;
mod ir;
pub(crate) mod kernel_types;
mod link;
mod lower;

pub use ir::*;
pub(crate) use link::{Linker, parse_types};
