//! One BPF program's worth of actions, attached to their points.
//!
//! All actions at one point are in one group, which is what keeps them in the order of their
//! declaration.

use std::cell::Cell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use tracelua_probes::attach::{self, Attachment};
use tracelua_probes::code::Action;
use tracelua_probes::{self as probes, Class, Flavour, Gate, Point, Runtime, Scope, Site, SiteId};

use super::Probe;
use super::cutoff::SharedAttachment;
use super::sites::hears_tracer;
use crate::error::{Error, ErrorKind, Result};
use crate::hook::Detour;
use crate::notice::Notices;

/// So many sites take long enough to show progress.
const MANY_SITES: usize = 500;

/// One probe's share of a group.
#[derive(Clone)]
pub(super) struct Member {
    pub probe: Rc<Probe>,
    pub class: Class,
    pub action: Action,
    pub sleepable: bool,
    pub uses_registers: bool,
    pub points: Vec<Point>,
    /// Those that are taken.
    pub detours: Vec<Arc<Detour>>,
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        // A probe's points only grow.
        (self.class, self.sleepable, self.points.len())
            == (other.class, other.sleepable, other.points.len())
            && self.uses_registers == other.uses_registers
            && self.detours == other.detours
            && self.action == other.action
    }
}

/// Why a group is not attached.
pub(super) struct Failure {
    pub error: Error,
    pub culprits: Vec<Rc<Probe>>,
    /// The verifier refused the culprits' code.
    pub is_rejection: bool,
}

/// What building a group needs.
pub(super) struct Context<'a> {
    pub runtime: &'a Arc<Runtime>,
    pub notices: &'a Notices,
    pub name_id: &'a dyn Fn(&str) -> u64,
    pub shows_verifier_log: bool,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

/// What serves one point.
pub(super) struct GroupSite {
    /// One, or those of the detour.
    pub stops: Vec<Site>,
    pub detour: Option<Arc<Detour>>,
    /// A bit for each member that runs here.
    members: Cell<u64>,
}

impl GroupSite {
    pub fn set_gate(&self, gate: Gate) {
        self.stops.iter().for_each(|site| site.set_gate(gate));
    }

    fn change_members(&self, change: impl Fn(u64) -> u64) {
        self.members.update(change);
        (self.stops.iter()).for_each(|site| site.set_actions(self.members.get()));
    }
}

pub(super) struct Group {
    pub members: Vec<Member>,
    // Dropped before the sites, whose ids its hits use.
    pub attachment: SharedAttachment,
    sites: HashMap<Point, GroupSite>,
}

impl Group {
    /// Attaches it with every gate closed.
    pub fn attach(members: Vec<Member>, context: &Context) -> Result<Self, Failure> {
        let everyone = || members.iter().map(|member| member.probe.clone()).collect();
        let fail = |error: Error| Failure {
            error,
            culprits: everyone(),
            is_rejection: false,
        };
        let (sites, mut points) = make_sites(&members, context).map_err(fail)?;
        if members.iter().any(|member| member.uses_registers) {
            attach::insist_on_registers(&mut points);
        }
        let _progress = (points.len() >= MANY_SITES).then(|| {
            context
                .notices
                .progress(format!("attaching to {} sites", points.len()))
        });
        let actions: Vec<Action> = members.iter().map(|member| member.action.clone()).collect();
        let mut last_flavour = Flavour::default();
        let mut load = |flavour: &Flavour| {
            last_flavour = flavour.clone();
            context.runtime.load(flavour, &actions)
        };
        let sleepable = members.iter().any(|member| member.sleepable);
        // Probes that are attached already must stay, so only new ones can be given up.
        let has_new_probe = members.iter().any(|member| !member.probe.is_settled.get());
        let request = attach::Request {
            points: &points,
            scope: widest_scope(&members),
            wants_every_process: members.iter().any(|it| it.action.scope == Scope::System),
            sleepable,
            times_syscalls: (members.iter()).any(|it| it.probe.sites.borrow().times_syscalls),
            is_cancelled: &|| has_new_probe && (context.is_cancelled)(),
            warn: &|text| context.notices.warn(text),
        };
        match attach::attach(context.runtime, &request, &mut load) {
            Ok(attachment) => {
                let group = Self {
                    members,
                    attachment: SharedAttachment::new(attachment),
                    sites,
                };
                group.report_skipped(context.notices)?;
                Ok(group)
            }
            Err(probes::Error::Rejected { summary, log }) => {
                if context.shows_verifier_log {
                    context.notices.warn(log);
                }
                let is_refused = |member: &&Member| {
                    context
                        .runtime
                        .load(&last_flavour, std::slice::from_ref(&member.action))
                        .is_err()
                };
                let refused: Vec<_> = members
                    .iter()
                    .filter(is_refused)
                    .map(|it| it.probe.clone())
                    .collect();
                let message = format!(
                    "the kernel refused its program ({summary}); TRACELUA_VERIFIER_LOG=1 shows more"
                );
                Err(Failure {
                    error: Error::new(ErrorKind::Kernel, message),
                    culprits: if refused.is_empty() {
                        everyone()
                    } else {
                        refused
                    },
                    is_rejection: true,
                })
            }
            Err(error) => Err(fail(error.into())),
        }
    }

