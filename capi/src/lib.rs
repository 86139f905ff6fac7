//! The C interface to the tracelua engine.
