//! Global and static variables.
