//! Starts a command under the tracer, and watches a process.
