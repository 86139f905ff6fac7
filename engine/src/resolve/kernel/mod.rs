//! Resolves probes in the kernel.
