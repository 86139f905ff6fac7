//! Turns probe specs into hooks.

pub(crate) mod kernel;
pub(crate) mod user;
pub(crate) mod variable;
pub(crate) mod watched;
