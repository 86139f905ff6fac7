//! The x86-64 instructions that a probe can be moved past.

use iced_x86::{
    Code, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use super::number;
use crate::instructions::{Passage, Sum};

/// Every thread has this much at its thread pointer. The stack protector's canary is in it.
const THREAD_HEADER: u64 = 0x40;

pub(super) fn of(bytes: &[u8], address: u64) -> Option<Passage> {
    let it = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    let is_plain = |register: Register| register.is_gpr() || register.is_xmm();
    let mut operands = 0..it.op_count();
    if !is_harmless(it.mnemonic())
        || it.mnemonic() == Mnemonic::Pxor && it.op1_kind() == OpKind::Memory
        || it.has_lock_prefix()
        || it.is_string_instruction()
        || operands.any(|at| it.op_kind(at) == OpKind::Register && !is_plain(it.op_register(at)))
    {
        return None;
    }
    let mut passage = Passage {
        sum: sum(&it),
        stack: None,
        stores: false,
        loads: (it.code() == Code::Mov_r64_rm64 && it.is_ip_rel_memory_operand())
            .then(|| it.ip_rel_memory_address()),
        thread_offset: None,
    };
    for used in InstructionInfoFactory::new().info(&it).used_memory() {
        let stores = !matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
        let (place, size) = (used.displacement(), used.memory_size().size() as i64);
        match (used.segment(), used.base(), used.index()) {
            (Register::FS, Register::None, Register::None) if !stores && place < THREAD_HEADER => {}
            (Register::FS, base, Register::None) if !stores && place == 0 && base.is_gpr64() => {
                passage.thread_offset = number(base);
            }
            (Register::FS | Register::GS, ..) => return None,
            (_, Register::RSP, Register::None) => {
                passage.stack = Some(place as i64..place as i64 + size);
                passage.stores = stores;
            }
            _ if !stores && it.is_ip_rel_memory_operand() => {}
            _ => return None,
        }
    }
    Some(passage)
}

/// Those that raise no exception of their own, and use no memory but their operand.
fn is_harmless(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(
        mnemonic,
        Nop | Endbr64
            | Mov
            | Movzx
            | Movsx
            | Movsxd
            | Lea
            | Cmp
            | Test
            | Cdqe
            | Bswap
            | Add
            | Sub
            | Inc
            | Dec
            | Neg
            | Not
            | And
            | Or
            | Xor
            | Shl
            | Shr
            | Sar
            | Rol
            | Ror
            | Imul
            | Cqo
            | Cdq
            | Sete
            | Setne
            | Setg
            | Setl
            | Seta
            | Setb
            | Cmove
            | Cmovne
            | Cmovs
            | Cmovle
            | Movd
            | Movq
            | Movss
            | Movsd
            | Movups
            | Movdqu
            | Pxor
    )
}

fn sum(it: &Instruction) -> Option<Sum> {
    let whole = |register: Register| number(register).filter(|_| register.is_gpr64());
    let to = whole(it.op0_register())?;
    let source = whole(it.op1_register());
    let immediate = it.try_immediate(1).ok().map(|value| value as i64);
    let (from, addend, offset) = match it.mnemonic() {
        Mnemonic::Mov => (source?, None, 0),
        Mnemonic::Inc => (to, None, 1),
        Mnemonic::Dec => (to, None, -1),
        Mnemonic::Sub => (to, None, immediate?.checked_neg()?),
        Mnemonic::Add if immediate.is_some() => (to, None, immediate?),
        Mnemonic::Add => (to, Some(source.filter(|&it| it != to)?), 0),
        Mnemonic::Lea if it.memory_index() == Register::None => {
            let offset = it.memory_displacement64() as i64;
            (whole(it.memory_base())?, None, offset)
        }
        _ => return None,
    };
    Some(Sum {
        to,
        from,
        addend,
        offset: offset.try_into().ok().filter(|&it| it != i32::MIN)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_only_what_cannot_fault_or_write_elsewhere() {
        for (bytes, passes) in [
            (&[0x48, 0x83, 0xec, 0x28][..], true), // sub $0x28, %rsp
            (&[0x64, 0x48, 0x8b, 0x04, 0x25, 0x28, 0, 0, 0], true), // mov %fs:0x28, %rax
            (&[0x48, 0x8b, 0x05, 0, 1, 0, 0], true), // mov 0x100(%rip), %rax
            (&[0x48, 0x8d, 0x04, 0x37], true),     // lea (%rdi,%rsi), %rax
            (&[0x48, 0x89, 0x05, 0, 1, 0, 0], false), // mov %rax, 0x100(%rip)
            (&[0x48, 0x8b, 0x07], false),          // mov (%rdi), %rax
            (&[0x64, 0x89, 0x00], false),          // mov %eax, %fs:(%rax)
            (&[0x48, 0x8b, 0x04, 0x3c], false),    // mov (%rsp,%rdi), %rax
            (&[0x0f, 0x29, 0x04, 0x24], false),    // movaps %xmm0, (%rsp)
            (&[0x48, 0xf7, 0xf6], false),          // div %rsi
            (&[0x8e, 0xd8], false),                // mov %eax, %ds
            (&[0xa5], false),                      // movsl
            (&[0x0f, 0x05], false),                // syscall
        ] {
            assert_eq!(of(bytes, 0x1000).is_some(), passes, "{bytes:x?}");
        }
    }

    #[test]
    fn knows_sums_and_stores() {
        let sum_of = |bytes| {
            of(bytes, 0)
                .unwrap()
                .sum
                .map(|it| (it.to, it.from, it.offset))
        };
        assert_eq!(sum_of(&[0x48, 0x83, 0xec, 0x28]), Some((19, 19, -0x28)));
        assert_eq!(sum_of(&[0x48, 0x8d, 0x57, 0xff]), Some((12, 14, -1))); // lea -1(%rdi), %rdx
        assert_eq!(sum_of(&[0x89, 0xfa]), None); // mov %edi, %edx
        let store = of(&[0x89, 0x7c, 0x24, 0xfc], 0).unwrap(); // mov %edi, -4(%rsp)
        assert_eq!((store.stack, store.stores), (Some(-4..0), true));
    }
}
