//! Folded stacks: `outer;inner COUNT` on each line.

use rustc_hash::FxHashMap;

use super::{Loaded, Rows, check_record_size, choose, within};
use crate::error::{Error, Result};
use crate::output::{AggregationKind, Header, escape};
use crate::stack::{Facts, Frame};

/// The format does not say what it counts.
const TITLE: &str = "samples";
/// How many characters of a line an error quotes.
const QUOTED: usize = 40;

pub(super) fn parse(text: &[u8], title: Option<&str>, mut rows: Rows) -> Result<Loaded> {
    let titles = vec![TITLE.to_owned()];
    choose(&titles, title, 0)?;
    let mut frames = FxHashMap::default();
    let mut all_have_two_counts = None;
    for (number, line) in (1u64..).zip(lines(text)) {
        if line.trim_ascii().is_empty() || line.starts_with(b"# ") {
            continue;
        }
        let mut add = || {
            check_record_size(line.len())?;
            let (path, count) = split_count(line)?;
            *all_have_two_counts.get_or_insert(true) &= ends_in_number(path);
            let names = path
                .rsplit(|&byte| byte == b';')
                .filter(|_| !path.is_empty());
            let mut stack = Vec::new();
            for name in names {
                stack.push(frame(name, &mut frames, &mut rows)?);
            }
            let keys = rows.stack_keys(&stack);
            rows.add(keys, count)
        };
        add().map_err(|error| within(format!("line {number}"), &error))?;
    }
    if all_have_two_counts == Some(true) {
        return Err(Error::file(
            "each line has two counts, so it is a comparison already: give the two originals",
        ));
    }
    let header = Header {
        kind: AggregationKind::Count,
        title: Some(TITLE.into()),
        unit: None,
        labels: vec!["stack".into()],
    };
    Ok(Loaded::new(rows.into_snapshot(header), "folded", titles))
}

/// A line ends in LF, CRLF or CR.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.split(|&byte| byte == b'\n');
    let lines = lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.flat_map(|line| line.split(|&byte| byte == b'\r'))
}

fn frame<'a>(
    name: &'a [u8],
    known: &mut FxHashMap<&'a [u8], Frame>,
    rows: &mut Rows,
) -> Result<Frame> {
    if let Some(frame) = known.get(name) {
        return Ok(frame.clone());
    }
    let frame = rows.stacks.frame(Facts {
        name: escape::utf8(name.trim_ascii()).into(),
        ..Facts::default()
    });
    rows.charge(size_of::<(&[u8], Frame)>())?;
    known.insert(name, frame.clone());
    Ok(frame)
}

fn last_word(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let gap = text.iter().rposition(u8::is_ascii_whitespace)?;
    Some((text[..gap].trim_ascii(), &text[gap + 1..]))
}

fn ends_in_number(path: &[u8]) -> bool {
    last_word(path).is_some_and(|(_, word)| word.iter().all(u8::is_ascii_digit))
}

fn split_count(line: &[u8]) -> Result<(&[u8], i64)> {
    if line.contains(&0) {
        return Err(Error::file("it has a zero byte, so it is not text"));
    }
    let line = line.trim_ascii_end();
    let (path, count) = last_word(line).unwrap_or_default();
    let count = String::from_utf8_lossy(count);
    let (whole, fraction) = count.split_once('.').unwrap_or((&count, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let size = whole.strip_prefix('-').unwrap_or(whole);
    let problem = match whole.parse() {
        _ if size.is_empty() || !is_digits(size) || !is_digits(fraction) => {
            "expected a stack, a space and a count, as in 'main;work 12'"
        }
        _ if fraction.bytes().any(|digit| digit != b'0') => "the count is not a whole number",
        Ok(count) => return Ok((path, count)),
        Err(_) => "the count does not fit 64 bits",
    };
    let text = escape::line(line);
    let (cut, end) = match text.char_indices().nth_back(QUOTED - 1) {
        Some((start @ 1.., _)) => ("...", &text[start..]),
        _ => ("", &*text),
    };
    Err(Error::file(format!("{problem}; found '{cut}{end}'")))
}
