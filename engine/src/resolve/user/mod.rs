//! Resolves probes in programs and libraries.
