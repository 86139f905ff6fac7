//! Which runtimes each process has. The kernel is told at once, since a Python program may be over
//! before its first stack is read.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytemuck::{Zeroable, bytes_of};
use rustc_hash::FxHashMap;
use tracelua_probes::Runtime;
use tracelua_probes::abi::{self, MapName};

use super::{FrameKind, Instance, Loaded, runtime_in};
use crate::binary::Binary;
use crate::budget::Budget;

const LONGEST_START: Duration = Duration::from_secs(2);

/// At most one of each kind.
#[derive(Clone, Default)]
pub(crate) struct Instances(Vec<Attached>);

#[derive(Clone)]
struct Attached {
    kind: FrameKind,
    /// The id of its file, and the bias.
    image: (u32, u64),
    serial: u32,
    instance: Arc<dyn Instance>,
}

impl Instances {
    /// Each with its serial number.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &dyn Instance)> {
        self.0.iter().map(|it| (it.serial, &*it.instance))
    }
}

pub(crate) struct Languages {
    runtime: Arc<Runtime>,
    budget: Arc<Budget>,
    processes: FxHashMap<u32, Instances>,
    /// By id, for records that refer to their contents.
    files: FxHashMap<u32, Weak<Binary>>,
    serials: u32,
    /// The processes whose runtimes may not have started, and since when.
    starting: Vec<(u32, Instant)>,
}

impl Languages {
    pub fn new(runtime: Arc<Runtime>, budget: Arc<Budget>) -> Self {
        Self {
            runtime,
            budget,
            processes: FxHashMap::default(),
            files: FxHashMap::default(),
            serials: 0,
            starting: Vec::new(),
        }
    }

    /// Takes note of a mapped file. Of two with the same kind of runtime, the loader binds symbols
    /// to the first, unless the other `is_running`.
    pub fn note_file(&mut self, pid: u32, binary: &Arc<Binary>, bias: u64, is_running: bool) {
        let Some(file) = runtime_in(binary) else {
            return;
        };
        let (kind, image) = (file.kind(), (binary.id(), bias));
        let mut earlier = self.processes.get(&pid).into_iter().flat_map(|it| &it.0);
        let stays = |it: &Attached| it.image == image || !is_running && it.image.0 != image.0;
        if earlier.any(|it| it.kind == kind && stays(it)) {
            return;
        }
        self.serials += 1;
        let (serial, budget) = (self.serials, self.budget.clone());
        let loaded = Loaded {
            pid,
            bias,
            serial,
            budget,
        };
        let Some(instance) = file.attach(&loaded) else {
            return;
        };
        let Instances(attached) = self.processes.entry(pid).or_default();
        attached.retain(|it| it.kind != kind);
        attached.push(Attached {
            kind,
            image,
            serial,
            instance,
        });
        self.publish(pid);
        self.files.retain(|_, it| it.strong_count() > 0);
        self.files.insert(binary.id(), Arc::downgrade(binary));
    }

    pub fn note_fork(&mut self, pid: u32, parent: u32) {
        match self.processes.get(&parent).cloned() {
            Some(inherited) => {
                self.processes.insert(pid, inherited);
                self.publish(pid);
            }
            None => self.forget(pid),
        }
    }

    /// For a process that has ended, or runs another program.
    pub fn forget(&mut self, pid: u32) {
        if self.processes.remove(&pid).is_some() {
            self.runtime.map(MapName::Languages).delete(bytes_of(&pid));
        }
    }

    pub fn note_starting(&mut self, pid: u32) {
        self.starting.push((pid, Instant::now()));
    }

    /// Those that are worth preparing ahead of their first stack, which may come just before the end.
    pub fn starting(&mut self) -> Vec<(u32, Instances)> {
        self.starting.retain(|(pid, since)| {
            since.elapsed() < LONGEST_START && self.processes.contains_key(pid)
        });
        self.starting
            .iter()
            .map(|&(pid, _)| (pid, self.of(pid)))
            .collect()
    }

    pub fn note_started(&mut self, pid: u32) {
        self.starting.retain(|it| it.0 != pid);
    }

    pub fn of(&self, pid: u32) -> Instances {
        self.processes.get(&pid).cloned().unwrap_or_default()
    }

    pub fn file(&self, id: u64) -> Option<Arc<Binary>> {
        self.files.get(&id.try_into().ok()?)?.upgrade()
    }

    /// If the map is full, the process's stacks say that their frames could not be read.
    pub fn publish(&self, pid: u32) {
        let Some(instances) = self.processes.get(&pid) else {
            return;
        };
        let mut description = abi::Languages::zeroed();
        for (_, instance) in instances.iter() {
            instance.describe(&mut description);
        }
        let map = |name| self.runtime.map(name);
        let _ = map(MapName::Languages).update(bytes_of(&pid), bytes_of(&description));
        let _ = map(MapName::HasLanguages).update(bytes_of(&0u32), bytes_of(&1u32));
    }
}
