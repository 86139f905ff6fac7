//! Tells whether the frame pointer is an interpreted method's own, from the code before an address.

use super::vm::Vm;
use crate::binary::Machine;
use crate::instructions::{Architecture, KnownAddresses};
use crate::live_memory::LiveMemory;

const MOST_CODELETS: usize = 1024;
const LARGEST_CODELET: u64 = 1 << 16;

const POP_RAX: &[u8] = &[0x58];
const PUSH_RAX: &[u8] = &[0x50];
const PUSH_RBP: &[u8] = &[0x55];
const MOV_RBP_RSP: &[u8] = &[0x48, 0x8b, 0xec];
const LEAVE: &[u8] = &[0xc9];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// The method is in rbx, and its caller's stack pointer in r13. With how far above the stack
    /// pointer the return address is; it is in rax while the locals are pushed.
    Entering(Option<u64>),
    /// The frame pointer is set. The slots below it may not all be.
    Framed,
    /// The frame is gone, and the method is about to return.
    Left,
}

pub(super) fn stage_at(vm: &Vm, memory: &mut LiveMemory, pc: u64) -> Option<Stage> {
    let at = &vm.at;
    let mut codelet = memory.pointer(vm.codelets, at.queue_start)?;
    for _ in 0..MOST_CODELETS {
        let end = codelet + u64::from(memory.member::<u32>(codelet, at.codelet_size)?);
        if pc < end {
            let start = (codelet + at.codelet_header).next_multiple_of(vm.entry_alignment);
            let size = pc.checked_sub(start).filter(|&it| it < LARGEST_CODELET)?;
            let is_entry = (memory.label(codelet, at.codelet_name)?).contains("method entry point");
            return stage_after(&memory.bytes(start, size)?, is_entry);
        }
        codelet = end;
    }
    None
}

fn stage_after(mut code: &[u8], is_entry: bool) -> Option<Stage> {
    let decode = Architecture::of(Machine::X86_64).decode;
    let mut stage = match is_entry {
        true => Stage::Entering(Some(0)),
        false => Stage::Framed,
    };
    while !code.is_empty() {
        let instruction = decode(code, 0, &mut KnownAddresses::default())?;
        stage = match (stage, code.split_off(..usize::from(instruction.length))?) {
            (Stage::Entering(_), POP_RAX) => Stage::Entering(None),
            (Stage::Entering(_), PUSH_RAX) => Stage::Entering(Some(0)),
            (Stage::Entering(_), PUSH_RBP) => Stage::Entering(Some(8)),
            (Stage::Entering(_), MOV_RBP_RSP) => Stage::Framed,
            (Stage::Framed, LEAVE) => Stage::Left,
            (Stage::Left, _) if !instruction.falls_through() => Stage::Framed,
            _ => stage,
        };
    }
    Some(stage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_there_from_its_setup_to_leave_and_in_the_next_path() {
        // pop rax; push 0; push rax; push rbp; mov rbp,rsp; leave; pop r13; jmp r13
        let code = b"\x58\x6a\x00\x50\x55\x48\x8b\xec\xc9\x41\x5d\x41\xff\xe5";
        let stages = [0, 3, 4, 5, 8, 11, 14].map(|end| stage_after(&code[..end], true).unwrap());
        let [top, in_rax, below] = [Some(0), None, Some(8)].map(Stage::Entering);
        let (framed, left) = (Stage::Framed, Stage::Left);
        assert_eq!(stages, [top, in_rax, top, below, framed, left, framed]);
    }
}
