//! The target's memory as an action in Lua sees it: what the kernel captured at the event.
//! Code that runs without an event sees it as it is now.

pub(crate) mod present;

use std::cell::Cell;
use std::rc::Rc;

use mlua::{BString, IntoLua, Lua, MultiValue, Value, WeakLua};
use tracelua_probes::abi::{CaptureKind, MAX_CAPTURE, READ_CUT, READ_GUESSED, READ_UNREADABLE};

use crate::captures::Capture;
use crate::event::Event;
use crate::host::Host;
use crate::loss::{Loss, LossKind, STRINGS_WERE_CUT};
use crate::lua::current_line;
use crate::probed::{parameter, parameter_count};

pub(crate) struct CapturedMemory {
    pub host: Rc<Host>,
    lua: WeakLua,
    /// The kernel does not count the faults of what it captures in case Lua asks for it. These
    /// count the ones that Lua did ask for.
    cut: Cell<u64>,
    unreadable: Cell<u64>,
}

/// The event whose action is running, for the builtin of this name.
pub(crate) fn event(host: &Host, name: &str) -> mlua::Result<Rc<Event>> {
    let outside = || mlua::Error::runtime(format!("{name}() works only in the action of a probe"));
    host.event().ok_or_else(outside)
}

/// The error for something that an action asks for and its event lacks. That is the tracer's
/// failure, so it counts as a loss even if the script catches the error.
pub(crate) fn missing(host: &Host, lua: &Lua, message: impl Into<String>) -> mlua::Error {
    if host.uncaptured_reads.borrow().0 == 0 {
        let line = current_line(lua).unwrap_or_else(|| "an unknown line".into());
        host.uncaptured_reads.replace((0, line));
    }
    host.uncaptured_reads.borrow_mut().0 += 1;
    mlua::Error::runtime(message.into())
}

/// The low `bits` of a value, as `Codegen::narrow` gives them.
pub(crate) fn narrowed(value: i64, bits: u32, signed: bool) -> i64 {
    let unused = 64 - bits;
    match signed {
        true => value << unused >> unused,
        false => ((value as u64) << unused >> unused) as i64,
    }
}

impl CapturedMemory {
    pub fn new(lua: &Lua, host: &Rc<Host>) -> Self {
        Self {
            lua: lua.weak(),
            host: host.clone(),
            cut: Cell::new(0),
            unreadable: Cell::new(0),
        }
    }

    /// The integer that `Codegen::read_integer` captured, or `None` if the memory was unreadable.
    /// An error if it was not captured.
    pub fn integer(&self, address: i64, bytes: u8, signed: bool) -> mlua::Result<Option<i64>> {
        let Some(event) = self.host.event() else {
            let word =
                |bytes: Vec<u8>| bytes.iter().rfold(0, |word, &it| word << 8 | i64::from(it));
            let word = self.bytes_now(address, bytes.into())?.map(word);
            return Ok(word.map(|word| narrowed(word, 8 * u32::from(bytes), signed)));
        };
        let capture = self.find(&event, CaptureKind::Bytes, address, bytes.into())?;
        Ok(capture.map(|capture| narrowed(capture.word() as i64, 8 * u32::from(bytes), signed)))
    }

    /// The string that `Codegen::read_string` or `read_characters` captured, or nil.
    pub fn string(&self, lua: &Lua, address: i64, most: i64) -> mlua::Result<Value> {
        let Some(event) = self.host.event() else {
            let found = present::string(&self.host, address, (most as usize).min(MAX_CAPTURE - 2))?;
            let Some((text, is_cut)) = found else {
                self.count_unreadable();
                return Ok(Value::Nil);
            };
            self.cut.update(|it| it + u64::from(is_cut));
            return lua.create_string(text).map(Value::String);
        };
        to_string(lua, self.find(&event, CaptureKind::String, address, most)?)
    }

    /// The string that `Codegen::read_bytes` captured, or nil.
    pub fn bytes(&self, lua: &Lua, address: i64, size: i64) -> mlua::Result<Value> {
        let Some(event) = self.host.event() else {
            return self
                .bytes_now(address, size as usize)?
                .map(BString::from)
                .into_lua(lua);
        };
        to_string(lua, self.find(&event, CaptureKind::Bytes, address, size)?)
    }

