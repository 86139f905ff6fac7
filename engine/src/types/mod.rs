//! Types from BTF, DWARF and C prototypes.

/// A type from any source.
#[derive(Clone, Debug)]
pub(crate) struct Type;

/// Where the name of a type is looked up.
#[derive(Clone, Debug)]
pub(crate) struct Scope;
