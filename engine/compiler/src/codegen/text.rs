//! Reads memory, and works on strings. `bpf/text.h` is the other half.

use std::collections::BTreeMap;

use tracelua_abi::ir::{Arithmetic, Condition, Operand, Slot};
use tracelua_abi::{MAX_CAPTURE, READ_ARRAY, READ_GUESSED, RuntimeCall, TEXT_NO_ROOM};

use super::path::Path;
use crate::key::Key;
use crate::range::Range;
use crate::{Codegen, Compiled, Kinds, Value, inspect};

/// The longest constant that the kernel makes a copy of.
pub(crate) const LONGEST_LITERAL: usize = 256;

impl Codegen {
    /// The flags for a read, which the plan then notes.
    fn begin_read(&mut self, address: Operand, what: &str, mut asked: u16) -> Operand {
        self.explain_capture(what);
        if self.range(address).max >= 0 {
            self.read_user_memory();
        }
        if self.is_guessing || self.path.thread != 0 {
            asked |= READ_GUESSED;
        }
        Operand::Const(asked.into())
    }

    /// Reads and captures an integer of 1, 2, 4 or 8 bytes, as Lua will ask for it.
    /// Gives the value, and a slot that is 1 if the memory was readable, else 0.
    pub fn read_integer(&mut self, address: Operand, bytes: u8, signed: bool) -> (Operand, Slot) {
        let flags = self.begin_read(address, "an integer in memory", 0);
        let value = self.slot();
        let (size, number) = (Operand::Const(bytes.into()), self.slot_number(value));
        let readable = self.call(RuntimeCall::ReadInteger(address, size, flags, number));
        let bits = 8 * u32::from(bytes);
        self.ranges.insert(value, Range::of_bits(bits, false));
        let value = match signed {
            true => self.narrow(Operand::Slot(value), bits, true),
            false => Operand::Slot(value),
        };
        (value, self.bounded(readable, 0, 1))
    }

    /// Reads and captures a character array of `size` bytes up to its first zero.
    /// Gives a string or nil.
    pub fn read_characters(&mut self, address: Operand, size: u32) -> Compiled<Value> {
        Ok(self.read_string(address, Operand::Const(size.into()), READ_ARRAY))
    }

    pub fn read_string(&mut self, address: Operand, most: Operand, flags: u16) -> Value {
        let flags = self.begin_read(address, "a string", flags);
        let text = self.call(RuntimeCall::ReadString(address, most, flags));
        self.text_or_nil(text)
    }

    /// Reads and captures `size` bytes. Gives a string or nil.
    pub fn read_bytes(&mut self, address: Operand, size: Operand) -> Compiled<Value> {
        self.guard(Condition::GreaterOrEqual, size, Operand::Const(0))?;
        Ok(self.read_block(address, size, 0))
    }

    pub fn read_block(&mut self, address: Operand, size: Operand, flags: u16) -> Value {
        self.findings.has_binary_strings = true;
        let flags = self.begin_read(address, "bytes of memory", flags);
        let text = self.call(RuntimeCall::ReadBytes(address, size, flags));
        self.text_or_nil(text)
    }

    /// Has a function of the runtime capture a string from the kernel's memory. `call` is given the
    /// flags of the read. Gives a string or nil.
    pub fn read_kernel_text(&mut self, what: &str, call: impl Fn(Operand) -> RuntimeCall) -> Value {
        let flags = self.begin_read(Operand::Const(-1), what, 0);
        let text = self.call(call(flags));
        self.text_or_nil(text)
    }

    fn text_or_nil(&mut self, offset: Slot) -> Value {
        let text = self.text(offset);
        match self.compute(
            Arithmetic::ShiftRight,
            Operand::Slot(offset),
            Operand::Const(63),
        ) {
            Operand::Slot(unreadable) => self.choice(unreadable, vec![(0, text), (1, Value::NIL)]),
            Operand::Const(_) => text,
        }
    }

    /// The string that a runtime function has made. If it had no room, the event counts as lost.
    pub fn text(&mut self, offset: Slot) -> Value {
        self.stop_unless(
            Condition::NotEqual,
            Operand::Slot(offset),
            Operand::Const(TEXT_NO_ROOM),
        );
        Value::Text(offset)
    }

    /// Calls a function that only makes a string, unless that goes unused.
    pub(crate) fn make_text(&mut self, call: RuntimeCall) -> Slot {
        let text = self.query(call);
        self.graph.slots.texts.insert(text);
        self.text(text);
        text
    }

    /// `string.sub` of the text at this offset.
    pub fn slice(&mut self, text: Slot, first: Operand, last: Operand) -> Value {
        Value::Text(self.make_text(RuntimeCall::TextSlice(Operand::Slot(text), first, last)))
    }

    /// A copy of a constant string among the captures.
    pub(crate) fn literal(&mut self, bytes: &[u8]) -> Slot {
        self.build_text(|cg, text| cg.append_constant(text, bytes))
    }

