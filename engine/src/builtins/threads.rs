//! The target's threads as they are now.

use super::Builtin;
use super::stacks::StackState;

pub(crate) const BUILTINS: &[Builtin<StackState>] = &[];
