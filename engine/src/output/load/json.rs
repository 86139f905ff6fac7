//! Aggregations in JSON: a `.json` file, or the lines that `-f json` prints.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::{Loaded, Rows, check_record_size, choose, within};
use crate::error::{Error, Result};
use crate::language::FrameKind;
use crate::output::{AggregationKind as Kind, Bucket, Header, Row, Statistics, Summary};
use crate::stack::{Facts, Frame};
use crate::{Datum, Stack};

const KINDS: [Kind; 9] = [
    Kind::Count,
    Kind::Sum,
    Kind::Min,
    Kind::Max,
    Kind::Avg,
    Kind::Stats,
    Kind::Hist,
    Kind::LinearHist,
    Kind::Largest,
];
const FRAME_KINDS: [FrameKind; 5] = [
    FrameKind::Native,
    FrameKind::Kernel,
    FrameKind::Jit,
    FrameKind::Python,
    FrameKind::Java,
];
const MAX_TUPLE_PARTS: usize = 16;

/// An object whose fields are left as text, so that only one row at a time is a tree in memory.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// One aggregation in the file.
struct Report<'a> {
    header: Header,
    dropped: u64,
    rows: &'a RawValue,
}

impl Report<'_> {
    fn title(&self) -> &str {
        let Header { title, kind, .. } = &self.header;
        title.as_deref().unwrap_or(kind.name())
    }
}

pub(super) fn parse(text: &[u8], title: Option<&str>, mut rows: Rows) -> Result<Loaded> {
    let at = |part: &RawValue, error: Error| within(position(text, part), &error);
    let mut reports = Vec::new();
    for item in Deserializer::from_slice(text).into_iter::<&RawValue>() {
        let item = item.map_err(|error| Error::file(format!("its JSON is damaged: {error}")))?;
        // `jq --slurp` makes one list of the lines.
        for item in serde_json::from_str(item.get()).unwrap_or_else(|_| vec![item]) {
            reports.extend(report(item).map_err(|error| at(item, error))?);
            rows.charge(size_of::<Report>())?;
        }
    }
    let mut titles: Vec<String> = reports.iter().map(|it| it.title().into()).collect();
    let mut seen = rustc_hash::FxHashSet::default();
    titles.retain(|it| seen.insert(it.clone()));
    if titles.is_empty() {
        return Err(Error::file(
            "it is JSON, but holds no aggregation that tracelua saved or printed",
        ));
    }
    let chosen = &titles[choose(&titles, title, 0)?];
    reports.retain(|it| it.title() == chosen);
    let header = reports[0].header.clone();
    let adds_up = |it: &Report| {
        matches!(header.kind, Kind::Count | Kind::Sum)
            && (it.header.kind, &it.header.unit) == (header.kind, &header.unit)
    };
    if let Some(odd) = reports[1..].iter().find(|it| !adds_up(it)) {
        let cause = format!("another '{chosen}', which cannot be added to the first; keep one");
        return Err(at(odd.rows, Error::file(cause)));
    }

    for report in &reports {
        let texts: Vec<&RawValue> = serde_json::from_str(report.rows.get())
            .map_err(|_| at(report.rows, Error::file("'rows' must be a list")))?;
        for text in texts {
            let added = row(text, header.kind, &mut rows).and_then(|row| match reports.len() {
                1 => rows.push(row),
                _ => rows.add(row.keys, row.value),
            });
            added.map_err(|error| at(text, error))?;
        }
    }
    // An empty report names no keys.
    let labels = reports.iter().map(|it| &it.header.labels);
    let labels = labels
        .max_by_key(|it| it.len())
        .cloned()
        .unwrap_or_default();
    let mut snapshot = rows.into_snapshot(Header { labels, ..header });
    snapshot.dropped = (reports.iter().map(|it| it.dropped)).fold(0, u64::saturating_add);
    Ok(Loaded {
        reports: reports.len(),
        ..Loaded::new(snapshot, "json", titles)
    })
}

