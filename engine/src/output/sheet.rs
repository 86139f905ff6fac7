//! CSV: a column for each key, then the value or the statistics.

use std::io;

use super::{Row, Snapshot, text};
use crate::Datum;

pub(super) fn encode(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let key_count = snapshot.key_count();
    let mut heading: Vec<_> = (0..key_count).map(|i| snapshot.label(i)).collect();
    let first = snapshot.rows().first().map_or(vec![("value", 0)], figures);
    heading.extend(first.iter().map(|(name, _)| name.to_string()));

    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(heading)?;
    for row in snapshot.rows() {
        let keys = (0..key_count).map(|i| row.keys.get(i).map(cell).unwrap_or_default());
        writer.write_record(keys.chain(figures(row).iter().map(|(_, n)| n.to_string())))?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

fn figures(row: &Row) -> Vec<(&'static str, i64)> {
    let statistics = row.statistics.as_ref();
    statistics.map_or(vec![("value", row.value)], |it| it.figures())
}

fn cell(key: &Datum) -> String {
    let text = text::key(key);
    match key {
        Datum::Nil => String::new(),
        Datum::Integer(_) => text,
        // A spreadsheet would run it as a formula.
        _ if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        _ => text,
    }
}
