//! Compares the files that have probes with those that the target maps.

use std::rc::Rc;
use std::sync::Arc;

use tracelua_probes::abi::Count;
use tracelua_probes::{Scope, mappings};

use super::{Resolvers, worker};
use crate::binary::Binary;
use crate::declared::{Probe, Probes, Search};
use crate::hook::Resolved;
use crate::loss::LossKind;
use crate::resolve::user::{Arrival, Spec, SpecFiles};
use crate::stack::Stacks;

/// Files, each with a process that has mapped it.
pub(super) type Mapped = [(u32, Arc<Binary>)];

impl Resolvers {
    /// Takes the probes out of files that were written over. Returns whether there were any.
    ///
    /// The kernel would put their breakpoints into the new code, at the old offsets.
    pub fn leave_rewritten_files(&self, probes: &Probes) -> bool {
        let mut any = false;
        for probe in probes.live() {
            for file in probe.sites.borrow_mut().drop_rewritten() {
                self.host.notices.warn(format!(
                    "{} was written over, so its old probes are removed. A process that loaded it \
                     just then may crash; replace a probed file by renaming another over it",
                    file.path().display()
                ));
                probes.note_change();
                any = true;
            }
        }
        any
    }

    /// Looks for more sites in the files that the target has mapped since the last look. Returns
    /// whether there were any.
    pub fn search_new_files(&self, probes: &Probes, stacks: &Stacks) -> bool {
        let mut any = false;
        let following = following(probes);
        let mapped = stacks.newly_mapped(!following.is_empty());
        for probe in &following {
            let mapped = self.mapped_in(probe.declaration.scope, &mapped);
            self.tend_semaphores(probe, &mapped);
            self.tend_watch(probe, &mapped);
            for (spec, arrival, found) in self.search_in(probe, &mapped) {
                self.warn_of_lateness(spec, &arrival, mappings::exists(arrival.pid));
                let warnings = probe.sites.borrow_mut().extend(found);
                (warnings.into_iter()).for_each(|warning| self.host.notices.warn(warning));
                probes.note_change();
                any = true;
            }
        }
        any
    }

    /// At the end of a run, says which specs missed the files that the target ran.
    pub fn report_missed_files(&self, probes: &Probes, stacks: &Stacks) {
        let following = following(probes);
        let mapped = stacks.newly_mapped(!following.is_empty());
        self.report_missed_watches(probes, &mapped);
        let unreadable = self.host.binaries.vanished_files();
        let has_gaps = (stacks.losses().iter()).any(|it| it.kind() == LossKind::LostMappings);
        for probe in following.iter().filter(|probe| probe.is_settled.get()) {
            let mapped = self.mapped_in(probe.declaration.scope, &mapped);
            self.warn_of_semaphores(probe, &mapped);
            for (spec, arrival, _) in self.search_in(probe, &mapped) {
                self.warn_of_lateness(spec, &arrival, false);
            }
            let specs = probe.declaration.search.iter().flat_map(|it| &it.specs);
            let sites = probe.sites.borrow();
            let has_fired = sites.spec_files.len() == 1 && probe.count(Count::Hits) > 0;
            let is_optional = probe.declaration.is_optional;
            let is_sure =
                !is_optional && !has_gaps && !has_fired && probe.declaration.scope != Scope::System;
            for (spec, files) in specs.zip(&sites.spec_files) {
                let mut unread = unreadable.iter();
                if let Some(name) = unread.find(|name| spec.may_mean(name, &files.files)) {
                    self.host.notices.warn(format!(
                        "{spec}: the target loaded a {name} that was gone before it could be read, so the calls \
                         in that file are missing"
                    ));
                } else if is_sure && !files.is_mapped {
                    self.warn_if_never_mapped(probe.declaration.scope, spec, files);
                }
            }
        }
    }

