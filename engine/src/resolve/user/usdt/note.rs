//! The section `.note.stapsdt`.

use crate::binary::Binary;

const OWNER: &[u8] = b"stapsdt\0";
const KIND: usize = 3;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::resolve::user) struct Note {
    pub provider: String,
    pub name: String,
    pub address: u64,
    pub semaphore: Option<u64>,
    /// Assembler operands, such as `-4@%eax 8@16(%rsp)`.
    pub arguments: String,
}

pub(in crate::resolve::user) fn notes(binary: &Binary) -> Vec<Note> {
    let base = binary
        .section_range(".stapsdt.base")
        .map(|range| range.start);
    binary
        .section(".note.stapsdt")
        .map_or(Vec::new(), |section| parse(&section.data, base))
}

pub(super) fn parse(mut bytes: &[u8], base: Option<u64>) -> Vec<Note> {
    let mut notes = Vec::new();
    while let Some((head, rest)) = bytes.split_first_chunk::<12>() {
        let [owner_size, size, kind] =
            [0, 1, 2].map(|at| u32::from_le_bytes(head.as_chunks().0[at]) as usize);
        let start = owner_size.next_multiple_of(4);
        let Some(body) = rest.get(start..start + size) else {
            break;
        };
        if kind == KIND && rest[..owner_size] == *OWNER {
            notes.extend(parse_one(body, base));
        }
        bytes = rest
            .get(start + size.next_multiple_of(4)..)
            .unwrap_or_default();
    }
    notes
}

fn parse_one(body: &[u8], base: Option<u64>) -> Option<Note> {
    let (words, text) = body.split_first_chunk::<24>()?;
    let [address, linked_base, semaphore] =
        [0, 1, 2].map(|at| u64::from_le_bytes(words.as_chunks().0[at]));
    // Tools that move a file's contents leave the notes as they were.
    let shift = base
        .filter(|_| linked_base != 0)
        .map_or(0, |base| base.wrapping_sub(linked_base));
    let mut strings = text
        .split(|&byte| byte == 0)
        .map(|s| String::from_utf8_lossy(s).into_owned());
    Some(Note {
        provider: strings.next()?,
        name: strings.next()?,
        arguments: strings.next()?,
        address: address.wrapping_add(shift),
        semaphore: (semaphore != 0).then(|| semaphore.wrapping_add(shift)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn section() -> Vec<u8> {
        let text = b"shop\0sale\0-4@%eax\0";
        let head = [8, 24 + text.len() as u32, 3]
            .map(u32::to_le_bytes)
            .concat();
        let words = [0x1100u64, 0x2000, 0x4010].map(u64::to_le_bytes).concat();
        [&head, OWNER, &words, text, &[0, 0]].concat().repeat(2)
    }

    #[test]
    fn addresses_move_with_the_base() {
        let notes = parse(&section(), Some(0x2500));
        let expected = Note {
            provider: "shop".into(),
            name: "sale".into(),
            address: 0x1600,
            semaphore: Some(0x4510),
            arguments: "-4@%eax".into(),
        };
        assert_eq!((notes.len(), &notes[1]), (2, &expected));
    }

    #[test]
    fn damage_invents_no_notes() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..10_000 {
            let mut bytes = section();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            bytes.truncate(random.usize(..2 * bytes.len()));
            assert!(parse(&bytes, Some(random.u64(..))).len() <= 2);
        }
    }
}
