//! What stays the same while a JVM runs: its layouts, flags and code heaps.

use std::ops::Range;

use super::structs::{Structs, Tables};
use crate::live_memory::LiveMemory;

const MOST_HEAPS: u32 = 8;
const MOST_FLAGS: u64 = 8192;

pub(super) enum Unready {
    /// It has not generated its interpreter yet, or has gone.
    NotRunning,
    /// With its major version, if that is the cause.
    Unknown(Option<u32>),
}

pub(super) struct Vm {
    pub major: u32,
    pub code: Range<u64>,
    pub heaps: Vec<Heap>,
    /// The address of the interpreter's `StubQueue`.
    pub codelets: u64,
    /// Where Java code returns to when native code has called it.
    pub call_stub_return: u64,
    /// The archive of classes, which are never freed.
    pub shared: Range<u64>,
    pub entry_alignment: u64,
    /// Whether compiled code has debug info between its safepoints too.
    pub has_exact_scopes: bool,
    pub at: Offsets,
    pub compiled: CompiledOffsets,
}

pub(super) struct Heap {
    pub range: Range<u64>,
    /// A byte for each segment: how far back to go for the start of its block.
    pub segment_map: u64,
    pub segment_shift: u32,
}

/// Declares a struct of offsets and sizes, each with its names in the JVM's tables.
macro_rules! offsets {
    ($name:ident { $($member:ident: $($key:literal)|+,)+ }) => {
        pub(super) struct $name {
            $(pub $member: u64,)+
        }

        impl $name {
            fn find(structs: &Structs) -> Option<Self> {
                Some(Self {
                    $($member: [$($key),+].into_iter().find_map(|it| structs.get(it))?,)+
                })
            }
        }
    };
}

offsets!(Offsets {
    block_size: "HeapBlock",
    block_is_used: "HeapBlock::Header::_used",
    blob_name: "CodeBlob::_name",
    blob_size: "CodeBlob::_size",
    blob_frame_words: "CodeBlob::_frame_size",
    nmethod_method: "nmethod::_method" | "CompiledMethod::_method",
    nmethod_id: "nmethod::_compile_id",
    nmethod_stubs: "nmethod::_stub_offset",
    nmethod_osr_entry: "nmethod::_osr_entry_point",
    nmethod_original_pc: "nmethod::_orig_pc_offset",
    nmethod_pcs: "nmethod::_scopes_pcs_offset",
    pc_size: "PcDesc",
    pc_offset: "PcDesc::_pc_offset",
    pc_scope: "PcDesc::_scope_decode_offset",
    method_body: "Method::_constMethod",
    body_size: "ConstMethod",
    body_words: "ConstMethod::_constMethod_size",
    body_flags: "ConstMethod::_flags" | "ConstMethod::_flags._flags",
    body_pool: "ConstMethod::_constants",
    body_code_size: "ConstMethod::_code_size",
    body_name: "ConstMethod::_name_index",
    pool_size: "ConstantPool",
    pool_length: "ConstantPool::_length",
    pool_class: "ConstantPool::_pool_holder",
    pool_file: "ConstantPool::_source_file_name_index",
    class_name: "Klass::_name",
    symbol_length: "Symbol::_length",
    symbol_text: "Symbol::_body",
    queue_start: "StubQueue::_stub_buffer",
    codelet_header: "InterpreterCodelet",
    codelet_size: "InterpreterCodelet::_size",
    codelet_name: "InterpreterCodelet::_description",
});

// Up to 21, all of a compiled method is in its blob, and it has pointers to its parts.
offsets!(InBlob {
    code: "CodeBlob::_code_begin",
    entry: "nmethod::_verified_entry_point",
    deopt: "CompiledMethod::_deopt_handler_begin",
    handle_deopt: "CompiledMethod::_deopt_mh_handler_begin",
    scopes: "CompiledMethod::_scopes_data_begin",
    pcs_end: "nmethod::_dependencies_offset",
    metadata: "nmethod::_metadata_offset",
});

// In 25 it has offsets, and its tables lie outside the code cache.
offsets!(Apart {
    code: "CodeBlob::_code_offset",
    entry: "nmethod::_verified_entry_offset",
    deopt: "nmethod::_deopt_handler_offset",
    handle_deopt: "nmethod::_deopt_mh_handler_offset",
    scopes: "nmethod::_scopes_data_offset",
    immutable: "nmethod::_immutable_data",
    mutable: "CodeBlob::_mutable_data",
    relocations_size: "CodeBlob::_relocation_size",
});

