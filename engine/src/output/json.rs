//! Output for programs to read. It is spelt here, not by a library, to keep fields in order and
//! to escape the characters that JSON allows but that would steer a terminal.

use std::fmt::Write;

use super::{Bucket, Output, Row, Snapshot, Statistics, Value, escape, text};
use crate::{Datum, Stack};

const NULL: &str = "null";

pub(super) fn output(output: &Output) -> String {
    let (kind, data) = match output {
        Output::Text(text) => ("text", string(text)),
        Output::Result(result) => ("aggregation", snapshot(result)),
        Output::Values(values) => match values.as_slice() {
            [Value::Aggregation(one)] => ("aggregation", snapshot(one)),
            [Value::Stack(one)] => ("stack", stack(one)),
            [one @ Value::Table(_)] => ("record", value(one)),
            _ => ("values", array(values.iter().map(value))),
        },
    };
    object([("type", string(kind)), ("data", data)]) + "\n"
}

fn string(bytes: impl AsRef<[u8]>) -> String {
    let mut json = String::from('"');
    for c in escape::utf8(bytes.as_ref()).chars() {
        match c {
            '"' | '\\' => json.extend(['\\', c]),
            '\n' => json.push_str("\\n"),
            '\t' => json.push_str("\\t"),
            _ if escape::is_unprintable(c) => {
                let _ = write!(json, "\\u{:04x}", u32::from(c));
            }
            _ => json.push(c),
        }
    }
    json + "\""
}

fn optional(text: Option<&str>) -> String {
    text.map_or(NULL.into(), string)
}

fn array(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn object<K: AsRef<[u8]>>(fields: impl IntoIterator<Item = (K, String)>) -> String {
    let field = |(name, value): (K, String)| string(name) + ":" + &value;
    let fields: Vec<_> = fields.into_iter().map(field).collect();
    format!("{{{}}}", fields.join(","))
}

pub(super) fn value(from: &Value) -> String {
    match from {
        Value::Boolean(value) => value.to_string(),
        Value::Integer(value) => value.to_string(),
        Value::Float(value) if value.is_finite() => format!("{value:?}"),
        Value::Nil | Value::Float(_) => NULL.into(),
        Value::String(bytes) => string(bytes),
        Value::Other(text) => string(text),
        Value::Stack(value) => stack(value),
        Value::Aggregation(value) => snapshot(value),
        Value::List(values) => array(values.iter().map(value)),
        Value::Table(entries) => object(entries.iter().map(|(k, v)| (name(k), value(v)))),
    }
}

fn name(key: &Value) -> Vec<u8> {
    match key {
        Value::String(bytes) => bytes.clone(),
        Value::Stack(stack) => stack.folded().into(),
        _ => text::literal(key, 0).into(),
    }
}

fn stack(stack: &Stack) -> String {
    let frames = stack.frames().iter().map(|frame| {
        object([
            ("name", string(frame.name())),
            ("offset", frame.offset().to_string()),
            ("address", (frame.address() as i64).to_string()),
            ("module", string(frame.module())),
            ("file", optional(frame.file())),
            ("line", frame.line().map_or(NULL.into(), |n| n.to_string())),
            ("inlined", frame.is_inlined().to_string()),
            ("tail_call", frame.is_tail_call().to_string()),
            ("kind", string(frame.kind().name())),
            ("approximate", frame.is_approximate().to_string()),
        ])
    });
    object([
        ("frames", array(frames)),
        ("complete", stack.is_complete().to_string()),
        ("reason", optional(stack.reason())),
    ])
}

fn key(key: &Datum) -> String {
    match key {
        Datum::Nil => NULL.into(),
        Datum::Boolean(value) => value.to_string(),
        Datum::Integer(value) => value.to_string(),
        Datum::String(bytes) => string(bytes),
        Datum::Stack(value) => stack(value),
        Datum::Tuple(parts) => array(parts.iter().map(self::key)),
    }
}

pub(super) fn snapshot(snapshot: &Snapshot) -> String {
    let labels = (0..snapshot.key_count()).map(|i| string(snapshot.label(i)));
    object([
        ("kind", string(snapshot.kind().name())),
        ("title", optional(snapshot.title())),
        ("unit", optional(snapshot.unit())),
        ("labels", array(labels)),
        ("dropped", snapshot.dropped.to_string()),
        ("rows", array(snapshot.rows.iter().map(row))),
    ])
}

fn row(row: &Row) -> String {
    let value = row.statistics.as_deref();
    let value = value.map_or_else(|| row.value.to_string(), statistics);
    object([("keys", array(row.keys.iter().map(key))), ("value", value)])
}

fn statistics(statistics: &Statistics) -> String {
    let figures = statistics.figures().into_iter();
    let mut fields: Vec<_> = figures.map(|(name, n)| (name, n.to_string())).collect();
    let buckets = statistics.buckets();
    if !buckets.is_empty() {
        fields.push(("buckets", array(buckets.iter().map(bucket))));
    }
    object(fields)
}

fn bucket(bucket: &Bucket) -> String {
    object([
        ("low", bucket.low.to_string()),
        ("high", bucket.high.to_string()),
        ("count", bucket.count.to_string()),
    ])
}