    /// The sites that each of a probe's specs has in the files that are new to it.
    fn search_in<'a>(
        &self,
        probe: &'a Probe,
        mapped: &Mapped,
    ) -> Vec<(&'a Spec, Arrival, Resolved)> {
        let (Some(search), arrivals) = (&probe.declaration.search, arrivals(probe, mapped)) else {
            return Vec::new();
        };
        if arrivals.is_empty() {
            return Vec::new();
        }
        let (
            user,
            Search {
                kind,
                specs,
                options,
            },
        ) = (self.user.clone(), search.clone());
        let look = move |(index, arrival): (usize, Arrival)| {
            let outcome = user.on_mapped(kind, &specs[index], &options, &arrival);
            (index, arrival, outcome)
        };
        let work = || arrivals.into_iter().map(look).collect::<Vec<_>>();
        let outcomes = worker::run(&self.host, work).unwrap_or_else(|error| {
            let label = probe.label();
            let text = format!("{label}: some files that were loaded are not searched: {error}");
            self.host.notices.warn(text);
            Vec::new()
        });
        let mut finds = Vec::new();
        for (index, arrival, outcome) in outcomes {
            let (spec, path) = (&search.specs[index], arrival.binary.path());
            let files = &mut probe.sites.borrow_mut().spec_files[index];
            match outcome {
                Ok(found) if found.hooks.is_empty() => {
                    if arrival.is_namesake() {
                        files.namesake = Some(path.into());
                    }
                }
                Ok(found) => {
                    files.is_mapped = true;
                    files.files.push(arrival.binary.clone());
                    finds.push((spec, arrival, found));
                }
                Err(error) if search.options.optional && error.is_absence() => {}
                Err(error) => {
                    files.is_mapped = true;
                    let text = format!("{spec} is not probed in {}: {error}", path.display());
                    self.host.notices.warn(text);
                }
            }
        }
        finds
    }

    fn warn_of_lateness(&self, spec: &Spec, arrival: &Arrival, is_in_use: bool) {
        let path = arrival.binary.path().display();
        let cure = match spec.has_path() || arrival.is_replacement() {
            true => "",
            false => "; name it by path to see them all",
        };
        self.host.notices.warn(match is_in_use {
            true => format!(
                "{spec}: {path} is probed from some moments after it was loaded, so its first \
                 calls may be missing{cure}"
            ),
            false => format!(
                "{spec}: {path} was in use too briefly to be probed in time, so its first calls, \
                 if any, are missing{cure}"
            ),
        });
    }

    fn warn_if_never_mapped(&self, scope: Scope, spec: &Spec, files: &SpecFiles) {
        // It may have come between the search and the start of the records.
        let members = self.members(scope).into_iter();
        let inodes: Vec<_> = files.files.iter().map(|it| it.identity().inode).collect();
        let mut current = members.flat_map(mappings::current_mappings);
        if current.any(|it| inodes.contains(&it.inode)) {
            return;
        }
        let what = match (files.files.last(), spec.file()) {
            (Some(file), _) => file.path().display().to_string(),
            (None, name) => format!("a file called {}", name.unwrap_or_default()),
        };
        let other = (files.namesake.iter()).map(|path| format!("; it loaded {}", path.display()));
        self.host.notices.warn(format!(
            "{spec} could not fire, as the target never loaded {what}{}",
            other.collect::<String>()
        ));
    }
}

fn following(probes: &Probes) -> Vec<Rc<Probe>> {
    let mut live = probes.live();
    live.retain(|probe| probe.sites.borrow().open_ended);
    live
}

/// Notes the probed files that are mapped, and pairs each file that is new with each spec's index.
fn arrivals(probe: &Probe, mapped: &Mapped) -> Vec<(usize, Arrival)> {
    let (sites, mut arrivals) = (&mut *probe.sites.borrow_mut(), Vec::new());
    for (pid, binary) in mapped {
        let is_it = |other: &Arc<Binary>| other.identity() == binary.identity();
        let (has_sites, is_new) = (sites.binaries.iter().any(is_it), sites.meet(binary));
        for (index, files) in sites.spec_files.iter_mut().enumerate() {
            if has_sites && files.files.iter().any(is_it) {
                files.is_mapped = true;
            } else if is_new && !has_sites {
                let arrival = Arrival {
                    binary: binary.clone(),
                    pid: *pid,
                    earlier: files.files.clone(),
                    is_open_ended: sites.covers_plug_ins,
                };
                arrivals.push((index, arrival));
            }
        }
    }
    arrivals
}
