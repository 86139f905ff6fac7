//! Aggregations as Lua sees them.

use std::rc::Rc;

use mlua::{
    Error, IntoLuaMulti, Lua, MetaMethod, MultiValue, UserDataFields, UserDataMethods, Value,
};

use super::{Aggregation, rows};
use crate::datum::Datum;
use crate::lua::{Charge, CopyMeter};
use crate::output::{AggregationKind as Kind, Scale, Snapshot};
use crate::store::options::Options;
use crate::store::{Store, words};

const OPTIONS: &[&str] = &["title", "unit", "labels", "quiet", "max_keys", "save"];
const MOST_BUCKETS: u64 = 10_000;
const MOST_LARGEST: i64 = 100_000;

#[derive(Clone)]
pub(super) struct Handle {
    pub aggregation: Rc<Aggregation>,
    pub store: Rc<Store>,
}

/// Makes any aggregation that takes only options.
pub(crate) fn create(
    store: &Rc<Store>,
    lua: &Lua,
    kind: Kind,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let scale = if kind == Kind::Hist {
        Scale::Logarithmic
    } else {
        Scale::Single
    };
    register(store, lua, kind, scale, 0, arguments)
}

pub(crate) fn create_linear(
    store: &Rc<Store>,
    lua: &Lua,
    mut arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let bounds = [(); 3].map(|()| arguments.pop_front().as_ref().and_then(words::integer));
    let [Some(low), Some(high), Some(step)] = bounds else {
        return Err(Error::runtime(
            "lhist takes three integers: low, high and step",
        ));
    };
    if low >= high || step <= 0 {
        return Err(Error::runtime(
            "lhist needs low below high, and a step above 0",
        ));
    }
    let buckets = high.abs_diff(low).div_ceil(step as u64);
    if buckets > MOST_BUCKETS {
        return Err(Error::runtime(format!(
            "lhist would have {buckets} buckets, and the limit is {MOST_BUCKETS}: \
             take a larger step, or hist"
        )));
    }
    register(
        store,
        lua,
        Kind::LinearHist,
        Scale::Linear { low, high, step },
        0,
        arguments,
    )
}

pub(crate) fn create_largest(
    store: &Rc<Store>,
    lua: &Lua,
    mut arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let Some(most @ 1..=MOST_LARGEST) = arguments.pop_front().as_ref().and_then(words::integer)
    else {
        let message = format!("largest takes how many values to keep, from 1 to {MOST_LARGEST}");
        return Err(Error::runtime(message));
    };
    register(
        store,
        lua,
        Kind::Largest,
        Scale::Single,
        most as usize,
        arguments,
    )
}

fn register(
    store: &Rc<Store>,
    lua: &Lua,
    kind: Kind,
    scale: Scale,
    most: usize,
    mut arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let given = arguments.pop_front().unwrap_or_default();
    if arguments.iter().any(|extra| !extra.is_nil()) {
        let kind = kind.name();
        return Err(Error::runtime(format!(
            "{kind} makes an aggregation, and takes one title or one table of options"
        )));
    }
    let options = Options::parse(&store.watchdog, lua, kind.name(), given, OPTIONS)?;
    if let Some(path) = &options.save {
        store.host.refuse_if_sandboxed()?;
        Snapshot::check_path(path)?;
    }
    let aggregation = Rc::new(Aggregation::new(
        kind,
        scale,
        most,
        options,
        Charge::new(&store.watchdog, 0)?,
    ));
    store.aggregations.borrow_mut().push(aggregation.clone());
    let store = store.clone();
    lua.create_any_userdata(Handle { aggregation, store })?
        .into_lua_multi(lua)
}

impl Store {
    /// The contents of an aggregation, or of a list of rows that was read from one.
    pub fn snapshot_of(&self, lua: &Lua, value: &Value) -> mlua::Result<Option<Snapshot>> {
        match value {
            Value::Table(list) => rows::from_lua(self, lua, list),
            Value::UserData(userdata) => match userdata.borrow::<Handle>() {
                Ok(handle) => Ok(Some(handle.aggregation.snapshot(self, usize::MAX)?)),
                Err(_) => Ok(None),
            },
            _ => Ok(None),
        }
    }
}

