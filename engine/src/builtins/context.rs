//! Who caused the event, and when.

use super::Builtin;

pub(crate) const BUILTINS: &[Builtin] = &[];
