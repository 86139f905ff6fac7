//! Output for people to read.

use std::fmt::Write;

use super::{Bucket, Output, Row, Snapshot, Statistics, Value, escape};
use crate::{Datum, Stack};

const BAR_WIDTH: u128 = 40;
/// A table that would pass this column is printed one entry a line.
const LINE_WIDTH: usize = 80;
/// One long key does not push every other row's next key beyond this.
const KEY_WIDTH: usize = 40;

pub(super) fn output(output: &Output) -> Vec<u8> {
    match output {
        Output::Text(text) => text.clone(),
        Output::Values(values) => printed(values),
        Output::Result(result) => format!("\n{}", snapshot(result)).into_bytes(),
    }
}

/// Values are parted by tabs, as in Lua, but stacks and aggregations get lines of their own.
fn printed(values: &[Value]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut line_is_open = false;
    for value in values {
        let is_block = matches!(value, Value::Stack(_) | Value::Aggregation(_));
        if line_is_open {
            text.push(if is_block { b'\n' } else { b'\t' });
        }
        match value {
            Value::String(bytes) => text.extend(bytes),
            _ => text.extend(literal(value, 0).bytes()),
        }
        line_is_open = !is_block;
    }
    // A blank line after a stack parts it from the next.
    if !matches!(values.last(), Some(Value::Aggregation(_))) {
        text.push(b'\n');
    }
    text
}

/// A value as Lua source would spell it, where it can. A block ends in a newline.
pub(super) fn literal(value: &Value, indent: usize) -> String {
    match value {
        Value::Nil => "nil".into(),
        Value::Boolean(value) => value.to_string(),
        Value::Integer(value) => value.to_string(),
        Value::Float(value) => float(*value),
        Value::String(bytes) => escape::quoted(bytes),
        Value::Other(text) => text.clone(),
        Value::Stack(value) => stack(value),
        Value::Aggregation(value) => snapshot(value),
        Value::List(values) => braced(values.iter().map(|value| nested(value, indent)), indent),
        Value::Table(entries) => {
            let entry = |(key, value): &(Value, Value)| match key {
                Value::String(name) if is_name(name) => {
                    format!("{} = {}", escape::line(name), nested(value, indent))
                }
                _ => format!("[{}] = {}", nested(key, indent), nested(value, indent)),
            };
            braced(entries.iter().map(entry), indent)
        }
    }
}

fn nested(value: &Value, indent: usize) -> String {
    match value {
        Value::Stack(stack) => format!("<stack {}>", escape::line(stack.folded().as_bytes())),
        Value::Aggregation(value) => {
            let name = escape::line(value.name().as_bytes());
            format!("<{name}, {} rows>", value.rows.len())
        }
        _ => literal(value, indent + 2),
    }
}

fn braced(entries: impl Iterator<Item = String>, indent: usize) -> String {
    let entries: Vec<String> = entries.collect();
    let line = entries.join(", ");
    if indent + line.len() + 2 <= LINE_WIDTH && !line.contains('\n') {
        return format!("{{{line}}}");
    }
    let margin = " ".repeat(indent);
    let lines = entries.join(&format!(",\n{margin}  "));
    format!("{{\n{margin}  {lines},\n{margin}}}")
}

fn is_name(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|first| !first.is_ascii_digit())
        && bytes
            .iter()
            .all(|&c| c.is_ascii_alphanumeric() || c == b'_')
}

/// Lua's `%.14g`, with `.0` on what would look like an integer.
fn float(value: f64) -> String {
    let scientific = format!("{value:.13e}");
    let parts = scientific.split_once('e');
    let Some((digits, Ok(exponent))) = parts.map(|(a, b)| (a, b.parse::<i32>())) else {
        let sign = if value.is_sign_negative() { "-" } else { "" };
        return format!("{sign}{}", if value.is_nan() { "nan" } else { "inf" });
    };
    if !(-4..14).contains(&exponent) {
        let digits = digits.trim_end_matches('0').trim_end_matches('.');
        return format!("{digits}e{exponent:+03}");
    }
    let fixed = format!("{value:.*}", (13 - exponent) as usize);
    match fixed
        .split_once('.')
        .map(|(a, b)| (a, b.trim_end_matches('0')))
    {
        Some((whole, "")) => format!("{whole}.0"),
        Some((whole, fraction)) => format!("{whole}.{fraction}"),
        None => format!("{fixed}.0"),
    }
}

fn stack(stack: &Stack) -> String {
    let lines = stack.to_string();
    escape::lines(lines.as_bytes()).into_owned() + "\n"
}