pub(super) enum CompiledOffsets {
    InBlob(InBlob),
    Apart(Apart),
}

impl Vm {
    pub fn read(tables: &Tables, bias: u64, memory: &mut LiveMemory) -> Result<Self, Unready> {
        let structs = tables.read(bias, memory).ok_or(Unready::NotRunning)?;
        let mut pointer = |name| memory.pointer(structs.get(name)?, 0);
        let call_stub_return = pointer("StubRoutines::_call_stub_return_address");
        let started = call_stub_return.zip(pointer("AbstractInterpreter::_code"));
        let (call_stub_return, codelets) = started.ok_or(Unready::NotRunning)?;
        let shared = [
            "MetaspaceObj::_shared_metaspace_base",
            "MetaspaceObj::_shared_metaspace_top",
        ];
        let [shared_start, shared_end] = shared.map(|it| pointer(it).unwrap_or(0));

        let major = structs.get("Abstract_VM_Version::_vm_major_version");
        let major = memory.member(major.ok_or(Unready::Unknown(None))?, 0);
        let major = major.ok_or(Unready::NotRunning)?;
        let compiled = match major {
            17..=21 => InBlob::find(&structs).map(CompiledOffsets::InBlob),
            25 => Apart::find(&structs).map(CompiledOffsets::Apart),
            _ => return Err(Unready::Unknown(Some(major))),
        };
        let known = Offsets::find(&structs).zip(compiled);
        let (at, compiled) = known.ok_or(Unready::Unknown(None))?;

        let heaps = heaps(&structs, memory).ok_or(Unready::NotRunning)?;
        let bounds = heaps.iter().flat_map(|it| [it.range.start, it.range.end]);
        let (start, end) = (bounds.clone().min().zip(bounds.max())).ok_or(Unready::NotRunning)?;
        let alignment = flag(&structs, memory, "CodeEntryAlignment");
        let has_exact_scopes = flag(&structs, memory, "DebugNonSafepoints");
        Ok(Self {
            major,
            code: start..end,
            heaps,
            codelets,
            call_stub_return,
            shared: shared_start..shared_end,
            entry_alignment: alignment.ok_or(Unready::NotRunning)?.max(1).into(),
            has_exact_scopes: has_exact_scopes.is_some_and(|it| it != 0),
            at,
            compiled,
        })
    }
}

fn heaps(structs: &Structs, memory: &mut LiveMemory) -> Option<Vec<Heap>> {
    let list = memory.pointer(structs.get("CodeCache::_heaps")?, 0)?;
    let count: u32 = memory.member(list, structs.get("GrowableArrayBase::_len")?)?;
    let items = memory.pointer(list, structs.get("GrowableArray<int>::_data")?)?;
    let (low, high) = (
        structs.get("VirtualSpace::_low_boundary")?,
        structs.get("VirtualSpace::_high_boundary")?,
    );
    let heap = |index| {
        let heap = memory.pointer(items, 8 * u64::from(index))?;
        let code = heap + structs.get("CodeHeap::_memory")?;
        let shift = memory.member(heap, structs.get("CodeHeap::_log2_segment_size")?);
        Some(Heap {
            range: memory.pointer(code, low)?..memory.pointer(code, high)?,
            segment_map: memory.pointer(heap + structs.get("CodeHeap::_segmap")?, low)?,
            segment_shift: shift.filter(|&it| it < 32)?,
        })
    };
    (0..count.min(MOST_HEAPS)).map(heap).collect()
}

/// The lowest byte of a flag's value.
fn flag(structs: &Structs, memory: &mut LiveMemory, wanted: &str) -> Option<u8> {
    let first = memory.pointer(structs.get("JVMFlag::flags")?, 0)?;
    let count: u64 = memory.member(structs.get("JVMFlag::numFlags")?, 0)?;
    let (size, name) = (structs.get("JVMFlag")?, structs.get("JVMFlag::_name")?);
    let mut flags = (0..count.min(MOST_FLAGS)).map(|index| first + index * size);
    let flag = flags.find(|&it| memory.label(it, name).is_some_and(|it| it == wanted))?;
    let value = memory.pointer(flag, structs.get("JVMFlag::_addr")?)?;
    memory.member(value, 0)
}
