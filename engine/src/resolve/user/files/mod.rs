//! Finds the files that a spec's first part means.

mod arrival;
pub(super) mod cache;
mod cgroup;
mod contents;
mod definitions;
mod hwcaps;
mod launch;
mod launchers;
mod loader;
mod mounts;
mod process;
mod surroundings;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use tracelua_probes::TargetInfo;

pub(crate) use arrival::{Arrival, SpecFiles};
pub(crate) use contents::Contents;

use super::code::HOST;
use super::pattern::glob;
use crate::binary::{Binaries, Binary};
use crate::error::{Error, Result};
use crate::hook::Resolved;
use crate::suggest::suggestion;
use launch::Launch;
use loader::{Loader, Wanted, is_musl};

/// How much of a program's constants is searched for the names of plug-ins.
const MOST_CONSTANTS: usize = 4 << 20;
const MOST_PLUG_INS: usize = 64;
/// The functions, or the starts of their names, through which a program runs another.
const RUNNERS: [&str; 6] = [
    "execl",
    "execv",
    "fexecve",
    "popen",
    "posix_spawn",
    "system",
];

/// The files as they are at one moment.
pub(super) struct Files {
    binaries: Arc<Binaries>,
    target: Option<TargetInfo>,
    loader: Loader,
    program: Option<Result<Arc<Binary>>>,
    launchers: Vec<(Loader, Arc<Binary>)>,
    loaded: OnceCell<Result<Vec<Arc<Binary>>>>,
    mapped: OnceCell<Vec<Arc<Binary>>>,
    /// Those that a cgroup runs.
    programs: OnceCell<Vec<Arc<Binary>>>,
}

impl Files {
    pub fn new(binaries: Arc<Binaries>, target: Option<TargetInfo>) -> Self {
        // A cgroup outlives its first process.
        let cgroup = target.as_ref().and_then(|it| it.cgroup.clone());
        Self::seen_by_first(binaries, cgroup.map(TargetInfo::of_cgroup).or(target))
    }

    fn seen_by_first(binaries: Arc<Binaries>, target: Option<TargetInfo>) -> Self {
        let launch = Launch::of(binaries.clone(), target.as_ref());
        Self {
            binaries,
            target,
            loader: launch.loader,
            program: launch.program,
            launchers: launch.launchers,
            loaded: OnceCell::new(),
            mapped: OnceCell::new(),
            programs: OnceCell::new(),
        }
    }

    pub fn has_target(&self) -> bool {
        self.target.is_some()
    }

    /// Whether `loaded` is what a process has now, rather than a forecast.
    pub fn is_running(&self) -> bool {
        self.target
            .as_ref()
            .is_some_and(|target| target.command.is_none())
    }

    /// The target's program, then its libraries, and the files of its launchers and descendants.
    pub fn loaded(&self) -> Result<&[Arc<Binary>]> {
        let loaded = self.loaded.get_or_init(|| self.list_loaded().map(distinct));
        loaded.as_deref().map_err(Error::clone)
    }

    fn list_loaded(&self) -> Result<Vec<Arc<Binary>>> {
        if self.cgroup().is_some() {
            self.require_sight_of_cgroup()?;
            return Ok([self.programs_of_cgroup(), self.mapped()].concat());
        }
        let Some(program) = self.program.clone().transpose()? else {
            return Ok(Vec::new());
        };
        let mut files = match self.is_running() {
            true => vec![program],
            false => self.loader.startup_files(program),
        };
        for (loader, launcher) in &self.launchers {
            files.extend(loader.startup_files(launcher.clone()));
        }
        files.extend_from_slice(self.mapped());
        Ok(files)
    }

    /// What the target's processes have mapped now.
    fn mapped(&self) -> &[Arc<Binary>] {
        // Until its exec, a command is a copy of the tracer.
        let has_started = |target: &&TargetInfo| {
            let link = process::program_link(process::live_thread(target.pid));
            target.command.is_none() || fs::read_link(link).ok() != env::current_exe().ok()
        };
        self.mapped.get_or_init(|| {
            let targets = self.target.iter().filter(has_started);
            let members = targets.flat_map(TargetInfo::processes);
            let of_member = |pid| process::mapped(&self.binaries, process::live_thread(pid));
            distinct(members.flat_map(of_member).collect())
        })
    }

