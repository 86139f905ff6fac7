//! Views in the kernel.

use std::hash::Hash;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use mlua::AnyUserData;
use rustc_hash::FxHashMap;
use tracelua_probes::abi::{READ_CUT, READ_GUESSED, RuntimeCall};
use tracelua_probes::code::{Arithmetic, Condition, Op, Operand};

use super::access::{self, Base, Fetched, Outcome, Side, View};
use super::arguments::Key;
use super::layout::{Class, Layout};
use super::preview::{self, Allowance, MOST_BYTES};
use super::replay::as_integer;
use crate::compile::{Codegen, Compiled, Kinds, Object, Stop, Value};
use crate::probed;
use crate::types::Function;

impl Side for Codegen {
    type Word = Operand;
    type Value = Value;
    type Error = Stop;

    fn fail(&mut self, message: String) -> Stop {
        self.explain(&format!("raises an error: {message}"));
        Stop::Raises
    }

    fn constant(value: i64) -> Operand {
        Operand::Const(value)
    }

    fn add(&mut self, a: Operand, b: Operand) -> Operand {
        self.compute(Arithmetic::Add, a, b)
    }

    fn subtract(&mut self, a: Operand, b: Operand) -> Operand {
        self.compute(Arithmetic::Subtract, a, b)
    }

    fn divide(&mut self, word: Operand, by: u64) -> Operand {
        self.compute(Arithmetic::UnsignedDivide, word, Operand::Const(by as i64))
    }

    fn multiply(&mut self, a: Operand, b: Operand) -> Operand {
        self.compute(Arithmetic::Multiply, a, b)
    }

    fn shift_right(&mut self, word: Operand, bits: u64) -> Operand {
        match bits {
            0 => word,
            _ => self.compute(Arithmetic::ShiftRight, word, Operand::Const(bits as i64)),
        }
    }

    fn narrow(&mut self, word: Operand, bits: u32, signed: bool) -> Operand {
        Codegen::narrow(self, word, bits, signed)
    }

    fn is_below(&mut self, a: Operand, b: Operand) -> Operand {
        test(self, Condition::UnsignedLess, a, b, |a, b| {
            (a as u64) < b as u64
        })
    }

    fn switch(
        &mut self,
        selector: Operand,
        values: Range<i64>,
        case: &mut dyn FnMut(&mut Self, i64) -> Outcome<Self>,
    ) -> Outcome<Self> {
        let cases: Vec<_> = values
            .map(|value| vec![value])
            .chain([Vec::new()])
            .collect();
        self.select(selector, &cases, &mut |cg, index| match cases[index][..] {
            [value] => case(cg, value),
            _ => Ok(Value::NIL),
        })
    }

    fn argument(&mut self, index: usize) -> Fetched<Operand> {
        Fetched {
            word: Operand::Slot(Codegen::argument(self, index)),
            is_there: Operand::Slot(self.present(index)),
        }
    }

    fn register(&mut self, number: u8) -> Compiled<Fetched<Operand>> {
        self.use_registers();
        let value = self.slot();
        let (number, slot) = (Operand::Const(number.into()), self.slot_number(value));
        let is_there = Operand::Slot(self.call(RuntimeCall::Register(number, slot)));
        Ok(Fetched {
            word: Operand::Slot(value),
            is_there: Codegen::narrow(self, is_there, 1, false),
        })
    }

    fn read(&mut self, address: Operand, bytes: u8) -> Compiled<Fetched<Operand>> {
        let (word, is_there) = self.read_integer(address, bytes, false);
        let is_there = Operand::Slot(is_there);
        Ok(Fetched { word, is_there })
    }

    fn read_ahead(&mut self, address: Operand, bytes: u64) {
        self.call(RuntimeCall::ReadAhead(
            address,
            Operand::Const(bytes as i64),
        ));
    }

    fn nil() -> Value {
        Value::NIL
    }

    fn integer(word: Operand) -> Value {
        Value::integer(word)
    }

    fn float(&mut self, _: Operand, _: u8) -> Value {
        self.opaque(Kinds::FLOAT, "it reads a float")
    }

    fn name(&mut self, name: &str) -> Compiled<Value> {
        let name = self.lua().create_string(name)?;
        Ok(Value::Constant(mlua::Value::String(name)))
    }

    fn text(&mut self, address: Operand, size: u32) -> Compiled<Value> {
        self.read_characters(address, size)
    }

    fn bytes(&mut self, address: Operand, size: Operand, is_cut: bool) -> Compiled<Value> {
        Ok(self.read_block(address, size, if is_cut { READ_CUT } else { 0 }))
    }

    fn c_string(&mut self, address: Operand, most: Operand) -> Compiled<Value> {
        Ok(self.read_string(address, most, 0))
    }

    fn view(&mut self, view: View<Operand>) -> Compiled<Value> {
        Ok(Value::object(view))
    }
}

/// 1 if the condition holds, else 0.
fn test(
    cg: &mut Codegen,
    condition: Condition,
    a: Operand,
    b: Operand,
    fold: fn(i64, i64) -> bool,
) -> Operand {
    if let (Operand::Const(a), Operand::Const(b)) = (a, b) {
        return Operand::Const(fold(a, b).into());
    }
    let (result, done) = (cg.slot(), cg.label());
    cg.emit(Op::Move(result, Operand::Const(1)));
    cg.emit(Op::Branch(condition, a, b, done));
    cg.emit(Op::Move(result, Operand::Const(0)));
    cg.emit(Op::Label(done));
    Operand::Slot(result)
}

