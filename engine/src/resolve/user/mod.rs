//! Turns the specs of user-space probes into hooks.

mod code;
mod detours;
mod entries;
mod files;
mod hooks;
mod instructions;
mod keeper;
mod list;
mod pattern;
mod returns;
pub(crate) mod roles;
mod search;
mod sites;
mod spec;
mod usdt;
mod variables;

use std::sync::Arc;

pub(crate) use files::{Arrival, Contents, SpecFiles};
pub(crate) use instructions::Instructions;
pub(crate) use keeper::CallKeeper;
pub(crate) use spec::Spec;
use tracelua_probes::{Scope, TargetInfo};
pub(crate) use usdt::PageSharing;

use crate::binary::{Binaries, Binary};
use crate::error::{Error, Result};
use crate::hook::Resolved;
use crate::resolve::variable::Variable;
use crate::types::signature::GivenPrototype;
use files::Files;
use search::Search;
use spec::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Uprobe,
    Uretprobe,
    Usdt,
}

impl Kind {
    /// The function that declares such a probe.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uprobe => "uprobe",
            Self::Uretprobe => "uretprobe",
            Self::Usdt => "usdt",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    /// A C prototype, for code without debug info.
    pub types: Option<GivenPrototype>,
    /// Returns are seen through the kernel's trampoline, whatever the risk.
    pub trampoline: bool,
    /// Inlined copies count as entries.
    pub inlined: bool,
    /// The process whose files are meant, in place of the target.
    pub pid: Option<u32>,
    /// A spec that matches nothing is passed over.
    pub optional: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            types: None,
            trampoline: false,
            inlined: true,
            pid: None,
            optional: false,
        }
    }
}

pub(crate) struct Resolver {
    binaries: Arc<Binaries>,
    target: Option<TargetInfo>,
}

impl Resolver {
    pub fn new(binaries: Arc<Binaries>, target: Option<TargetInfo>) -> Self {
        Self { binaries, target }
    }

    /// The hooks of one declaration, at most one for each point. With a target, also the files of
    /// each spec.
    pub fn resolve_all(
        &self,
        kind: Kind,
        specs: &[Spec],
        options: &Options,
    ) -> Result<(Resolved, Vec<SpecFiles>)> {
        let mut search = Search::new(self.files(options), kind, options);
        let mut spec_files = Vec::new();
        for spec in specs {
            search.add(spec)?;
            spec_files.extend(search.take_files());
        }
        Ok((search.finish()?, spec_files))
    }

    /// What a spec names in a file that the target has just mapped.
    pub fn on_mapped(
        &self,
        kind: Kind,
        spec: &Spec,
        options: &Options,
        arrival: &Arrival,
    ) -> Result<Resolved> {
        let is_numeric = matches!(spec.place, Place::Address(_) | Place::Offset(..));
        if is_numeric && arrival.is_named(spec.file()) && arrival.is_another_build() {
            return Err(Error::probe(
                "an address or offset holds for one build only",
            ));
        }
        let mut search = Search::new(self.files(options), kind, options);
        search.add_late(spec, arrival)?;
        search.finish()
    }

    /// What a variable's name means in the target, or in the process `pid`. Failing those, a bare
    /// name means one in the `probed` file.
    pub fn variable(&self, name: &str, pid: Option<u32>, probed: Option<&str>) -> Result<Variable> {
        let options = Options {
            pid,
            ..Options::default()
        };
        variables::find(&self.files(&options), name, probed)
    }

    /// Whether a process could unmap a file while it runs.
    pub fn may_unload(&self, pid: u32, file: &Binary) -> bool {
        files::may_unload(&self.binaries, pid, file)
    }

    fn files(&self, options: &Options) -> Files {
        let is_target = |pid| {
            self.target
                .as_ref()
                .is_some_and(|it| it.scope() == Scope::Family(pid))
        };
        let other = options.pid.filter(|&pid| !is_target(pid));
        let target = other.map(TargetInfo::of_process);
        Files::new(
            self.binaries.clone(),
            target.or_else(|| self.target.clone()),
        )
    }
}

impl Spec {
    /// Whether it may mean a file of which only the name is known. `earlier` have its sites.
    pub fn may_mean(&self, name: &str, earlier: &[Arc<Binary>]) -> bool {
        let is_short_for = |short: &str| !short.is_empty() && files::abbreviates(short, name);
        self.file().is_some_and(is_short_for) || earlier.iter().any(|it| it.name() == name)
    }
}

/// Runs the parsers of specs, notes and the loader's cache on anything.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(spec) = Spec::parse(&text) {
        assert_eq!(Spec::parse(&spec.to_string()).ok(), Some(spec));
    }
    pattern::Pattern::wildcard(&text).matches(&text);
    files::cache::find(bytes, &|_| true);
    usdt::fuzz(bytes);
}

/// Places entry and return probes on every function of a file.
#[cfg(any(test, fuzzing))]
pub(crate) fn fuzz_binary(binary: &Arc<Binary>) {
    let resolver = Resolver::new(Binaries::new(crate::notice::Notices::default()), None);
    let arrival = Arrival {
        binary: binary.clone(),
        pid: 0,
        earlier: Vec::new(),
        is_open_ended: true,
    };
    let spec = Spec::symbol(Some("*".into()), "*".into(), 0);
    for kind in [Kind::Uprobe, Kind::Uretprobe, Kind::Usdt] {
        let _ = resolver.on_mapped(kind, &spec, &Options::default(), &arrival);
    }
}
