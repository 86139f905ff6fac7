//! The builtins that take stacks.