fn keys(store: &Store, lua: &Lua, values: &MultiValue) -> mlua::Result<Vec<Datum>> {
    let mut meter = CopyMeter::new(&store.watchdog, lua);
    let copy = |key| meter.count(key).and_then(|()| words::require(key, "a key"));
    values.iter().map(copy).collect()
}

pub(super) fn whole_value(value: &Value) -> mlua::Result<i64> {
    let refuse = |found| {
        Error::runtime(format!(
            "an aggregation's value must be a number, not {found}"
        ))
    };
    match *value {
        Value::Integer(value) => Ok(value),
        Value::Number(value) => words::rounded_down(value)
            .ok_or_else(|| Error::runtime(format!("the value {value:e} does not fit an integer"))),
        Value::Nil => Err(refuse("nil".into())),
        _ => Err(refuse(format!("a {}", value.type_name()))),
    }
}

fn add(lua: &Lua, this: &Handle, mut arguments: MultiValue) -> mlua::Result<()> {
    let event = this.store.host.event();
    if event.as_ref().is_some_and(|event| event.skip_effect()) {
        return Ok(());
    }
    this.aggregation.recording.note_update(event.as_deref());
    let value = match this.aggregation.header.kind {
        Kind::Count => 0,
        _ => whole_value(&arguments.pop_front().unwrap_or_default())?,
    };
    this.aggregation
        .add(&keys(&this.store, lua, &arguments)?, value)
}

fn get(lua: &Lua, this: &Handle, arguments: MultiValue) -> mlua::Result<Value> {
    match this
        .aggregation
        .get(&this.store, &keys(&this.store, lua, &arguments)?)?
    {
        Some(row) => rows::value(lua, &row),
        None if matches!(this.aggregation.header.kind, Kind::Count | Kind::Sum) => {
            Ok(Value::Integer(0))
        }
        None => Ok(Value::Nil),
    }
}

fn percentile(
    lua: &Lua,
    this: &Handle,
    (percent, arguments): (f64, MultiValue),
) -> mlua::Result<Option<i64>> {
    if this.aggregation.scale == Scale::Single {
        let kind = this.aggregation.header.kind.name();
        return Err(Error::runtime(format!(
            "{kind} keeps no percentiles: use hist or lhist"
        )));
    }
    if !(0.0..=100.0).contains(&percent) {
        return Err(Error::runtime(format!(
            "a percentile is from 0 to 100, not {percent}"
        )));
    }
    let row = this
        .aggregation
        .get(&this.store, &keys(&this.store, lua, &arguments)?)?;
    Ok(row.and_then(|row| row.statistics?.percentile(percent)))
}

/// Gives aggregations their methods.
pub(crate) fn register_type(store: &Rc<Store>, lua: &Lua) -> mlua::Result<()> {
    lua.register_userdata_type::<Handle>(|methods| {
        methods.add_meta_field(MetaMethod::Type, "aggregation");
        methods.add_method("add", add);
        methods.add_method("get", get);
        methods.add_method("percentile", percentile);
        methods.add_method("rows", |lua, this, ()| {
            rows::to_lua(
                &this.store,
                lua,
                this.aggregation.snapshot(&this.store, usize::MAX)?,
            )
        });
        methods.add_method("top", |lua, this, most: i64| {
            rows::to_lua(
                &this.store,
                lua,
                this.aggregation
                    .snapshot(&this.store, most.max(0) as usize)?,
            )
        });
        methods.add_method("take", |lua, this, ()| {
            rows::to_lua(
                &this.store,
                lua,
                this.aggregation.take(&this.store, usize::MAX)?,
            )
        });
        methods.add_method("clear", |_, this, ()| {
            this.aggregation.take(&this.store, 0)?;
            Ok(())
        });
        methods.add_function("save", rows::save(store));
        methods.add_function("push", rows::push(store));
        methods.add_meta_function(MetaMethod::ToString, rows::to_string(store));
    })
}
