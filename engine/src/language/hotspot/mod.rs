//! HotSpot, on x86-64.
//!
//! A place in the code cache is worked out from the live process when a snapshot first goes through
//! it, and is named at once. The kernel then walks through it by itself. Nothing on the Java heap
//! is read, so the collector does not matter.

mod blob;
mod compiled;
mod interpreter;
mod interrupted;
mod method;
mod names;
mod stream;
mod structs;
mod vm;
mod walker;

use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tracelua_probes::{abi, mappings};

use self::names::Names;
use self::structs::Tables;
use self::vm::{Unready, Vm};
use self::walker::{JavaWalker, Places};
use super::{Evidence, FrameKind, FrameNames, Instance, Loaded, Readiness, RuntimeFile, Walker};
use crate::binary::{Binary, Machine};
use crate::instructions::Architecture;
use crate::live_memory::LiveMemory;

/// libjvm.so exports a few hundred symbols.
const MOST_NAME_BYTES: u64 = 256 << 10;

struct Library {
    path: String,
    tables: Option<Tables>,
    refusal: OnceLock<String>,
}

struct Jvm {
    library: Arc<Library>,
    pid: u32,
    bias: u64,
    serial: u32,
    /// The file stays with this program, whatever becomes of the pid.
    started: OnceLock<(Vm, Arc<File>)>,
    places: Mutex<Places>,
    names: Arc<Names>,
    lease: Arc<()>,
}

pub(super) fn detect(binary: &Arc<Binary>) -> Option<Arc<dyn RuntimeFile>> {
    let symbols = binary.look_up(structs::SYMBOLS, MOST_NAME_BYTES);
    symbols[0].as_ref()?;
    let library = Library {
        path: binary.path().display().to_string(),
        tables: Tables::at(symbols),
        refusal: OnceLock::new(),
    };
    if binary.machine() != Machine::X86_64 {
        library.refuse("is not for x86-64");
    }
    Some(Arc::new(library))
}

impl Library {
    fn refuse(&self, why: &str) {
        let known = "tracelua reads HotSpot 17 to 21 and 25 on x86-64; its stacks lack Java frames";
        (self.refusal).get_or_init(|| format!("{} {why}, and {known}", self.path));
    }
}

impl RuntimeFile for Library {
    fn kind(&self) -> FrameKind {
        FrameKind::Java
    }

    fn refusal(&self) -> Option<&str> {
        self.refusal.get().map(String::as_str)
    }

    fn evidence_at(&self, _: &Arc<Binary>, _: u64) -> Evidence {
        Evidence::EntersGeneratedCode
    }

    fn attach(self: Arc<Self>, loaded: &Loaded) -> Option<Arc<dyn Instance>> {
        Some(Arc::new(Jvm {
            library: self,
            pid: loaded.pid,
            bias: loaded.bias,
            serial: loaded.serial,
            started: OnceLock::new(),
            places: Mutex::default(),
            names: Arc::new(Names::new(&loaded.budget)),
            lease: Arc::default(),
        }))
    }
}

impl Instance for Jvm {
    fn describe(&self, description: &mut abi::Languages) {
        if let Some((vm, _)) = self.started.get() {
            description.java = abi::JavaRuntime {
                code_start: vm.code.start,
                code_size: vm.code.end - vm.code.start,
                serial: self.serial.into(),
            };
        }
    }

    fn prepare(&self) -> Readiness {
        if self.started.get().is_some() || self.library.refusal().is_some() {
            return Readiness::Settled;
        }
        let Some(file) = mappings::memory_of(self.pid).map(Arc::new) else {
            return Readiness::Starting;
        };
        let read = || {
            let tables = self.library.tables.as_ref().ok_or(Unready::Unknown(None))?;
            Vm::read(tables, self.bias, &mut LiveMemory::new(Some(file.clone())))
        };
        // The first reading may have begun before the library had filled its tables.
        let is_unknown = |it: &Result<_, _>| matches!(it, Err(Unready::Unknown(_)));
        match Some(read())
            .filter(|it| !is_unknown(it))
            .unwrap_or_else(read)
        {
            Ok(vm) => {
                // The decoder takes a millisecond to make its tables, which no walk should wait for.
                (Architecture::of(Machine::X86_64).decode)(&[0x90], 0, &mut Default::default());
                _ = self.started.set((vm, file));
            }
            Err(Unready::NotRunning) => return Readiness::Starting,
            Err(Unready::Unknown(None)) => self.library.refuse("has an unknown layout"),
            Err(Unready::Unknown(Some(major))) => self.library.refuse(&format!("is Java {major}")),
        }
        Readiness::Started
    }

    fn generated_names(&self) -> Option<(Arc<dyn FrameNames>, &Arc<()>)> {
        Some((self.names.clone(), &self.lease))
    }

    fn walker(&self, first_location: u64, nsecs: u64) -> Option<Box<dyn Walker + '_>> {
        let (vm, file) = self.started.get()?;
        Some(Box::new(JavaWalker {
            vm,
            memory: LiveMemory::new(Some(file.clone())),
            names: &self.names,
            places: self.places.lock().unwrap_or_else(PoisonError::into_inner),
            used: Vec::new(),
            serial: self.serial,
            first_location,
            hit_nsecs: nsecs,
            walk_nsecs: tracelua_probes::monotonic_nsecs(),
        }))
    }
}
