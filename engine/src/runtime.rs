//! The BPF runtime of one tracer, loaded when something first needs it.

use std::cell::OnceCell;
use std::sync::Arc;

use tracelua_probes::cgroup::Cgroup;
use tracelua_probes::{Runtime, Settings, TargetInfo, features};

use crate::error::Result;

/// Loads the runtime on first use, so that a script without probes needs no privileges.
pub(crate) struct LazyRuntime {
    settings: Settings,
    /// Whether the target is this process.
    traces_itself: bool,
    cgroup: Option<Arc<Cgroup>>,
    loaded: OnceCell<Arc<Runtime>>,
}

impl LazyRuntime {
    pub fn new(settings: Settings, target: Option<&TargetInfo>) -> Self {
        Self {
            settings,
            traces_itself: target.is_some_and(|it| it.pid == std::process::id()),
            cgroup: target.and_then(|it| it.cgroup.clone()),
            loaded: OnceCell::new(),
        }
    }

    pub fn get(&self) -> Result<Arc<Runtime>> {
        if let Some(runtime) = self.loaded.get() {
            return Ok(runtime.clone());
        }
        let runtime = Runtime::new(
            self.settings.clone(),
            self.traces_itself,
            self.cgroup.clone(),
        )
        .map_err(features::blame)?;
        Ok(self.loaded.get_or_init(|| runtime).clone())
    }

    pub fn if_loaded(&self) -> Option<&Arc<Runtime>> {
        self.loaded.get()
    }
}
