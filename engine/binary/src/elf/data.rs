//! What says where a variable is once its file is loaded: copies, and threads' own storage.

use object::LittleEndian as LE;
use object::elf::{self, Rela64, Sym64};

use super::Binary;
use super::bytes::records;
use super::headers::Machine;

/// On aarch64, what lies between the thread pointer and the program's variables.
const THREAD_HEADER_BYTES: u64 = 16;

/// A word that the loader fills with the distance from the thread pointer to a variable.
#[derive(Clone, Copy, Debug)]
pub struct ThreadSlot {
    pub slot: u64,
    /// That variable's offset among the file's thread-local ones.
    pub offset: u64,
    /// Whether the loader finds it by name, and so perhaps in another file.
    pub is_by_name: bool,
}

impl Binary {
    /// Whether the loader copies a library's variable to this address, to be used in its place.
    pub fn has_copy_at(&self, address: u64) -> bool {
        let mut copies = self.relocations_of(elf::R_X86_64_COPY, elf::R_AARCH64_COPY);
        copies.any(|raw| raw.r_offset.get(LE) == address)
    }

    /// A library has these if its thread-local variables are at one place in every thread.
    pub fn thread_slots(&self) -> Vec<ThreadSlot> {
        let table = self.section_of_kind(elf::SHT_DYNSYM);
        let symbols = table.and_then(|it| self.read_section(it));
        let symbols = symbols.unwrap_or_default();
        let slot = |raw: Rela64<LE>| {
            let index = (raw.r_info.get(LE) >> 32) as usize;
            let symbol: &Sym64<LE> = records(&symbols).get(index)?;
            let is_own = index == 0 || symbol.st_shndx.get(LE) != elf::SHN_UNDEF;
            is_own.then(|| ThreadSlot {
                slot: raw.r_offset.get(LE),
                offset: (symbol.st_value.get(LE)).wrapping_add_signed(raw.r_addend.get(LE)),
                is_by_name: index != 0,
            })
        };
        let relocations = self.relocations_of(elf::R_X86_64_TPOFF64, elf::R_AARCH64_TLS_TPREL);
        relocations.filter_map(slot).collect()
    }

    /// For a program, the distance from the thread pointer to its thread-local variables.
    pub fn thread_block(&self) -> Option<u64> {
        let block = self.headers.segment(elf::PT_TLS)?;
        let mask = self.headers.thread_alignment.saturating_sub(1);
        self.is_program().then(|| match self.machine() {
            Machine::Aarch64 => {
                let padding = block.address.wrapping_sub(THREAD_HEADER_BYTES) & mask;
                padding.wrapping_add(THREAD_HEADER_BYTES)
            }
            _ => {
                let padding = (block.address + block.memory_size).wrapping_neg() & mask;
                block.memory_size.wrapping_add(padding).wrapping_neg()
            }
        })
    }

    fn relocations_of(&self, on_x86: u32, on_arm: u32) -> impl Iterator<Item = Rela64<LE>> {
        let kind = match self.machine() {
            Machine::Aarch64 => on_arm,
            _ => on_x86,
        };
        let sections = self.headers.sections.iter();
        let tables = sections.filter(|it| it.kind == elf::SHT_RELA && it.has_flag(elf::SHF_ALLOC));
        tables.flat_map(move |table| {
            let bytes = self.read_section(table).unwrap_or_default();
            let all = records::<Rela64<LE>>(&bytes).iter().copied();
            Vec::from_iter(all.filter(|raw| raw.r_info.get(LE) as u32 == kind))
        })
    }
}
