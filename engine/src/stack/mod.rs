//! Stacks as values.

/// An interned call stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stack;
