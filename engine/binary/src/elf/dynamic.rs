//! What the dynamic loader reads: needed libraries, imports and relocations.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, Rela64, Sym64};

use super::Binary;
use super::bytes::{Strings, Text, c_string, records, u32_at};
use super::headers::{Headers, Machine, SectionHeader};
use super::source::Source;

const LONGEST_PATH: usize = 4096;
const MOST_TAGS: u64 = 4096;

#[derive(Debug, Default)]
pub struct Dynamic {
    pub needed: Vec<String>,
    /// As written: folders between colons, with `$ORIGIN` unexpanded.
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    pub soname: Option<String>,
    pub interpreter: Option<String>,
}

/// A word that the loader fills with a function's address.
#[derive(Clone, Debug)]
pub struct Relocation {
    pub slot: u64,
    pub target: Target,
}

#[derive(Clone, Debug)]
pub enum Target {
    Symbol(Text),
    /// Whatever the IFUNC resolver at this address returns.
    Resolver(u64),
}

#[derive(Default)]
pub(super) struct Linkage {
    imports: Vec<Text>,
    relocations: Vec<Relocation>,
}

impl Binary {
    pub fn dynamic(&self) -> &Dynamic {
        self.dynamic.get_or_init(|| {
            let tags = Tags::read(&self.source, &self.headers);
            let text = |bytes: Vec<u8>| Some(String::from_utf8_lossy(c_string(&bytes, 0)?).into());
            let table = tags.get(elf::DT_STRTAB);
            let string = |at: u64| text(self.bytes_at(table?.checked_add(at)?, 4 * LONGEST_PATH)?);
            let interpreter = self.headers.segment(elf::PT_INTERP).and_then(|segment| {
                let size = segment.file_size.min(LONGEST_PATH as u64);
                text(self.source.read(segment.offset, size).ok()?)
            });
            Dynamic {
                needed: tags.all(elf::DT_NEEDED).filter_map(string).collect(),
                rpath: tags.get(elf::DT_RPATH).and_then(string),
                runpath: tags.get(elf::DT_RUNPATH).and_then(string),
                soname: tags.get(elf::DT_SONAME).and_then(string),
                interpreter,
            }
        })
    }

    /// Whether it is a program, and not a library that can also be run.
    pub fn is_program(&self) -> bool {
        let tags = Tags::read(&self.source, &self.headers);
        let is_marked = |flags| flags & u64::from(elf::DF_1_PIE) != 0;
        tags.0.is_empty()
            || tags.get(elf::DT_DEBUG).is_some()
            || tags.get(elf::DT_FLAGS_1).is_some_and(is_marked)
    }

    /// The symbols that the file takes from other files.
    pub fn imports(&self) -> &[Text] {
        &self.linkage().imports
    }

    /// The slots of the global offset table, by address.
    pub fn relocations(&self) -> &[Relocation] {
        &self.linkage().relocations
    }

    fn linkage(&self) -> &Linkage {
        self.linkage.get_or_init(|| self.read_linkage())
    }

    fn read_linkage(&self) -> Linkage {
        let table = self.section_of_kind(elf::SHT_DYNSYM);
        let read = |header: Option<&SectionHeader>| self.read_section(header?);
        let symbols = read(table).unwrap_or_default();
        let symbols: &[Sym64<LE>] = records(&symbols);
        let names = read(table.and_then(|table| self.linked_section(table)));
        let mut names = Strings::new(names.unwrap_or_default());
        let mut name = |symbol: &Sym64<LE>| names.get(symbol.st_name.get(LE));

        let undefined = symbols.iter().skip(1);
        let undefined = undefined.filter(|symbol| symbol.st_shndx.get(LE) == elf::SHN_UNDEF);
        let imports = undefined.filter_map(&mut name).collect();

        let (jump_slot, global, indirect) = match self.machine() {
            Machine::Aarch64 => (
                elf::R_AARCH64_JUMP_SLOT,
                elf::R_AARCH64_GLOB_DAT,
                elf::R_AARCH64_IRELATIVE,
            ),
            _ => (
                elf::R_X86_64_JUMP_SLOT,
                elf::R_X86_64_GLOB_DAT,
                elf::R_X86_64_IRELATIVE,
            ),
        };
        let mut relocations = Vec::new();
        let sections = self.headers.sections.iter();
        for section in sections.filter(|s| s.kind == elf::SHT_RELA && s.has_flag(elf::SHF_ALLOC)) {
            let bytes = self.read_section(section).unwrap_or_default();
            relocations.extend(records::<Rela64<LE>>(&bytes).iter().filter_map(|raw| {
                let info = raw.r_info.get(LE);
                let target = match info as u32 {
                    kind if kind == indirect => Target::Resolver(raw.r_addend.get(LE) as u64),
                    kind if kind == jump_slot || kind == global => {
                        Target::Symbol(name(symbols.get((info >> 32) as usize)?)?)
                    }
                    _ => return None,
                };
                let slot = raw.r_offset.get(LE);
                Some(Relocation { slot, target })
            }));
        }
        relocations.sort_by_key(|relocation| relocation.slot);
        Linkage {
            imports,
            relocations,
        }
    }
}

