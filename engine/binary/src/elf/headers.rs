//! The ELF header, program headers, section headers and notes.

use std::io;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::NoteIterator;

use super::bytes::{c_string, records};
use super::source::Source;

/// Linked files have dozens. Only object files come near this.
const MOST_SECTIONS: u64 = 1 << 16;
const LONGEST_SECTION_NAME: usize = 128;
const LARGEST_NOTES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    X86_64,
    Aarch64,
    Other(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub executable: bool,
    pub writable: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SectionHeader {
    pub name: String,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
}

impl SectionHeader {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

pub(super) struct Headers {
    pub machine: Machine,
    pub entry: u64,
    pub loads: Vec<Segment>,
    /// The other segments, with their types.
    others: Vec<(u32, Segment)>,
    pub sections: Vec<SectionHeader>,
    /// Why there are no sections, though the file claims some. It still runs without them.
    pub damage: Option<io::Error>,
    pub build_id: Option<Vec<u8>>,
    pub has_go_note: bool,
    /// That of the thread-local variables.
    pub thread_alignment: u64,
}

impl Headers {
    pub fn read(source: &Source) -> io::Result<Self> {
        let bytes = source.read(0, source.size().min(64))?;
        let header = file_header(&bytes).map_err(io::Error::other)?;
        let (sections, damage) = match read_sections(source, header) {
            Ok(sections) => (sections, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let mut headers = Self {
            machine: match header.e_machine.get(LE) {
                elf::EM_X86_64 => Machine::X86_64,
                elf::EM_AARCH64 => Machine::Aarch64,
                other => Machine::Other(other),
            },
            entry: header.e_entry.get(LE),
            loads: Vec::new(),
            others: Vec::new(),
            sections,
            damage,
            build_id: None,
            has_go_note: false,
            thread_alignment: 0,
        };
        headers.read_segments(source, header)?;
        headers.read_notes(source);
        Ok(headers)
    }

    pub fn segment(&self, kind: u32) -> Option<&Segment> {
        let found = self.others.iter().find(|(other, _)| *other == kind);
        found.map(|(_, segment)| segment)
    }

    /// The file offset of an address, and how many bytes of its segment lie from there on.
    pub fn locate(&self, address: u64) -> Option<(u64, u64)> {
        self.loads.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            let left = segment.file_size.checked_sub(within)?;
            (left > 0).then(|| (segment.offset + within, left))
        })
    }

    fn read_segments(&mut self, source: &Source, header: &FileHeader64<LE>) -> io::Result<()> {
        let size = u64::from(header.e_phnum.get(LE)) * size_of::<ProgramHeader64<LE>>() as u64;
        let bytes = source.read(header.e_phoff.get(LE), size)?;
        for raw in records::<ProgramHeader64<LE>>(&bytes) {
            let segment = Segment {
                address: raw.p_vaddr.get(LE),
                offset: raw.p_offset.get(LE),
                file_size: raw.p_filesz.get(LE),
                memory_size: raw.p_memsz.get(LE),
                executable: raw.p_flags.get(LE) & elf::PF_X != 0,
                writable: raw.p_flags.get(LE) & elf::PF_W != 0,
            };
            if raw.p_type.get(LE) == elf::PT_TLS {
                self.thread_alignment = raw.p_align.get(LE);
            }
            let start = segment.address.max(segment.offset);
            let size = segment.file_size.max(segment.memory_size);
            match raw.p_type.get(LE) {
                _ if start.checked_add(size).is_none() => {}
                elf::PT_LOAD => self.loads.push(segment),
                kind => self.others.push((kind, segment)),
            }
        }
        Ok(())
    }

    fn read_notes(&mut self, source: &Source) {
        // Go's note segment leaves out the build id, and a debug file's may point at nothing.
        let sections = self.sections.iter().filter(|s| s.kind == elf::SHT_NOTE);
        let segments = self.others.iter().filter(|(kind, _)| *kind == elf::PT_NOTE);
        let places = sections
            .map(|section| (section.offset, section.size))
            .chain(segments.map(|(_, segment)| (segment.offset, segment.file_size)));
        for (offset, size) in places.take(32) {
            let bytes = source.read(offset, size.min(LARGEST_NOTES));
            let bytes = bytes.unwrap_or_default();
            let Ok(mut notes) = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &bytes) else {
                continue;
            };
            while let Ok(Some(note)) = notes.next() {
                self.has_go_note |= note.name() == b"Go";
                let is_build_id = note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID;
                if is_build_id && (2..=64).contains(&note.desc().len()) {
                    self.build_id.get_or_insert_with(|| note.desc().to_vec());
                }
            }
        }
    }
}

fn file_header(bytes: &[u8]) -> Result<&FileHeader64<LE>, &'static str> {
    match bytes {
        [b'#', b'!', ..] => Err("it is a script, not an ELF file; name its interpreter instead"),
        _ if !bytes.starts_with(&elf::ELFMAG) => {
            Err("it is not an ELF file; name a program or a shared library")
        }
        [_, _, _, _, elf::ELFCLASS32, ..] => {
            Err("it is a 32-bit ELF file, and only 64-bit programs can be traced")
        }
        [_, _, _, _, elf::ELFCLASS64, elf::ELFDATA2LSB, ..] | [_, _, _, _] | [_, _, _, _, _] => {
            records(bytes).first().ok_or("the file is truncated")
        }
        _ => Err("it is not a 64-bit little-endian ELF file"),
    }
}

fn read_sections(source: &Source, header: &FileHeader64<LE>) -> io::Result<Vec<SectionHeader>> {
    const SIZE: u64 = size_of::<SectionHeader64<LE>>() as u64;
    let corrupt = || io::Error::other("they are corrupt");
    let offset = header.e_shoff.get(LE);
    if offset == 0 {
        return Ok(Vec::new());
    }
    // Counts that do not fit the file header are in the first section header.
    let first = source.read(offset, SIZE)?;
    let first: &SectionHeader64<LE> = records(&first).first().ok_or_else(corrupt)?;
    let count = match header.e_shnum.get(LE) {
        0 => first.sh_size.get(LE).min(MOST_SECTIONS),
        count => count.into(),
    };
    let names = match header.e_shstrndx.get(LE) {
        elf::SHN_XINDEX => first.sh_link.get(LE) as usize,
        index => index.into(),
    };
    let table = source.read(offset, count * SIZE)?;
    let table: &[SectionHeader64<LE>] = records(&table);
    let names = table.get(names).ok_or_else(corrupt)?;
    let names = source.read(names.sh_offset.get(LE), names.sh_size.get(LE))?;
    let name = |at: u32| {
        let rest = names.get(at as usize..)?;
        let name = c_string(&rest[..rest.len().min(LONGEST_SECTION_NAME)], 0)?;
        Some(String::from_utf8_lossy(name).into_owned())
    };
    let sections = table.iter().map(|raw| SectionHeader {
        name: name(raw.sh_name.get(LE)).unwrap_or_default(),
        kind: raw.sh_type.get(LE),
        flags: raw.sh_flags.get(LE),
        address: raw.sh_addr.get(LE),
        offset: raw.sh_offset.get(LE),
        size: raw.sh_size.get(LE),
        link: raw.sh_link.get(LE),
    });
    Ok(sections.collect())
}
