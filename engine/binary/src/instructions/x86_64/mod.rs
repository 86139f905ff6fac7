//! x86-64 instructions.

mod effect;
mod passage;
mod retpoline;

use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, EncodingKind, FlowControl, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register,
};

use super::{Architecture, Flow, Handling, Instruction, Jump, KnownAddresses, Passing};

/// `pt_regs` numbers of rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi and r8 to r15.
const NUMBERS: [u8; 16] = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];
const INSTRUCTION_POINTER: u8 = 16;
const FLAGS: u8 = 18;
/// r15 to r12, rbp, rbx and rsp.
const PRESERVED: u64 = 0x3f | 1 << NUMBERS[4];
const LONG_NOP: [u8; 5] = [0x66, 0x2e, 0x0f, 0x1f, 0x84];
const PAGE: u64 = 4096;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    decode,
    transfer,
    flow_of_calling: retpoline::flow_of_calling,
    alignment: 1,
    stack_pointer: NUMBERS[4],
    entry_frame: (gimli::X86_64::RSP, 8),
    goroutine: NUMBERS[14],
    go_scratch: 1 << NUMBERS[12] | 1 << NUMBERS[13],
    passing: Some(Passing {
        passage: passage::of,
        preserved: PRESERVED,
        flags: FLAGS,
        instruction_pointer: INSTRUCTION_POINTER,
    }),
};

fn transfer(bytes: &[u8], address: u64) -> Option<(u64, bool)> {
    let &[opcode @ (0xe8 | 0xe9), a, b, c, d, ..] = bytes else {
        return None;
    };
    let distance = i64::from(i32::from_le_bytes([a, b, c, d])) + 5;
    Some((address.wrapping_add_signed(distance), opcode == 0xe8))
}

fn decode(bytes: &[u8], address: u64, _: &mut KnownAddresses) -> Option<Instruction> {
    let raw = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    if raw.is_invalid() {
        return None;
    }
    let mut factory = InstructionInfoFactory::new();
    let written = factory.info(&raw).used_registers().iter().filter(|used| {
        !matches!(
            used.access(),
            OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
        )
    });
    let writes = written.filter_map(|used| number(used.register()));
    let writes = writes.fold(0, |set, number| set | 1 << number);
    let flow = flow(&raw);
    let reads_memory = raw.op_kinds().any(|kind| kind == OpKind::Memory);
    Some(Instruction {
        address,
        length: raw.len() as u8,
        flow,
        handling: handling(&raw, &bytes[..raw.len()]),
        effect: effect::of(&raw, flow, writes),
        writes,
        is_inert: match raw.mnemonic() {
            Mnemonic::Endbr64 | Mnemonic::Nop => true,
            Mnemonic::Cmp | Mnemonic::Test => !reads_memory || raw.is_ip_rel_memory_operand(),
            _ => false,
        },
        is_addition: raw.mnemonic() == Mnemonic::Add,
        // The kernel cannot rewrite one that lies across two pages.
        is_long_nop: bytes.starts_with(&LONG_NOP) && address % PAGE + raw.len() as u64 <= PAGE,
        reference: match raw.mnemonic() {
            _ if raw.is_ip_rel_memory_operand() => Some(raw.ip_rel_memory_address()),
            _ if reads_memory => {
                (raw.memory_base() == Register::None).then(|| raw.memory_displacement64())
            }
            Mnemonic::Mov => raw.try_immediate(1).ok(),
            _ => None,
        },
    })
}

fn number(register: Register) -> Option<u8> {
    let full = register.full_register();
    full.is_gpr64()
        .then(|| NUMBERS.get(full.number()).copied())?
}

fn flow(raw: &iced_x86::Instruction) -> Flow {
    match raw.flow_control() {
        FlowControl::UnconditionalBranch => Flow::Branch(raw.near_branch_target(), Jump::Always),
        FlowControl::ConditionalBranch => Flow::Branch(raw.near_branch_target(), condition(raw)),
        FlowControl::IndirectBranch => Flow::Indirect(indirect(raw)),
        FlowControl::Return => Flow::Return,
        FlowControl::Call if raw.is_call_near() => Flow::Call(Some(raw.near_branch_target())),
        FlowControl::IndirectCall => Flow::Call(None),
        FlowControl::Exception => Flow::Stop,
        _ if raw.mnemonic() == Mnemonic::Hlt => Flow::Stop,
        _ => Flow::Next,
    }
}

fn condition(raw: &iced_x86::Instruction) -> Jump {
    if raw.is_jcx_short() || raw.is_loop() {
        // `loop` counts down first, so it falls through at 1. Nothing enters it with 0.
        return Jump::IfBits {
            register: NUMBERS[1],
            low: raw.is_loop().into(),
            high: if raw.mnemonic() == Mnemonic::Jecxz {
                31
            } else {
                63
            },
            zero: raw.is_jcx_short(),
        };
    }
    let holds = |flags: &u32| {
        let [carry, parity, zero, sign, overflow] =
            [0, 1, 2, 3, 4].map(|bit| flags >> bit & 1 != 0);
        match raw.condition_code() {
            ConditionCode::None => true,
            ConditionCode::o => overflow,
            ConditionCode::no => !overflow,
            ConditionCode::b => carry,
            ConditionCode::ae => !carry,
            ConditionCode::e => zero,
            ConditionCode::ne => !zero,
            ConditionCode::be => carry || zero,
            ConditionCode::a => !carry && !zero,
            ConditionCode::s => sign,
            ConditionCode::ns => !sign,
            ConditionCode::p => parity,
            ConditionCode::np => !parity,
            ConditionCode::l => sign != overflow,
            ConditionCode::ge => sign == overflow,
            ConditionCode::le => zero || sign != overflow,
            ConditionCode::g => !zero && sign == overflow,
        }
    };
    Jump::IfFlags(
        (0..32)
            .filter(holds)
            .fold(0, |table, flags| table | 1 << flags),
    )
}

