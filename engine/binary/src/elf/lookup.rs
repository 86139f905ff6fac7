//! Finds a few symbols by name, cheaply enough to try on every file that a process maps.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use super::Binary;
use super::bytes::{c_string, records};
use super::headers::SectionHeader;

impl Binary {
    /// The addresses of those of these symbols that the file defines, if it defines the first.
    /// Tables with more than `most_bytes` of names are passed over. Nothing is kept.
    pub fn look_up<const N: usize>(
        &self,
        wanted: [&str; N],
        most_bytes: u64,
    ) -> [Option<Range<u64>>; N] {
        let read = |it: &SectionHeader| self.source.read(it.offset, it.size).ok();
        let first = format!("{}\0", wanted[0]);
        let search = |kind| {
            let table = self.section_of_kind(kind)?;
            let names = read(
                self.linked_section(table)
                    .filter(|it| it.size <= most_bytes)?,
            )?;
            memchr::memmem::find(&names, first.as_bytes())?;
            let mut found = [const { None }; N];
            for symbol in records::<Sym64<LE>>(&read(table)?) {
                let name = c_string(&names, symbol.st_name.get(LE) as usize);
                if symbol.st_shndx.get(LE) != elf::SHN_UNDEF
                    && let Some(index) = wanted.iter().position(|it| Some(it.as_bytes()) == name)
                {
                    let start = symbol.st_value.get(LE);
                    found[index] = Some(start..start.saturating_add(symbol.st_size.get(LE)));
                }
            }
            found[0].is_some().then_some(found)
        };
        (search(elf::SHT_DYNSYM).or_else(|| search(elf::SHT_SYMTAB))).unwrap_or([const { None }; N])
    }
}
