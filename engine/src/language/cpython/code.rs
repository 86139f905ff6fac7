//! Code objects, put together from the kernel's records.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracelua_probes::abi::{self, PYTHON_PARTS, PythonCode, PythonLayout, PythonText};

use super::lines::line_at;
use crate::binary::Binary;
use crate::language::{FrameKind, FrameNames, SourceFrame};
use crate::live_memory::LiveMemory;

const TEXT_IS_COMPACT: u32 = 8;
const TEXT_IS_ASCII: u32 = 16;

pub(crate) struct Code {
    pub id: u64,
    name: Arc<str>,
    file: Arc<str>,
    minor: u16,
    first_line: u32,
    lines: Box<[u8]>,
}

impl Code {
    /// The object at an address. Its id comes from its contents.
    pub(super) fn read(
        memory: &mut LiveMemory,
        layout: &PythonLayout,
        address: u64,
    ) -> Option<Self> {
        let mut text = |part: usize| {
            let object = memory.pointer(address, layout.code_texts[part].into())?;
            Text::in_process(memory, layout, object, part)
        };
        let (name, file) = (
            text(abi::PART_NAME)?.decode(),
            text(abi::PART_FILE)?.decode(),
        );
        let lines: Box<[u8]> = text(abi::PART_LINES)?.bytes.into();
        let first_line = memory.member(address, layout.code_first_line.into())?;
        let mut hasher = DefaultHasher::new();
        (&name, &file, &lines, first_line, layout.minor).hash(&mut hasher);
        Some(Self {
            // This leaves room for a position, and for the bits that mark Python's words.
            id: hasher.finish() >> 3,
            name,
            file,
            minor: layout.minor,
            first_line,
            lines,
        })
    }

    pub fn bytes(&self) -> u64 {
        (size_of::<Self>() + self.name.len() + self.file.len() + self.lines.len()) as u64
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Code {}

impl Hash for Code {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl FrameNames for Code {
    /// An offset of zero is before the first instruction.
    fn frames_at(&self, offset: u64) -> Vec<SourceFrame> {
        let line = |position| line_at(self.minor, &self.lines, self.first_line, position);
        vec![SourceFrame {
            kind: FrameKind::Python,
            name: self.name.clone(),
            file: Some(self.file.clone()),
            line: offset.checked_sub(1).map_or(Some(self.first_line), line),
            ..SourceFrame::default()
        }]
    }
}

/// The contents of a string or of a line table.
#[derive(Default)]
struct Text {
    width: u16,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct CodeReader {
    /// By scratch. Each part that a code object has comes anew.
    texts: FxHashMap<u32, [Text; PYTHON_PARTS]>,
}

impl CodeReader {
    pub fn take_text(&mut self, header: &PythonText, bytes: &[u8]) {
        let texts = self.texts.entry(header.claim).or_default();
        if let Some(text) = texts.get_mut(usize::from(header.part)) {
            text.width = header.width;
            text.bytes.truncate(header.offset as usize);
            text.bytes.extend_from_slice(bytes);
        }
    }

    /// `file` gives the interpreter's.
    pub fn take_code(
        &mut self,
        record: &PythonCode,
        file: impl Fn() -> Option<Arc<Binary>>,
    ) -> Option<Code> {
        let mut texts = self.texts.remove(&record.claim).unwrap_or_default();
        for (part, &address) in record.addresses.iter().enumerate() {
            if address != 0 {
                texts[part] = Text::in_file(&*file()?, &record.layout, address, part)?;
            }
        }
        Some(Code {
            id: record.id,
            name: texts[abi::PART_NAME].decode(),
            file: texts[abi::PART_FILE].decode(),
            minor: record.layout.minor,
            first_line: record.first_line,
            lines: std::mem::take(&mut texts[abi::PART_LINES].bytes).into(),
        })
    }
}

impl Text {
    fn in_process(
        memory: &mut LiveMemory,
        layout: &PythonLayout,
        object: u64,
        part: usize,
    ) -> Option<Self> {
        let body = u64::from(layout.object_type) + 24;
        let length: u64 = memory.member(object, body - 16)?;
        if part == abi::PART_LINES {
            let bytes = memory.bytes(object + body, length.min(abi::MAX_PYTHON_LINES))?;
            return Some(Self { width: 1, bytes });
        }
        let state = memory.member::<u32>(object, body)? >> (layout.text_kind_bit & 31);
        let (width, after) = (state as u16 & 7, u64::from(layout.text_compact_size));
        let start = match (state & TEXT_IS_COMPACT, state & TEXT_IS_ASCII) {
            // That of a subclass of `str` lies elsewhere.
            (0, _) => memory.pointer(object, after)?,
            (_, 0) => object + after,
            _ => object + u64::from(layout.text_ascii_size),
        };
        let size = length.checked_mul(width.into())?;
        if size > abi::MAX_PYTHON_NAME || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let bytes = memory.bytes(start, size)?;
        Some(Self { width, bytes })
    }

    /// An object that the interpreter was built with. Its contents follow its header.
    fn in_file(binary: &Binary, layout: &PythonLayout, address: u64, part: usize) -> Option<Self> {
        let after = |offset: u16| address.checked_add(offset.into());
        let word = |offset| {
            Some(u64::from_ne_bytes(
                *binary.bytes_at(after(offset)?, 8)?.first_chunk()?,
            ))
        };
        let state = word(layout.object_type + 24).map(|it| it as u32 >> layout.text_kind_bit);
        let (start, width) = match part {
            abi::PART_LINES => (layout.object_type + 24, 1),
            _ if state? & TEXT_IS_ASCII != 0 => (layout.text_ascii_size, 1),
            _ => (layout.text_compact_size, state? as u16 & 7),
        };
        let size =
            word(layout.object_type + 8)?.min(abi::MAX_PYTHON_NAME) as usize * usize::from(width);
        let bytes = binary.bytes_at(after(start)?, size)?;
        Some(Self { width, bytes })
    }

    /// Each character is a code point of the same width.
    fn decode(&self) -> Arc<str> {
        let character = |bytes: &[u8]| {
            let point = bytes.iter().rfold(0, |it, &byte| it << 8 | u32::from(byte));
            char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let characters = self.bytes.chunks_exact(self.width.max(1).into());
        String::from_iter(characters.map(character)).into()
    }
}
