//! Types from BTF, DWARF and C declarations, and where a function's parameters are.

mod btf;
mod declaration;
pub mod dwarf;
mod function;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod languages;
mod libc;
mod model;
mod scope;
pub mod signature;
mod spelling;
#[cfg(test)]
mod tests;

pub use btf::{kernel_scope, module_scope};
pub use declaration::{Declarations, Declared};
pub use function::{Function, Local, Locals, Parameter};
pub use languages::Variants;
pub use model::{Member, Prototype, Shape, Type};
pub use scope::TypeScope;
