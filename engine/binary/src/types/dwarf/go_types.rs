//! Finds the type that a Go interface holds.

use super::reader::{Id, Reader};

/// Where the descriptor is that the type has at run time.
const RUNTIME_TYPE: gimli::DwAt = gimli::DwAt(0x2904);
/// In a descriptor.
const HASH_OFFSET: u64 = 16;
/// Loading a file moves it by whole pages.
const PAGE: u64 = 4096;

impl Reader<'_> {
    /// The type whose descriptor a process has at this address, and which has this hash.
    pub fn go_type(&self, descriptor: u64, hash: u32) -> Option<Id> {
        // By its version, Go gives an address or an offset from the start of all descriptors.
        let starts = [".rodata", ".data.rel.ro", ".go.type"];
        let starts = starts.map(|name| Some(self.binary.section_range(name)?.start));
        let is_match = |address: u64| {
            let stored = || self.binary.bytes_at(address.checked_add(HASH_OFFSET)?, 4);
            address % PAGE == descriptor % PAGE
                && stored().is_some_and(|it| it == hash.to_le_bytes())
        };
        let all = self.cache.go_types.get_or_init(|| self.list_go_types());
        let found = all.iter().find(|(offset, _)| {
            let mut starts = starts.iter().flatten().chain([&0]);
            starts.any(|start| is_match(start.wrapping_add(*offset)))
        });
        Some(found?.1)
    }

    fn list_go_types(&self) -> Vec<(u64, Id)> {
        let mut all = Vec::new();
        let units = self.units().iter().take_while(|_| self.has_time());
        for unit in units.filter_map(|&id| self.unit(id)) {
            let mut entries = unit.inner.entries();
            while let Ok(Some(entry)) = entries.next_dfs() {
                if let Some(gimli::AttributeValue::Addr(place @ 1..)) =
                    entry.attr_value(RUNTIME_TYPE)
                {
                    all.push((place, unit.id_of(entry.offset())));
                }
            }
        }
        all
    }
}
