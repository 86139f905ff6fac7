//! The tables in which a JVM describes its own structs, for debuggers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::live_memory::LiveMemory;

/// Variables. For each table, a pointer to it, the size of an entry, and offsets in an entry.
pub(super) const SYMBOLS: [&str; 11] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// A JVM has about a thousand.
const MOST_ENTRIES: u64 = 16384;
/// No struct is larger, so an offset can be added to any user address.
const LARGEST_STRUCT: u64 = 1 << 16;

/// Where those variables are in the file.
pub(super) struct Tables([u64; SYMBOLS.len()]);

/// By `Type::member`, an offset or the address of a static member. By `Type`, its size.
pub(super) struct Structs(FxHashMap<String, u64>);

impl Tables {
    pub fn at(symbols: [Option<Range<u64>>; SYMBOLS.len()]) -> Option<Self> {
        let starts = Vec::from_iter(symbols.into_iter().flatten().map(|it| it.start));
        starts.try_into().ok().map(Self)
    }

    pub fn read(&self, bias: u64, memory: &mut LiveMemory) -> Option<Structs> {
        let values = self
            .0
            .iter()
            .map(|it| memory.member(it.wrapping_add(bias), 0));
        let values: Vec<u64> = values.collect::<Option<_>>()?;
        let (members, types) = values.split_first_chunk::<7>()?;
        let entries = |first: u64, stride: u64| {
            (0..MOST_ENTRIES).map(move |it| first.wrapping_add(it.wrapping_mul(stride)))
        };
        let mut found = FxHashMap::default();

        let [first, stride, type_name, name, is_static, offset, address] = *members;
        for entry in entries(first, stride) {
            let Some(owner) = memory.label(entry, type_name) else {
                break;
            };
            let value = match memory.member::<u32>(entry, is_static)? {
                0 => memory
                    .member(entry, offset)
                    .filter(|&it| it < LARGEST_STRUCT),
                _ => memory.pointer(entry, address),
            };
            let key = format!("{owner}::{}", memory.label(entry, name)?);
            found.extend(value.map(|it| (key, it)));
        }

        let [first, stride, name, size] = *types.first_chunk()?;
        for entry in entries(first, stride) {
            let Some(name) = memory.label(entry, name) else {
                break;
            };
            let size = memory.member(entry, size).filter(|&it| it < LARGEST_STRUCT);
            found.extend(size.map(|it| (name, it)));
        }
        Some(Structs(found))
    }
}

impl Structs {
    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}
