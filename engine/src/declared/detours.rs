//! Decides which of the probes' detours are taken.
//!
//! It is decided for all probes at once. So those at one site still share a trap, and no action
//! overtakes another.

use std::cell::Ref;
use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use tracelua_probes::abi::Location;
use tracelua_probes::{FileId, Point};

use super::Probe;
use super::sites::{ProbeSite, Sites};
use crate::compile::{Plan, Reads};
use crate::hook::Detour;
use crate::resolve::user::{Instructions, roles};

/// For each probe, those of its detours that are taken.
pub(super) fn choose(planned: &[(Rc<Probe>, Plan)]) -> Vec<Vec<Arc<Detour>>> {
    let all: Vec<_> = planned.iter().map(|it| it.0.sites.borrow()).collect();
    // At each site, the detour that each probe there can do with.
    let mut votes = BTreeMap::<(FileId, u64), Vec<Option<&Arc<Detour>>>>::new();
    if all.iter().any(|sites| !sites.detours.is_empty()) {
        for (sites, (probe, plan)) in all.iter().zip(planned) {
            let (offered, reads) = (Detour::by_site(&sites.detours), plan.reads());
            for site in &sites.all {
                if let Some(place) = site.point.in_file() {
                    let is_return = probe.declaration.is_return;
                    let suits =
                        |it: &&Arc<Detour>| it.lost & needs(sites, site, is_return, reads) == 0;
                    let vote = offered.get(&place).copied().filter(suits);
                    votes.entry(place).or_default().push(vote);
                }
            }
        }
    }
    let is_taken = |detour: &&Arc<Detour>| {
        let replaced = detour.replaced.iter().map(|&offset| offset..=offset);
        let ranges = replaced.chain(detour.stops.iter().map(|it| it.passed.clone()));
        let within = |range: RangeInclusive<u64>| {
            votes.range((detour.file, *range.start())..=(detour.file, *range.end()))
        };
        let mut votes = ranges.flat_map(within).flat_map(|(_, votes)| votes);
        votes.all(|vote| *vote == Some(detour))
    };
    let taken = |sites: &Ref<Sites>| sites.detours.iter().filter(is_taken).cloned().collect();
    all.iter().map(taken).collect()
}

/// The registers that an action depends on at a site, a bit for each.
fn needs(sites: &Sites, site: &ProbeSite, is_return: bool, reads: Reads) -> u64 {
    let function = sites.function_at(site);
    let registers = |(_, location): (usize, Location)| location.registers();
    let is_read = |(index, _): &(usize, Location)| reads.arguments >> index & 1 != 0;
    let arguments = function.fetched().enumerate();
    if site.has_role(roles::EXIT) {
        let result = function.result.iter().map(|it| it.location).enumerate();
        (result.filter(is_read).map(registers)).fold(reads.registers, |all, it| all | it)
    } else if is_return {
        // The action may be compiled anew, and want more, before the call returns.
        arguments.map(registers).fold(0, |all, it| all | it)
    } else {
        (arguments.filter(is_read).map(registers)).fold(reads.registers, |all, it| all | it)
    }
}

/// How many uprobes a probe has with these detours, and how many of them the kernel single-steps.
pub(super) fn count_steps(sites: &Sites, taken: &[Arc<Detour>]) -> (usize, usize) {
    let replaced: HashSet<_> = Detour::by_site(taken).into_keys().collect();
    let mut instructions = Instructions::default();
    let (mut all, mut stepped) = (taken.iter().map(|it| it.stops.len()).sum(), 0);
    for site in &sites.all {
        if let Point::Uprobe {
            file,
            offset,
            trampoline: false,
            ..
        } = &site.point
            && !replaced.contains(&(file.identity, *offset))
        {
            all += 1;
            stepped += usize::from(!sites.is_emulated(&mut instructions, file, *offset));
        }
    }
    (all, stepped)
}
