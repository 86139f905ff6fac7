//! Profiles in pprof's format, once they are unzipped.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use rustc_hash::FxHashMap;

use super::{Loaded, Rows, check_record_size, choose, within};
use crate::Datum;
use crate::binary::{Outline, Segment};
use crate::error::{Error, Result};
use crate::language::FrameKind;
use crate::output::pprof::proto::{Function, Location, Mapping, ValueType};
use crate::output::{AggregationKind, Header, Origin, Subject, escape, text};
use crate::stack::{Facts, Frame};

const SAMPLE_TAG: u32 = 2;
const STRING_TAG: u32 = 6;
/// At most this many bytes of memory come of one byte of a message.
const EXPANSION: usize = 40;
/// Modules that are no files, and so have their brackets in a stack too.
const BRACKETED: [&str; 5] = ["[jit]", "[python]", "[java]", "[vdso]", "[unknown]"];

/// The parts of `profile.proto` that are read. Strings need not be UTF-8.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    /// One at a time.
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    strings: Vec<Vec<u8>>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
    #[prost(int64, tag = "3")]
    number: i64,
}

/// The file that a mapping holds.
#[derive(Default)]
struct Module {
    name: Arc<str>,
    start: u64,
    file_offset: u64,
    outline: Option<Arc<Outline>>,
}

pub(super) fn parse(bytes: &[u8], title: Option<&str>, mut rows: Rows) -> Result<Loaded> {
    let mut profile = Profile::default();
    each_field(bytes, |tag, field| {
        match tag {
            SAMPLE_TAG => return rows.tell_meter(1),
            STRING_TAG => rows.charge(field.len() + 2 * size_of::<Vec<u8>>())?,
            _ => rows.charge(field.len() * EXPANSION)?,
        }
        profile.merge(field).map_err(damaged)
    })?;
    if profile.sample_types.is_empty() || profile.strings.first().is_none_or(|it| !it.is_empty()) {
        return Err(damaged("it lacks sample types or strings"));
    }
    let mut titles = Vec::new();
    for sample_type in &profile.sample_types {
        rows.charge(profile.bytes(sample_type.name)?.len())?;
        titles.push(profile.string(sample_type.name)?);
    }
    let column = choose(&titles, title, profile.default_column(&titles)?)?;
    let locations = profile.frames_by_location(&mut rows)?;

    // Every row has a key for every label, in the order in which they first appear.
    let mut labels = Labels::default();
    each_sample(bytes, |sample| labels.learn(&profile, &sample, &mut rows))?;
    each_sample(bytes, |sample| {
        if sample.values.len() != titles.len() {
            let (found, types) = (sample.values.len(), titles.len());
            return Err(damaged(format!(
                "a sample has {found} values for {types} types"
            )));
        }
        let mut keys = labels.keys(&profile, &sample)?;
        let places = sample
            .locations
            .iter()
            .map(|&id| find(&locations, "location", id));
        let places = places.collect::<Result<Vec<_>>>()?;
        check_record_size(places.iter().map(|it| size_of_val(&it[..])).sum())?;
        let frames: Vec<Frame> = places.into_iter().flatten().cloned().collect();
        if !only_repeats_keys(&frames, &keys) {
            keys.extend(rows.stack_keys(&frames));
        }
        match sample.values[column] {
            // It is there for its other values.
            0 if titles.len() > 1 => rows.charge(1),
            value => rows.add(keys, value),
        }
    })?;

    let unit = profile.string(profile.sample_types[column].unit)?;
    let unit = Some(unit).filter(|it| !it.is_empty() && it != "count");
    let mut snapshot = rows.into_snapshot(Header {
        kind: unit
            .as_ref()
            .map_or(AggregationKind::Count, |_| AggregationKind::Sum),
        title: Some(titles[column].clone()),
        unit,
        labels: labels.names.into_iter().chain(["stack".into()]).collect(),
    });
    let span = |nanoseconds: i64| Duration::from_nanos(nanoseconds.max(0) as u64);
    let start = UNIX_EPOCH + span(profile.time_nanos);
    snapshot.period = (start, start + span(profile.duration_nanos));
    snapshot.origin = profile.origin(&titles[column])?;
    snapshot.dropped = profile.dropped().unwrap_or(0);
    Ok(Loaded::new(snapshot, "pprof", titles))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::file(format!(
        "it is not text, nor a whole pprof profile: {cause}"
    ))
}

