//! What probes cost the threads that hit them.
//!
//! `bpf/timing.h` times the actions, and counts each site's hits. What the kernel takes to get
//! there and back is measured apart, once a figure is asked for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tracelua_probes::abi::Count;
use tracelua_probes::calibration::{self, Trap};
use tracelua_probes::{Class, Point};

use super::group::{Group, GroupSite};
use super::{Attacher, Probe, Probes};
use crate::host::Host;
use crate::resolve::user::Instructions;

/// In nanoseconds: typical figures, for the ways in that cannot be measured on a function of our own.
const KERNEL_HOOK: f64 = 100.0;
const SAMPLER_INTERRUPT: f64 = 1000.0;
/// In nanoseconds: more than any trap takes on real hardware.
const SLOWEST_TRAP: f64 = 20_000.0;

/// How a hit gets to its action.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Route {
    Emulated,
    Stepped,
    Trampoline,
    KernelHook,
    Interrupt,
}

/// Estimated hits.
#[derive(Clone, Copy, Default)]
struct Hits {
    all: f64,
    /// Each is divided among the probes that share its site.
    own: f64,
    at_entries: f64,
}

/// The hits of all of a probe's sites, including those at which its action does not run.
#[derive(Default)]
pub(super) struct SiteHits(RefCell<HashMap<Route, Hits>>);

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub total: f64,
    /// How much of a duration that the probe measures is its own doing.
    pub in_duration: f64,
}

/// Moves the counts of a group's sites to its probes.
pub(super) fn collect_hits(group: &Group) {
    let take_hits = |site: &GroupSite| site.stops.iter().map(|it| it.take_hits()).sum();
    let counted = group.sites().map(|(point, site)| (point, take_hits(site)));
    let counted: HashMap<&Point, u64> = counted.filter(|(_, hits)| *hits > 0).collect();
    if counted.is_empty() {
        return;
    }
    let mut sharers: HashMap<&Point, f64> = HashMap::new();
    for point in group.members.iter().flat_map(|member| &member.points) {
        *sharers.entry(point).or_default() += 1.0;
    }
    let mut instructions = Instructions::default();
    for member in &group.members {
        let sites = member.probe.sites.borrow();
        let mut by_route = member.probe.site_hits.0.borrow_mut();
        // Sites that the probe has gained since are in no group yet.
        for site in sites.of_class(member.class).take(member.points.len()) {
            let Some(&hits) = counted.get(&site.point) else {
                continue;
            };
            let route = match &site.point {
                Point::Uprobe {
                    trampoline: true, ..
                } => Route::Trampoline,
                Point::Uprobe { file, offset, .. } => {
                    let is_detoured = group
                        .site(&site.point)
                        .is_some_and(|it| it.detour.is_some());
                    match is_detoured || sites.is_emulated(&mut instructions, file, *offset) {
                        true => Route::Emulated,
                        false => Route::Stepped,
                    }
                }
                // Most of a step's cost is the same debug exception.
                Point::Watchpoint(_) => Route::Stepped,
                point if point.class() == Class::Sampler => Route::Interrupt,
                _ => Route::KernelHook,
            };
            let (sum, hits) = (by_route.entry(route).or_default(), hits as f64);
            sum.all += hits;
            sum.own += hits / sharers[&site.point];
            sum.at_entries += if site.starts_a_duration() { hits } else { 0.0 };
        }
    }
}

impl Probe {
    fn nsecs_in_actions(&self) -> f64 {
        self.count(Count::Nsecs) as f64
    }
}

/// Estimates what each probe has cost.
pub(crate) struct Costs {
    host: Rc<Host>,
    probes: Rc<Probes>,
    attacher: Rc<Attacher>,
    /// In nanoseconds, as far as they have been measured.
    trap_costs: RefCell<HashMap<Trap, f64>>,
}

