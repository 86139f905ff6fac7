//! One probe's sites, with its hooks merged so that each point has one.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tracelua_probes::abi::{self, Location};
use tracelua_probes::{Class, HeldFile, Point, Scope, monotonic_nsecs};

use super::resolvers::{Semaphores, Watching};
use crate::binary::Binary;
use crate::hook::{Detour, Hook, Resolved, Unwinders};
use crate::resolve::user::{Contents, Instructions, SpecFiles, roles};
use crate::stack::Stacks;
use crate::types::Function;

/// A long run meets any number of files.
const MOST_FILES_REMEMBERED: usize = 4096;

#[derive(Clone)]
pub(super) struct ProbeSite {
    pub point: Point,
    /// An index into the probe's functions.
    function: usize,
    roles: u16,
    call: [i64; 2],
    is_entry: bool,
}

impl ProbeSite {
    pub fn has_role(&self, role: u16) -> bool {
        self.roles & role != 0
    }

    /// Whether `elapsed()` counts from here to another hit.
    pub fn starts_a_duration(&self) -> bool {
        self.is_entry && self.roles & (roles::EXIT | roles::WRAPPED_RETURN) == 0
    }
}

#[derive(Clone, Default)]
pub(super) struct Sites {
    pub all: Vec<ProbeSite>,
    pub detours: Vec<Arc<Detour>>,
    /// Only grows, because pending events hold indexes into it.
    pub functions: Vec<Arc<Function>>,
    pub binaries: Vec<Arc<Binary>>,
    pub notes: Vec<String>,
    pub best_effort: bool,
    /// Whether the probe needs to hear of the files that its processes map.
    pub open_ended: bool,
    pub unwinders: Unwinders,
    /// Whether a bare name also means what any of those exports.
    pub covers_plug_ins: bool,
    /// One for each spec, if the probe is in user space and has a target.
    pub spec_files: Vec<SpecFiles>,
    pub semaphores: Semaphores,
    pub watching: Watching,
    /// Whether the action asks how long system calls took, and so needs their entries.
    pub times_syscalls: bool,
    /// Since when the entries of its system calls have been recorded without a gap.
    noted_since: u64,
    /// What each of the binaries held when it was searched.
    contents: HashMap<u32, Contents>,
    /// The ids of the binaries that processes were seen to map.
    met: HashSet<u32>,
    by_point: HashMap<Point, usize>,
    by_function: HashMap<usize, usize>,
}

impl Sites {
    /// None yet, for a probe whose specs are to follow the files that a target maps.
    pub fn following(spec_files: Vec<SpecFiles>, scope: Scope) -> Self {
        Self {
            open_ended: !spec_files.is_empty() && scope != Scope::System,
            spec_files,
            ..Self::default()
        }
    }

    /// None, for a probe that only has a name.
    pub fn named(spec: String) -> Self {
        let function = Function {
            spec,
            ..Function::default()
        };
        Self {
            functions: vec![Arc::new(function)],
            ..Self::default()
        }
    }

    /// At a system call's exit, an action that names no parameter, such as `print`, gets only the
    /// result.
    pub fn fit_to(&mut self, action: &mlua::Function) {
        let names_none = action.info().num_params == 0;
        for function in self.functions.iter_mut().filter(|it| it.is_syscall_exit) {
            Arc::make_mut(function).passes_first_only = names_none;
        }
    }

    /// Takes note of whether the action's latest code has `elapsed()` at a system call's exit.
    pub fn set_timing(&mut self, is_timed: bool) {
        if self.noted_since == 0 || is_timed && !self.times_syscalls {
            self.noted_since = monotonic_nsecs();
        }
        self.times_syscalls = is_timed;
    }

    /// Returns the warnings that came with the hooks.
    pub fn extend(&mut self, resolved: Resolved) -> Vec<String> {
        for binary in resolved.binaries {
            if let Entry::Vacant(slot) = self.contents.entry(binary.id()) {
                slot.insert(Contents::of(&binary));
                self.binaries.push(binary);
            }
        }
        let count = self.all.len() + resolved.hooks.len();
        resolved.hooks.into_iter().for_each(|hook| self.add(hook));
        self.detours
            .extend(resolved.detours.into_iter().map(Arc::new));
        // A hook that has gained roles may have to stay where it is.
        if self.all.len() < count {
            self.detours.clear();
        }
        self.notes.extend(resolved.notes);
        self.best_effort |= resolved.best_effort;
        self.unwinders.of_calls |= resolved.unwinders.of_calls;
        self.unwinders.of_threads |= resolved.unwinders.of_threads;
        self.covers_plug_ins |= resolved.open_ended;
        self.open_ended |= resolved.open_ended || !self.semaphores.is_empty();
        resolved.warnings
    }

    fn add(&mut self, hook: Hook) {
        let Hook {
            point,
            roles,
            call,
            is_entry,
            function,
        } = hook;
        let function = *self
            .by_function
            .entry(Arc::as_ptr(&function) as usize)
            .or_insert_with(|| {
                self.functions.push(function);
                self.functions.len() - 1
            });
        match self.by_point.entry(point.clone()) {
            Entry::Vacant(vacant) => {
                vacant.insert(self.all.len());
                self.semaphores.add(&point, &self.binaries);
                if let Point::Watchpoint(watch) = &point {
                    self.watching.watch = Some(watch.clone());
                }
                self.all.push(ProbeSite {
                    point,
                    function,
                    roles,
                    call,
                    is_entry,
                });
            }
            Entry::Occupied(index) => {
                let site = &mut self.all[*index.get()];
                site.roles |= roles;
                for (known, new) in site.call.iter_mut().zip(call) {
                    *known = if *known == 0 { new } else { *known };
                }
                if is_entry && !site.is_entry {
                    (site.function, site.is_entry) = (function, true);
                }
            }
        }
    }

