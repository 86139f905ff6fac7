//! Gathers a declaration's hooks, and makes those of entry probes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tracelua_probes::{HeldFile, Point};

use super::Kind;
use super::code::{Code, Destination, Exit, Placement};
use super::entries::{FunctionEntry, Shape};
use super::roles;
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::hook::{Hook, Resolved};
use crate::instructions::Jump;
use crate::types::Function;
use crate::types::signature::{self, GivenPrototype};

/// An entry, with the instruction that its probe goes on.
pub(super) struct Placed {
    pub entry: FunctionEntry,
    pub at: Placement,
    pub function: Arc<Function>,
}

/// An address in a file.
pub(super) type Spot = (u32, u64);

pub(super) fn spot(code: &Code, address: u64) -> Spot {
    (code.binary.id(), address)
}

#[derive(Default)]
pub(super) struct Hooks {
    pub resolved: Resolved,
    index: HashMap<Point, usize>,
    files: HashMap<u32, HeldFile>,
}

impl Hooks {
    /// The hook at an address, new if there is none.
    pub fn at(
        &mut self,
        binary: &Arc<Binary>,
        address: u64,
        function: &Arc<Function>,
    ) -> &mut Hook {
        self.of_kind(binary, address, 0, false, function)
    }

    pub fn of_kind(
        &mut self,
        binary: &Arc<Binary>,
        address: u64,
        semaphore: u64,
        trampoline: bool,
        function: &Arc<Function>,
    ) -> &mut Hook {
        let file = self.files.entry(binary.id()).or_insert_with(|| {
            self.resolved.binaries.push(binary.clone());
            tracelua_probes::HeldFile {
                file: binary.file().clone(),
                path: binary.path().to_string_lossy().into(),
                identity: binary.identity(),
            }
        });
        let point = Point::Uprobe {
            file: file.clone(),
            offset: binary.address_to_offset(address).unwrap_or_default(),
            semaphore,
            trampoline,
        };
        let hooks = &mut self.resolved.hooks;
        let index = *self.index.entry(point.clone()).or_insert_with(|| {
            hooks.push(Hook {
                point,
                roles: 0,
                call: [0; 2],
                is_entry: false,
                function: function.clone(),
            });
            hooks.len() - 1
        });
        &mut hooks[index]
    }

    /// Those of the plain hook at an address, if there is one.
    pub fn roles_at(&self, binary: &Binary, address: u64) -> Option<u16> {
        let point = Point::Uprobe {
            file: self.files.get(&binary.id())?.clone(),
            offset: binary.address_to_offset(address)?,
            semaphore: 0,
            trampoline: false,
        };
        Some(self.resolved.hooks[*self.index.get(&point)?].roles)
    }

    /// The hook that has a function's parameters. Of two at one instruction, the first counts.
    pub fn entry(&mut self, placed: &Placed, roles: u16) -> &mut Hook {
        let hook = self.at(
            &placed.entry.code.binary,
            placed.at.address,
            &placed.function,
        );
        if !hook.is_entry {
            (hook.is_entry, hook.function) = (true, placed.function.clone());
            hook.call[0] = (placed.at.address - placed.entry.address) as i64;
        }
        hook.roles |= roles;
        hook
    }

    pub fn jump(&mut self, code: &Code, exit: &Exit, roles: u16, function: &Arc<Function>) {
        let hook = self.at(&code.binary, exit.at.address, function);
        hook.roles |= roles::JUMP | roles;
        if exit.jump != Jump::Always {
            hook.call[1] = exit.jump.pack();
        }
    }

    pub fn warn(&mut self, text: String) {
        self.resolved.warnings.push(text);
    }

    /// Chooses each entry's instruction, and leaves out those that have none.
    pub fn place(
        &mut self,
        entries: Vec<FunctionEntry>,
        kind: Kind,
        types: Option<&GivenPrototype>,
    ) -> Result<Vec<Placed>> {
        let taken: HashSet<Spot> = entries.iter().map(|e| spot(&e.code, e.address)).collect();
        let (mut placed, mut refused, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for entry in entries {
            let Some(at) = placement(&entry, &taken) else {
                refused.push(format!("{} at {:#x}", entry.describe(), entry.address));
                continue;
            };
            let mut function = entry.function(types)?;
            function.spoil(at.spoiled);
            // A return probe saves the arguments without rewinding to the entry.
            if kind == Kind::Uretprobe {
                let distance = (at.address - entry.address) as i64;
                function = signature::moved(&function, distance).unwrap_or(function);
            }
            late.extend(at.is_late.then(|| entry.describe()));
            let function = Arc::new(function);
            placed.push(Placed {
                entry,
                at,
                function,
            });
        }
        late.dedup();
        if let Some(late) = some_of(&late) {
            let text = format!(
                "the kernel cannot probe the first instruction of {late}; the probe is just after it"
            );
            self.resolved.notes.push(text);
        }
        if let Some(refused) = some_of(&refused) {
            let text = format!("the kernel cannot probe the instruction of {refused}");
            if placed.is_empty() {
                return Err(Error::probe(format!("{text}; try an offset near it")));
            }
            self.warn(format!("{text}, so it is left out"));
        }
        Ok(placed)
    }

    /// Runs the action once for each call.
    pub fn add_entries(&mut self, placed: &[Placed]) {
        let called = placed.iter().filter(|placed| placed.entry.is_called());
        let by_spot: HashMap<_, _> = called
            .map(|p| (spot(&p.entry.code, p.entry.address), p))
            .collect();
        for from in placed {
            self.entry(from, roles::RUN);
        }
        for from in placed.iter().filter(|placed| placed.entry.is_called()) {
            let code = &from.entry.code;
            for exit in &code.body(from.entry.address).exits {
                if let Destination::Function(address) = exit.to
                    && let Some(to) = by_spot.get(&spot(code, address))
                    && to.entry.family() == from.entry.family()
                    && !to.at.is_past_stack_check
                    && exit.at.can_be_probed()
                {
                    self.jump(code, exit, roles::SAME_CALL, &from.function);
                    self.entry(to, roles::REENTERED);
                }
            }
        }
        // The runtime has a shorter way for these.
        for hook in &mut self.resolved.hooks {
            if hook.roles == roles::RUN && hook.call[0] == 0 {
                hook.roles = 0;
            }
        }
    }
}

fn placement(entry: &FunctionEntry, taken: &HashSet<Spot>) -> Option<Placement> {
    let (code, address) = (&entry.code, entry.address);
    let is_taken = |address| taken.contains(&spot(code, address));
    if entry.is_called() {
        return code.place_entry(address, &is_taken);
    }
    code.place_inside(address, !matches!(entry.shape, Shape::Instruction))
}

/// The first of a list, and how many follow.
pub(super) fn some_of(items: &[String]) -> Option<String> {
    match items {
        [] => None,
        [one] => Some(one.clone()),
        [first, rest @ ..] => Some(format!("{first} (and {} more)", rest.len())),
    }
}