impl Costs {
    pub(super) fn new(host: &Rc<Host>, probes: &Rc<Probes>, attacher: &Rc<Attacher>) -> Self {
        Self {
            host: host.clone(),
            probes: probes.clone(),
            attacher: attacher.clone(),
            trap_costs: RefCell::default(),
        }
    }

    /// No less than all probes have cost, in nanoseconds. It is cheap, as it measures no trap.
    pub fn upper_bound(&self) -> f64 {
        self.attacher.installer.borrow().collect_hits();
        let of_probe = |probe: &Rc<Probe>| {
            let hits: f64 = probe
                .site_hits
                .0
                .borrow()
                .values()
                .map(|hits| hits.own)
                .sum();
            hits * SLOWEST_TRAP + probe.nsecs_in_actions()
        };
        self.probes.all().iter().map(of_probe).sum()
    }

    /// Each probe that has cost anything, with its cost so far.
    pub fn by_probe(&self) -> Vec<(Rc<Probe>, Cost)> {
        self.attacher.installer.borrow().collect_hits();
        let costs = self
            .probes
            .all()
            .into_iter()
            .map(|probe| (probe.clone(), self.estimate(&probe)));
        costs.filter(|(_, cost)| cost.total > 0.0).collect()
    }

    pub(super) fn of(&self, probe: &Probe) -> Cost {
        self.attacher.installer.borrow().collect_hits();
        self.estimate(probe)
    }

    fn estimate(&self, probe: &Probe) -> Cost {
        let by_route = probe.site_hits.0.borrow().clone();
        let count = |pick: fn(&Hits) -> f64| by_route.values().map(pick).sum::<f64>();
        let nsecs = |pick: fn(&Hits) -> f64| {
            by_route
                .iter()
                .map(|(route, hits)| pick(hits) * self.nsecs_of(*route))
                .sum::<f64>()
        };
        let (hits, actions) = (count(|it| it.all), probe.nsecs_in_actions());
        if hits == 0.0 {
            return Cost::default();
        }
        // Between two readings of the clock lie the end of one hit and the start of another, which
        // make one whole hit. The kernel steps an instruction at a hit's end.
        let starts: fn(&Hits) -> f64 = match probe.declaration.is_return {
            true => |it| it.at_entries,
            false => |it| it.all,
        };
        let in_duration = match count(starts) {
            0.0 => 0.0,
            count => nsecs(starts) / count + actions / hits,
        };
        Cost {
            total: nsecs(|it| it.own) + actions,
            in_duration,
        }
    }

    fn nsecs_of(&self, route: Route) -> f64 {
        match route {
            Route::Emulated => self.measured(Trap::Emulated),
            Route::Stepped => self.measured(Trap::Stepped),
            Route::Trampoline => {
                (self.measured(Trap::EntryAndTrampoline) - self.measured(Trap::Emulated)).max(0.0)
            }
            Route::KernelHook => KERNEL_HOOK,
            Route::Interrupt => SAMPLER_INTERRUPT,
        }
    }

    fn measured(&self, trap: Trap) -> f64 {
        let measure = || {
            let _progress = self.host.notices.progress("measuring what a hit costs");
            let runtime = self.host.runtime()?;
            let (time, attachment, site) = calibration::measure(&runtime, trap)?;
            self.attacher.installer.borrow_mut().detach_in_background(
                vec![attachment],
                vec![site],
                &runtime,
            );
            Ok(time.as_nanos() as f64)
        };
        let assume = |error: crate::error::Error| {
            self.host.notices.warn(format!(
                "the costs of probes are those of a typical machine: {error}"
            ));
            match trap {
                Trap::Emulated => 1300.0,
                Trap::Stepped => 5500.0,
                Trap::EntryAndTrampoline => 2500.0,
            }
        };
        *self
            .trap_costs
            .borrow_mut()
            .entry(trap)
            .or_insert_with(|| measure().unwrap_or_else(assume))
    }
}