    /// The record of a spec that has sites in these files, if there is a target to map them.
    pub fn record(&self, files: Vec<Arc<Binary>>) -> Option<SpecFiles> {
        let is_among = |it: &Arc<Binary>| files.iter().any(|file| file.identity() == it.identity());
        self.has_target().then_some(SpecFiles {
            is_mapped: self.mapped().iter().any(is_among),
            files: distinct(files),
            namesake: None,
        })
    }

    pub fn is_loaded(&self, file: &Binary) -> bool {
        self.loaded()
            .unwrap_or_default()
            .iter()
            .any(|other| other.identity() == file.identity())
    }

    fn openers(&self) -> impl Iterator<Item = &Arc<Binary>> {
        let opens = |name: &str| matches!(name, "dlopen" | "dlmopen");
        let loaded = self.loaded().unwrap_or_default().iter();
        loaded.filter(move |file| file.imports().iter().any(|name| opens(name)))
    }

    pub fn may_load_more(&self) -> bool {
        self.cgroup().is_some() || self.openers().next().is_some()
    }

    fn may_run_more(&self) -> bool {
        let runs = |name: &str| RUNNERS.iter().any(|runner| name.starts_with(runner));
        let program = self.loaded().unwrap_or_default().first();
        program.is_some_and(|file| file.imports().iter().any(|name| runs(name)))
    }

    /// Libraries that the target's files name in their constants, as they would for `dlopen`, and
    /// those on the program's own search path.
    pub fn plug_ins(&self) -> Vec<Arc<Binary>> {
        let mut found = Vec::new();
        for opener in self.openers() {
            let constants = opener.section_range(".rodata").and_then(|range| {
                let size = (range.end - range.start) as usize;
                opener.bytes_at(range.start, size.min(MOST_CONSTANTS))
            });
            let constants = constants.unwrap_or_default();
            let names = constants
                .split(|byte| !byte.is_ascii_graphic())
                .filter_map(|s| str::from_utf8(s).ok());
            let names = names.filter(|name| name.ends_with(".so") || name.contains(".so."));
            for name in names.take(MOST_PLUG_INS) {
                found.extend(self.loader.library(name, &self.chain(opener)));
            }
        }
        let loaded = self.loaded().unwrap_or_default();
        if self.openers().next().is_some() {
            let folders = self.loader.own_folders(&loaded[..1]);
            let any = Wanted::Like(&|name| name.contains(".so"));
            let near = folders
                .iter()
                .flat_map(|folder| self.loader.search_folder(any, folder));
            found.extend(near.take(MOST_PLUG_INS));
        }
        found.retain(|file| !self.is_loaded(file));
        distinct(found)
    }

    fn chain(&self, file: &Arc<Binary>) -> Vec<Arc<Binary>> {
        let program = self.loaded().unwrap_or_default().first();
        distinct([file].into_iter().chain(program).cloned().collect())
    }

    /// What a path, a program's name or a short library name means. Empty if nothing.
    pub fn find(&self, name: &str) -> Result<Vec<Arc<Binary>>> {
        let files = match name.contains('/') {
            true => self.in_each_root(|it| it.find_path(name.as_ref()))?,
            false if name.is_empty() && self.cgroup().is_none() => vec![self.program()?],
            false if name.is_empty() => {
                self.program().map(|_| self.programs_of_cgroup().to_vec())?
            }
            false => self.in_each_root(|it| it.find_short(name))?,
        };
        match files.iter().find(|file| file.machine() != HOST) {
            Some(file) => Err(Error::file(format!(
                "{} is for another architecture; only {} code can be probed here",
                file.path().display(),
                env::consts::ARCH
            ))),
            None => Ok(distinct(files)),
        }
    }

