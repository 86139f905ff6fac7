//! A compiled method: its entries, and which methods and bytecodes each address stands for.

use std::ops::Range;

use super::blob::Blob;
use super::stream::Stream;
use super::vm::{CompiledOffsets, Vm};
use crate::live_memory::LiveMemory;

const MOST_INLINED: usize = 256;
/// Three numbers.
const SCOPE_BYTES: u64 = 15;

pub(super) struct Compiled {
    pub method: u64,
    /// Where its prologues begin: for calls, and for a loop that was being interpreted.
    pub entries: [u64; 2],
    /// From here on it has stubs, which are called or jumped to.
    pub stubs: u64,
    /// A frame that has been deoptimized returns to one of these.
    pub deopt_handlers: [u64; 2],
    /// Where such a frame has its true address, from the stack pointer.
    pub original_pc: u64,
    code: u64,
    pcs: Range<u64>,
    scopes: u64,
    metadata: u64,
}

/// A method that is running, and the index of its bytecode, unless it is being entered.
pub(super) type Scope = (u64, Option<u64>);

impl Compiled {
    pub fn read(vm: &Vm, memory: &mut LiveMemory, blob: &Blob) -> Option<Self> {
        let (at, address) = (&vm.at, blob.address);
        let counted = |memory: &mut LiveMemory, base: u64, member| {
            Some(base + u64::from(memory.member::<u32>(address, member)?))
        };
        let (entry, deopt_handlers, pcs, scopes, metadata) = match &vm.compiled {
            CompiledOffsets::InBlob(it) => (
                memory.pointer(address, it.entry)?,
                [it.deopt, it.handle_deopt].map(|it| memory.pointer(address, it)),
                counted(memory, address, at.nmethod_pcs)?..counted(memory, address, it.pcs_end)?,
                memory.pointer(address, it.scopes).unwrap_or(0),
                counted(memory, address, it.metadata)?,
            ),
            CompiledOffsets::Apart(it) => {
                let tables = memory.pointer(address, it.immutable).unwrap_or(0);
                let mutable = memory.pointer(address, it.mutable).unwrap_or(0);
                let scopes = counted(memory, tables, it.scopes)?;
                (
                    blob.code.start + u64::from(memory.member::<u16>(address, it.entry)?),
                    [it.deopt, it.handle_deopt].map(|it| counted(memory, address, it)),
                    counted(memory, tables, at.nmethod_pcs)?..scopes,
                    scopes,
                    counted(memory, mutable, it.relocations_size)?,
                )
            }
        };
        Some(Self {
            method: memory.pointer(address, at.nmethod_method)?,
            entries: [
                entry,
                memory.pointer(address, at.nmethod_osr_entry).unwrap_or(0),
            ],
            stubs: counted(memory, address, at.nmethod_stubs)?,
            deopt_handlers: deopt_handlers.map(Option::unwrap_or_default),
            original_pc: counted(memory, 0, at.nmethod_original_pc)?,
            code: blob.code.start,
            pcs,
            scopes,
            metadata,
        })
    }

    /// The first address from `pc` on that has debug info, and where its innermost scope is.
    /// The info describes the code that leads up to its address.
    pub fn next_described(&self, vm: &Vm, memory: &mut LiveMemory, pc: u64) -> Option<(u64, u32)> {
        let at = &vm.at;
        let count = (self.pcs.end.checked_sub(self.pcs.start)?).checked_div(at.pc_size)?;
        let mut entry = |index: u64| {
            let entry = self.pcs.start + index * at.pc_size;
            let offset: i32 = memory.member(entry, at.pc_offset)?;
            let address = self.code.wrapping_add_signed(offset.into());
            Some((address, memory.member(entry, at.pc_scope)?))
        };
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match entry(middle)?.0 < pc {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        (low..count).map_while(entry).find(|&(_, scope)| scope != 0)
    }

    /// Innermost first. The last is the compiled method's own.
    pub fn scopes(&self, vm: &Vm, memory: &mut LiveMemory, mut offset: u32) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        while offset != 0 && scopes.len() < MOST_INLINED {
            let bytes = memory.bytes(self.scopes + u64::from(offset), SCOPE_BYTES)?;
            let mut stream = Stream::new(&bytes, vm.major);
            offset = stream.unsigned()?;
            let method = u64::from(stream.unsigned()?).checked_sub(1)?;
            let index = u64::from(stream.unsigned()?).checked_sub(1);
            scopes.push((memory.pointer(self.metadata, 8 * method)?, index));
        }
        (offset == 0).then_some(scopes)
    }
}
