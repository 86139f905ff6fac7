//! The tables that all profiles of a request share. Entry 0 of each is its zero value.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::proto::{self, AnyValue};
use crate::language::FrameKind;
use crate::output::profile::{INCOMPLETE, Numbered, Region, physical_frames};
use crate::output::{Row, escape};
use crate::stack::Frame;

#[derive(Default)]
pub(super) struct Dictionary {
    strings: Numbered<String>,
    attributes: Numbered<proto::Attribute>,
    mappings: Numbered<proto::Mapping>,
    functions: Numbered<proto::Function>,
    locations: Numbered<proto::Location>,
    stacks: Numbered<proto::Stack>,
    /// Locations by the identities of their frames. Most frames are in many stacks.
    known: FxHashMap<Vec<usize>, u64>,
}

/// The names that OpenTelemetry's conventions have for `profile.frame.type`.
fn frame_type(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::Python => "cpython",
        FrameKind::Java => "jvm",
        _ => kind.name(),
    }
}

impl Dictionary {
    pub fn string(&mut self, text: impl AsRef<[u8]>) -> u64 {
        match text.as_ref() {
            [] => 0,
            bytes => self.strings.id(escape::line(bytes).into_owned()),
        }
    }

    pub fn attribute(&mut self, key: &str, value: AnyValue) -> u64 {
        let (key, value) = (self.string(key), Some(value));
        self.attributes.id(proto::Attribute { key, value })
    }

    /// All of a row's stacks as one.
    pub fn stack(&mut self, row: &Row) -> u64 {
        let (mut locations, mut identities) = (Vec::new(), Vec::new());
        for stack in row.stacks().iter().rev() {
            for frames in physical_frames(stack) {
                identities.clear();
                identities.extend(frames.iter().map(Frame::identity));
                let known = self.known.get(&identities).copied();
                locations.push(known.unwrap_or_else(|| {
                    let location = self.location(frames);
                    self.known.insert(identities.clone(), location);
                    location
                }));
            }
            if !stack.is_complete() {
                locations.push(self.named_location(INCOMPLETE));
            }
        }
        if locations.is_empty() {
            locations.push(self.named_location("[empty]"));
        }
        self.stacks.id(proto::Stack { locations })
    }

    fn line(&mut self, name: &str, file: Option<&str>, line: Option<u32>) -> proto::Line {
        let (name, file) = (self.string(name), self.string(file.unwrap_or_default()));
        proto::Line {
            function: self.functions.id(proto::Function { name, file }),
            line: line.unwrap_or(0),
        }
    }

    fn mapping(&mut self, region: Region) -> u64 {
        let build_id = Some(region.build_id).filter(|id| !id.is_empty());
        let build_id = build_id.map(AnyValue::of_text);
        let build_id = build_id.map(|id| self.attribute("process.executable.build_id.gnu", id));
        let mapping = proto::Mapping {
            start: region.start,
            limit: region.limit,
            file_offset: region.file_offset,
            file: self.string(region.file),
            attributes: build_id.into_iter().collect(),
        };
        self.mappings.id(mapping)
    }

    fn location(&mut self, frames: &[Frame]) -> u64 {
        let (region, address) = Region::around(&frames[0]);
        let kind = AnyValue::of_text(frame_type(frames[0].kind()));
        let line = |frame: &Frame| self.line(frame.name(), frame.file(), frame.line());
        let location = proto::Location {
            lines: frames.iter().map(line).collect(),
            mapping: self.mapping(region),
            address,
            attributes: vec![self.attribute("profile.frame.type", kind)],
        };
        self.locations.id(location)
    }

    fn named_location(&mut self, name: &str) -> u64 {
        let lines = vec![self.line(name, None, None)];
        self.locations.id(proto::Location {
            lines,
            ..Default::default()
        })
    }

    pub fn finish(self) -> proto::Dictionary {
        proto::Dictionary {
            mappings: table(self.mappings),
            locations: table(self.locations),
            functions: table(self.functions),
            links: vec![proto::Link {}],
            strings: table(self.strings),
            attributes: table(self.attributes),
            stacks: table(self.stacks),
        }
    }
}

fn table<T: Default + Eq + Hash>(entries: Numbered<T>) -> Vec<T> {
    let entries = entries.into_list(|entry, _| entry);
    [T::default()].into_iter().chain(entries).collect()
}
