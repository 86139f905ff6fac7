//! ELF files, held open.

/// An ELF file.
pub(crate) struct Binary;