    /// Like `find`, for a probe. Empty only where the target may yet load such a file.
    pub fn find_to_probe(
        &self,
        name: &str,
        is_optional: bool,
        resolved: &mut Resolved,
    ) -> Result<Vec<Arc<Binary>>> {
        let found = self.find(name)?;
        let is_open_ended = self.has_target() && !name.is_empty() && !name.contains('/');
        resolved.open_ended |= is_open_ended;
        if let Some(file) = found.first() {
            if self.has_target() && !found.iter().any(|file| self.is_loaded(file)) {
                let text = format!("{} is not among the target's files", file.path().display());
                let mut mapped = self.mapped().iter();
                match mapped.find(|other| short_name(other) == short_name(file)) {
                    Some(other) => (resolved.warnings)
                        .push(format!("{text}; it has loaded {}", other.path().display())),
                    None => (resolved.notes)
                        .push(format!("{text}, so its probes fire only once it is loaded")),
                }
            }
            return Ok(found);
        }
        let is_likely_misspelt = self.nearest(name).is_some();
        let may_come = self.may_load_more() || self.may_run_more() && !is_likely_misspelt;
        let error = self.missing(name);
        if !is_open_ended || !may_come || Path::new(name).exists() {
            return Err(error);
        }
        let text = format!("{error} (if the target loads one, it is probed from then on)");
        match is_likely_misspelt && !is_optional {
            true => resolved.warnings.push(text),
            false => resolved.notes.push(text),
        }
        Ok(found)
    }

    pub fn program(&self) -> Result<Arc<Binary>> {
        self.loaded()?.first().cloned().ok_or_else(|| {
            Error::probe(match self.cgroup() {
                Some(_) => "the cgroup runs no program yet, so a spec must name its file",
                None => "a spec that starts with a colon means the target's program; use -c or -p",
            })
        })
    }

    fn find_path(&self, path: &Path) -> Result<Vec<Arc<Binary>>> {
        if let Some((folder, name)) = path.parent().zip(path.file_name().and_then(|n| n.to_str()))
            && name.contains('*')
        {
            let parts: Vec<_> = name.split('*').collect();
            return Ok(self
                .loader
                .search_folder(Wanted::Like(&|name| glob(&parts, name)), folder));
        }
        let ours = self.binaries.open(path).map_err(Error::from);
        let is_apart = self.loader.surroundings.is_apart();
        if !self.is_running() && !is_apart {
            return Ok(vec![ours?]);
        }
        let theirs = self.loader.surroundings.open(path);
        if !self.is_running() {
            // A command starts in our root, and goes on in its own.
            let mut files: Vec<_> = match (theirs, ours) {
                (Err(_), Err(error)) => return Err(error),
                (theirs, ours) => theirs.into_iter().chain(ours).collect(),
            };
            if files.iter().any(|file| self.is_loaded(file)) {
                files.retain(|file| self.is_loaded(file));
            }
            return Ok(files);
        }
        let (first, second) = if is_apart {
            (theirs, ours)
        } else {
            (ours, theirs)
        };
        if let Some(file) = [&first, &second]
            .into_iter()
            .flatten()
            .find(|f| self.is_loaded(f))
        {
            return Ok(vec![file.clone()]);
        }
        // The target may run a file that has since been replaced or deleted.
        let place = match &first {
            Ok(file) => Some(file.path().into()),
            Err(_) => std::path::absolute(path).ok(),
        };
        let loaded = self.loaded().unwrap_or_default().iter();
        let earlier: Vec<_> = loaded
            .filter(|f| Some(f.path()) == place.as_deref())
            .cloned()
            .collect();
        match first {
            Err(error) if earlier.is_empty() => Err(error),
            first => Ok(earlier.into_iter().chain(first).collect()),
        }
    }

    fn find_short(&self, name: &str) -> Result<Vec<Arc<Binary>>> {
        let loaded = self.loaded()?;
        let found: Vec<_> = loaded
            .iter()
            .filter(|file| is_called(file, name))
            .cloned()
            .collect();
        if !found.is_empty() {
            return Ok(found);
        }
        let is_library = name.starts_with("lib") || name.contains(".so");
        let program = || self.loader.surroundings.which(name.as_ref());
        if let Some(path) = (!is_library).then(program).flatten() {
            return Ok(vec![self.loader.surroundings.open(&path)?]);
        }

        let wanted = Wanted::Like(&|file| file.contains(".so") && abbreviates(name, file));
        let mut found = self.plug_ins();
        found.retain(|file| is_called(file, name));
        for opener in self.openers().chain(loaded.first()) {
            found.extend(self.loader.search(wanted, &self.chain(opener)));
        }
        match loaded
            .first()
            .map(|it| self.loader.surroundings.folder_of(it))
        {
            Some(folder) if found.is_empty() => found = self.loader.search_folder(wanted, &folder),
            Some(_) => {}
            None => found = self.loader.search(wanted, &[]),
        }
        match program().filter(|_| found.is_empty()) {
            Some(path) => Ok(vec![self.loader.surroundings.open(&path)?]),
            None => Ok(found),
        }
    }