/// A key on one line.
pub(crate) fn key(key: &Datum) -> String {
    match key {
        Datum::Nil => "nil".into(),
        Datum::Boolean(value) => value.to_string(),
        Datum::Integer(value) => value.to_string(),
        Datum::String(bytes) => escape::line(bytes).into_owned(),
        Datum::Stack(stack) => escape::line(stack.folded().as_bytes()).into_owned(),
        Datum::Tuple(parts) => format!(
            "({})",
            Vec::from_iter(parts.iter().map(self::key)).join(", ")
        ),
    }
}

fn plain_keys(row: &Row) -> Vec<String> {
    row.plain_keys().map(|(_, plain)| key(plain)).collect()
}

/// Innermost first. Beside another stack, an empty one is left out.
fn push_stacks(text: &mut String, row: &Row) {
    let mut stacks = row.stacks();
    if stacks.iter().any(|it| !it.frames().is_empty()) {
        stacks.retain(|it| !it.frames().is_empty() || !it.is_complete());
    }
    for value in stacks.iter().rev() {
        text.extend(stack(value).lines().map(|line| format!("  {line}\n")));
    }
}

pub(super) fn snapshot(snapshot: &Snapshot) -> String {
    let mut text = escape::line(snapshot.name().as_bytes()).into_owned();
    if let Some(unit) = snapshot.unit() {
        let _ = write!(text, " ({})", escape::line(unit.as_bytes()));
    }
    match snapshot.rows() {
        [] => text += ": empty\n",
        [row] if row.keys.is_empty() && row.statistics.is_none() => {
            let _ = writeln!(text, ": {}", row.value);
        }
        rows if rows[0].statistics.is_some() => push_statistics(&mut text, rows),
        rows => push_table(&mut text, rows),
    }
    if snapshot.dropped > 0 {
        let dropped = snapshot.dropped;
        let _ = writeln!(text, "  ({dropped} updates did not fit: raise max_keys)");
    }
    text
}

fn push_table(text: &mut String, rows: &[Row]) {
    let cells: Vec<_> = rows.iter().map(plain_keys).collect();
    let mut widths = Vec::new();
    for row in &cells {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, KEY_WIDTH);
        }
    }
    let value_width = rows.iter().map(|row| row.value.to_string().len()).max();
    let value_width = value_width.unwrap_or(0);

    *text += ":\n";
    for (row, cells) in rows.iter().zip(&cells) {
        let _ = write!(text, "  {:value_width$}", row.value);
        for (i, cell) in cells.iter().enumerate() {
            let width = if i + 1 < cells.len() { widths[i] } else { 0 };
            let _ = write!(text, "  {cell:width$}");
        }
        text.push('\n');
        push_stacks(text, row);
    }
}

fn push_statistics(text: &mut String, rows: &[Row]) {
    *text += ":\n";
    for row in rows {
        let Some(statistics) = &row.statistics else {
            continue;
        };
        let keys = plain_keys(row).join("  ");
        let figures = statistics.figures().into_iter();
        let figures: Vec<_> = figures.map(|(name, n)| format!("{name} {n}")).collect();
        let gap = if keys.is_empty() { "" } else { ": " };
        let _ = writeln!(text, "  {keys}{gap}{}", figures.join(", "));
        push_stacks(text, row);
        push_bars(text, statistics);
    }
}

fn push_bars(text: &mut String, statistics: &Statistics) {
    let buckets = statistics.buckets();
    let ranges: Vec<String> = buckets.iter().map(range).collect();
    let range_width = ranges.iter().map(String::len).max().unwrap_or(0);
    let tallest = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1);
    let count_width = tallest.to_string().len();
    for (Bucket { count, .. }, range) in buckets.iter().zip(ranges) {
        let bar = "#".repeat((u128::from(*count) * BAR_WIDTH).div_ceil(tallest.into()) as usize);
        let _ = writeln!(
            text,
            "    {range:>range_width$}  {count:count_width$} |{bar}"
        );
    }
}

fn range(bucket: &Bucket) -> String {
    match (bucket.low, bucket.high) {
        (low, high) if low == high => low.to_string(),
        (i64::MIN, high) => format!("<= {high}"),
        (low, i64::MAX) => format!(">= {low}"),
        (low, high) => format!("{low} .. {high}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_print_as_lua_prints_them() {
        let lua = mlua::Lua::new();
        let tostring: mlua::Function = lua.globals().get("tostring").unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let edges = [
            0.0,
            -0.0,
            3.0,
            0.1,
            1e13,
            1e14,
            1e15,
            1e-4,
            1e-5,
            f64::INFINITY,
        ];
        let any = (0..5000).map(|i| match i % 2 {
            0 => f64::from_bits(random.u64(..)),
            _ => random.f64() * 10f64.powi(random.i32(-6..17)),
        });
        for value in edges.into_iter().chain(any) {
            assert_eq!(float(value), tostring.call::<String>(value).unwrap());
        }
    }
}
