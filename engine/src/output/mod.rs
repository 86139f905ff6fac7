//! What scripts print and save, and its formats.

pub(crate) mod difference;
mod escape;
mod flame;
mod json;
pub(crate) mod load;
pub(crate) mod metrics;
mod origin;
pub(crate) mod otlp;
mod pprof;
mod profile;
pub(crate) mod save;
mod sheet;
mod snapshot;
mod statistics;
mod text;
mod value;

use std::io::{self, Write};

pub(crate) use escape::line as printable;
pub(crate) use origin::{Origin, Subject};
pub(crate) use snapshot::Header;
pub use snapshot::{AggregationKind, Row, Snapshot};
pub use statistics::{Bucket, Statistics};
pub(crate) use statistics::{Scale, Summary};
pub(crate) use text::key as key_text;
pub use value::Value;

/// One thing that a script printed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// From `printf` or `io.write`: not always whole lines, and not always UTF-8.
    Text(Vec<u8>),
    /// The arguments of one `print`.
    Values(Vec<Value>),
    /// An aggregation's result, at the end of the run.
    Result(Snapshot),
}

impl Output {
    /// Writes it for people to read. Strings are written as they are, unless `terminal` is set:
    /// then control characters and invalid UTF-8 are escaped, so that they cannot steer it.
    pub fn render_text(&self, out: &mut dyn Write, terminal: bool) -> io::Result<()> {
        let text = text::output(self);
        if terminal {
            out.write_all(escape::lines(&text).as_bytes())
        } else {
            out.write_all(&text)
        }
    }

    /// Writes it as one line of JSON: `{"type": ..., "data": ...}`.
    pub fn render_json(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(json::output(self).as_bytes())
    }
}

/// Any value as the REPL shows it: strings quoted, tables opened, and safe for a terminal.
pub(crate) fn describe(value: &Value) -> String {
    let text = text::literal(value, 0);
    escape::lines(text.trim_end().as_bytes()).into_owned()
}
