//! Finds the sites that specs name, and keeps them in the files that the target really runs.

mod cgroup;
mod late;
mod semaphores;
mod watches;
mod worker;

use std::rc::Rc;
use std::sync::Arc;

use tracelua_probes::family::Roll;
use tracelua_probes::{Scope, tasks};

pub(super) use semaphores::Semaphores;
pub(super) use watches::Watching;

use crate::error::Result;
use crate::hook::Resolved;
use crate::host::Host;
use crate::resolve::{kernel, user};

pub(crate) struct Resolvers {
    pub user: Arc<user::Resolver>,
    pub(super) kernel: kernel::Resolver,
    host: Rc<Host>,
}

impl Resolvers {
    pub(super) fn new(host: &Rc<Host>) -> Self {
        let target = host.target.clone();
        let user = user::Resolver::new(host.binaries.clone(), target);
        Self {
            user: Arc::new(user),
            kernel: kernel::Resolver::new(host.settings.clone()),
            host: host.clone(),
        }
    }

    pub fn list(&self, pattern: &str, with_arguments: bool) -> Result<Vec<String>> {
        match pattern.split_once(':') {
            Some(("uprobe" | "uretprobe" | "usdt", _)) => self.user.list(pattern, with_arguments),
            _ => self.kernel.list(pattern, with_arguments),
        }
    }

    /// The hooks of a probe in user space, unless the host asks to stop first.
    pub(super) fn find_user(
        &self,
        kind: user::Kind,
        specs: &[user::Spec],
        options: &user::Options,
    ) -> Result<(Resolved, Vec<user::SpecFiles>)> {
        let is_long = specs.iter().any(user::Spec::is_wildcard);
        let _progress = is_long.then(|| self.host.notices.progress("finding what to probe"));
        let (user, specs, options) = (self.user.clone(), specs.to_vec(), options.clone());
        worker::run(&self.host, move || user.resolve_all(kind, &specs, &options))?
    }

    /// The processes that a scope has now.
    fn members(&self, scope: Scope) -> Vec<u32> {
        if let Scope::Process(pid) = scope {
            return vec![pid];
        }
        let mut pids = tasks::processes();
        if scope != Scope::System {
            let roll = self.host.runtime_if_made().and_then(|it| Roll::of(it).ok());
            pids.retain(|&pid| roll.as_ref().is_some_and(|roll| roll.contains(pid)));
        }
        pids
    }
}
