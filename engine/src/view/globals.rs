//! Global and static variables, by name.

use super::Views;
use crate::compile::Builtin;

/// The variables that scripts have named.
#[derive(Default)]
pub(super) struct Globals {}

pub(crate) const BUILTINS: &[Builtin<Views>] = &[];