fn find<'a, T>(table: &'a FxHashMap<u64, T>, what: &str, id: u64) -> Result<&'a T> {
    (table.get(&id)).ok_or_else(|| damaged(format!("{what} {id} is missing")))
}

/// Visits the profile's fields with their tags, so that each is weighed before it is decoded.
fn each_field(bytes: &[u8], mut visit: impl FnMut(u32, &[u8]) -> Result<()>) -> Result<()> {
    let mut rest = bytes;
    while !rest.is_empty() {
        let start = bytes.len() - rest.len();
        let mut next = || {
            let (tag, wire_type) = decode_key(&mut rest).map_err(damaged)?;
            skip_field(wire_type, tag, &mut rest, DecodeContext::default()).map_err(damaged)?;
            let field = &bytes[start..bytes.len() - rest.len()];
            check_record_size(field.len())?;
            visit(tag, field)
        };
        next().map_err(|error| within(format!("byte {start}"), &error))?;
    }
    Ok(())
}

fn each_sample(bytes: &[u8], mut visit: impl FnMut(Sample) -> Result<()>) -> Result<()> {
    each_field(bytes, |tag, field| match tag {
        SAMPLE_TAG => {
            let samples = Profile::decode(field).map_err(damaged)?.samples;
            samples.into_iter().try_for_each(&mut visit)
        }
        _ => Ok(()),
    })
}

/// A row without a stack is saved with its keys as frames too, so that pprof shows something.
fn only_repeats_keys(frames: &[Frame], keys: &[Datum]) -> bool {
    let is_key =
        |(frame, key): (&Frame, _)| frame.module().is_empty() && frame.name() == text::key(key);
    frames.len() == keys.len() && frames.iter().rev().zip(keys).all(is_key)
}

pub(super) fn kind_of(module: &str, address: u64) -> FrameKind {
    match module {
        "[python]" => FrameKind::Python,
        "[java]" => FrameKind::Java,
        "[jit]" => FrameKind::Jit,
        _ if (address as i64) < 0 => FrameKind::Kernel,
        _ => FrameKind::Native,
    }
}

impl Profile {
    fn bytes(&self, index: u64) -> Result<&[u8]> {
        let missing = || damaged(format!("string {index} is missing"));
        Ok(self.strings.get(index as usize).ok_or_else(missing)?)
    }

    fn string(&self, index: u64) -> Result<String> {
        Ok(escape::utf8(self.bytes(index)?).into())
    }

    /// Samples come first where there are any, as other formats have nothing else.
    fn default_column(&self, titles: &[String]) -> Result<usize> {
        let named = self.string(self.default_sample_type)?;
        let column = |title: &str| titles.iter().position(|it| it == title);
        Ok(column("samples")
            .or(column(&named))
            .unwrap_or(titles.len() - 1))
    }

    fn origin(&self, title: &str) -> Result<Origin> {
        // The first mapping is the program.
        let program = self.bytes(self.mappings.first().map_or(0, |it| it.file))?;
        let subject = Subject {
            description: program.into(),
            ..Subject::default()
        };
        let period_type = self.period_type.clone().unwrap_or_default();
        let counts_cpu_time = title == "samples"
            && self.bytes(period_type.name)? == b"cpu"
            && self.bytes(period_type.unit)? == b"nanoseconds";
        Ok(Origin {
            subject: (self.time_nanos > 0).then(|| subject.into()),
            cpu_period: Some(self.period).filter(|&it| counts_cpu_time && it as i64 > 0),
        })
    }

    fn dropped(&self) -> Option<u64> {
        self.comments.iter().find_map(|&index| {
            let comment = self.bytes(index).ok()?;
            let count = comment.strip_suffix(b" updates did not fit: raise max_keys")?;
            str::from_utf8(count).ok()?.parse().ok()
        })
    }

