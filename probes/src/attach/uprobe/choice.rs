//! Picks the mechanism for each file's uprobes.
//!
//! None does everything. A tracefs event for each site follows a target and spares other processes,
//! but is slow to remove. uprobe_multi takes any number of sites, but follows forks only by probing
//! every process. One tracefs event for all sites lets another tool crash the kernel.

use super::events::Style;
use super::{Batch, FileSite, by_file, outsiders};
use crate::attach::{FORCE_VARIABLE, forced};
use crate::{Result, Scope, Settings, features};

/// The most sites that get a kernel event each. `memleak` takes over 100 in glibc.
const MAX_EVENTS: usize = 256;
/// The same for a program that only the target runs, where there is nobody to spare yet.
const MAX_EVENTS_IN_OWN_PROGRAM: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mechanism {
    Aya,
    Multi,
    Events(Style),
}

const fn events(is_shared: bool, is_inherited: bool) -> Mechanism {
    Mechanism::Events(Style {
        is_shared,
        is_inherited,
    })
}

const INHERITED_EVENT_EACH: Mechanism = events(false, true);
const EVENT_EACH: Mechanism = events(false, false);
const SHARED_EVENT: Mechanism = events(true, false);

impl Mechanism {
    /// Whether it keeps breakpoints out of the processes outside the scope.
    pub fn is_confined(self) -> bool {
        matches!(self, Self::Events(style) if style.is_inherited)
    }
}

pub(super) struct Choice<'a> {
    pub batch: Batch<'a>,
    /// Best first, and at least one.
    pub mechanisms: Vec<Mechanism>,
    /// Why the first is not confined to the scope.
    pub why_unconfined: Option<String>,
}

/// What the kernel and the settings allow.
pub(super) struct Support {
    forced: Option<Mechanism>,
    has_tracefs: bool,
    can_inherit: bool,
    has_multi: bool,
}

impl Support {
    pub fn detect(settings: &Settings, has_tracefs: bool) -> Result<Self> {
        Ok(Self {
            forced: forced(
                settings,
                &[
                    ("aya", Mechanism::Aya),
                    ("uprobe_multi", Mechanism::Multi),
                    ("tracefs", SHARED_EVENT),
                ],
            )?,
            has_tracefs,
            can_inherit: features::can_bind_inherited_events(),
            has_multi: features::has_uprobe_multi(),
        })
    }

    /// Splits a batch by the mechanisms that suit its sites.
    pub fn choose<'a>(&self, batch: Batch<'a>, scope: Scope) -> Vec<Choice<'a>> {
        let Batch { sites, returns } = batch;
        let choice = |sites, mechanisms, why_unconfined| Choice {
            batch: Batch { sites, returns },
            mechanisms,
            why_unconfined,
        };
        let obstacle = self.obstacle_to_confining(scope);
        let mut choices = if let Some(mut only) = self.forced {
            if let Mechanism::Events(style) = &mut only {
                style.is_inherited = obstacle.is_none();
            }
            let cause = format!("{FORCE_VARIABLE} is set");
            vec![choice(sites, vec![only], Some(cause))]
        } else if let Some(obstacle) = obstacle {
            let mechanisms = self.unconfined(&sites);
            vec![choice(sites, mechanisms, Some(obstacle.into()))]
        } else {
            let (confined, rest) = split_off_confined(&sites, scope);
            let mut for_confined = self.unconfined(&confined);
            for_confined.insert(0, INHERITED_EVENT_EACH);
            let for_rest = self.unconfined(&rest);
            let cause = format!("at most {MAX_EVENTS} sites can be kept to a target");
            vec![
                choice(confined, for_confined, None),
                choice(rest, for_rest, Some(cause)),
            ]
        };
        choices.retain(|choice| !choice.batch.sites.is_empty());
        choices
    }

    fn obstacle_to_confining(&self, scope: Scope) -> Option<&'static str> {
        if scope == Scope::System {
            Some("probes for different processes share a site")
        } else if scope == Scope::Cgroup {
            Some("the kernel cannot keep uprobes to a cgroup")
        } else if !self.can_inherit {
            Some("keeping uprobes to a target takes Linux 6.12")
        } else if !self.has_tracefs {
            Some("keeping uprobes to a target takes tracefs")
        } else {
            None
        }
    }

    /// The mechanisms that probe every process, best first.
    fn unconfined(&self, sites: &[FileSite]) -> Vec<Mechanism> {
        use Mechanism::{Aya, Multi};
        let order: &[_] = match (sites.len(), self.has_multi) {
            (1, _) => &[Aya, Multi, EVENT_EACH],
            (..=MAX_EVENTS, _) => &[Multi, Aya, EVENT_EACH],
            (_, true) => &[Multi],
            (_, false) => &[SHARED_EVENT, Aya],
        };
        let is_offered = |mechanism: &Mechanism| match mechanism {
            Aya => sites.iter().all(|site| site.semaphore == 0),
            Multi => self.has_multi,
            Mechanism::Events(_) => true,
        };
        order.iter().copied().filter(is_offered).collect()
    }
}

/// The sites that get an inherited event each, and the rest. A file goes one way as a whole.
fn split_off_confined<'a>(
    sites: &[FileSite<'a>],
    scope: Scope,
) -> (Vec<FileSite<'a>>, Vec<FileSite<'a>>) {
    let (mut confined, mut rest) = (Vec::new(), Vec::new());
    for (file, sites) in by_file(sites) {
        let fits = confined.len() + sites.len() <= MAX_EVENTS;
        let is_worth_it =
            || sites.len() <= MAX_EVENTS_IN_OWN_PROGRAM || outsiders::use_file(file, scope, None);
        match fits && is_worth_it() {
            true => confined.extend(sites),
            false => rest.extend(sites),
        }
    }
    (confined, rest)
}
