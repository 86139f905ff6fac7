//! Typed views of memory.
