//! The kernel's records of changes to address spaces.
