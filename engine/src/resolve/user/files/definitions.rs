//! Which of the target's files have a function, and are the ones whose copy gets called.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use tracelua_probes::TargetInfo;

use super::{Files, distinct, process};
use crate::binary::Binary;
use crate::error::{Error, Result};

/// A program and the libraries that start with it, in the order of symbol look-up.
type Startup = Vec<Arc<Binary>>;

impl Files {
    /// Each of these symbols in each file that defines it: in those that `file` means, or else in
    /// the target's programs and the exports of its libraries.
    pub fn definitions(
        &self,
        symbols: &HashSet<String>,
        file: Option<&str>,
    ) -> Result<Vec<(Arc<Binary>, String)>> {
        let (files, startups) = match file {
            Some(name) => (self.find(name)?, Vec::new()),
            None if self.has_target() => (self.loaded()?.to_vec(), self.startups()),
            None => {
                return Err(Error::probe(
                    "there is no target; give file=, or use -c or -p",
                ));
            }
        };
        if let Some(name) = file.filter(|_| files.is_empty()) {
            return Err(self.missing(name));
        }
        let starting = distinct(startups.concat());
        let exports: HashSet<_> = (starting.iter())
            .flat_map(|binary| {
                let names = defined(binary, symbols, true).into_iter();
                names.map(|name| (binary.identity(), name))
            })
            .collect();
        let mut found = Vec::new();
        for binary in &files {
            let is_it = |other: &Arc<Binary>| other.identity() == binary.identity();
            let is_program = startups.iter().any(|it| it.first().is_some_and(is_it));
            let earlier: Vec<_> = (startups.iter())
                .filter_map(|it| Some(&it[..it.iter().position(is_it)?]))
                .collect();
            for name in defined(binary, symbols, file.is_none() && !is_program) {
                let has_it = |other: &Arc<Binary>| exports.contains(&(other.identity(), name));
                let is_replaced = earlier.iter().all(|files| files.iter().any(has_it));
                if earlier.is_empty() || !is_replaced {
                    found.push((binary.clone(), name.to_owned()));
                }
            }
        }
        Ok(found)
    }

    /// One for each different program that the target runs.
    fn startups(&self) -> Vec<Startup> {
        let Some(target) = self.target.as_ref().filter(|_| self.is_running()) else {
            return Vec::from_iter(self.startup());
        };
        let mut seen = HashSet::new();
        let is_different = |&pid: &u32| {
            let thread = process::live_thread(pid);
            let mut environment = process::environment(thread);
            environment.retain(|(name, _)| name == "LD_PRELOAD");
            let program = fs::metadata(process::program_link(thread));
            seen.insert((program.ok().map(|it| (it.dev(), it.ino())), environment))
        };
        let of_member = |pid| {
            let member = TargetInfo::of_process(pid);
            Self::new(self.binaries.clone(), Some(member)).startup()
        };
        let members = target.processes().into_iter();
        members.filter(is_different).filter_map(of_member).collect()
    }

    fn startup(&self) -> Option<Startup> {
        Some(self.loader.startup_files(self.program().ok()?))
    }
}

fn defined<'a>(binary: &Binary, symbols: &'a HashSet<String>, exported: bool) -> Vec<&'a str> {
    let functions = binary.functions().iter();
    let functions = functions.filter(|it| it.is_exported || !exported);
    let mut names: Vec<&str> = functions
        .filter_map(|it| Some(symbols.get(&*it.name)?.as_str()))
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}
