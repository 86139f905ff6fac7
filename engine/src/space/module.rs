//! Numbers the code that has shown in a stack, so that a frame is one word in any process.

use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use tracelua_probes::abi::{
    LOCATION_INTERRUPTED, LOCATION_SIGNAL, PYTHON_NOTE, PYTHON_WORD, PythonNote,
};

use super::generated::{DatedNames, GeneratedNames};
use super::{Backing, Mapping, Space};
use crate::binary::Binary;
use crate::language::FrameNames;
use crate::notice::Notices;
use crate::symbols::perf_map::Era;
use crate::unwind::{Role, Tables};

const OFFSET_MASK: u64 = LOCATION_INTERRUPTED - 1;
const MODULE_SHIFT: u32 = LOCATION_SIGNAL.ilog2() + 1;
const NUMBERS: usize = (PYTHON_WORD >> MODULE_SHIFT) as usize;

/// A module's number, a role and an offset, as `bpf/unwind_rules.h` has them. Or else one of
/// Python's words, which have none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FrameWord(pub u64);

impl FrameWord {
    pub fn of_note(note: PythonNote) -> Self {
        Self(PYTHON_NOTE | note as u64)
    }

    pub fn is_python(self) -> bool {
        self.0 & PYTHON_WORD != 0
    }

    pub fn note(self) -> Option<PythonNote> {
        let kind = PythonNote::ALL.get(usize::from(self.0 as u8));
        kind.copied()
            .filter(|_| self.0 & PYTHON_NOTE == PYTHON_NOTE)
    }

    pub fn is_python_frame(self) -> bool {
        self.0 & PYTHON_NOTE == PYTHON_WORD
    }

    /// One of Python's words, without the bits that say so.
    pub fn payload(self) -> u64 {
        self.0 & !PYTHON_NOTE
    }

    pub fn module(self) -> usize {
        (self.0 >> MODULE_SHIFT) as usize
    }

    pub fn offset(self) -> u64 {
        self.0 & OFFSET_MASK
    }

    pub fn plus(self, bytes: u64) -> Option<Self> {
        (bytes <= OFFSET_MASK - self.offset()).then(|| Self(self.0 + bytes))
    }

    pub fn role(self) -> Role {
        Role {
            interrupted: self.0 & LOCATION_INTERRUPTED != 0,
            is_signal: self.0 & LOCATION_SIGNAL != 0,
        }
    }

    pub fn with_role(self, role: Role) -> Self {
        let flags = u64::from(role.interrupted) * LOCATION_INTERRUPTED
            + u64::from(role.is_signal) * LOCATION_SIGNAL;
        Self(self.0 & !(LOCATION_INTERRUPTED | LOCATION_SIGNAL) | flags)
    }
}

#[derive(Clone)]
pub(crate) enum Module {
    File(Arc<Tables>),
    Gone(Arc<str>),
    /// One process's JIT code in one era. Offsets are from `base`.
    Generated {
        base: u64,
        names: DatedNames,
    },
    /// The code that one language runtime has generated, by offsets of its own choice.
    Managed(Arc<dyn FrameNames>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    File(u32),
    Gone(Arc<str>),
    Generated { process: u64, base: u64, era: Era },
    Managed(u32),
}

struct ModuleSlot {
    module: Module,
    key: Key,
    /// Held by the mappings through which the kernel can come to the module's number.
    lease: Weak<()>,
    /// No lease was out when the collection began, and it has not been asked for since.
    is_orphan: bool,
    /// It is JIT code of an era that is over, so no new stack goes through it.
    is_past: bool,
}

/// A module that no process maps is closed once the stacks that go through it have their names.
pub(crate) struct Modules {
    notices: Notices,
    open: FxHashMap<usize, ModuleSlot>,
    numbers: FxHashMap<Key, usize>,
    /// Closed or not, these numbers are in stacks that a map still holds.
    reserved: FxHashSet<usize>,
    next_number: usize,
}

impl Modules {
    pub fn new(notices: Notices) -> Self {
        Self {
            notices,
            open: FxHashMap::default(),
            numbers: FxHashMap::default(),
            reserved: FxHashSet::default(),
            next_number: 0,
        }
    }

