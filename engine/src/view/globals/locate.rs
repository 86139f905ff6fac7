//! Finds a variable's address at an event, written once for the kernel and for Lua.

use tracelua_probes::abi::{CaptureKind, RuntimeCall, THREAD_POINTER_KEY};
use tracelua_probes::code::Operand;
use tracelua_probes::page_size;

use crate::Error;
use crate::captured::{self, present};
use crate::compile::{Codegen, Compiled};
use crate::resolve::variable::{Home, Image};
use crate::view::Views;
use crate::view::access::{Outcome, Side};
use crate::view::replay::Replay;

/// What a side knows of the event's process, thread and CPU.
pub(super) trait Locator: Side {
    /// 0 if the process does not have the file.
    fn code_address(&mut self, views: &Views, image: &Image) -> Result<Self::Word, Self::Error>;
    /// 0 if the thread has no variables yet.
    fn thread_pointer(&mut self, views: &Views) -> Result<Self::Word, Self::Error>;
    fn cpu(&mut self, views: &Views) -> Result<Self::Word, Self::Error>;
}

type Then<'a, S> = &'a mut dyn FnMut(&mut S, <S as Side>::Word) -> Outcome<S>;

/// What `then` gives for the variable's address, or nil if it has none.
pub(super) fn locate<S: Locator>(
    side: &mut S,
    views: &Views,
    home: &Home,
    then: Then<S>,
) -> Outcome<S> {
    let (image, route) = match *home {
        Home::File(ref image, route) => (image, route),
        Home::Kernel(address) => return then(side, S::constant(address as i64)),
        Home::PerCpu { address, offsets } => {
            let cpu = side.cpu(views)?;
            let entry = side.multiply(cpu, S::constant(size_of::<u64>() as i64));
            let entry = plus(side, entry, offsets);
            let offset = side.read(entry, 8)?;
            return side.when(offset.is_there, &mut |side| {
                let address = plus(side, offset.word, address);
                then(side, address)
            });
        }
    };
    let code = side.code_address(views, image)?;
    unless_zero(side, code, &mut |side, code| {
        let mut finish = |side: &mut S, base| {
            let address = plus(side, base, route.distance);
            if !route.is_per_thread {
                return then(side, address);
            }
            let thread = side.thread_pointer(views)?;
            unless_zero(side, thread, &mut |side, thread| {
                let address = side.add(thread, address);
                then(side, address)
            })
        };
        match route.slot {
            Some(slot) => {
                let slot = plus(side, code, slot);
                let word = side.read(slot, 8)?.word;
                unless_zero(side, word, &mut finish)
            }
            None if route.is_per_thread => finish(side, S::constant(0)),
            None => finish(side, code),
        }
    })
}

fn plus<S: Side>(side: &mut S, word: S::Word, distance: u64) -> S::Word {
    side.add(word, S::constant(distance as i64))
}

fn unless_zero<S: Side>(side: &mut S, word: S::Word, then: Then<S>) -> Outcome<S> {
    let is_set = side.is_below(S::constant(0), word);
    side.when(is_set, &mut |side| then(side, word))
}

impl Locator for Codegen {
    fn code_address(&mut self, views: &Views, image: &Image) -> Compiled<Operand> {
        let inode = views.globals.inode(&views.memory.host, image);
        let inode = inode.map_err(|error| self.fail(error.to_string()))?;
        let offset = image.code.offset << 8 | u64::from(page_size().ilog2());
        let [inode, offset] = [inode, offset].map(|it| Operand::Const(it as i64));
        Ok(Operand::Slot(
            self.call(RuntimeCall::CodeAddress(inode, offset)),
        ))
    }

    fn thread_pointer(&mut self, _: &Views) -> Compiled<Operand> {
        Ok(Operand::Slot(self.call(RuntimeCall::ThreadVariables)))
    }

    fn cpu(&mut self, _: &Views) -> Compiled<Operand> {
        Ok(Operand::Slot(self.query(RuntimeCall::Cpu)))
    }
}

impl Locator for Replay<'_> {
    fn code_address(&mut self, views: &Views, image: &Image) -> mlua::Result<i64> {
        let host = &views.memory.host;
        if host.event().is_some() {
            return captured_word(self, views, views.globals.inode(host, image)?);
        }
        let place = image.place_in(&host.binaries, present::process(host)?);
        if place.is_none() {
            present::process(host)?;
            views.memory.count_unreadable();
        }
        Ok(place.unwrap_or(0) as i64)
    }

    fn thread_pointer(&mut self, views: &Views) -> mlua::Result<i64> {
        match views.memory.host.event() {
            Some(_) => captured_word(self, views, THREAD_POINTER_KEY),
            None => Err(needs_an_event("thread")),
        }
    }

    fn cpu(&mut self, views: &Views) -> mlua::Result<i64> {
        let event = views.memory.host.event();
        Ok(event
            .ok_or_else(|| needs_an_event("CPU"))?
            .header
            .cpu
            .into())
    }
}

fn captured_word(side: &Replay, views: &Views, key: u64) -> mlua::Result<i64> {
    let host = &views.memory.host;
    let event = captured::event(host, "var")?;
    let missing = "the variable's address was not captured at the event: only Lua could compute \
                   its name; --explain says why";
    let capture = event.find(CaptureKind::Value, key, 0);
    Ok(capture
        .ok_or_else(|| captured::missing(host, side.lua, missing))?
        .word() as i64)
}

fn needs_an_event(owner: &str) -> mlua::Error {
    let why =
        format!("each {owner} has its own copy of this variable, so use it in a probe's action");
    Error::script(why).into()
}
