//! Offers cheaper places for a declaration's finished hooks.

use std::collections::BTreeMap;
use std::rc::Rc;

use tracelua_probes::abi::{NO_REGISTER, UndoStep};

use super::code::{Code, Shortcut};
use super::hooks::{Hooks, Placed};
use super::roles;
use crate::hook::{Detour, Stop};

/// What a hook may do at an entry that is to move. The rest is about its very instruction.
const ENTRY_ROLES: u16 =
    roles::RUN | roles::ENTER | roles::ARRIVE | roles::REENTERED | roles::IMPORTED;

pub(super) fn add_for_calls(hooks: &mut Hooks, placed: &[Placed]) {
    let mut by_file = BTreeMap::<u32, (&Rc<Code>, Vec<&Placed>)>::new();
    for it in placed.iter().filter(|it| it.entry.is_called()) {
        let file = by_file.entry(it.entry.code.binary.id());
        file.or_insert((&it.entry.code, Vec::new())).1.push(it);
    }
    for (code, placed) in by_file.into_values() {
        let roles_at = |hooks: &Hooks, address| hooks.roles_at(&code.binary, address);
        let can_move = |it: &&&Placed| {
            !it.at.is_late
                && roles_at(hooks, it.at.address).is_some_and(|it| it & !ENTRY_ROLES == 0)
        };
        let entries = placed.iter().filter(can_move);
        let entries = Vec::from_iter(entries.map(|it| (it.entry.address, it.at.address)));
        for shortcut in code.entry_shortcuts(&entries) {
            add_straight(hooks, code, shortcut);
        }

        let exits = |entry| Vec::from_iter(code.body(entry).exits.iter().map(|it| it.at.address));
        let only_returns = |&address: &u64| roles_at(hooks, address) == Some(roles::EXIT);
        let functions = placed.iter().map(|it| it.entry.address);
        let functions = functions.filter(|&entry| exits(entry).iter().all(only_returns));
        for (entry, shortcuts) in code.return_shortcuts(&Vec::from_iter(functions)) {
            hooks
                .resolved
                .detours
                .extend(of_returns(code, &exits(entry), shortcuts));
        }
    }
}

pub(super) fn add_for_static_probes(hooks: &mut Hooks, code: &Code, addresses: &[u64]) {
    for shortcut in code.static_shortcuts(addresses) {
        add_straight(hooks, code, shortcut);
    }
}

fn add_straight(hooks: &mut Hooks, code: &Code, shortcut: Shortcut) {
    let start = *shortcut.addresses.start();
    (hooks.resolved.detours).extend(detour(code, &[start], vec![shortcut], false));
}

fn of_returns(code: &Code, exits: &[u64], mut shortcuts: Vec<Shortcut>) -> Option<Detour> {
    let (stack_pointer, size) = code.return_address_slot();
    for shortcut in &mut shortcuts {
        shortcut.undo.push(step(stack_pointer, -size));
    }
    detour(code, exits, shortcuts, true)
}

/// Each shortcut's end is to pass for the first of the `replaced` instructions.
fn detour(
    code: &Code,
    replaced: &[u64],
    shortcuts: Vec<Shortcut>,
    is_return: bool,
) -> Option<Detour> {
    let offset = |address: u64| code.binary.address_to_offset(address);
    let stop = |shortcut: Shortcut| {
        let (start, end) = shortcut.addresses.into_inner();
        let back = i32::try_from(replaced[0].wrapping_sub(end) as i64).ok()?;
        let mut undo = shortcut.undo;
        undo.push(step(code.instruction_pointer()?, back));
        Some(Stop {
            passed: offset(start)?..=offset(end)?,
            undo,
        })
    };
    Some(Detour {
        file: code.binary.identity(),
        replaced: replaced
            .iter()
            .map(|&it| offset(it))
            .collect::<Option<_>>()?,
        lost: shortcuts.iter().fold(0, |lost, it| lost | it.lost),
        stops: shortcuts.into_iter().map(stop).collect::<Option<_>>()?,
        is_return,
    })
}

fn step(register: u8, offset: i32) -> UndoStep {
    UndoStep {
        to: register,
        from: register,
        less: NO_REGISTER,
        padding: 0,
        offset,
    }
}