struct Tags(Vec<(i64, u64)>);

impl Tags {
    fn read(source: &Source, headers: &Headers) -> Self {
        let bytes = headers.segment(elf::PT_DYNAMIC).and_then(|segment| {
            let size = segment.file_size.min(MOST_TAGS * 16);
            source.read(segment.offset, size).ok()
        });
        let bytes = bytes.unwrap_or_default();
        let tags = records::<Dyn64<LE>>(&bytes).iter();
        let tags = tags.map(|tag| (tag.d_tag.get(LE), tag.d_val.get(LE)));
        Self(tags.take_while(|(tag, _)| *tag != elf::DT_NULL).collect())
    }

    fn all(&self, wanted: i64) -> impl Iterator<Item = u64> {
        let tags = self.0.iter().filter(move |(tag, _)| *tag == wanted);
        tags.map(|(_, value)| *value)
    }

    fn get(&self, wanted: i64) -> Option<u64> {
        self.all(wanted).next()
    }
}

/// Stand-ins for the sections of a file that has lost its section headers.
pub(super) fn sections_from_segments(source: &Source, headers: &Headers) -> Vec<SectionHeader> {
    let tags = Tags::read(source, headers);
    // Every table that has a link means the first section by it: the strings.
    let section = |name: &str, kind, address: Option<u64>, size: Option<u64>| {
        let (offset, left) = headers.locate(address?)?;
        Some(SectionHeader {
            name: name.into(),
            kind,
            flags: elf::SHF_ALLOC.into(),
            address: address?,
            offset,
            size: size?.min(left),
            ..SectionHeader::default()
        })
    };
    let tagged = |name, kind, address, size| section(name, kind, tags.get(address), tags.get(size));
    let symbols_size = symbol_count(source, headers, &tags).map(|count| count * 24);
    let index = headers.segment(elf::PT_GNU_EH_FRAME);
    let frames = index.and_then(|index| {
        // Every linker gives the address of `.eh_frame` as four bytes, relative to themselves.
        let bytes = source.read(index.offset, 8).ok()?;
        let distance = i64::from(u32_at(&bytes, 4)? as i32) + 4;
        (bytes[1] == 0x1b).then(|| index.address.wrapping_add_signed(distance))
    });
    let (index_address, index_size) = index.map(|i| (i.address, i.file_size)).unzip();
    let symbols = tags.get(elf::DT_SYMTAB);
    let sections = [
        tagged(".dynstr", elf::SHT_STRTAB, elf::DT_STRTAB, elf::DT_STRSZ),
        section(".dynsym", elf::SHT_DYNSYM, symbols, symbols_size),
        tagged(".rela.dyn", elf::SHT_RELA, elf::DT_RELA, elf::DT_RELASZ),
        tagged(".rela.plt", elf::SHT_RELA, elf::DT_JMPREL, elf::DT_PLTRELSZ),
        section(
            ".eh_frame_hdr",
            elf::SHT_PROGBITS,
            index_address,
            index_size,
        ),
        section(".eh_frame", elf::SHT_PROGBITS, frames, Some(u64::MAX)),
    ];
    sections.into_iter().flatten().collect()
}

/// Only the hash tables tell how many dynamic symbols there are.
fn symbol_count(source: &Source, headers: &Headers, tags: &Tags) -> Option<u64> {
    let read = |address: u64, size: u64| {
        let (offset, left) = headers.locate(address)?;
        source.read(offset, size.min(left)).ok()
    };
    if let Some(table) = tags.get(elf::DT_HASH) {
        return u32_at(&read(table, 8)?, 4).map(u64::from);
    }
    let table = tags.get(elf::DT_GNU_HASH)?;
    let head = read(table, 16)?;
    let [buckets, first, filter] = [0, 4, 8].map(|at| u32_at(&head, at).map(u64::from));
    let buckets_at = table.checked_add(16 + filter? * 8)?;
    let starts = read(buckets_at, buckets? * 4)?;
    let starts = starts.chunks(4).filter_map(|word| u32_at(word, 0));
    let last_start = u64::from(starts.max()?);
    let Some(skipped) = last_start.checked_sub(first?) else {
        return first;
    };
    let chain = read(buckets_at.checked_add((buckets? + skipped) * 4)?, 4096)?;
    let length = chain.chunks(4).position(|hash| hash[0] & 1 != 0)?;
    Some(last_start + length as u64 + 1)
}
