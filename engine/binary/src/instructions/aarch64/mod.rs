//! aarch64 instructions.

mod effect;

use super::{Architecture, Flow, Handling, Instruction, Jump, KnownAddresses};

/// As a base or a destination, register 31 is the stack pointer; elsewhere it is zero.
const SP: u8 = 31;
const LINK: u8 = 30;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    decode,
    transfer,
    flow_of_calling: |_| None,
    alignment: 4,
    stack_pointer: SP,
    entry_frame: (gimli::AArch64::SP, 0),
    goroutine: 28,
    go_scratch: u64::MAX,
    passing: None,
};

#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn field(self, low: u32, width: u32) -> u32 {
        self.0 >> low & ((1 << width) - 1)
    }

    fn signed(self, low: u32, width: u32) -> i64 {
        i64::from((self.0 << (32 - low - width)) as i32 >> (32 - width))
    }

    fn register(self, low: u32) -> u8 {
        self.field(low, 5) as u8
    }
}

fn transfer(bytes: &[u8], address: u64) -> Option<(u64, bool)> {
    let word = Word(u32::from_le_bytes(*bytes.first_chunk()?));
    let target = address.wrapping_add_signed(word.signed(0, 26) * 4);
    word.is(0x7c00_0000, 0x1400_0000)
        .then_some((target, word.field(31, 1) == 1))
}

fn decode(bytes: &[u8], address: u64, known: &mut KnownAddresses) -> Option<Instruction> {
    let word = Word(u32::from_le_bytes(
        *bytes.first_chunk().filter(|_| address.is_multiple_of(4))?,
    ));
    let (flow, handling) = control(word, address);
    let is_compare = word.is(0x3f80_001f, 0x3100_001f) // cmp, cmn with an immediate
        || word.is(0x3f00_001f, 0x2b00_001f) // with a register
        || word.is(0x7f80_001f, 0x7200_001f) // tst
        || word.is(0x7f20_001f, 0x6a00_001f);
    let is_inert = is_compare || word.0 == 0xd503_201f || word.is(0xffff_ff3f, 0xd503_241f); // nop, bti
    let writes = match flow {
        Flow::Call(_) => 1 << LINK,
        Flow::Next if !is_inert => writes(word),
        _ => 0,
    };
    Some(Instruction {
        address,
        length: 4,
        flow,
        handling,
        effect: effect::of(word, flow),
        writes,
        is_inert,
        is_long_nop: false,
        is_addition: word.is(0xff00_0000, 0x8b00_0000),
        reference: reference(word, address, writes, known),
    })
}

fn control(word: Word, address: u64) -> (Flow, Handling) {
    let target = |low, width| address.wrapping_add_signed(word.signed(low, width) * 4);
    let bits = |low, high| Jump::IfBits {
        register: word.register(0),
        low,
        high,
        zero: word.field(24, 1) == 0,
    };
    let flow = if word.is(0xfc00_0000, 0x1400_0000) {
        Flow::Branch(target(0, 26), Jump::Always)
    } else if word.is(0xfc00_0000, 0x9400_0000) {
        Flow::Call(Some(target(0, 26)))
    } else if word.is(0xff00_0000, 0x5400_0000) {
        Flow::Branch(target(5, 19), condition(word.field(0, 4)))
    } else if word.is(0x7e00_0000, 0x3400_0000) {
        Flow::Branch(target(5, 19), bits(0, 31 + 32 * word.field(31, 1) as u8))
    } else if word.is(0x7e00_0000, 0x3600_0000) {
        let bit = (word.field(31, 1) << 5 | word.field(19, 5)) as u8;
        Flow::Branch(target(5, 14), bits(bit, bit))
    } else if word.is(0xfe00_0000, 0xd600_0000) {
        let flow = match word.field(21, 3) {
            0 => Flow::Indirect(Jump::ToRegister(word.register(5))),
            1 => Flow::Call(None),
            2 => Flow::Return,
            _ => Flow::Stop,
        };
        // The kernel cannot stand in for the forms that check a signature.
        let is_plain = word.field(11, 1) == 0 && flow != Flow::Stop;
        return (
            flow,
            if is_plain {
                Handling::Emulated
            } else {
                Handling::Refused
            },
        );
    } else if word.is(0xffe0_001f, 0xd420_0000) || word.is(0xffff_0000, 0) {
        return (Flow::Stop, Handling::Refused); // brk, udf
    } else if word.is(0x1f00_0000, 0x1000_0000) {
        Flow::Next // adr, adrp
    } else {
        let is_refused = word.is(0xff00_0000, 0xd400_0000) // svc and its kin
            || word.is(0xfff8_f01f, 0xd500_401f) // msr
            || word.is(0xfff0_0000, 0xd510_0000)
            || word.is(0x3b00_0000, 0x1800_0000) // loads of literals
            || word.is(0x3f80_0000, 0x0800_0000) // exclusive loads and stores
            || word.is(0xffff_f01f, 0xd503_201f) && !is_steppable_hint(word.field(5, 7));
        return (
            Flow::Next,
            if is_refused {
                Handling::Refused
            } else {
                Handling::Stepped
            },
        );
    };
    (flow, Handling::Emulated)
}

/// `nop`, `xpaclri`, the forms of `pac` but not of `aut`, and `bti`.
fn is_steppable_hint(number: u32) -> bool {
    matches!(number, 0 | 7 | 8 | 10 | 24..=27 | 32 | 34 | 36 | 38)
}

