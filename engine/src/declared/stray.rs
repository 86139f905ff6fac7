//! Tells whether a breakpoint that raised SIGTRAP is one of ours, by the code around it.

use std::os::unix::fs::FileExt;
use std::rc::Rc;

use tracelua_probes::Point;
use tracelua_probes::stray_traps::{BREAKPOINT, Backing, CODE_AROUND_TRAP, StrayTrap};

use super::{Probe, Probes};
use crate::hook::Detour;

type Window = [u8; 2 * CODE_AROUND_TRAP];

/// The rest of the shortest function that is worth copying.
const FEWEST_EQUAL_BYTES: usize = 3;
const SMALLEST_PAGE: u64 = 4096;

impl Probes {
    /// The probe, attached or not, whose breakpoint was copied or put back to where this trap was.
    pub fn owner_of(&self, trap: &StrayTrap) -> Option<Rc<Probe>> {
        let (mut best, mut candidates) = (None, 0_usize);
        for probe in self.all().into_iter().filter(|it| it.is_settled.get()) {
            let sites = probe.sites.borrow();
            let detours = Detour::by_site(&sites.detours);
            let uprobes = sites.all.iter().filter_map(|site| match &site.point {
                Point::Uprobe { file, offset, .. } => Some((file, offset)),
                _ => None,
            });
            let with_detours = uprobes.flat_map(|(file, offset)| {
                let stops = detours.get(&(file.identity, *offset)).into_iter();
                let stops = stops.flat_map(|it| &it.stops).map(|it| it.passed.end());
                stops.chain([offset]).map(move |offset| (file, offset))
            });
            for (file, offset) in with_detours {
                if matches!(trap.backing, Backing::File { offset: trapped } if trapped != *offset) {
                    continue;
                }
                candidates += 1;
                let mut original: Window = [0; _];
                let start = offset.saturating_sub(CODE_AROUND_TRAP as u64);
                // What cannot be read stays zero, and matches no code.
                let _ = file.file.read_at(&mut original, start);
                let keeps_its_place = offset % SMALLEST_PAGE == trap.address % SMALLEST_PAGE;
                let rank = (equal_bytes(&trap.code, &original), keeps_its_place);
                if best.as_ref().is_none_or(|(best, _)| rank > *best) {
                    best = Some((rank, probe.clone()));
                }
            }
        }
        let ((equal, _), probe) = best?;
        let needed = match trap.backing {
            // It may be the program's own, next to a common instruction and padding.
            Backing::Unknown => CODE_AROUND_TRAP,
            // Among many sites, a few bytes are equal by chance.
            _ => FEWEST_EQUAL_BYTES + candidates.ilog2() as usize / 3,
        };
        (equal >= needed).then_some(probe)
    }
}

/// The length of the equal run around the breakpoint. It goes on across other breakpoints, which
/// count for nothing, as do zeros.
fn equal_bytes(trapped: &Window, original: &Window) -> usize {
    let units = trapped
        .chunks(BREAKPOINT.len())
        .zip(original.chunks(BREAKPOINT.len()));
    let units: Vec<_> = units.collect();
    let (before, from) = units.split_at(units.len() / 2);
    let run = |units: &mut dyn Iterator<Item = &(&[u8], &[u8])>| {
        let others = units.filter(|(unit, _)| *unit != BREAKPOINT);
        let equal = others.take_while(|(unit, original)| unit == original);
        equal
            .filter(|(unit, _)| unit.iter().any(|&byte| byte != 0))
            .count()
            * BREAKPOINT.len()
    };
    run(&mut before.iter().rev()) + run(&mut from.iter())
}
