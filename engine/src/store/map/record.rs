//! A record that generated code has read from a map.

use tracelua_probes::code::{Arithmetic, Op, Operand, Slot};

use super::entry::{self, TagSet};
use super::lua::Handle;
use crate::compile::{Codegen, Compiled, Object, Stop, Value};
use crate::datum::Datum;
use crate::store::words;

pub(super) struct Record {
    pub map: Handle,
    pub fields: Vec<(Datum, TagSet)>,
    /// The first slot of its `struct map_value`.
    pub value: Slot,
}

impl Record {
    pub fn field(&self, cg: &mut Codegen, index: usize) -> Value {
        let shift = Operand::Const(entry::field_shift(index).into());
        let tag = cg.slot();
        cg.emit(Op::Compute(
            tag,
            Arithmetic::ShiftRight,
            Operand::Slot(self.value),
            shift,
        ));
        cg.emit(Op::Compute(
            tag,
            Arithmetic::And,
            Operand::Slot(tag),
            Operand::Const(15),
        ));
        let bits = Slot(self.value.0 + 1 + index as u16);
        cg.word_value(tag, bits, &self.fields[index].1.list())
    }
}

impl Object for Record {
    fn describe(&self) -> &'static str {
        "a map's record"
    }

    fn index(&self, cg: &mut Codegen, key: &Value) -> Compiled<Value> {
        let Some(key) = key.as_constant() else {
            return Err(Stop::needs_lua(
                "it picks a record's field by a computed name",
            ));
        };
        let name = words::from_lua(key);
        let index = self
            .fields
            .iter()
            .position(|(known, _)| Some(known) == name.as_ref());
        Ok(index.map_or(Value::NIL, |index| self.field(cg, index)))
    }

    fn assign(&self, cg: &mut Codegen, _: &Value, _: &Value) -> Compiled<()> {
        Err(self.map.keep_in_lua(
            cg,
            "it changes a map's record in place, instead of storing a new one",
        ))
    }

    fn show(&self, _: &mut Codegen) {}

    fn escape(&self, cg: &mut Codegen) {
        self.map
            .keep_in_lua(cg, "it hands a map's record to code that may change it");
    }
}
