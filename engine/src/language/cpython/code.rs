//! Code objects, put together from the kernel's records.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracelua_probes::abi::{self, PYTHON_PARTS, PythonCode, PythonLayout, PythonText};

use super::lines::line_at;
use crate::binary::Binary;
use crate::language::{FrameKind, FrameNames, SourceFrame};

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
