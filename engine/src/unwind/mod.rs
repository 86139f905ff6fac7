//! Walks stacks.