/// A view that Lua made, at a fixed address.
fn from_lua(userdata: &AnyUserData) -> Option<View<Operand>> {
    let view = userdata.borrow::<View<i64>>().ok()?;
    Some(View {
        element: view.element.clone(),
        extent: view.extent,
        base: Base::Memory(Operand::Const(view.address()?)),
    })
}

pub(super) fn recognise(userdata: &AnyUserData) -> Option<Rc<dyn Object>> {
    Some(Rc::new(from_lua(userdata)?))
}

pub(super) fn as_view(value: &Value) -> Option<View<Operand>> {
    match value.as_constant() {
        Some(constant) => from_lua(constant.as_userdata()?),
        None => value.as_object().cloned(),
    }
}

/// Generates `case` once for each group of the probe's functions that have the same key.
pub(super) fn by_function<K: Hash + Eq>(
    cg: &mut Codegen,
    key: impl Fn(&Arc<Function>) -> K,
    mut case: impl FnMut(&mut Codegen, &Arc<Function>) -> Compiled<Value>,
) -> Compiled<Value> {
    let functions = probed::functions(cg);
    let (mut groups, mut cases) = (FxHashMap::default(), Vec::<Vec<i64>>::new());
    for (function, number) in functions.iter().zip(0..) {
        let group = *groups.entry(key(function)).or_insert(cases.len());
        cases.resize(groups.len(), Vec::new());
        cases[group].push(number);
    }
    if cases.is_empty() {
        return Err(Stop::needs_lua("its probe is on no function yet"));
    }
    // The last case is not tested for.
    cases.sort_by_key(Vec::len);
    let hit = Operand::Slot(cg.query(RuntimeCall::Function));
    cg.select(hit, &cases, &mut |cg, index| {
        case(cg, &functions[cases[index][0] as usize])
    })
}

/// Equal for types that generate the same code.
pub(super) fn fingerprint(layout: &Layout) -> (u8, Rc<str>) {
    match &layout.class {
        Class::Pointer(target) if layout.ty.is_reference() => {
            (2, layout.inner(target).fingerprint())
        }
        Class::Pointer(target) => (1, layout.inner(target).fingerprint()),
        _ => (0, layout.fingerprint()),
    }
}

impl View<Operand> {
    /// Whether `escape` captures whatever a key may pick: a field, or an array's element.
    fn is_captured_whole(&self) -> bool {
        let has_bounds = self.is_array() || matches!(self.element.class, Class::Record);
        has_bounds && self.size().is_some_and(|size| size <= MOST_BYTES)
    }
}

impl Object for View<Operand> {
    fn describe(&self) -> &'static str {
        "a view"
    }

    fn is_typed(&self) -> bool {
        true
    }

    fn index(&self, cg: &mut Codegen, key: &Value) -> Compiled<Value> {
        cg.each(key, &mut |cg, key| {
            if let Some(name) = key.as_constant().and_then(mlua::Value::as_string) {
                return access::field(cg, self, &name.as_bytes());
            }
            let mut index = Codegen::integer(cg, key).inspect_err(|_| self.escape(cg));
            if !self.is_captured_whole() {
                index = cg.check_capture(index);
            }
            access::element(cg, self, index?)
        })
    }

    fn length(&self, cg: &mut Codegen) -> Compiled<Value> {
        access::length(cg, self)
    }

    fn address(&self) -> Option<Operand> {
        View::address(self)
    }

    fn moved_to(&self, address: Operand) -> Option<Value> {
        let base = Base::Memory(address);
        Some(Value::object(View {
            base,
            ..self.clone()
        }))
    }

    fn differs_only_in_address(&self, other: &Value) -> bool {
        other.as_object::<Self>().is_some_and(|other| {
            self.extent == other.extent && self.element.fingerprint() == other.element.fingerprint()
        })
    }

    fn equals(&self, cg: &mut Codegen, other: &Value) -> Compiled<Value> {
        let other = as_view(other).and_then(|other| View::address(&other));
        let Some((a, b)) = View::address(self).zip(other) else {
            return Ok(Value::boolean(false));
        };
        Ok(match test(cg, Condition::Equal, a, b, |a, b| a == b) {
            Operand::Const(equal) => Value::boolean(equal == 1),
            Operand::Slot(equal) => Value::Boolean(equal),
        })
    }

    fn show(&self, cg: &mut Codegen) {
        let address = View::address(self);
        if let Some((address, size @ 1..)) = address.zip(self.size()) {
            cg.read_block(
                address,
                Operand::Const(size.min(MOST_BYTES) as i64),
                READ_GUESSED,
            );
        }
        let count = match self.extent {
            access::Extent::Array(count) => count.unwrap_or(0),
            _ => 1,
        };
        preview::run(cg, &Allowance::for_one_value(), |it| {
            it.row(&self.element, &self.base, count)
        });
    }

    /// Captures the whole object, so that Lua can read any part of it.
    fn escape(&self, cg: &mut Codegen) {
        self.show(cg);
        if !self.is_array() {
            preview::run(cg, &Allowance::for_one_value(), |it| {
                it.all_elements(&self.element, &self.base)
            });
        }
    }
}

/// Generates `case` for each key of `args()` or the like that a value can be. A key that varies is
/// `None`.
pub(super) fn with_key(
    cg: &mut Codegen,
    key: &Value,
    case: &mut dyn FnMut(&mut Codegen, Option<Key>) -> Compiled<Value>,
) -> Compiled<Value> {
    cg.each(key, &mut |cg, key| {
        let constant = key.as_constant();
        match constant.and_then(mlua::Value::as_string) {
            Some(name) => case(cg, Some(Key::Name(&name.as_bytes()))),
            None => case(cg, constant.and_then(as_integer).map(Key::Position)),
        }
    })
}