    fn bytes_now(&self, address: i64, size: usize) -> mlua::Result<Option<Vec<u8>>> {
        let bytes = present::bytes(&self.host, address, size.min(MAX_CAPTURE))?;
        match bytes {
            Some(_) => self.cut.update(|it| it + u64::from(size > MAX_CAPTURE)),
            None => self.count_unreadable(),
        }
        Ok(bytes)
    }

    /// Counts a read that gave nil, and that the kernel knows nothing of.
    pub fn count_unreadable(&self) {
        self.unreadable.update(|it| it + 1);
    }

    /// Whether no action is running, and the byte at this address can be read now.
    pub fn is_readable_now(&self, address: i64) -> bool {
        self.host.event().is_none() && matches!(present::bytes(&self.host, address, 1), Ok(Some(_)))
    }

    /// The arguments with which Lua calls the event's action.
    pub fn arguments(&self, lua: &Lua, event: &Event) -> mlua::Result<MultiValue> {
        let argument = |index| {
            let parameter = parameter(&event.function, event.is_return, index);
            match parameter.map(|it| it.text).zip(event.argument(index)) {
                // A string is not captured, and so is nil, if the action makes no use of it.
                Some((Some(size), address)) => {
                    let capture = self.find(event, CaptureKind::String, address, size.into());
                    to_string(lua, capture.inspect_err(|_| self.excuse()).ok().flatten())
                }
                Some((None, value)) => Ok(Value::Integer(value)),
                None => Ok(Value::Nil),
            }
        };
        (0..parameter_count(&event.function, event.is_return))
            .map(argument)
            .collect()
    }

    /// Takes back the loss that the last read counted, when its caller can do without.
    pub fn excuse(&self) {
        let (count, _) = &mut *self.host.uncaptured_reads.borrow_mut();
        *count = count.saturating_sub(1);
    }

    /// `None` if the memory was unreadable.
    fn find<'a>(
        &self,
        event: &'a Event,
        kind: CaptureKind,
        address: i64,
        size: i64,
    ) -> mlua::Result<Option<Capture<'a>>> {
        let of_any_size = || {
            let mut capture = event.find(kind, address as u64, u64::MAX)?;
            let is_string = kind == CaptureKind::String;
            if let Some(part) = capture.bytes.get(..size as usize) {
                let is_cut = is_string && part.len() < capture.bytes.len();
                capture.flags |= if is_cut { READ_CUT } else { 0 };
                capture.bytes = part;
            } else if !is_string && capture.flags & READ_UNREADABLE == 0 {
                return None;
            }
            Some(capture)
        };
        let exact = event.find(kind, address as u64, size as u64);
        let capture = exact.or_else(of_any_size).ok_or_else(|| {
            let message = format!(
                "the memory at {address:#x} was not captured at the event: only Lua could compute its \
                 address, or how much to read there; --explain says why"
            );
            missing(&self.host, &self.lua.upgrade(), message)
        })?;
        Ok(self.take_up(capture))
    }

    /// Counts the faults of a capture that Lua uses. `None` if the memory was unreadable.
    pub fn take_up<'a>(&self, capture: Capture<'a>) -> Option<Capture<'a>> {
        let has = |flag| capture.flags & flag != 0;
        if has(READ_GUESSED) {
            self.cut.update(|it| it + u64::from(has(READ_CUT)));
            self.unreadable
                .update(|it| it + u64::from(has(READ_UNREADABLE)));
        }
        (!has(READ_UNREADABLE)).then_some(capture)
    }

    /// What the kernel's own counters leave out, a line each.
    pub fn losses(&self) -> Vec<Loss> {
        let counts = [
            (LossKind::TruncatedStrings, self.cut.get(), STRINGS_WERE_CUT),
            (
                LossKind::FailedReads,
                self.unreadable.get(),
                "reads of memory failed, and gave nil",
            ),
        ];
        let loss = |(kind, count, what)| Loss::counted(kind, count, format!("{count} {what}"));
        counts.into_iter().filter_map(loss).collect()
    }
}

fn to_string(lua: &Lua, capture: Option<Capture>) -> mlua::Result<Value> {
    let string = capture.map(|capture| lua.create_string(capture.bytes));
    Ok(string.transpose()?.map_or(Value::Nil, Value::String))
}
