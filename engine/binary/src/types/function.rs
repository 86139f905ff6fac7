//! What an action is told of the function that its probe is on.

use std::sync::{Arc, OnceLock};

use tracelua_abi::Location;

use super::dwarf::{DebugInfo, InlinedCopy};
use super::signature::{Part, ValueLocation};
use super::{Type, TypeScope};

/// A probed function, or one copy of it, or a tracepoint.
#[derive(Clone, Debug, Default)]
pub struct Function {
    /// What `func()` gives.
    pub name: String,
    /// What `probe_name()` gives.
    pub spec: String,
    pub parameters: Vec<Parameter>,
    /// Fetched after the parameters, for `args()` alone.
    pub parts: Vec<Part>,
    pub result: Option<Parameter>,
    /// Where the whole of each result is at a return. Only Go has several.
    pub results: Vec<Local>,
    pub source: Option<Arc<SourcePlace>>,
    /// Registers that have changed between the described instruction and the probe, a bit for each.
    pub spoiled: u64,
    /// Where the types came from, for `--explain`: "DWARF", "BTF", ...
    pub typed_by: Option<&'static str>,
    /// Where `cast` looks first.
    pub scope: Option<TypeScope>,
    /// The first parameter is a system call's result, and the others are its arguments.
    pub is_syscall_exit: bool,
    /// The action is called with the first parameter alone. `args()` still has them all.
    pub passes_first_only: bool,
    /// For a sampler of CPU time: the nanoseconds that one hit stands for.
    pub cpu_period: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Option<String>,
    pub ty: Option<Type>,
    pub location: Location,
    /// The location gives the address of characters, at most this many, and the
    /// parameter is that string: a tracepoint's `char[]` fields.
    pub text: Option<u32>,
}

/// A value that is fetched only when an action asks for it.
#[derive(Clone, Debug)]
pub struct Local {
    pub name: String,
    pub ty: Type,
    pub place: ValueLocation,
    /// A parameter that is still where the caller put it, which the convention knows better.
    pub is_as_passed: bool,
}

#[derive(Debug, Default)]
pub struct Locals {
    pub in_scope: Vec<Local>,
    /// The names that the function has at other places.
    pub elsewhere: Vec<String>,
}

/// An instruction in the debug info, whose variables are read when they are first wanted.
pub struct SourcePlace {
    pub(super) info: DebugInfo,
    pub(super) address: u64,
    pub(super) copy: Option<InlinedCopy>,
    pub(super) locals: OnceLock<Option<Locals>>,
}

impl std::fmt::Debug for SourcePlace {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:#x}", self.address)
    }
}

impl Function {
    /// `None` without debug info.
    pub fn locals(&self) -> Option<&Locals> {
        let at = self.source.as_ref()?;
        let read = || {
            let mut locals = at.info.locals(at.address, &self.name, at.copy.as_ref())?;
            for local in &mut locals.in_scope {
                local.place.lose(|it| it.registers() & self.spoiled != 0);
            }
            Some(locals)
        };
        at.locals.get_or_init(read).as_ref()
    }

    /// Where the values are that an event holds as its arguments.
    pub fn fetched(&self) -> impl Iterator<Item = Location> {
        let whole = self.parameters.iter().map(|it| it.location);
        whole.chain(self.parts.iter().map(|it| it.location))
    }

    /// The parameter that a variable is to be read as.
    pub fn passed_as(&self, local: &Local) -> Option<usize> {
        let is_it = |it: &Parameter| local.is_as_passed && it.name.as_ref() == Some(&local.name);
        self.parameters.iter().position(is_it)
    }

    /// Gives up on whatever lies in these registers, a bit for each.
    pub fn spoil(&mut self, registers: u64) {
        self.spoiled = registers;
        let parameters = self.parameters.iter_mut().map(|it| &mut it.location);
        for location in parameters.chain(self.parts.iter_mut().map(|it| &mut it.location)) {
            if location.registers() & registers != 0 {
                *location = Location::MISSING;
            }
        }
    }
}