    pub fn of(&self, location: FrameWord) -> Option<&Module> {
        Some(&self.open.get(&location.module())?.module)
    }

    /// The location of an address in a mapping of a process.
    pub fn locate(&mut self, space: &Space, mapping: &Mapping, address: u64) -> Option<FrameWord> {
        let backing = mapping.backing();
        let (key, offset) = self.place(space, mapping, &backing, address)?;
        let number = self.number(key.clone(), || match (&backing, key) {
            (Backing::File(binary), _) => Some(Module::File(Arc::new(Tables::new(binary.clone())))),
            (_, Key::Generated { base, era, .. }) => {
                let names = space.names.get()?.clone();
                let names = DatedNames { names, era };
                Some(Module::Generated { base, names })
            }
            (_, Key::Gone(name)) => Some(Module::Gone(name)),
            (_, Key::File(_) | Key::Managed(_)) => None,
        })?;
        if !matches!(backing, Backing::Refused(_)) {
            self.lend(number, space, mapping);
        }
        Some(location(number, offset))
    }

    /// The location of a mapping's start, if its module has a number already.
    pub fn locate_known(&mut self, space: &Space, mapping: &Mapping) -> Option<FrameWord> {
        let (start, backing) = (mapping.range.start, mapping.backing_if_open()?);
        let (key, offset) = self.place(space, mapping, backing, start)?;
        let fits = mapping.range.end - start <= OFFSET_MASK - offset;
        let number = *self.numbers.get(&key).filter(|_| fits)?;
        self.lend(number, space, mapping);
        Some(location(number, offset))
    }

    pub fn locate_in_file(&mut self, binary: &Arc<Binary>, offset: u64) -> Option<FrameWord> {
        let make = || Some(Module::File(Arc::new(Tables::new(binary.clone()))));
        let number = self.number(Key::File(binary.id()), make)?;
        (offset <= OFFSET_MASK).then_some(location(number, offset))
    }

    /// The first location of a runtime's names, which stay open while it has the lease.
    pub fn locate_managed(
        &mut self,
        serial: u32,
        names: Arc<dyn FrameNames>,
        lease: &Arc<()>,
    ) -> Option<FrameWord> {
        let number = self.number(Key::Managed(serial), || Some(Module::Managed(names)))?;
        self.open.get_mut(&number)?.lease = Arc::downgrade(lease);
        Some(location(number, 0))
    }

    /// How many modules no process maps, of those that were found through a process.
    pub fn count_unmapped(&self) -> usize {
        let was_lent = |it: &&ModuleSlot| !it.lease.ptr_eq(&Weak::new());
        let entries = self.open.values().filter(was_lent);
        entries.filter(|it| it.lease.strong_count() == 0).count()
    }

    pub fn mark_orphans(&mut self) {
        for entry in self.open.values_mut() {
            entry.is_orphan = entry.lease.strong_count() == 0;
        }
    }

    /// Takes out the orphans, by number. No new module gets one of the `reserved` numbers.
    pub fn close_orphans(&mut self, reserved: FxHashSet<usize>) -> Vec<(usize, Module)> {
        self.reserved = reserved;
        let close = |(number, entry): (_, ModuleSlot)| {
            self.numbers.remove(&entry.key);
            (number, entry.module)
        };
        let orphans = self.open.extract_if(|_, entry| entry.is_orphan);
        orphans.map(close).collect()
    }

    /// The open modules, by number.
    pub fn all(&self) -> FxHashMap<usize, Module> {
        let entries = self.open.iter();
        entries.map(|(at, it)| (*at, it.module.clone())).collect()
    }

