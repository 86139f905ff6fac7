//! The code generation of `add`.

use std::collections::hash_map::Entry;
use std::mem::offset_of;
use std::rc::Rc;

use mlua::AnyUserData;
use rustc_hash::FxHashMap;
use tracelua_probes::abi::{
    KEEP_ABOVE_FLOOR, KEEP_MAX, KEEP_MIN, KEEP_SUM, RuntimeCall, UpdateHeader,
};
use tracelua_probes::code::Operand::{self, Const};
use tracelua_probes::code::{Arithmetic, Slot};

use super::Aggregation;
use super::lua::Handle;
use crate::compile::{Codegen, Compiled, Object, Reason, Stop, Value};
use crate::output::{AggregationKind as Kind, Scale};
use crate::probed;
use crate::store::Store;
use crate::store::table::{ID_SHIFT, MAX_KEYS_AN_UPDATE, Size, TAG_BITS};

pub(crate) fn recognise(userdata: &AnyUserData) -> Option<Rc<dyn Object>> {
    Some(Rc::new(userdata.borrow::<Handle>().ok()?.clone()))
}

impl Object for Handle {
    fn describe(&self) -> &'static str {
        "an aggregation"
    }

    fn index(&self, _: &mut Codegen, key: &Value) -> Compiled<Value> {
        let name = key.as_str().unwrap_or_else(|| "add".into());
        Err(Stop::NeedsLua(format!(
            "it indexes an aggregation, where a method is called with a colon, as in c:{name}(...)"
        )))
    }

    fn method(&self, cg: &mut Codegen, name: &str, arguments: &[Value]) -> Compiled<Vec<Value>> {
        if name != "add" {
            self.escape(cg);
            return Err(Stop::NeedsLua(format!(
                "it calls :{name}() of an aggregation"
            )));
        }
        let readers = cg.shared::<Readers>();
        if let Some(line) = readers.borrow().0.get(&Rc::as_ptr(&self.aggregation)) {
            cg.defer_updates(
                &format!("it adds to an aggregation that an action reads (at {line})"),
                &format!("the action that reads the aggregation (at {line}) may see later hits"),
            );
        }
        let recording = &self.aggregation.recording;
        recording.await_probes();
        if cg.effects_allowed() {
            for function in probed::functions(cg).iter() {
                recording.note_source(function);
            }
            self.aggregation.compile_add(&self.store, cg, arguments)?;
        }
        Ok(Vec::new())
    }

    /// An action must see it as it was at the event, so the kernel must not run ahead.
    fn escape(&self, cg: &mut Codegen) {
        let (readers, Reason { source, line, .. }) = (cg.shared::<Readers>(), cg.reason(""));
        if let Entry::Vacant(room) = readers.borrow_mut().0.entry(Rc::as_ptr(&self.aggregation)) {
            room.insert(format!("{source}:{line}"));
            cg.plan_again();
        }
    }
}

/// For each aggregation that actions may read, the first line that one planning has found to.
#[derive(Default)]
struct Readers(FxHashMap<*const Aggregation, String>);

/// Where in the kernel an update goes. Under `--explain` that is nowhere.
#[derive(Default)]
struct Destination {
    id: u16,
    counters: u32,
    floor_cell: u32,
    cells: [u32; 2],
    descriptors: [i32; 2],
}