    fn module(&self, mapping: &Mapping, number: u32) -> Result<Module> {
        let (path, build_id) = (self.string(mapping.file)?, self.string(mapping.build_id)?);
        let byte = |at| u8::from_str_radix(build_id.get(at..at + 2)?, 16).ok();
        let build_id: Option<Box<[u8]>> = (0..build_id.len()).step_by(2).map(byte).collect();
        let in_brackets = path.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let name = match in_brackets.filter(|_| !BRACKETED.contains(&&*path)) {
            Some(name) => name,
            None => path.rsplit('/').next().unwrap_or_default(),
        };
        let size = mapping.limit.saturating_sub(mapping.start);
        let segment = Segment {
            address: mapping.start,
            offset: mapping.file_offset,
            file_size: size,
            memory_size: size,
            executable: true,
            writable: false,
        };
        // Code that has no file is saved with a mapping of all addresses.
        let is_file = mapping.start != 0 && mapping.file_offset.checked_add(size).is_some();
        let build_id = build_id.filter(|it| !it.is_empty());
        let outline = || Outline::of_mapping(number, (&path).into(), build_id, segment).into();
        Ok(Module {
            name: name.into(),
            start: mapping.start,
            file_offset: mapping.file_offset,
            outline: is_file.then(outline),
        })
    }

    /// Each location's frames, innermost first.
    fn frames_by_location(&self, rows: &mut Rows) -> Result<FxHashMap<u64, Vec<Frame>>> {
        let mut modules = FxHashMap::from_iter([(0, Module::default())]);
        for (mapping, number) in self.mappings.iter().zip(1..) {
            rows.charge(2 * self.bytes(mapping.file)?.len() + self.bytes(mapping.build_id)?.len())?;
            modules.insert(mapping.id, self.module(mapping, number)?);
        }
        let functions: FxHashMap<_, _> = self.functions.iter().map(|it| (it.id, it)).collect();
        let mut all = FxHashMap::default();
        for location in &self.locations {
            let module = find(&modules, "mapping", location.mapping)?;
            let offset =
                (location.address.wrapping_sub(module.start)).wrapping_add(module.file_offset);
            let facts = |name: String| Facts {
                name: match name.is_empty() {
                    true => format!("{}+{offset:#x}", module.name),
                    false => name,
                },
                address: location.address,
                module: module.name.clone(),
                kind: kind_of(&module.name, location.address),
                place: module.outline.clone().map(|it| (it, offset)),
                ..Facts::default()
            };
            let mut frames = Vec::new();
            for (line, position) in location.lines.iter().zip(1..) {
                let function = find(&functions, "function", line.function)?;
                frames.push(rows.stacks.frame(Facts {
                    file: Some(self.string(function.file)?).filter(|it| !it.is_empty()),
                    line: Some(line.line).filter(|&it| it != 0),
                    inlined: position < location.lines.len(),
                    ..facts(self.string(function.name)?)
                }));
                rows.charge(1)?;
            }
            if frames.is_empty() {
                frames.push(rows.stacks.frame(facts(String::new())));
                rows.charge(1)?;
            }
            all.insert(location.id, frames);
        }
        Ok(all)
    }
}

/// The labels that are keys.
#[derive(Default)]
struct Labels {
    names: Vec<String>,
    /// By the index of the name.
    positions: FxHashMap<u64, usize>,
}

impl Labels {
    const MAX: usize = 256;

    fn learn(&mut self, profile: &Profile, sample: &Sample, rows: &mut Rows) -> Result<()> {
        for label in &sample.labels {
            let name = profile.bytes(label.key)?;
            // Go gives each sample of a heap the size of its blocks, which would split every stack.
            if self.positions.contains_key(&label.key) || (name == b"bytes" && label.text == 0) {
                continue;
            }
            if self.names.len() == Self::MAX {
                let cause = format!("it passes the limit of {} names of labels", Self::MAX);
                return Err(Error::new(crate::ErrorKind::Limit, cause));
            }
            rows.charge(name.len())?;
            self.positions.insert(label.key, self.names.len());
            self.names.push(profile.string(label.key)?);
        }
        rows.tell_meter(1)
    }

    /// A label that has several values is one key, with commas between them.
    fn keys(&self, profile: &Profile, sample: &Sample) -> Result<Vec<Datum>> {
        let (mut keys, mut size) = (vec![Datum::Nil; self.names.len()], 0);
        for label in &sample.labels {
            let Some(&position) = self.positions.get(&label.key) else {
                continue;
            };
            let value = match label.text {
                0 if label.number != 0 => Datum::Integer(label.number),
                index => Datum::String(profile.bytes(index)?.into()),
            };
            keys[position] = match &keys[position] {
                Datum::Nil => value,
                earlier => {
                    let both = format!("{},{}", text::key(earlier), text::key(&value));
                    Datum::String(both.as_bytes().into())
                }
            };
            size += Datum::total_size(&keys[position..=position]);
            check_record_size(size)?;
        }
        Ok(keys)
    }
}
