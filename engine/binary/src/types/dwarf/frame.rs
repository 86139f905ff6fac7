//! The canonical frame address at an instruction, which locations on the stack are relative to.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EhFrameHdr, LittleEndian, Register, UnwindContext,
    UnwindSection,
};

use super::reader::Slice;
use crate::elf::Binary;

const MOST_ROWS: usize = 1 << 13;

/// A register and an offset from it.
type Rule = Option<(Register, i64)>;

/// The rules of one function.
type Rows = Vec<(Range<u64>, Rule)>;

pub(super) fn frame_address(binary: &Binary, address: u64) -> Rule {
    rule_at(&rows(binary, address)?, address)
}

/// Whether the frame is being made or taken down, or arguments are being pushed. Locations that
/// count from a register hold only for the body, whose rule covers most of the function.
pub(super) fn is_frame_unsettled(binary: &Binary, address: u64) -> bool {
    let rows = rows(binary, address).unwrap_or_default();
    let covered = |rule: &Rule| -> u64 {
        let same = rows.iter().filter(|row| row.1 == *rule);
        same.map(|row| row.0.end.saturating_sub(row.0.start)).sum()
    };
    let framed = rows.iter().map(|row| row.1).filter(|&it| it != rows[0].1);
    (framed.max_by_key(covered)).is_some_and(|body| body != rule_at(&rows, address))
}

fn rule_at(rows: &Rows, address: u64) -> Rule {
    rows.iter().find(|row| row.0.contains(&address))?.1
}

fn rows(binary: &Binary, address: u64) -> Option<Rows> {
    from_eh_frame(binary, address).or_else(|| {
        let section = binary.debug_section(".debug_frame")?;
        let frames = DebugFrame::new(&section.data, LittleEndian);
        read_rows(&frames, &BaseAddresses::default(), None, address)
    })
}

fn from_eh_frame(binary: &Binary, address: u64) -> Option<Rows> {
    let section = binary.section(".eh_frame")?;
    let bases = BaseAddresses::default().set_eh_frame(section.address);
    let indexed = binary.section(".eh_frame_hdr").and_then(|index| {
        let bases = bases.clone().set_eh_frame_hdr(index.address);
        let index = EhFrameHdr::new(&index.data, LittleEndian).parse(&bases, 8);
        let table = index.as_ref().ok()?.table()?;
        // A count that the section cannot hold would overflow gimli's search.
        (table.iter(&bases).size_hint().0 <= section.data.len()).then_some(())?;
        let pointer = table.lookup(address, &bases).ok()?.direct().ok()?;
        Some(pointer.checked_sub(section.address)? as usize)
    });
    let frames = EhFrame::new(&section.data, LittleEndian);
    read_rows(&frames, &bases, indexed, address)
}

fn read_rows<'a, S: UnwindSection<Slice<'a>>>(
    frames: &S,
    bases: &BaseAddresses,
    offset: Option<usize>,
    address: u64,
) -> Option<Rows> {
    let entry = match offset {
        Some(offset) => frames.fde_from_offset(bases, offset.into(), S::cie_from_offset),
        None => frames.fde_for_address(bases, address, S::cie_from_offset),
    };
    let entry = entry.ok().filter(|it| it.contains(address))?;
    let (mut context, mut rows) = (UnwindContext::new(), Rows::new());
    let mut table = entry.rows(frames, bases, &mut context).ok()?;
    while rows.len() < MOST_ROWS
        && let Ok(Some(row)) = table.next_row()
    {
        let rule = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Some((register, offset)),
            CfaRule::Expression(_) => None,
        };
        rows.push((row.start_address()..row.end_address(), rule));
    }
    Some(rows)
}
