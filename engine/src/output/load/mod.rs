//! Reads saved results, ours or another tool's: pprof profiles, folded stacks and JSON.

mod folded;
mod json;
mod pprof;
mod rows;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::Snapshot;
use crate::encoding;
use crate::error::{Error, ErrorKind, Result};
pub(crate) use rows::Meter;
use rows::Rows;

const MAX_FILE_SIZE: u64 = 1 << 30;
const MAX_UNZIPPED_SIZE: u64 = 256 << 20;
/// Of one line of folded stacks, one row of JSON or one message of a pprof profile.
const MAX_RECORD_SIZE: usize = 16 << 20;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// A result, and what else its file says.
pub(crate) struct Loaded {
    pub snapshot: Snapshot,
    pub format: &'static str,
    /// Of all the results that the file holds.
    pub titles: Vec<String>,
    /// How many reports were added up.
    pub reports: usize,
    /// A whole pprof profile, gzipped. It may hold more than rows can.
    pub pprof: Option<Vec<u8>>,
}

impl Loaded {
    fn new(snapshot: Snapshot, format: &'static str, titles: Vec<String>) -> Self {
        Self {
            snapshot,
            format,
            titles,
            reports: 1,
            pprof: None,
        }
    }
}

/// Reads the result with this title, or else the file's main one.
pub(crate) fn file(path: &Path, title: Option<&str>, meter: Meter) -> Result<Loaded> {
    let mut load = || {
        let file = File::open(path).map_err(Error::file)?;
        if file.metadata().is_ok_and(|it| it.len() > MAX_FILE_SIZE) {
            return Err(too_large("it", MAX_FILE_SIZE));
        }
        let bytes = read_at_most(file, MAX_FILE_SIZE, "it", Error::file)?;
        // An empty result gives an empty file only as folded stacks.
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        if bytes.is_empty() && ["gz", "pb", "pprof", "json"].iter().any(|it| ending == *it) {
            return Err(Error::file("it is empty"));
        }
        parse(bytes, title, meter)
    };
    load().map_err(|error| within(format!("cannot read {}", path.display()), &error))
}

fn parse(saved: Vec<u8>, title: Option<&str>, meter: Meter) -> Result<Loaded> {
    let (contents, zipped) = match saved.starts_with(GZIP_MAGIC) {
        true => (unzip(&saved)?, Some(saved)),
        false => (saved, None),
    };
    let mut rows = Rows::new(meter);
    rows.tell_meter(contents.len())?;
    let text = encoding::decode(&contents);
    if text.starts_with(b"PERFILE2") {
        Err(Error::file(
            "it is perf's own format: fold it with perf script | stackcollapse-perf.pl",
        ))
    } else if is_json(&text) {
        json::parse(&text, title, rows)
    } else if is_binary(&text) {
        let loaded = pprof::parse(&contents, title, rows)?;
        let pprof = Some(zipped.map_or_else(|| zip(&contents), Ok)?);
        Ok(Loaded { pprof, ..loaded })
    } else {
        folded::parse(&text, title, rows)
    }
}

/// A folded stack may start with a brace too, as PHP's `{main}` does.
fn is_json(text: &[u8]) -> bool {
    let mut marks = text.iter().filter(|it| !it.is_ascii_whitespace());
    matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), Some(b'"' | b'}') | None) | (Some(b'['), Some(b'{' | b'"'))
    )
}

/// Whichever field a profile starts with, small numbers soon follow.
fn is_binary(contents: &[u8]) -> bool {
    contents.iter().take(64).any(|&byte| byte < b'\t')
}

fn unzip(zipped: &[u8]) -> Result<Vec<u8>> {
    let damaged = |error| Error::file(format!("its gzip data is damaged or cut short: {error}"));
    let reader = MultiGzDecoder::new(zipped);
    read_at_most(reader, MAX_UNZIPPED_SIZE, "unzipped, it", damaged)
}

fn zip(contents: &[u8]) -> Result<Vec<u8>> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let written = gzip.write_all(contents);
    written.and_then(|()| gzip.finish()).map_err(Error::file)
}

fn read_at_most(
    reader: impl Read,
    limit: u64,
    subject: &str,
    failure: impl FnOnce(std::io::Error) -> Error,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (reader.take(limit + 1).read_to_end(&mut bytes)).map_err(failure)?;
    match bytes.len() as u64 > limit {
        true => Err(too_large(subject, limit)),
        false => Ok(bytes),
    }
}

fn too_large(subject: &str, limit: u64) -> Error {
    let text = format!("{subject} passes the limit of {} MiB", limit >> 20);
    Error::new(ErrorKind::Limit, text)
}

fn check_record_size(size: usize) -> Result<()> {
    match size > MAX_RECORD_SIZE {
        true => Err(too_large("one record", MAX_RECORD_SIZE as u64)),
        false => Ok(()),
    }
}

/// Says where an error arose.
fn within(place: impl Display, error: &Error) -> Error {
    Error::new(error.kind(), format!("{place}: {error}"))
}

/// The index of the title that was asked for, or else `default`.
fn choose(titles: &[String], wanted: Option<&str>, default: usize) -> Result<usize> {
    let Some(wanted) = wanted else {
        return Ok(default);
    };
    let missing = || Error::file(format!("it has no '{wanted}', only {}", titles.join(", ")));
    (titles.iter().position(|it| it == wanted)).ok_or_else(missing)
}

#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(bytes: &[u8]) {
    if let Ok(Loaded { snapshot, .. }) = parse(bytes.into(), None, &mut |_| true) {
        drop((snapshot.to_string(), super::json::snapshot(&snapshot)));
        drop((
            super::flame::graph(&snapshot),
            super::pprof::encode(&snapshot),
        ));
        drop(super::sheet::encode(&snapshot));
        drop(super::difference::graph(&snapshot, &snapshot, "", false));
    }
}