    /// Where the kernel has a string's bytes, if it can.
    pub(crate) fn text_of(&mut self, string: &Value) -> Option<Slot> {
        match string {
            Value::Text(offset) => Some(*offset),
            Value::Constant(mlua::Value::String(it)) if it.as_bytes().len() <= LONGEST_LITERAL => {
                Some(self.literal(&it.as_bytes()))
            }
            _ => None,
        }
    }

    /// Negative if `a < b`, and 0 if they are equal. `None` if only Lua can tell.
    pub(crate) fn order_strings(&mut self, a: &Value, b: &Value) -> Option<Operand> {
        let [a, b] = [self.text_of(a)?, self.text_of(b)?].map(Operand::Slot);
        let is_by_bytes = orders_by_bytes(&self.lua);
        self.assume(move |lua| orders_by_bytes(lua) == is_by_bytes);
        is_by_bytes.then(|| self.query_operand(RuntimeCall::TextOrder(a, b)))
    }

    pub(crate) fn string_id(&self, bytes: &[u8]) -> Operand {
        Operand::Const(self.services.intern(bytes) as i64)
    }

    /// For a string that the kernel knows.
    pub(crate) fn id_of_string(&mut self, string: &Value) -> Operand {
        match *string {
            Value::Constant(mlua::Value::String(ref string)) => self.string_id(&string.as_bytes()),
            Value::Text(offset) => {
                Operand::Slot(self.query(RuntimeCall::Intern(Operand::Slot(offset))))
            }
            Value::StringId(id) => Operand::Slot(id),
            _ => Operand::Const(0),
        }
    }

    pub(crate) fn string_length(&mut self, string: &Value) -> Value {
        match *string {
            Value::Constant(mlua::Value::String(ref it)) => Value::int(it.as_bytes().len() as i64),
            Value::Text(offset) => Value::integer(self.text_length(offset)),
            _ => {
                let why = "the kernel has only an id for the string";
                Value::Opaque(self.derived(Kinds::INTEGER, std::slice::from_ref(string), why))
            }
        }
    }

    pub(crate) fn text_length(&mut self, offset: Slot) -> Operand {
        let length = self.query(RuntimeCall::TextLength(Operand::Slot(offset)));
        Operand::Slot(self.bounded(length, 0, MAX_CAPTURE as i64))
    }

    /// Forks to the case of the key that a string in the kernel equals, or to `otherwise`.
    pub(crate) fn match_string(
        &mut self,
        string: &Value,
        keys: &[(Key, usize)],
        otherwise: usize,
    ) -> Vec<(Path, usize)> {
        let strings = keys.iter().filter_map(|(key, case)| match key {
            Key::String(bytes) => Some((&bytes[..], *case)),
            _ => None,
        });
        if let Value::Text(offset) = *string {
            return self.match_text(offset, None, strings.collect(), otherwise);
        }
        let services = self.services.clone();
        let ids = strings.map(|(bytes, case)| (services.intern(bytes) as i64, case));
        let id = self.id_of_string(string);
        self.switch(id, ids.collect(), otherwise)
    }

    /// Tells the candidates apart by their length, and then by eight bytes at a time.
    fn match_text(
        &mut self,
        offset: Slot,
        position: Option<usize>,
        candidates: Vec<(&[u8], usize)>,
        otherwise: usize,
    ) -> Vec<(Path, usize)> {
        let on = match (position, &candidates[..]) {
            (Some(at), &[(only, case)]) if at >= only.len() => return vec![(self.take(), case)],
            (Some(at), _) => {
                let at = Operand::Const(at as i64);
                Operand::Slot(self.query(RuntimeCall::TextWord(Operand::Slot(offset), at)))
            }
            (None, _) => self.text_length(offset),
        };
        let mut groups = BTreeMap::<i64, Vec<_>>::new();
        for (bytes, case) in candidates {
            let feature = position.map_or(bytes.len() as i64, |at| word_at(bytes, at));
            groups.entry(feature).or_default().push((bytes, case));
        }
        let features = groups.keys().copied().zip(0..).collect();
        let groups: Vec<_> = groups.into_values().collect();
        let next = Some(position.map_or(0, |at| at + 8));
        let mut outcomes = Vec::new();
        for (path, group) in self.switch(on, features, groups.len()) {
            self.path = path;
            outcomes.extend(match groups.get(group) {
                Some(group) => self.match_text(offset, next, group.clone(), otherwise),
                None => vec![(self.take(), otherwise)],
            });
        }
        outcomes
    }
}

/// Lua orders strings by the locale, which a host or a script can change.
fn orders_by_bytes(lua: &mlua::Lua) -> bool {
    let string = |text| lua.create_string(text).map(mlua::Value::String);
    let is_before = || inspect::order(lua, mlua::ffi::LUA_OPLT, &string("B")?, &string("a")?);
    is_before().unwrap_or(false)
}

/// Eight bytes as the kernel loads them, with zeros past the end.
pub(super) fn word_at(bytes: &[u8], at: usize) -> i64 {
    let byte = |index| bytes.get(at + index).copied().unwrap_or(0);
    i64::from_le_bytes(std::array::from_fn(byte))
}