fn indirect(raw: &iced_x86::Instruction) -> Jump {
    if let Some(register) = number(raw.op0_register()) {
        return Jump::ToRegister(register);
    }
    let (base, displacement) = match raw.is_ip_rel_memory_operand() {
        true => (
            Some(INSTRUCTION_POINTER),
            raw.ip_rel_memory_address().wrapping_sub(raw.ip()),
        ),
        false => (number(raw.memory_base()), raw.memory_displacement64()),
    };
    Jump::ToMemory {
        base,
        index: number(raw.memory_index()),
        scale: raw.memory_index_scale() as u8,
        displacement: displacement as i32,
    }
}

fn handling(raw: &iced_x86::Instruction, bytes: &[u8]) -> Handling {
    let is_bad_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0xf0);
    let is_prefix =
        |byte: &u8| is_bad_prefix(byte) || matches!(byte, 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
    let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(|byte| is_prefix(byte)).count());
    // A step runs one turn of a repeated instruction, and the probe fires again for the next.
    let repeats = raw.is_string_instruction() && (raw.has_rep_prefix() || raw.has_repne_prefix());
    if repeats || prefixes.iter().any(is_bad_prefix) {
        return Handling::Refused;
    }
    if raw.encoding() != EncodingKind::Legacy {
        return match rest {
            [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] | [0x62, _, _, _, opcode, ..]
                if !is_mistaken(*opcode) =>
            {
                Handling::Stepped
            }
            _ => Handling::Refused,
        };
    }
    match rest {
        [
            0x6c..=0x6f | 0xcc..=0xcf | 0xe4..=0xe7 | 0xec..=0xef | 0xf1 | 0xf4 | 0xfa | 0xfb,
            ..,
        ] => Handling::Refused,
        [0x8e, ..] if raw.op0_register() == Register::SS => Handling::Refused,
        [0x70..=0x7f | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => {
            match prefixes.contains(&0x66) {
                true => Handling::Refused,
                false => Handling::Emulated,
            }
        }
        // With a REX prefix this is an exchange, which the kernel would skip as a no-op.
        [0x90] if raw.mnemonic() == Mnemonic::Xchg => Handling::Refused,
        [0x90] => Handling::Emulated,
        [0x50..=0x57] if matches!(prefixes, [] | [0x41]) => Handling::Emulated,
        _ => Handling::Stepped,
    }
}

/// The kernel takes a vector instruction's opcode for a plain one's. So it refuses some, and runs
/// others as the jumps, returns or no-ops that have the same number.
fn is_mistaken(opcode: u8) -> bool {
    matches!(
        opcode,
        0x06 | 0x07 | 0x0e | 0x0f | 0x16 | 0x17 | 0x1e | 0x1f | 0x27 | 0x2f | 0x37 | 0x3f
            | 0x60..=0x62 | 0x6c..=0x7f | 0x82 | 0x8e | 0x90 | 0x9a | 0x9d | 0xc2 | 0xc3
            | 0xca..=0xcf | 0xd4..=0xd6 | 0xe4..=0xef | 0xf1 | 0xf4 | 0xfa | 0xfb | 0xff
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(bytes: &[u8]) -> Instruction {
        decode(bytes, 0x1000, &mut KnownAddresses::default()).unwrap()
    }

    #[test]
    fn knows_what_the_kernel_does() {
        for (bytes, handling) in [
            (&[0x41, 0x57][..], Handling::Emulated),        // push %r15
            (&[0xf3, 0x0f, 0x1e, 0xfa], Handling::Stepped), // endbr64
            (&[0xf3, 0xc3], Handling::Stepped),             // repz ret
            (&[0xf0, 0xff, 0x07], Handling::Refused),       // lock incl (%rdi)
            (&[0x3e, 0xff, 0xe0], Handling::Refused),       // notrack jmp *%rax
            (&[0x62, 0xe2, 0x7d, 0x28, 0x7a, 0xc6], Handling::Refused), // vpbroadcastb
            (&[0xc5, 0xfb, 0x58, 0xc1], Handling::Stepped), // vaddsd
            (&[0xf3, 0xaa], Handling::Refused),             // rep stosb
        ] {
            assert_eq!(one(bytes).handling, handling, "{bytes:x?}");
        }
    }

    #[test]
    fn describes_jumps_by_registers() {
        assert_eq!(
            one(&[0x74, 0x02]).flow,
            Flow::Branch(0x1004, Jump::IfFlags(0xf0f0_f0f0))
        );
        let through_table = Jump::ToMemory {
            base: Some(10),
            index: Some(14),
            scale: 8,
            displacement: -8,
        };
        assert_eq!(
            one(&[0xff, 0x64, 0xf8, 0xf8]).flow,
            Flow::Indirect(through_table)
        );
        assert_eq!(one(&[0xff, 0x25, 0x10, 0, 0, 0]).reference, Some(0x1016));
    }

    #[test]
    fn random_bytes_stay_within_themselves() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..50_000 {
            let bytes: Vec<u8> = (0..random.usize(..16)).map(|_| random.u8(..)).collect();
            if let Some(instruction) =
                decode(&bytes, random.u64(..), &mut KnownAddresses::default())
            {
                assert!((1..=bytes.len()).contains(&instruction.length.into()));
                assert!(!instruction.is_inert || instruction.writes == 0);
            }
        }
    }
}
