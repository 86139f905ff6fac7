//! The functions that an action calls.

pub(crate) mod stacks;
pub(crate) mod view;