/// Where a part of the text starts.
fn position(text: &[u8], part: &RawValue) -> String {
    let before = &text[..part.get().as_ptr().addr() - text.as_ptr().addr()];
    let line = memchr::memchr_iter(b'\n', before).count() + 1;
    let line_start = memchr::memrchr(b'\n', before).map_or(0, |end| end + 1);
    format!("line {line}, column {}", before.len() - line_start + 1)
}

fn tree(text: &RawValue) -> Result<Value> {
    check_record_size(text.get().len())?;
    serde_json::from_str(text.get()).map_err(Error::file)
}

/// `None` for any other output.
fn report(item: &RawValue) -> Result<Option<Report<'_>>> {
    let Ok(mut object) = serde_json::from_str::<Object>(item.get()) else {
        return Ok(None);
    };
    match (object.get("type"), object.get("data")) {
        (Some(kind), Some(data)) if kind.get() == r#""aggregation""# => {
            let wrong = |_| Error::file("'data' must be an object");
            object = serde_json::from_str(data.get()).map_err(wrong)?;
        }
        _ if object.contains_key("rows") => {}
        _ => return Ok(None),
    }
    let rows = object.remove("rows");
    let rows = rows.ok_or_else(|| Error::file("'rows' is missing"))?;
    let fields = object
        .into_iter()
        .map(|(name, text)| Ok((name, tree(text)?)));
    let fields = Value::Object(fields.collect::<Result<_>>()?);
    let kind = |it: &Value| KINDS.into_iter().find(|kind| it == kind.name());
    let texts = |it: &Value| it.as_array()?.iter().map(string).collect();
    Ok(Some(Report {
        header: Header {
            kind: required(&fields, "kind", "a kind of aggregation", kind)?,
            title: optional(&fields, "title", "a string", string)?,
            unit: optional(&fields, "unit", "a string", string)?,
            labels: optional(&fields, "labels", "a list of strings", texts)?.unwrap_or_default(),
        },
        dropped: optional(&fields, "dropped", "a count", count)?.unwrap_or(0),
        rows,
    }))
}

fn string(value: &Value) -> Option<String> {
    value.as_str().map(String::from)
}

/// Some programs write `5.0` for 5. Beyond 53 bits, that may not be the number that they read.
fn whole(value: &Value) -> Option<i64> {
    let is_exact = |it: &f64| it.fract() == 0.0 && it.abs() < (1u64 << 53) as f64;
    (value.as_i64()).or_else(|| Some(value.as_f64().filter(is_exact)? as i64))
}

fn count(value: &Value) -> Option<u64> {
    whole(value)?.try_into().ok()
}

fn optional<'a, T>(
    object: &'a Value,
    name: &str,
    expected: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    let wrong = || Error::file(format!("'{name}' must be {expected}"));
    let value = object.get(name).filter(|it| !it.is_null());
    value.map(|it| read(it).ok_or_else(wrong)).transpose()
}

fn required<'a, T>(
    object: &'a Value,
    name: &str,
    expected: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T> {
    let missing = || Error::file(format!("'{name}' is missing"));
    optional(object, name, expected, read)?.ok_or_else(missing)
}

fn integer(object: &Value, name: &str) -> Result<i64> {
    required(object, name, "an integer of 64 bits", whole)
}

fn row(text: &RawValue, kind: Kind, rows: &mut Rows) -> Result<Row> {
    let row = tree(text)?;
    let keys = required(&row, "keys", "a list", Value::as_array)?;
    let keys = (keys.iter().map(|it| key(it, rows))).collect::<Result<_>>()?;
    let (value, statistics) = match kind {
        Kind::Stats | Kind::Hist | Kind::LinearHist => {
            let figures = required(&row, "value", "an object", |it| {
                it.is_object().then_some(it)
            })?;
            let statistics = statistics(figures)?;
            (statistics.count() as i64, Some(Box::new(statistics)))
        }
        _ => (integer(&row, "value")?, None),
    };
    Ok(Row {
        keys,
        value,
        statistics,
    })
}

