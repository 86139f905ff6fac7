//! Keeps what is attached equal to what is wanted, without losing or doubling a hit.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tracelua_probes::abi::{MAX_ACTIONS, MapName};
use tracelua_probes::attach::{self, Attachment};
use tracelua_probes::{Class, Gate, Point, Runtime, Site, wait_for_stalled_cpus};

use super::group::{Context, Failure, Group, Member, widest_scope};
use super::{Cutoff, Probe, cost};
use crate::error::{Error, ErrorKind};

/// Long enough for a hit to pass from one attached program to the next.
const HANDOVER_GRACE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Installer {
    groups: Vec<Group>,
    pub cutoff: Cutoff,
    /// The kernel takes about 100 ms to detach, and nothing need wait for that.
    detaching: Vec<JoinHandle<()>>,
}

impl Installer {
    /// On failure, what was attached stays as it is.
    pub fn sync(&mut self, wanted: Vec<Member>, context: &Context) -> Result<(), Failure> {
        let is_current = |group: &Group| group.members.iter().all(|member| wanted.contains(member));
        let mut is_kept: Vec<bool> = self.groups.iter().map(is_current).collect();
        let loose = |is_kept: &[bool]| -> Vec<Member> {
            let kept = || {
                self.groups
                    .iter()
                    .zip(is_kept)
                    .filter(|(_, is_kept)| **is_kept)
            };
            let is_loose =
                |member: &&Member| !kept().any(|(group, _)| group.members.contains(member));
            wanted.iter().filter(is_loose).cloned().collect()
        };
        for member in loose(&is_kept) {
            for (group, is_kept) in self.groups.iter().zip(&mut is_kept) {
                *is_kept &= member
                    .points
                    .iter()
                    .all(|point| group.site(point).is_none());
            }
        }
        let attach = |members| Group::attach(members, context);
        let fresh = partition(loose(&is_kept))?
            .into_iter()
            .map(attach)
            .collect::<Result<Vec<_>, _>>()?;

        let mut is_kept = is_kept.into_iter();
        let stale: Vec<Group> = self
            .groups
            .extract_if(.., |_| is_kept.next() == Some(false))
            .collect();
        hand_over(&stale, &fresh, context.runtime);
        self.groups.extend(fresh);
        let is_running = self.update_cutoff();
        self.retire(stale, context.runtime);
        if !is_running {
            self.close(context.runtime);
        }
        Ok(())
    }

    /// False if the cut has been made.
    fn update_cutoff(&self) -> bool {
        let attachments = self.groups.iter().map(|group| group.attachment.clone());
        let sites = self
            .groups
            .iter()
            .flat_map(Group::sites)
            .flat_map(|(_, site)| site.stops.iter().map(Site::id));
        self.cutoff.cover(attachments.collect(), sites.collect())
    }

    pub fn collect_hits(&self) {
        self.groups.iter().for_each(cost::collect_hits);
    }

    pub fn silence(&self, probe: &Probe) {
        self.groups.iter().for_each(|group| group.silence(probe));
    }

    pub fn missed(&self, probe: &Probe) -> u64 {
        self.groups.iter().map(|group| group.missed(probe)).sum()
    }

    /// Once this returns, no action runs in the kernel.
    pub fn close(&mut self, runtime: &Arc<Runtime>) {
        let groups = std::mem::take(&mut self.groups);
        groups
            .iter()
            .for_each(|group| group.set_gates(Gate::Closed));
        self.update_cutoff();
        self.retire(groups, runtime);
    }

    fn retire(&mut self, groups: Vec<Group>, runtime: &Arc<Runtime>) {
        if groups.is_empty() {
            return;
        }
        runtime.quiesce();
        groups.iter().for_each(cost::collect_hits);
        let (attachments, sites): (Vec<_>, Vec<_>) = groups.into_iter().map(Group::retire).unzip();
        let (attachments, sites) = (
            attachments.into_iter().flatten(),
            sites.into_iter().flatten(),
        );
        self.detach_in_background(attachments.collect(), sites.collect(), runtime);
    }

    pub fn detach_in_background(
        &mut self,
        attachments: Vec<Attachment>,
        sites: Vec<Site>,
        runtime: &Arc<Runtime>,
    ) {
        let runtime = runtime.clone();
        let detach = move || {
            let _muted = runtime.mute_this_thread();
            attach::detach_all(attachments);
            drop(sites);
        };
        self.detaching.retain(|thread| !thread.is_finished());
        // Without a thread, dropping the closure detaches them here.
        self.detaching.extend(thread::Builder::new().spawn(detach));
    }

