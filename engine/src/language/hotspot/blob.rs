//! Finds the piece of generated code around an address.

use std::ops::Range;

use tracelua_probes::abi::JavaGuard;

use super::vm::{CompiledOffsets, Vm};
use crate::live_memory::LiveMemory;

const FREE_SEGMENT: u8 = 0xff;
/// Each goes back up to 254 segments, and the JVM tidies a map that takes many.
const MOST_HOPS: usize = 1 << 16;

pub(super) struct Blob {
    pub address: u64,
    pub name: String,
    /// Up to the end of the blob, which may have data after its code.
    pub code: Range<u64>,
    /// With the return address. Zero if the JVM does not say.
    pub frame_bytes: u64,
    pub guards: Vec<JavaGuard>,
}

/// Takes note of a word's present value.
pub(super) fn guard(memory: &mut LiveMemory, address: u64) -> Option<JavaGuard> {
    let value = memory.member(address, 0)?;
    Some(JavaGuard { address, value })
}

impl Blob {
    pub fn around(vm: &Vm, memory: &mut LiveMemory, pc: u64) -> Option<Self> {
        let block = block_around(vm, memory, pc)?;
        let (at, address) = (&vm.at, block + vm.at.block_size);
        let start = match &vm.compiled {
            CompiledOffsets::InBlob(it) => memory.pointer(address, it.code)?,
            CompiledOffsets::Apart(it) => {
                address + u64::from(memory.member::<u32>(address, it.code)?)
            }
        };
        let frame_words: i32 = memory.member(address, at.blob_frame_words)?;
        let mut blob = Self {
            address,
            name: memory.label(address, at.blob_name)?,
            code: start..address + u64::from(memory.member::<u32>(address, at.blob_size)?),
            frame_bytes: 8 * frame_words.max(0) as u64,
            guards: vec![guard(memory, block + at.block_is_used)?],
        };
        // What follows the id changes as the method ages.
        let identity = match blob.is_compiled() {
            true => at.nmethod_id.checked_sub(4)?,
            false => at.blob_name,
        };
        blob.guards.push(guard(memory, address + identity)?);
        let is_used = blob.guards[0].value as u8 != 0;
        (is_used && start >= address && blob.code.contains(&pc)).then_some(blob)
    }

    pub fn is_compiled(&self) -> bool {
        self.name.ends_with("nmethod")
    }

    pub fn is_interpreter(&self) -> bool {
        self.name == "Interpreter"
    }

    pub fn is_routine(&self) -> bool {
        self.name.starts_with("StubRoutines")
    }

    /// Whether it moves arguments between two methods, and has no frame.
    pub fn is_adapter(&self) -> bool {
        self.name.ends_with("adapters")
    }

    /// As much as it has of a range of addresses, and where that starts.
    pub fn code_in(&self, memory: &mut LiveMemory, wanted: Range<u64>) -> Option<(u64, Vec<u8>)> {
        let (start, end) = (
            wanted.start.max(self.code.start),
            wanted.end.min(self.code.end),
        );
        Some((start, memory.bytes(start, end.checked_sub(start)?)?))
    }
}

fn block_around(vm: &Vm, memory: &mut LiveMemory, pc: u64) -> Option<u64> {
    let heap = vm.heaps.iter().find(|it| it.range.contains(&pc))?;
    let mut segment = (pc - heap.range.start) >> heap.segment_shift;
    for _ in 0..MOST_HOPS {
        match memory.member(heap.segment_map, segment)? {
            0 => return Some(heap.range.start + (segment << heap.segment_shift)),
            FREE_SEGMENT => break,
            back => segment = segment.checked_sub(back.into())?,
        }
    }
    None
}
