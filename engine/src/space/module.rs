//! Numbers the code that has shown in a stack, so that a frame is one word in any process.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::{Backing, Mapping};
use crate::binary::Binary;
use crate::notice::Notices;
use crate::symbols::perf_map::PerfMap;
use crate::unwind::{Role, Tables};

const OFFSET_MASK: u64 = (1 << 40) - 1;
const INTERRUPTED: u64 = 1 << 40;
const SIGNAL: u64 = 1 << 41;
const MODULE_SHIFT: u32 = 42;

/// A module's number, a role and an offset, as `bpf/unwind_rules.h` has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location(pub u64);

impl Location {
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
            interrupted: self.0 & INTERRUPTED != 0,
            is_signal: self.0 & SIGNAL != 0,
        }
    }

    pub fn with_role(self, role: Role) -> Self {
        let flags = u64::from(role.interrupted) * INTERRUPTED + u64::from(role.is_signal) * SIGNAL;
        Self(self.0 & !(INTERRUPTED | SIGNAL) | flags)
    }
}

#[derive(Clone)]
pub(crate) enum Module {
    File(Arc<Tables>),
    Gone(Arc<str>),
    /// One process's JIT code. Offsets are from `base`.
    Generated {
        base: u64,
        names: Arc<Mutex<PerfMap>>,
    },
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    File(u32),
    Gone(Arc<str>),
    Generated { process: u64, base: u64 },
}

/// A module stays for good, since the kernel may hold a stack that refers to it.
pub(crate) struct Modules {
    notices: Notices,
    all: Vec<Module>,
    numbers: FxHashMap<Key, u64>,
}

impl Modules {
    pub fn new(notices: Notices) -> Self {
        Self {
            notices,
            all: Vec::new(),
            numbers: FxHashMap::default(),
        }
    }

    pub fn of(&self, location: Location) -> Option<&Module> {
        self.all.get(location.module())
    }

    /// The location of an address in a mapping of a process, which is given by pid and serial.
    pub fn locate(
        &mut self,
        (pid, serial): (u32, u64),
        mapping: &Mapping,
        address: u64,
    ) -> Option<Location> {
        let (key, offset) = place(serial, mapping, mapping.backing(), address)?;
        let notices = &self.notices;
        let make = || match mapping.backing() {
            Backing::File(binary) => Module::File(Arc::new(Tables::new(binary.clone()))),
            Backing::Gone(name) => Module::Gone(name.clone()),
            _ => Module::Generated {
                base: address - offset,
                names: Arc::new(Mutex::new(PerfMap::of(pid, notices.clone()))),
            },
        };
        Some(Location(
            number(&mut self.all, &mut self.numbers, key, make)? | offset,
        ))
    }

    /// The location of a mapping's start, if its module has a number already.
    pub fn locate_known(&self, serial: u64, mapping: &Mapping) -> Option<Location> {
        let (key, offset) = place(
            serial,
            mapping,
            mapping.backing_if_open()?,
            mapping.range.start,
        )?;
        let fits = mapping.range.end - mapping.range.start <= OFFSET_MASK - offset;
        fits.then_some(Location(self.numbers.get(&key)? | offset))
    }

    pub fn locate_in_file(&mut self, binary: &Arc<Binary>, offset: u64) -> Option<Location> {
        let make = || Module::File(Arc::new(Tables::new(binary.clone())));
        let number = number(
            &mut self.all,
            &mut self.numbers,
            Key::File(binary.id()),
            make,
        )?;
        (offset <= OFFSET_MASK).then_some(Location(number | offset))
    }
}

/// Already shifted to its place in a location.
fn number(
    all: &mut Vec<Module>,
    numbers: &mut FxHashMap<Key, u64>,
    key: Key,
    make: impl FnOnce() -> Module,
) -> Option<u64> {
    if let Some(number) = numbers.get(&key) {
        return Some(*number);
    }
    let number = (all.len() as u64).checked_mul(1 << MODULE_SHIFT)?;
    all.push(make());
    numbers.insert(key, number);
    Some(number)
}

fn place(process: u64, mapping: &Mapping, backing: &Backing, address: u64) -> Option<(Key, u64)> {
    let base = address & !OFFSET_MASK;
    let (key, offset) = match backing {
        Backing::File(binary) => (Key::File(binary.id()), mapping.offset_of(address)),
        Backing::Gone(name) => (Key::Gone(name.clone()), mapping.offset_of(address)),
        Backing::Generated => (Key::Generated { process, base }, address - base),
        Backing::Scaffolding => return None,
    };
    (offset <= OFFSET_MASK).then_some((key, offset))
}