impl Aggregation {
    fn compile_add(
        self: &Rc<Self>,
        store: &Store,
        cg: &mut Codegen,
        arguments: &[Value],
    ) -> Compiled<()> {
        let kind = self.header.kind;
        let (value, keys) = match (kind, arguments) {
            (Kind::Count, []) => return self.compile_keyless_count(store, cg),
            (Kind::Count, keys) => (Const(0), keys),
            (_, [value, keys @ ..]) => (cg.rounded_down(value)?, keys),
            (_, []) => return Err(Stop::Raises),
        };
        if keys.len() > MAX_KEYS_AN_UPDATE {
            return Err(Stop::NeedsLua(format!(
                "it adds under more than {MAX_KEYS_AN_UPDATE} keys"
            )));
        }
        let words: Vec<_> = keys
            .iter()
            .map(|key| cg.word(key))
            .collect::<Compiled<_>>()?;
        let to = self.destination(store, Some(keys.len()))?;

        let mut header = Const(i64::from(to.id) << ID_SHIFT);
        for (word, i) in words.iter().zip(0..) {
            let code = cg.compute(Arithmetic::Add, word.tag, Const(1));
            let code = cg.compute(Arithmetic::ShiftLeft, code, Const((TAG_BITS * i).into()));
            header = cg.compute(Arithmetic::Or, header, code);
        }
        let mut update = vec![Const(0); size_of::<UpdateHeader>() / 8];
        for (offset, index) in [
            (offset_of!(UpdateHeader, epoch_cell), to.cells[0]),
            (offset_of!(UpdateHeader, inserted_cell), to.cells[1]),
            (offset_of!(UpdateHeader, floor_cell), to.floor_cell),
            (offset_of!(UpdateHeader, counters), to.counters),
        ] {
            update[offset / 8] = Const(index.into());
        }
        update[offset_of!(UpdateHeader, value) / 8] = value;
        update.extend([header, self.compile_bin(cg, value)]);
        let padded = words
            .iter()
            .map(|word| word.bits)
            .chain(std::iter::repeat(Const(0)));
        update.extend(padded.take(Size::fitting(keys.len(), 0).keys));
        let update: Slot = cg.slots(&update);

        let keep = match kind {
            Kind::Count => 0,
            Kind::Sum | Kind::Avg => KEEP_SUM,
            Kind::Min => KEEP_MIN,
            Kind::Max => KEEP_MAX,
            Kind::Stats | Kind::Hist | Kind::LinearHist => KEEP_SUM | KEEP_MIN | KEEP_MAX,
            Kind::Largest => KEEP_ABOVE_FLOOR,
        };
        let [even, odd] = to.descriptors;
        cg.call(RuntimeCall::Aggregate(even, odd, update, Const(keep)));
        Ok(())
    }

    fn compile_keyless_count(self: &Rc<Self>, store: &Store, cg: &mut Codegen) -> Compiled<()> {
        let counters = Const(self.destination(store, None)?.counters.into());
        cg.call(RuntimeCall::CountKeyless(counters));
        Ok(())
    }

    fn compile_bin(&self, cg: &mut Codegen, value: Operand) -> Operand {
        match self.scale {
            Scale::Single if self.header.kind == Kind::Largest => value,
            Scale::Single => Const(0),
            Scale::Logarithmic => Operand::Slot(cg.query(RuntimeCall::LogarithmicBin(value))),
            Scale::Linear { low, high, step } => {
                let [low, high, step] = [low, high, step].map(Const);
                Operand::Slot(cg.query(RuntimeCall::LinearBin(value, low, high, step)))
            }
        }
    }

    /// `key_count` is `None` for an update that needs no table.
    fn destination(
        self: &Rc<Self>,
        store: &Store,
        key_count: Option<usize>,
    ) -> Compiled<Destination> {
        let mut to = Destination::default();
        if store.host.explaining {
            return Ok(to);
        }
        let kernel = self.in_kernel(store)?;
        (to.id, to.counters) = (kernel.id(), kernel.counters.index());
        to.floor_cell = kernel.floor.index();
        if let Some(key_count) = key_count {
            let table = store.table(key_count, self.options.max_keys)?;
            (to.cells, to.descriptors) = (table.cells(), table.descriptors());
            let mut tables = kernel.tables.borrow_mut();
            if !tables.iter().any(|known| Rc::ptr_eq(known, &table)) {
                tables.push(table);
            }
        }
        Ok(to)
    }
}