    /// Why `find` found nothing, and what to do.
    pub fn missing(&self, name: &str) -> Error {
        let cure = if name.contains('/') {
            "; check the path".into()
        } else if Path::new(name).is_file() {
            format!("; for the file in this folder, write ./{name}")
        } else {
            self.nearest(name).unwrap_or("; give its path".into())
        };
        let is_here = Path::new(name).is_file();
        Error::file(format!("no library or program is called {name}{cure}")).absence_if(!is_here)
    }

    fn nearest(&self, name: &str) -> Option<String> {
        suggestion(name, self.short_names().iter())
    }

    /// The short names of the target's files and the system's libraries.
    pub fn short_names(&self) -> Vec<String> {
        let loaded = self
            .loaded()
            .unwrap_or_default()
            .iter()
            .map(|file| file.path().into());
        let paths = loaded.chain(self.loader.cached(Wanted::Like(&|_| true)));
        let mut names: Vec<String> = paths
            .filter_map(|path: PathBuf| {
                Some(path.file_name()?.to_str()?.split(".so").next()?.into())
            })
            .collect();
        names.sort();
        names.dedup();
        names
    }
}

/// Whether a process could unmap a file: it can call `dlclose`, and did not start with the file.
pub(super) fn may_unload(binaries: &Binaries, pid: u32, file: &Binary) -> bool {
    let mapped = process::mapped(binaries, pid);
    let closes = |it: &Arc<Binary>| it.imports().iter().any(|name| &**name == "dlclose");
    let program = binaries.open(&process::program_link(pid));
    let (mut pinned, mut next) = (Vec::from_iter(program), 0);
    while let Some(owner) = pinned.get(next).cloned() {
        for name in &owner.dynamic().needed {
            let is_it = |it: &&Arc<Binary>| loader::names(it).any(|own| own == name);
            // Of two libraries with one name, either may be a plug-in.
            if let [only] = mapped.iter().filter(is_it).collect::<Vec<_>>()[..] {
                pinned.push(only.clone());
            }
        }
        (pinned, next) = (distinct(pinned), next + 1);
    }
    let is_pinned = pinned.iter().any(|it| it.identity() == file.identity());
    !is_pinned && (mapped.is_empty() || mapped.iter().any(closes))
}

/// Whether a short name means this file.
pub(super) fn is_called(file: &Binary, short: &str) -> bool {
    if short.is_empty() {
        return false;
    }
    let mut names = loader::names(file).chain(is_musl(file).then_some("libc"));
    names.any(|name| abbreviates(short, name))
}

/// A file's name without a library's version.
fn short_name(file: &Binary) -> &str {
    let name = loader::names(file).last().filter(|_| !is_musl(file));
    name.and_then(|it| it.split(".so").next()).unwrap_or("libc")
}

pub(super) fn abbreviates(short: &str, name: &str) -> bool {
    if short.contains('*') {
        let parts: Vec<_> = short.split('*').collect();
        return glob(&parts, name) || name.split(".so").next().is_some_and(|s| glob(&parts, s));
    }
    let is_version = |rest: &str| match rest.as_bytes() {
        [] | [b'.', ..] => true,
        [b'-', digit, ..] => digit.is_ascii_digit(),
        _ => false,
    };
    let names = [Some(name), name.strip_prefix("lib")];
    names
        .into_iter()
        .flatten()
        .any(|name| name.strip_prefix(short).is_some_and(is_version))
}

fn distinct(mut files: Vec<Arc<Binary>>) -> Vec<Arc<Binary>> {
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.identity()));
    files
}

#[cfg(test)]
mod tests {
    use super::abbreviates;

    #[test]
    fn a_short_name_leaves_out_only_versions() {
        for name in ["libc.so.6", "libc-2.31.so", "libc.musl-x86_64.so.1"] {
            assert!(
                abbreviates("libc", name) && abbreviates("c", name),
                "{name}"
            );
        }
        for name in ["libcap.so.2", "libc-client.so", "libc++.so.1"] {
            assert!(!abbreviates("libc", name), "{name}");
        }
        assert!(abbreviates("libpython3", "libpython3.11.so.1.0"));
        assert!(abbreviates("lib*ssl", "libwolfssl.so.35"));
    }
}