fn condition(code: u32) -> Jump {
    let holds = |flags: &u32| {
        let [overflow, carry, zero, negative] = [0, 1, 2, 3].map(|bit| flags >> bit & 1 != 0);
        let plain = match code >> 1 {
            0 => zero,
            1 => carry,
            2 => negative,
            3 => overflow,
            4 => carry && !zero,
            5 => negative == overflow,
            6 => negative == overflow && !zero,
            _ => return true,
        };
        plain != (code & 1 == 1)
    };
    Jump::IfFlags(
        (0..16)
            .filter(holds)
            .fold(0, |table, flags| table | 1 << flags),
    )
}

/// Errs on the side of too many, except for the stack pointer.
fn writes(word: Word) -> u64 {
    let general = |low| (1u64 << word.register(low)) & !(1 << SP);
    if word.is(0x0a00_0000, 0x0800_0000) {
        let is_pair = word.is(0x3800_0000, 0x2800_0000);
        let is_indexed = word.is(0x3b20_0400, 0x3800_0400) || is_pair && word.field(23, 1) == 1;
        let base = u64::from(is_indexed) << word.register(5);
        let is_store = is_pair && word.field(22, 1) == 0 || word.is(0x39c0_0000, 0x3900_0000);
        let is_exclusive = word.is(0x3f00_0000, 0x0800_0000);
        return match is_store || word.field(26, 1) == 1 {
            true => base,
            false if is_pair => base | general(0) | general(10),
            false if is_exclusive => general(0) | general(16),
            false => base | general(0),
        };
    }
    if word.is(0x3f80_0000, 0x1100_0000) || word.is(0x3f20_0000, 0x0b20_0000) {
        return 1 << word.register(0); // add and sub, in the forms that reach the stack pointer
    }
    match word.is(0xffff_f01f, 0xd503_201f) {
        true => 1 << LINK,
        false => general(0),
    }
}

fn reference(word: Word, address: u64, writes: u64, known: &mut KnownAddresses) -> Option<u64> {
    let base = Some(known.0[usize::from(word.register(5))]).filter(|&base| base != 0);
    let distance = word.signed(5, 19) << 2 | i64::from(word.field(29, 2));
    let offset =
        |scale: u32| base.map(|base| base.wrapping_add((word.field(10, 12) * scale).into()));
    // A loaded register is known by its slot, for the jump that follows.
    let (value, is_whole) = if word.is(0x9f00_0000, 0x9000_0000) {
        (
            Some((address & !0xfff).wrapping_add_signed(distance << 12)),
            false,
        )
    } else if word.is(0x9f00_0000, 0x1000_0000) {
        (Some(address.wrapping_add_signed(distance)), true)
    } else if word.is(0xffc0_0000, 0x9100_0000) {
        (offset(1), true)
    } else if word.is(0xffc0_0000, 0xf940_0000) {
        (offset(8), true)
    } else if word.is(0xffe0_ffe0, 0xaa00_03e0) {
        (Some(known.0[usize::from(word.register(16))]), false) // mov
    } else if word.is(0xffff_fc1f, 0xd61f_0000) {
        return base; // br
    } else {
        (None, false)
    };
    for register in (0..31).filter(|register| writes >> register & 1 != 0) {
        known.0[register] = value.unwrap_or(0);
    }
    value.filter(|_| is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last(words: &[u32]) -> Instruction {
        let mut known = KnownAddresses::default();
        let mut decoded = words.iter().zip((0x1000..).step_by(4));
        let mut next = || {
            let (word, address) = decoded.next()?;
            decode(&word.to_le_bytes(), address, &mut known)
        };
        std::iter::from_fn(&mut next).last().unwrap()
    }

    #[test]
    fn describes_branches() {
        assert_eq!(last(&[0x17ff_ffff]).flow, Flow::Branch(0xffc, Jump::Always));
        assert_eq!(
            last(&[0x5400_0041]).flow,
            Flow::Branch(0x1008, Jump::IfFlags(0x0f0f))
        ); // b.ne
        let sign_is_set = Jump::IfBits {
            register: 3,
            low: 63,
            high: 63,
            zero: false,
        };
        assert_eq!(last(&[0xb7f8_0043]).flow, Flow::Branch(0x1008, sign_is_set));
        let [ret, retaa] = [0xd65f_03c0, 0xd65f_0bff].map(|word| last(&[word]));
        assert_eq!((ret.flow, ret.handling), (Flow::Return, Handling::Emulated));
        assert_eq!(
            (retaa.flow, retaa.handling),
            (Flow::Return, Handling::Refused)
        );
    }

    #[test]
    fn follows_a_stub_to_its_slot() {
        // adrp x16, 0x3000; ldr x17, [x16, #8]; add x16, x16, #8; br x17
        let jump = last(&[0xd000_0010, 0xf940_0611, 0x9100_2210, 0xd61f_0220]);
        assert_eq!(jump.reference, Some(0x3008));
    }

    #[test]
    fn sees_the_stack_move() {
        assert_eq!(last(&[0xa9bf_7bfd]).writes, 1 << SP); // stp x29, x30, [sp, #-16]!
        assert_eq!(last(&[0xa8c1_7bfd]).writes, 7 << 29); // ldp x29, x30, [sp], #16
        assert_eq!(last(&[0xd100_43ff]).writes, 1 << SP); // sub sp, sp, #16
        assert!(last(&[0x7100_041f]).is_inert); // cmp w0, #1
    }

    #[test]
    fn every_word_is_some_instruction() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..50_000 {
            let instruction = last(&[random.u32(..), random.u32(..)]);
            assert!(!instruction.is_inert || instruction.flow == Flow::Next);
        }
    }
}