    /// Numbers go round, so one is used again as late as can be.
    fn number(&mut self, key: Key, make: impl FnOnce() -> Option<Module>) -> Option<usize> {
        if let Some(number) = self.numbers.get(&key) {
            self.open.get_mut(number)?.is_orphan = false;
            return Some(*number);
        }
        let mut numbers = (self.next_number..NUMBERS).chain(0..self.next_number);
        let number =
            numbers.find(|it| !self.open.contains_key(it) && !self.reserved.contains(it))?;
        self.next_number = number + 1;
        let entry = ModuleSlot {
            module: make()?,
            key: key.clone(),
            lease: Weak::new(),
            is_orphan: false,
            is_past: self.end_earlier_eras(&key),
        };
        self.open.insert(number, entry);
        self.numbers.insert(key, number);
        Some(number)
    }

    /// Lets go of the modules that a new one follows. Says whether one follows it in turn.
    fn end_earlier_eras(&mut self, new: &Key) -> bool {
        let Key::Generated { process, era, .. } = *new else {
            return false;
        };
        let mut is_past = false;
        for entry in self.open.values_mut() {
            if let Key::Generated {
                process: owner,
                era: other,
                ..
            } = entry.key
                && owner == process
            {
                is_past |= other.follows(era);
                if era.follows(other) {
                    (entry.is_past, entry.lease) = (true, ended_lease());
                }
            }
        }
        is_past
    }

    fn lend(&mut self, number: usize, space: &Space, mapping: &Mapping) {
        let Some(entry) = self.open.get_mut(&number) else {
            return;
        };
        entry.is_orphan = false;
        if entry.is_past {
            entry.lease = ended_lease();
            return;
        }
        entry.lease = Arc::downgrade(match entry.key {
            Key::Generated { .. } => &space.lease,
            _ => (mapping.lease()).get_or_init(|| entry.lease.upgrade().unwrap_or_default()),
        });
    }

    fn place(
        &self,
        space: &Space,
        mapping: &Mapping,
        backing: &Backing,
        address: u64,
    ) -> Option<(Key, u64)> {
        let (process, base) = (space.serial, address & !OFFSET_MASK);
        let (key, offset) = match backing {
            Backing::File(binary) => (Key::File(binary.id()), mapping.offset_of(address)),
            Backing::Gone(name) | Backing::Refused(name) => {
                (Key::Gone(name.clone()), mapping.offset_of(address))
            }
            Backing::Generated => {
                let new =
                    || GeneratedNames::shared(space.pid, self.notices.clone(), mapping.budget());
                let mut names = space.names.get_or_init(new).lock().ok()?;
                let era = names.era(space.perf_map_size);
                (Key::Generated { process, base, era }, address - base)
            }
            Backing::Scaffolding => return None,
        };
        (offset <= OFFSET_MASK).then_some((key, offset))
    }
}

/// Unlike `Weak::new`, it shows that the module was found through a process.
fn ended_lease() -> Weak<()> {
    Arc::downgrade(&Arc::new(()))
}

fn location(number: usize, offset: u64) -> FrameWord {
    FrameWord((number as u64) << MODULE_SHIFT | offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_go_round_past_those_that_are_open_or_reserved() {
        let mut modules = Modules::new(Notices::default());
        let number = |modules: &mut Modules, name: &str| {
            modules.number(Key::Gone(name.into()), || Some(Module::Gone(name.into())))
        };
        for name in ["reserved", "open", "closed"] {
            number(&mut modules, name);
        }
        modules.mark_orphans();
        assert_eq!(number(&mut modules, "open"), Some(1));
        assert_eq!(modules.close_orphans([0].into_iter().collect()).len(), 2);
        modules.next_number = NUMBERS - 1;
        assert_eq!(number(&mut modules, "last"), Some(NUMBERS - 1));
        assert_eq!(number(&mut modules, "closed"), Some(2));
    }
}
