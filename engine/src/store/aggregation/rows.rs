//! Lists of rows: plain Lua tables, which still print, save and push as their aggregation does.

use std::rc::Rc;

use mlua::{AnyUserData, Lua, Table, Value};

use crate::lua::{Charge, CopyMeter};
use crate::output::{self, Row, Snapshot};
use crate::store::{Store, words};

/// In a list's metatable: the snapshot, with only the statistics of its rows, and its charge.
const SOURCE: &str = "source";
/// In a list's metatable: for each table of statistics, its row in the source.
const PLACES: &str = "places";

/// What `get` gives, and what a row has as its `value`.
pub(super) fn value(lua: &Lua, row: &Row) -> mlua::Result<Value> {
    let Some(statistics) = &row.statistics else {
        return Ok(Value::Integer(row.value));
    };
    let table = lua.create_table_from(statistics.figures())?;
    let buckets = lua.create_table()?;
    for bucket in statistics.buckets() {
        let fields = [
            ("low", bucket.low),
            ("high", bucket.high),
            ("count", bucket.count as i64),
        ];
        buckets.raw_push(lua.create_table_from(fields)?)?;
    }
    if buckets.raw_len() > 0 {
        table.raw_set("buckets", buckets)?;
    }
    Ok(Value::Table(table))
}

pub(super) fn to_lua(store: &Rc<Store>, lua: &Lua, mut snapshot: Snapshot) -> mlua::Result<Table> {
    let list = lua.create_table_with_capacity(snapshot.rows.len(), 0)?;
    let places = lua.create_table()?;
    for (index, row) in snapshot.rows.iter().enumerate() {
        let keys = lua.create_table_with_capacity(row.keys.len(), 0)?;
        for (key, position) in row.keys.iter().zip(1..) {
            keys.raw_seti(position, store.lua_value(lua, key)?)?;
        }
        if row.keys.contains(&crate::Datum::Nil) {
            keys.raw_set("n", row.keys.len())?;
        }
        let value = value(lua, row)?;
        if value.is_table() {
            places.raw_set(&value, index)?;
        }
        let fields = [("keys", Value::Table(keys)), ("value", value)];
        list.raw_seti(index + 1, lua.create_table_from(fields)?)?;
    }

    snapshot.rows.retain(|row| row.statistics.is_some());
    snapshot.rows.shrink_to_fit();
    snapshot
        .rows
        .iter_mut()
        .for_each(|row| row.keys = Vec::new());
    // Lists that are garbage may be what fills the limit.
    let charge = || Charge::new(&store.watchdog, snapshot.size());
    let charge = charge().or_else(|_| lua.gc_collect().and_then(|()| charge()))?;
    let metatable = lua.create_table()?;
    metatable.raw_set(SOURCE, lua.create_any_userdata((snapshot, charge))?)?;
    metatable.raw_set(PLACES, places)?;
    metatable.raw_set("__tostring", lua.create_function(to_string(store))?)?;
    metatable.raw_set(
        "__index",
        lua.create_table_from([
            ("save", lua.create_function(save(store))?),
            ("push", lua.create_function(push(store))?),
        ])?,
    )?;
    list.set_metatable(Some(metatable))?;
    Ok(list)
}

/// The list as it is now: a script may have sorted it, or changed or removed rows.
pub(super) fn from_lua(store: &Store, lua: &Lua, list: &Table) -> mlua::Result<Option<Snapshot>> {
    let Some(metatable) = list.metatable() else {
        return Ok(None);
    };
    let source = metatable.raw_get::<AnyUserData>(SOURCE);
    let Ok(source) = source.and_then(|source| source.borrow::<(Snapshot, Charge)>()) else {
        return Ok(None);
    };
    let source = &source.0;
    let places: Table = metatable.raw_get(PLACES)?;
    let (mut rows, mut meter) = (Vec::new(), CopyMeter::new(&store.watchdog, lua));
    for row in list.sequence_values::<Table>() {
        let row = row?;
        let (keys, value): (Table, Value) = (row.raw_get("keys")?, row.raw_get("value")?);
        let key_count = keys
            .raw_get::<Option<u16>>("n")?
            .map_or(keys.raw_len(), usize::from);
        let keys = (1..=key_count).map(|i| {
            let key = keys.raw_get(i)?;
            meter.count(&key)?;
            words::require(&key, "a key")
        });
        let keys = keys.collect::<mlua::Result<_>>()?;
        let place = places.raw_get::<Option<usize>>(&value)?;
        let original = place.and_then(|place| source.rows.get(place));
        meter.add(original.map_or(0, Row::statistics_size))?;
        rows.push(match original {
            Some(row) => Row {
                keys,
                ..row.clone()
            },
            None => Row {
                keys,
                value: super::lua::whole_value(&value)?,
                statistics: None,
            },
        });
    }
    let header = source.header.clone();
    Ok(Some(Snapshot {
        header,
        rows,
        origin: source.origin.clone(),
        ..*source
    }))
}

pub(crate) fn snapshot(store: &Store, lua: &Lua, this: &Value) -> mlua::Result<Snapshot> {
    let refuse = || {
        mlua::Error::runtime(
            "expected an aggregation: call its methods with ':', as in a:save(path)",
        )
    };
    store.snapshot_of(lua, this)?.ok_or_else(refuse)
}

/// `tostring` of an aggregation, or of a list of its rows.
pub(super) fn to_string(store: &Rc<Store>) -> impl Fn(&Lua, Value) -> mlua::Result<String> + use<> {
    let store = store.clone();
    move |lua, this| Ok(snapshot(&store, lua, &this)?.to_string().trim_end().into())
}

/// Their method `save`.
pub(super) fn save(store: &Rc<Store>) -> impl Fn(&Lua, (Value, Value)) -> mlua::Result<()> + use<> {
    let store = store.clone();
    move |lua, (this, path)| {
        let snapshot = output::Value::Aggregation(snapshot(&store, lua, &this)?);
        output::save::value(&store.host.writable_path(&path)?, snapshot)
    }
}

/// Their method `push`.
pub(super) fn push(store: &Rc<Store>) -> impl Fn(&Lua, (Value, Value)) -> mlua::Result<()> + use<> {
    let store = store.clone();
    move |lua, (this, url)| store.push(&snapshot(&store, lua, &this)?, &url)
}
