//! Samples a virtual machine from outside.
