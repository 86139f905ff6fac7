//! The globals that load, describe and compare results.

use std::rc::Rc;

use mlua::{Error, FromLuaMulti, IntoLuaMulti, Lua, MultiValue, Table, Value};

use super::rows;
use crate::compile::{Builtin, Call};
use crate::doc::Topic;
use crate::lua::CopyMeter;
use crate::output::{Snapshot, difference, load};
use crate::store::Store;

/// A global that is documented with the output, and runs only in Lua.
pub(in crate::store) const fn for_output(
    name: &'static str,
    signature: &'static str,
    text: &'static str,
    call: Call<Store>,
) -> Builtin<Store> {
    Builtin {
        doc: Topic::Output.doc(name, signature, text),
        call: Some(call),
        compile: None,
    }
}

pub(crate) const BUILTINS: &[Builtin<Store>] = &[
    for_output(
        "load_result",
        "fun(path: string, title?: string): table, table",
        "Reads a pprof profile, folded stacks or an aggregation in JSON, and gives a list of rows as \
         `a:rows()` does. `title` picks one of several results in the file. The second result has \
         the file's `format` (`\"pprof\"`, `\"folded\"` or `\"json\"`), the `titles` of all its results, \
         how many `reports` were added up, and in `pprof` the whole of a profile, gzipped.",
        load_result,
    ),
    for_output(
        "describe_result",
        "fun(result: Aggregation|table): table",
        "The `kind`, `title`, `unit`, `labels` and `dropped` of an aggregation or a list of its \
         rows, as its JSON has them.",
        describe_result,
    ),
    for_output(
        "flame_difference",
        "fun(result: Aggregation|table, base: Aggregation|table, options?: table): string",
        "A flame graph of `result` in SVG, for `save`, with each frame coloured by how its own share \
         differs from that in `base`. The options are `title`, and `absolute` to compare values \
         instead of shares.",
        flame_difference,
    ),
];

fn load_result(store: &Rc<Store>, lua: &Lua, arguments: MultiValue) -> mlua::Result<MultiValue> {
    let (path, title) = <(Value, Option<String>)>::from_lua_multi(arguments, lua)?;
    // Hosts have one permission for reading and writing.
    let path = store.host.writable_path(&path)?;
    let (mut meter, mut metered) = (CopyMeter::new(&store.watchdog, lua), Ok(()));
    let loaded = load::file(&path, title.as_deref(), &mut |bytes| {
        metered = meter.add(bytes);
        metered.is_ok()
    });
    metered?;
    let loaded = loaded?;
    let source = lua.create_table()?;
    source.raw_set("format", loaded.format)?;
    source.raw_set("titles", loaded.titles)?;
    source.raw_set("reports", loaded.reports)?;
    source.raw_set("pprof", loaded.pprof.map(mlua::BString::from))?;
    (rows::to_lua(store, lua, loaded.snapshot)?, source).into_lua_multi(lua)
}

fn snapshot(store: &Store, lua: &Lua, value: &Value) -> mlua::Result<Snapshot> {
    let found = value.type_name();
    let refuse = || Error::runtime(format!("expected an aggregation or its rows, got {found}"));
    store.snapshot_of(lua, value)?.ok_or_else(refuse)
}

fn describe_result(
    store: &Rc<Store>,
    lua: &Lua,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let snapshot = snapshot(store, lua, &Value::from_lua_multi(arguments, lua)?)?;
    let labels = (0..snapshot.key_count()).map(|index| snapshot.label(index));
    let description = lua.create_table()?;
    description.raw_set("kind", snapshot.kind().name())?;
    description.raw_set("title", snapshot.title())?;
    description.raw_set("unit", snapshot.unit())?;
    description.raw_set("labels", lua.create_sequence_from(labels)?)?;
    description.raw_set("dropped", snapshot.dropped())?;
    description.into_lua_multi(lua)
}

fn flame_difference(
    store: &Rc<Store>,
    lua: &Lua,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let (new, base, options) = <(Value, Value, Option<Table>)>::from_lua_multi(arguments, lua)?;
    let options = options.map_or_else(|| lua.create_table(), Ok)?;
    let title: Option<mlua::BString> = options.get("title")?;
    let title = title.map_or("difference".into(), |it| it.to_string());
    let (new, base) = (snapshot(store, lua, &new)?, snapshot(store, lua, &base)?);
    let svg = difference::graph(&new, &base, &title, options.get("absolute")?);
    let svg =
        svg.map_err(|error| Error::runtime(format!("cannot draw the difference: {error}")))?;
    lua.create_string(svg)?.into_lua_multi(lua)
}
