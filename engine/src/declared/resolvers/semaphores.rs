//! Looks after the USDT semaphores that the kernel miscounts. `probes::semaphore` says why it does.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use tracelua_probes::semaphore::{ProcessMemory, Semaphore, Spot};
use tracelua_probes::{FileId, Point};

use super::Resolvers;
use super::late::Mapped;
use crate::binary::Binary;
use crate::declared::Probe;
use crate::resolve::user::PageSharing;

/// A process that has mapped a file's code may take a moment to map its data.
const LOOKS: u32 = 3;
const CURE: &str = "link it with -z separate-loadable-segments";

#[derive(Clone)]
struct Miscounted {
    binary: Arc<Binary>,
    semaphore: Semaphore,
    /// Without help it stays at zero. Otherwise only the kernel's count is off.
    is_shadowed: bool,
}

/// One probe's.
#[derive(Clone, Default)]
pub(in crate::declared) struct Semaphores {
    /// By file and offset.
    all: BTreeMap<(u32, u64), Miscounted>,
    /// How often the processes are yet to be looked at.
    looks_left: u32,
    /// The files in which a process had them raised before it ran any of their code.
    in_time: HashSet<(u32, FileId)>,
}

impl Semaphores {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Takes note of a site, if its semaphore needs help.
    pub fn add(&mut self, point: &Point, binaries: &[Arc<Binary>]) -> Option<()> {
        let &Point::Uprobe {
            ref file,
            offset,
            semaphore: at @ 1..,
            ..
        } = point
        else {
            return None;
        };
        let binary = binaries.iter().find(|it| it.identity() == file.identity)?;
        let spot = |offset| {
            let address = binary.offset_to_address(offset)?;
            Some(Spot { offset, address })
        };
        let (site, counter) = (spot(offset)?, spot(at)?);
        let is_shadowed = PageSharing::of_data(binary, counter.address) != PageSharing::None;
        if is_shadowed || PageSharing::repeats_code(binary, offset) {
            let new = || Miscounted {
                binary: binary.clone(),
                semaphore: Semaphore {
                    inode: file.identity.inode,
                    counter,
                    sites: Vec::new(),
                },
                is_shadowed,
            };
            let known = self.all.entry((binary.id(), at)).or_insert_with(new);
            known.semaphore.sites.push(site);
            self.looks_left = LOOKS;
        }
        Some(())
    }

    pub fn forget(&mut self, binary: &Binary) {
        self.all.retain(|(id, _), _| *id != binary.id());
    }
}

/// Those that a starting command has yet to get.
pub(super) struct Awaited {
    waiting: Vec<Miscounted>,
    raised: HashSet<(u32, FileId)>,
}

impl Awaited {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Raises those whose files the command has loaded. Returns whether there is no more to do.
    pub fn raise(&mut self, pid: u32) -> bool {
        let memory = (!self.is_empty()).then(|| ProcessMemory::open(pid));
        let Some(Ok(memory)) = memory else {
            return true;
        };
        let is_raised = |it: &mut Miscounted| {
            (memory.read(&it.semaphore)).is_some_and(|reading| memory.top_up(&reading).is_ok())
        };
        let raised = self.waiting.extract_if(.., is_raised);
        self.raised
            .extend(raised.map(|it| (pid, it.binary.identity())));
        self.is_empty()
    }

    pub fn note_in(self, probes: &[Rc<Probe>]) {
        for probe in probes {
            probe.sites.borrow_mut().semaphores.in_time = self.raised.clone();
        }
    }
}

impl Resolvers {
    pub(super) fn awaited_semaphores(&self, probes: &[Rc<Probe>]) -> Awaited {
        let of_probe = |probe: &Probe| probe.sites.borrow().semaphores.all.clone().into_values();
        Awaited {
            waiting: probes.iter().flat_map(|it| of_probe(it)).collect(),
            raised: HashSet::new(),
        }
    }

    /// Raises them in the processes that have loaded their files since the last look.
    pub(super) fn tend_semaphores(&self, probe: &Probe, mapped: &Mapped) {
        self.warn_of_semaphores(probe, mapped);
        let semaphores = &mut probe.sites.borrow_mut().semaphores;
        if semaphores.looks_left == 0 || !probe.is_settled.get() {
            return;
        }
        semaphores.looks_left -= 1;
        for pid in self.members(probe.declaration.scope) {
            let Ok(memory) = ProcessMemory::open(pid) else {
                continue;
            };
            for Miscounted {
                binary, semaphore, ..
            } in semaphores.all.values()
            {
                let Some(reading) = memory.read(semaphore).filter(|it| it.is_short()) else {
                    continue;
                };
                // Were it unloaded just before the write, other memory could have its address.
                let outcome = match self.user.may_unload(pid, binary) {
                    true => Err("the process may unload it at any time".into()),
                    false => memory.top_up(&reading).map_err(|error| error.to_string()),
                };
                if let (Err(why), true) = (outcome, reading.is_zero()) {
                    self.host.notices.warn(format!(
                        "{} cannot fire in process {pid}: the kernel does not find the semaphore \
                         in {}, and it cannot be written safely, as {why}; attach after it is \
                         loaded, or {CURE}",
                        probe.label(),
                        binary.name()
                    ));
                }
            }
        }
    }

    /// Warns of the files that were loaded with a semaphore at zero, and asks for a look at them.
    pub(super) fn warn_of_semaphores(&self, probe: &Probe, mapped: &Mapped) {
        let semaphores = &mut probe.sites.borrow_mut().semaphores;
        for (pid, binary) in mapped {
            let is_in_time = semaphores.in_time.remove(&(*pid, binary.identity()));
            let all = semaphores.all.values();
            for miscounted in all.filter(|it| it.binary.identity() == binary.identity()) {
                semaphores.looks_left = LOOKS;
                if miscounted.is_shadowed && !is_in_time {
                    self.host.notices.warn(format!(
                        "{}: hits just after {} is loaded are missing, as the kernel does not \
                         find its semaphore then; {CURE}",
                        probe.label(),
                        binary.name()
                    ));
                }
            }
        }
    }
}