    /// A point that the kernel refuses fails a probe that named it, or that has no other.
    fn report_skipped(&self, notices: &Notices) -> Result<(), Failure> {
        let causes: HashMap<SiteId, String> = self.attachment.skipped().into_iter().collect();
        for Member { probe, points, .. } in &self.members {
            let skipped: Vec<_> = points
                .iter()
                .filter_map(|point| {
                    let mut stops = self.sites[point].stops.iter();
                    stops.find_map(|site| causes.get(&site.id()))
                })
                .collect();
            let Some(cause) = skipped.first() else {
                continue;
            };
            let is_tolerated = probe.sites.borrow().best_effort && skipped.len() < points.len();
            if !is_tolerated && !probe.is_settled.get() {
                let error = Error::new(ErrorKind::Kernel, cause);
                return Err(Failure {
                    error,
                    culprits: vec![probe.clone()],
                    is_rejection: false,
                });
            }
            let (label, count, total) = (probe.label(), skipped.len(), points.len());
            notices.warn(format!(
                "{label}: skipped {count} of {total} sites, the first because: {cause}"
            ));
        }
        Ok(())
    }

    pub fn site(&self, point: &Point) -> Option<&GroupSite> {
        self.sites.get(point)
    }

    pub fn sites(&self) -> impl Iterator<Item = (&Point, &GroupSite)> {
        self.sites.iter()
    }

    pub fn runs_before_older(&self) -> bool {
        self.attachment.runs_before_older()
    }

    pub fn set_gates(&self, gate: Gate) {
        self.sites().for_each(|(_, site)| site.set_gate(gate));
    }

    /// Keeps a probe's action from running, at once.
    pub fn silence(&self, probe: &Probe) {
        for (index, member) in self
            .members
            .iter()
            .enumerate()
            .filter(|(_, it)| it.probe.id == probe.id)
        {
            for point in &member.points {
                self.sites[point].change_members(|bits| bits & !(1 << index));
            }
        }
    }

    /// The probe's hits that never reached its action.
    pub fn missed(&self, probe: &Probe) -> u64 {
        let of_member = |member: &Member| {
            let sites = member.points.iter().flat_map(|it| &self.sites[it].stops);
            let unclaimed = sites.map(Site::unclaimed);
            unclaimed.sum::<u64>() + self.attachment.missed()
        };
        self.members
            .iter()
            .filter(|member| member.probe.id == probe.id)
            .map(of_member)
            .sum()
    }

    /// Hands its counts to its probes. What is left can be dropped on any thread.
    pub fn retire(self) -> (Option<Attachment>, Vec<Site>) {
        for Member { probe, .. } in &self.members {
            let foreign_calls = self.attachment.calls_of_32_bits();
            probe
                .tally
                .calls_of_32_bits
                .update(|calls| calls + foreign_calls);
            probe
                .tally
                .missed
                .update(|missed| missed + self.missed(probe));
        }
        (
            self.attachment.take(),
            self.sites.into_values().flat_map(|it| it.stops).collect(),
        )
    }
}

type GroupSites = (HashMap<Point, GroupSite>, Vec<(SiteId, Point)>);

fn make_sites(members: &[Member], context: &Context) -> Result<GroupSites> {
    let (mut sites, mut points) = (HashMap::<Point, GroupSite>::new(), Vec::new());
    for (index, member) in members.iter().enumerate() {
        let wanted = member.probe.sites.borrow();
        let detours = Detour::by_site(&member.detours);
        for hook in wanted.of_class(member.class) {
            let site = match sites.entry(hook.point.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(room) => {
                    let detour = hook.point.in_file().and_then(|it| detours.get(&it));
                    let detour = detour.copied().cloned();
                    room.insert(make_site(&hook.point, detour, context, &mut points)?)
                }
            };
            for stop in &mut site.stops {
                stop.add_hook(member.probe.id, &wanted.encode(hook, context.name_id))?;
            }
            site.change_members(|bits| bits | 1 << index);
        }
    }
    Ok((sites, points))
}

/// Adds to `points` what is to be attached for it.
fn make_site(
    point: &Point,
    detour: Option<Arc<Detour>>,
    context: &Context,
    points: &mut Vec<(SiteId, Point)>,
) -> Result<GroupSite> {
    let new_site = || Site::new(context.runtime, hears_tracer(point));
    let mut stops = Vec::new();
    match &detour {
        None => {
            stops.push(new_site()?);
            points.push((stops[0].id(), point.clone()));
        }
        Some(detour) if point.in_file() == Some((detour.file, detour.replaced[0])) => {
            for stop in &detour.stops {
                let mut site = new_site()?;
                site.set_undo(&stop.undo)?;
                points.push((site.id(), point.moved_to(*stop.passed.end())));
                stops.push(site);
            }
        }
        Some(_) => {}
    }
    Ok(GroupSite {
        stops,
        detour,
        members: Cell::new(0),
    })
}

/// Each action checks its own scope too, so the attachment may cover more.
pub(super) fn widest_scope(members: &[Member]) -> Scope {
    let scopes = members.iter().map(|member| member.action.scope);
    let wider = |a, b| match (a, b) {
        _ if a == b => a,
        (Scope::Family(root), Scope::Process(pid)) | (Scope::Process(pid), Scope::Family(root))
            if pid == root =>
        {
            Scope::Family(root)
        }
        _ => Scope::System,
    };
    scopes.reduce(wider).unwrap_or(Scope::System)
}
