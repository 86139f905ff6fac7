//! Profiles in pprof's format: a gzipped protocol buffer.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::profile::{INCOMPLETE, Numbered, Region, physical_frames, program_of, unit};
use super::{Row, Snapshot, escape, text};
use crate::Datum;
use crate::stack::Frame;

/// The messages of `profile.proto`. Strings are indexes into `Profile::strings`.
pub(super) mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub samples: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mappings: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub locations: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub functions: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub strings: Vec<String>,
        #[prost(uint64, tag = "9")]
        pub time_nanos: u64,
        #[prost(uint64, tag = "10")]
        pub duration_nanos: u64,
        #[prost(message, optional, tag = "11")]
        pub period_type: Option<ValueType>,
        #[prost(uint64, tag = "12")]
        pub period: u64,
        #[prost(uint64, repeated, tag = "13")]
        pub comments: Vec<u64>,
        #[prost(uint64, tag = "14")]
        pub default_sample_type: u64,
    }

    #[derive(Clone, Message)]
    pub struct ValueType {
        #[prost(uint64, tag = "1")]
        pub name: u64,
        #[prost(uint64, tag = "2")]
        pub unit: u64,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        pub locations: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        pub values: Vec<i64>,
        #[prost(message, repeated, tag = "3")]
        pub labels: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(uint64, tag = "1")]
        pub key: u64,
        #[prost(uint64, tag = "2")]
        pub text: u64,
    }

    #[derive(Clone, PartialEq, Eq, Hash, Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub start: u64,
        #[prost(uint64, tag = "3")]
        pub limit: u64,
        #[prost(uint64, tag = "4")]
        pub file_offset: u64,
        #[prost(uint64, tag = "5")]
        pub file: u64,
        #[prost(uint64, tag = "6")]
        pub build_id: u64,
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
    }

    #[derive(Clone, PartialEq, Eq, Hash, Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub mapping: u64,
        #[prost(uint64, tag = "3")]
        pub address: u64,
        #[prost(message, repeated, tag = "4")]
        pub lines: Vec<Line>,
    }

    #[derive(Clone, PartialEq, Eq, Hash, Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function: u64,
        #[prost(uint32, tag = "2")]
        pub line: u32,
    }

    #[derive(Clone, PartialEq, Eq, Hash, Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub name: u64,
        #[prost(uint64, tag = "4")]
        pub file: u64,
    }
}

#[derive(Default)]
struct Builder {
    strings: Numbered<String>,
    mappings: Numbered<proto::Mapping>,
    locations: Numbered<proto::Location>,
    functions: Numbered<proto::Function>,
}

impl Builder {
    fn string(&mut self, text: impl AsRef<[u8]>) -> u64 {
        match text.as_ref() {
            [] => 0,
            bytes => self.strings.id(escape::line(bytes).into_owned()),
        }
    }

    fn line(&mut self, name: &str, file: Option<&str>, line: Option<u32>) -> proto::Line {
        let (name, file) = (self.string(name), self.string(file.unwrap_or_default()));
        let function = self.functions.id(proto::Function { id: 0, name, file });
        proto::Line {
            function,
            line: line.unwrap_or(0),
        }
    }

    fn mapping(&mut self, region: &Region) -> u64 {
        let mapping = proto::Mapping {
            id: 0,
            start: region.start,
            limit: region.limit,
            file_offset: region.file_offset,
            file: self.string(&region.file),
            build_id: self.string(&region.build_id),
            has_functions: true,
        };
        self.mappings.id(mapping)
    }

    /// Readers take the first mapping for the program: the one with the most under it, or else
    /// the target's.
    fn start_with_program(&mut self, snapshot: &Snapshot) {
        let mut totals = BTreeMap::<_, (i128, &Frame)>::new();
        for row in snapshot.rows() {
            if let Some((path, frame)) = program_of(row) {
                totals.entry(path).or_insert((0, frame)).0 += i128::from(row.value);
            }
        }
        let subject = snapshot.origin.subject.as_ref();
        if let Some((_, frame)) = totals.values().max_by_key(|(total, _)| *total) {
            self.mapping(&Region::around(frame).0);
        } else if let Some(program) = subject.and_then(|it| it.program.as_ref()) {
            self.mapping(&Region {
                file: program.as_os_str().as_bytes().into(),
                ..Region::default()
            });
        }
    }

    fn value_type(&mut self, name: &str, unit: &str) -> proto::ValueType {
        proto::ValueType {
            name: self.string(name),
            unit: self.string(unit),
        }
    }

    /// One physical frame, after those that were inlined into it.
    fn location(&mut self, frames: &[Frame]) -> u64 {
        let lines = frames
            .iter()
            .map(|it| self.line(it.name(), it.file(), it.line()))
            .collect();
        let (region, address) = Region::around(&frames[0]);
        let mapping = self.mapping(&region);
        self.locations.id(proto::Location {
            id: 0,
            mapping,
            address,
            lines,
        })
    }

    fn named_location(&mut self, name: &str) -> u64 {
        let lines = vec![self.line(name, None, None)];
        self.locations.id(proto::Location {
            lines,
            ..Default::default()
        })
    }

    fn sample(&mut self, snapshot: &Snapshot, row: &Row) -> proto::Sample {
        let mut locations = Vec::new();
        for stack in row.stacks().iter().rev() {
            for frames in physical_frames(stack) {
                locations.push(self.location(frames));
            }
            if !stack.is_complete() {
                locations.push(self.named_location(INCOMPLETE));
            }
        }
        if locations.is_empty() {
            let names: Vec<_> = row.plain_keys().map(|(_, key)| text::key(key)).collect();
            locations.extend(names.iter().rev().map(|name| self.named_location(name)));
        }
        let labelled = row.plain_keys().filter(|(_, key)| **key != Datum::Nil);
        let labels = labelled.map(|(index, key)| proto::Label {
            key: self.string(snapshot.label(index)),
            text: self.string(text::key(key)),
        });
        let cpu_time = (snapshot.origin.cpu_period).map(|it| row.value.saturating_mul(it as i64));
        proto::Sample {
            labels: labels.collect(),
            locations,
            values: [row.value].into_iter().chain(cpu_time).collect(),
        }
    }
}

pub(super) fn encode(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let mut builder = Builder::default();
    builder.start_with_program(snapshot);
    let cpu_period = snapshot.origin.cpu_period;
    let mut sample_types = vec![builder.value_type(snapshot.name(), unit(snapshot))];
    sample_types.extend(cpu_period.map(|_| builder.value_type("cpu", "nanoseconds")));
    let samples = snapshot
        .rows()
        .iter()
        .map(|row| builder.sample(snapshot, row))
        .collect();
    let dropped = format!("{} updates did not fit: raise max_keys", snapshot.dropped);
    let comments = Vec::from_iter((snapshot.dropped > 0).then(|| builder.string(dropped)));
    let profile = proto::Profile {
        default_sample_type: sample_types[0].name,
        period_type: sample_types.last().cloned(),
        period: cpu_period.unwrap_or(1),
        sample_types,
        samples,
        mappings: builder
            .mappings
            .into_list(|it, id| proto::Mapping { id, ..it }),
        locations: builder
            .locations
            .into_list(|it, id| proto::Location { id, ..it }),
        functions: builder
            .functions
            .into_list(|it, id| proto::Function { id, ..it }),
        strings: [vec![String::new()], builder.strings.into_list(|it, _| it)].concat(),
        time_nanos: snapshot.start().as_nanos() as u64,
        duration_nanos: snapshot.duration().as_nanos() as u64,
        comments,
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish()
}
