//! Reads binaries: symbols, types, instructions and unwind rules. It needs no Lua and no kernel.
//!
//! This crate serves `tracelua-engine` alone, and its interface may change in any release.
//!
//! In rising order, the modules are `report`, `suggest`, `budget`, `http`, `elf`, `demangle`,
//! `instructions`, `types`, `symbols` and `unwind`.

pub mod budget;
mod demangle;
pub mod elf;
mod error;
#[cfg(test)]
mod fixture;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod http;
pub mod instructions;
pub mod report;
pub mod suggest;
pub mod symbols;
#[cfg(test)]
mod testing;
pub mod types;
pub mod unwind;

pub use error::{Error, Result};