    pub fn wait_until_detached(&mut self) {
        for thread in self.detaching.drain(..) {
            let _ = thread.join();
        }
    }
}

impl Drop for Installer {
    fn drop(&mut self) {
        self.wait_until_detached();
    }
}

/// Puts members that share a point in one group. Uprobes share programs beyond that, because each
/// attachment is slow to make and to remove.
fn partition(members: Vec<Member>) -> Result<Vec<Vec<Member>>, Failure> {
    let mut groups: Vec<Vec<Member>> = Vec::new();
    for linked in linked_by_points(members) {
        if linked.len() > MAX_ACTIONS {
            let message = format!(
                "{} actions share sites, and the limit is {MAX_ACTIONS}",
                linked.len()
            );
            return Err(Failure {
                error: Error::new(ErrorKind::Limit, message),
                culprits: linked[MAX_ACTIONS..]
                    .iter()
                    .map(|member| member.probe.clone())
                    .collect(),
                is_rejection: false,
            });
        }
        let has_room = |group: &&mut Vec<Member>| {
            (group[0].class, linked[0].class) == (Class::Uprobe, Class::Uprobe)
                && group.len() + linked.len() <= MAX_ACTIONS
                && widest_scope(group) == widest_scope(&linked)
        };
        match groups.iter_mut().find(has_room) {
            Some(group) => group.extend(linked),
            None => groups.push(linked),
        }
    }
    Ok(groups)
}

/// The sets of members that are connected through shared points, each in the given order.
fn linked_by_points(members: Vec<Member>) -> impl Iterator<Item = Vec<Member>> {
    let mut set_of: Vec<usize> = (0..members.len()).collect();
    let mut first_at = HashMap::new();
    for (index, member) in members.iter().enumerate() {
        for point in &member.points {
            let (joined, own) = (
                set_of[*first_at.entry(point).or_insert(index)],
                set_of[index],
            );
            if joined != own {
                set_of
                    .iter_mut()
                    .filter(|set| **set == own)
                    .for_each(|set| *set = joined);
            }
        }
    }
    let mut sets: BTreeMap<usize, Vec<Member>> = BTreeMap::new();
    for (member, set) in members.into_iter().zip(set_of) {
        sets.entry(set).or_default().push(member);
    }
    sets.into_values()
}

/// Opens the fresh groups' gates and closes the stale ones'. `enum gate` in `hit.h` tells how.
fn hand_over(stale: &[Group], fresh: &[Group], runtime: &Runtime) {
    let mut shared: Vec<(&Site, &Site, bool)> = Vec::new();
    let mut do_overlap = false;
    for group in fresh {
        for (point, new) in group.sites() {
            let Some(old) = stale.iter().find_map(|old| old.site(point)) else {
                new.set_gate(Gate::Open);
                continue;
            };
            let pairs = old.stops.iter().zip(&new.stops);
            if matches!(point, Point::Sampler { .. }) {
                old.set_gate(Gate::Closed);
                new.set_gate(Gate::Open);
            } else if old.detour == new.detour {
                shared.extend(pairs.map(|(old, new)| (old, new, group.runs_before_older())));
            } else if old.detour.iter().chain(&new.detour).any(|it| it.is_return) {
                // Whichever sees a return first takes the call's record.
                new.set_gate(Gate::Open);
                do_overlap = true;
            } else {
                shared.extend(pairs.map(|(it, next)| (it, next, new.detour.is_none())));
            }
        }
    }
    for &(old, new, is_new_first) in &shared {
        if is_new_first {
            old.set_gate(Gate::UnlessMarked(new.id()));
            new.set_gate(Gate::RunAndMark(new.id()));
        } else {
            new.set_gate(Gate::IfMarked(new.id()));
            old.set_gate(Gate::YieldAndMark(new.id()));
        }
    }
    if do_overlap || !shared.is_empty() {
        thread::sleep(HANDOVER_GRACE);
        wait_for_stalled_cpus();
        runtime.quiesce();
    }
    for &(old, new, is_new_first) in &shared {
        if is_new_first {
            old.set_gate(Gate::Closed);
        }
        new.set_gate(Gate::Open);
    }
    stale.iter().for_each(|group| group.set_gates(Gate::Closed));
    // Marks that nothing took would fill the map in the end.
    let _ = runtime.map(MapName::Marks).drain(|_, _| ());
}