    /// Whether a file is new to the probe. From now on it is not.
    pub fn meet(&mut self, binary: &Binary) -> bool {
        if self.met.len() == MOST_FILES_REMEMBERED {
            self.met.clear();
        }
        self.met.insert(binary.id())
    }

    /// Takes out the files that were written over, with their sites.
    pub fn drop_rewritten(&mut self) -> Vec<Arc<Binary>> {
        let is_rewritten = |binary: &mut Arc<Binary>| {
            (self.contents.get_mut(&binary.id())).is_some_and(|it| !it.is_still_in(binary))
        };
        let dropped: Vec<_> = self.binaries.extract_if(.., is_rewritten).collect();
        for binary in &dropped {
            self.contents.remove(&binary.id());
            // A record of its last use may be on its way, and must not bring the old sites back.
            self.meet(binary);
            self.semaphores.forget(binary);
            self.detours.retain(|it| it.file != binary.identity());
            self.retain(|site| {
                !matches!(&site.point, Point::Uprobe { file, .. } if file.identity == binary.identity())
            });
        }
        dropped
    }

    pub fn retain(&mut self, keeps: impl FnMut(&ProbeSite) -> bool) {
        self.all.retain(keeps);
        let points = self.all.iter().map(|it| it.point.clone());
        self.by_point = points.zip(0..).collect();
    }

    pub fn classes(&self) -> Vec<Class> {
        let mut classes = Vec::new();
        for class in self.all.iter().map(|site| site.point.class()) {
            if !classes.contains(&class) {
                classes.push(class);
            }
        }
        classes
    }

    pub fn of_class(&self, class: Class) -> impl Iterator<Item = &ProbeSite> {
        self.all
            .iter()
            .filter(move |site| site.point.class() == class)
    }

    pub fn function_at(&self, site: &ProbeSite) -> &Function {
        &self.functions[site.function]
    }

    /// Otherwise the kernel single-steps the instruction, at several times the cost.
    pub fn is_emulated(&self, known: &mut Instructions, file: &HeldFile, offset: u64) -> bool {
        let binary = self
            .binaries
            .iter()
            .find(|it| it.identity() == file.identity);
        binary.is_some_and(|binary| known.is_emulated(binary, offset))
    }

    /// Whether `calls.h` has a say in when the action runs.
    pub fn have_roles(&self) -> bool {
        self.all.iter().any(|site| site.roles != 0)
    }

    /// Has stacks show the probed names, of all aliases, and gets the files ready for them.
    pub fn introduce_to(&self, stacks: &Stacks) {
        for binary in &self.binaries {
            stacks.preload(binary);
            for site in self.all.iter().filter(|site| site.is_entry) {
                if let Point::Uprobe { file, offset, .. } = &site.point
                    && file.identity == binary.identity()
                    && let Some(address) = binary.offset_to_address(*offset)
                {
                    stacks.prefer(binary, address, &self.functions[site.function].name);
                }
            }
        }
    }

    /// The site as the kernel wants it. `name_id` interns a function's name.
    pub fn encode(&self, site: &ProbeSite, name_id: impl Fn(&str) -> u64) -> abi::Hook {
        let function = self.function_at(site);
        let mut parameters = [Location::MISSING; abi::MAX_ARGUMENTS];
        let slots = parameters.iter_mut().zip(function.fetched());
        let count = slots.map(|(slot, location)| *slot = location).count();
        abi::Hook {
            parameter_count: count as u8,
            first_in_row: first_in_row(&parameters[..count]) as u8,
            parameters,
            function: site.function as u32,
            roles: site.roles,
            name: name_id(&function.name),
            spec: name_id(&function.spec),
            call: match function.is_syscall_exit {
                true => [self.noted_since as i64, self.times_syscalls.into()],
                false => site.call,
            },
            result: function
                .result
                .as_ref()
                .map_or(Location::MISSING, |result| result.location),
        }
    }
}

/// Where the last parameters start to be whole words in a row, which one read can fetch. Past the
/// end, unless there are several.
fn first_in_row(locations: &[Location]) -> usize {
    let are_in_row = |[this, next]: &&[Location; 2]| {
        *this == Location::memory(next.register, next.offset.wrapping_sub(8))
            && *next == Location::memory(next.register, next.offset)
    };
    match locations
        .array_windows()
        .rev()
        .take_while(are_in_row)
        .count()
    {
        0 => locations.len(),
        pairs => locations.len() - pairs - 1,
    }
}

/// The subsystems whose events come in interrupts, or concern other tasks than the running one.
const BYSTANDER_SUBSYSTEMS: &[&str] = &[
    "alarmtimer",
    "block",
    "bridge",
    "icmp",
    "inet",
    "ipi",
    "irq",
    "mptcp",
    "napi",
    "neigh",
    "net",
    "nmi",
    "nvme",
    "oom",
    "power",
    "qdisc",
    "sched",
    "scsi",
    "sctp",
    "signal",
    "skb",
    "sock",
    "softirq",
    "tcp",
    "timer",
    "udp",
    "workqueue",
    "xdp",
];

/// Whether a point fires while the tracer itself runs. Most do not, or its work would feed back.
pub(super) fn hears_tracer(point: &Point) -> bool {
    let subject = match point {
        Point::Sampler { .. } => return true,
        Point::Tracepoint { category, .. } => category,
        Point::RawTracepoint { category, name } => category.as_ref().unwrap_or(name),
        _ => return false,
    };
    BYSTANDER_SUBSYSTEMS.contains(&subject.split('_').next().unwrap_or_default())
}
