//! Whether a process belongs to the target.

use super::Builtin;

pub(crate) const BUILTINS: &[Builtin] = &[];
