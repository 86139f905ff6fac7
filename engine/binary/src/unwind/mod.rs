//! Walks stacks in user space, and makes the rules by which the kernel walks them.

mod aarch64;
mod arch;
mod cfi;
mod crossing;
mod explore;
mod generated;
mod go;
mod infer;
mod managed;
mod ordinary;
mod request;
mod row;
mod rule;
mod tables;
#[cfg(test)]
mod tests;
mod thread;
mod thunks;
mod walk;
mod x86_64;

pub use arch::{Arch, Registers};
pub use managed::ManagedFrame;
pub use request::{Limit, Mode, WalkEnd};
pub use rule::Rule;
pub use tables::Tables;
pub use thread::{CodeKind, JitPlace, StoppedThread};
pub use walk::{CodeAddress, Role, Walk, walk};
