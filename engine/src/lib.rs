//! An embeddable Linux tracing engine, scripted in Lua.

mod binary;
mod builtins;
mod compile;
mod datum;
mod doc;
mod error;
mod event;
mod guest;
mod hook;
mod host;
mod notice;
mod output;
mod resolve;
mod space;
mod stack;
mod store;
mod symbols;
mod types;
mod unwind;

pub use datum::Datum;
pub use error::{Error, ErrorKind, Result};
pub use notice::Notice;
pub use output::{AggregationKind, Bucket, Output, Row, Snapshot, Statistics, Value};
pub use stack::{Frame, Stack};
