//! Generated code: its form, and its lowering to a BPF object.

mod ir;

pub use ir::*;
