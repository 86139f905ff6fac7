//! An embeddable Linux tracing engine, scripted in Lua.
//!
//! A [`Tracer`] holds one Lua state, the probes that its scripts declare, and at most one target.
//! It prints nothing, installs no signal handler and never exits; dropping it detaches everything.
//! Attaching a probe needs root, or the capabilities that [`kernel_report`] names.
//!
//! ```
//! use tracelua_engine::{Datum, Tracer};
//!
//! let mut tracer = Tracer::builder().command(["sh", "-c", "cd /; cd /"]).build()?;
//! tracer.load("visits", r#"
//!     visits = count()
//!     tracepoint("syscalls:sys_enter_chdir", function(path) visits:add(str(path)) end)
//! "#)?;
//! let summary = tracer.run()?;
//! assert!(summary.losses.is_empty());
//!
//! let visits = tracer.aggregation("visits")?.unwrap();
//! assert_eq!(visits.get(&[Datum::String(b"/"[..].into())]).unwrap().value, 2);
//! # Ok::<(), tracelua_engine::Error>(())
//! ```
//!
//! What scripts print arrives as typed values, and scripts can call the host:
//!
//! ```
//! use tracelua_engine::{Output, Tracer, Value};
//!
//! let (sender, printed) = std::sync::mpsc::channel();
//! let mut tracer = Tracer::builder().on_output(move |item| sender.send(item).unwrap()).build()?;
//! tracer.register_function("arity", |arguments| Ok(Value::Integer(arguments.len() as i64)))?;
//! tracer.load("example", "print(arity('a', 'b'))")?;
//! assert_eq!(printed.recv().unwrap(), Output::Values(vec![Value::Integer(2)]));
//! # Ok::<(), tracelua_engine::Error>(())
//! ```

#![deny(missing_docs)]

mod builtins;
mod captured;
mod captures;
mod datum;
mod declared;
mod duration;
mod encoding;
mod error;
mod event;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod guest;
mod handle;
mod hook;
mod host;
mod kallsyms;
mod language;
mod live_memory;
mod loss;
mod lua;
mod manual;
mod notice;
mod output;
mod probed;
mod resolve;
mod runtime;
mod space;
mod stack;
mod store;
#[cfg(test)]
#[path = "../binary/src/testing/mod.rs"]
mod testing;
mod tracer;
mod view;

use tracelua_binary::{budget, elf as binary, instructions, suggest, symbols, types, unwind};
use tracelua_compiler::{self as compile, doc};

pub use datum::Datum;
pub use declared::ProbeStats;
pub use duration::parse_duration;
pub use error::{Error, ErrorKind, Result};
pub use handle::Handle;
pub use language::FrameKind;
pub use loss::{Loss, LossKind};
pub use manual::{Tool, tools};
pub use notice::Notice;
pub use output::{AggregationKind, Bucket, Output, Row, Snapshot, Statistics, Value};
pub use stack::{Frame, Stack, StackReason};
pub use tracer::{Builder, Completion, Ending, Summary, Tracer, annotations, reference};

/// The names of the few [`tools`] that a misspelt name may have meant, the likeliest first.
pub fn similar_tools(name: &str) -> Vec<String> {
    suggest::nearest(name, tools().map(|tool| tool.name))
}

/// What this kernel and these privileges allow, and what to do about the rest, for people to read.
pub fn kernel_report() -> String {
    tracelua_probes::kernel_report()
}

/// Raises this process's soft limit on open files to the hard one. A tracer holds open every file
/// that its target maps, and several descriptors for each thread. A command that was built earlier
/// keeps the limit that it was given.
pub fn raise_descriptor_limit() {
    tracelua_probes::raise_descriptor_limit();
}
