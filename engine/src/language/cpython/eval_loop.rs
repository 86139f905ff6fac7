//! Finds the cold parts of the interpreter's loop, which have no names in a stripped file.

use std::ops::Range;
use std::sync::Arc;

use crate::binary::Binary;
use crate::instructions::{Architecture, Flow, KnownAddresses};
use crate::unwind::Tables;

/// The loop takes about 60 KB.
const LARGEST_LOOP: u64 = 1 << 20;
/// No function has so much on the stack at its first instruction.
const LEAST_FRAME: i64 = 16;

/// The code outside the symbol that it jumps to with its frame in place.
pub(super) fn parts(binary: &Arc<Binary>, symbol: &Range<u64>) -> Vec<Range<u64>> {
    let size = (symbol.end - symbol.start).min(LARGEST_LOOP);
    let code = binary.bytes_at(symbol.start, size as usize);
    let (code, tables) = (code.unwrap_or_default(), Tables::new(binary.clone()));
    let decode = Architecture::of(binary.machine()).decode;
    let (mut parts, mut at) = (Vec::<Range<u64>>::new(), symbol.start);
    while let Some(rest) = code.get((at - symbol.start) as usize..)
        && let Some(instruction) = decode(rest, at, &mut KnownAddresses::default())
    {
        at = instruction.end();
        if let Flow::Branch(target, _) = instruction.flow
            && !parts.iter().chain([symbol]).any(|it| it.contains(&target))
            && (tables.rule_at(target, true)).is_some_and(|it| it.offset >= LEAST_FRAME)
        {
            parts.extend(binary.unwind_range(target));
        }
    }
    parts
}