fn key(value: &Value, rows: &mut Rows) -> Result<Datum> {
    let wrong = |what| Error::file(format!("a key cannot be {what}"));
    Ok(match value {
        Value::Null => Datum::Nil,
        Value::Bool(value) => Datum::Boolean(*value),
        Value::Number(number) => {
            Datum::Integer(whole(value).ok_or_else(|| wrong(number.to_string()))?)
        }
        Value::String(text) => Datum::String(text.as_bytes().into()),
        Value::Object(_) => Datum::Stack(stack(value, rows)?),
        Value::Array(parts)
            if parts.len() > MAX_TUPLE_PARTS || parts.iter().any(Value::is_array) =>
        {
            return Err(wrong(format!(
                "a list of lists, or of over {MAX_TUPLE_PARTS} parts"
            )));
        }
        Value::Array(parts) => {
            Datum::Tuple((parts.iter().map(|it| key(it, rows))).collect::<Result<_>>()?)
        }
    })
}

fn stack(stack: &Value, rows: &mut Rows) -> Result<Stack> {
    let frames = required(stack, "frames", "a list", Value::as_array)?.iter();
    let frames = frames.map(|it| Ok(rows.stacks.frame(facts(it)?)));
    let frames: Vec<Frame> = frames.collect::<Result<_>>()?;
    let is_complete = required(stack, "complete", "true or false", Value::as_bool)?;
    let reason = match is_complete {
        true => None,
        false => Some(required(stack, "reason", "a string", Value::as_str)?),
    };
    Ok(rows.stacks.stack(&frames, reason))
}

fn facts(frame: &Value) -> Result<Facts> {
    let flag = |name| {
        Ok::<_, Error>(optional(frame, name, "true or false", Value::as_bool)? == Some(true))
    };
    let name = required(frame, "name", "a string", string)?;
    let module = optional(frame, "module", "a string", Value::as_str)?.unwrap_or_default();
    let address = optional(frame, "address", "an integer of 64 bits", whole)?.unwrap_or(0);
    let kind = |it: &Value| FRAME_KINDS.into_iter().find(|kind| it == kind.name());
    // The first release wrote no kinds.
    let kind = optional(frame, "kind", "a kind of frame", kind)?;
    let kind = kind.unwrap_or_else(|| super::pprof::kind_of(module, address as u64));
    // An offset that is unknown is written as 0.
    let is_entry = address != 0 && !name.contains("+0x") && !name.starts_with('[');
    let offset = optional(frame, "offset", "a count", count)?;
    Ok(Facts {
        name,
        offset: offset.filter(|&it| it != 0 || is_entry),
        address: address as u64,
        module: module.into(),
        file: optional(frame, "file", "a string", string)?,
        line: optional(frame, "line", "a line number", |it| {
            whole(it)?.try_into().ok()
        })?,
        inlined: flag("inlined")?,
        tail_call: flag("tail_call")?,
        approximate: flag("approximate")?,
        kind,
        place: None,
    })
}

fn statistics(figures: &Value) -> Result<Statistics> {
    let count_of = |object| required(object, "count", "a count", count);
    let total = Summary {
        count: count_of(figures)?,
        sum: integer(figures, "sum")?,
        min: integer(figures, "min")?,
        max: integer(figures, "max")?,
    };
    let mut percentiles = Vec::new();
    for (name, percent) in [("p50", 50.0), ("p90", 90.0), ("p99", 99.0)] {
        let value = optional(figures, name, "an integer of 64 bits", whole)?;
        percentiles.extend(value.map(|it| (percent, it)));
    }
    let mut buckets = Vec::new();
    for bucket in optional(figures, "buckets", "a list", Value::as_array)?
        .into_iter()
        .flatten()
    {
        buckets.push(Bucket {
            low: integer(bucket, "low")?,
            high: integer(bucket, "high")?,
            count: count_of(bucket)?,
        });
    }
    let in_buckets: u128 = buckets.iter().map(|it| u128::from(it.count)).sum();
    if !buckets.is_empty() && (in_buckets == 0 || in_buckets != total.count.into()) {
        let cause = format!(
            "'count' is {}, and the buckets hold {in_buckets}",
            total.count
        );
        return Err(Error::file(cause));
    }
    Ok(Statistics::saved(total, percentiles, buckets))
}
