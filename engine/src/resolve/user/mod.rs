//! Resolves probes in programs and libraries.

pub(crate) mod roles;
