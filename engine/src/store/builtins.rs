//! The globals that make aggregations and maps and export them, and the documentation of all.

use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use mlua::{Error, FromLuaMulti, IntoLuaMulti, Lua, MultiValue, Value};

use super::aggregation::results::for_output;
use super::aggregation::{create, create_largest, create_linear};
use super::{Store, map, push, tuple, words};
use crate::compile::{Builtin, Call};
use crate::doc::Topic;
use crate::output::metrics::Server;
use crate::output::{self, AggregationKind as Kind};

const DEFAULT_METRICS_PORT: u16 = 9633;

const fn member(name: &'static str, signature: &'static str, text: &'static str) -> Builtin<Store> {
    Builtin {
        doc: Topic::Aggregations.doc(name, signature, text),
        call: None,
        compile: None,
    }
}

const fn global(
    name: &'static str,
    signature: &'static str,
    text: &'static str,
    call: Call<Store>,
) -> Builtin<Store> {
    Builtin {
        call: Some(call),
        ..member(name, signature, text)
    }
}

const MAKER: &str = "fun(options?: string|table): Aggregation";

pub(crate) const BUILTINS: &[Builtin<Store>] = &[
    global(
        "count",
        MAKER,
        "Makes an aggregation that counts the calls of `:add(keys...)`. Every aggregation takes a \
         title, or a table of `title`, `unit`, `labels` (names for its keys), `quiet` (do not print \
         it at the end), `save` (write it to this path at the end) and `max_keys` (100,000).",
        |store, lua, it| create(store, lua, Kind::Count, it),
    ),
    global(
        "sum",
        MAKER,
        "Makes an aggregation that adds values up.",
        |store, lua, it| create(store, lua, Kind::Sum, it),
    ),
    global(
        "min",
        MAKER,
        "Makes an aggregation that keeps the smallest value.",
        |store, lua, it| create(store, lua, Kind::Min, it),
    ),
    global(
        "max",
        MAKER,
        "Makes an aggregation that keeps the largest value.",
        |store, lua, it| create(store, lua, Kind::Max, it),
    ),
    global(
        "avg",
        MAKER,
        "Makes an aggregation that gives the mean, rounded down.",
        |store, lua, it| create(store, lua, Kind::Avg, it),
    ),
    global(
        "stats",
        MAKER,
        "Makes an aggregation whose value is a table of `count`, `sum`, `avg`, `min` and `max`.",
        |store, lua, it| create(store, lua, Kind::Stats, it),
    ),
    global(
        "hist",
        MAKER,
        "Makes a histogram with a bucket for each power of two. Its value has the fields of `stats`, \
         `p50`, `p90` and `p99` (within 2 %), and `buckets`, a list of `{low=, high=, count=}`.",
        |store, lua, it| create(store, lua, Kind::Hist, it),
    ),
    global(
        "lhist",
        "fun(low: integer, high: integer, step: integer, options?: string|table): Aggregation",
        "Makes a histogram with buckets of `step`, and one each for values below `low` and from \
         `high` up. Its percentiles are right to within a bucket.",
        create_linear,
    ),
    global(
        "largest",
        "fun(n: integer, options?: string|table): Aggregation",
        "Makes an aggregation that keeps the `n` largest values, each with its keys.",
        create_largest,
    ),
    member(
        "Aggregation:add",
        "fun(...: any)",
        "Records a value under any number of keys: `a:add(value, keys...)`, or `c:add(keys...)` for \
         a `count`. Keys are integers, strings, booleans, stacks, tuples or nil. A float value is rounded down.",
    ),
    member(
        "Aggregation:get",
        "fun(...: any): any",
        "The value under these keys. If there is none: 0 for `count` and `sum`, else nil.",
    ),
    member(
        "Aggregation:rows",
        "fun(): table",
        "A list of `{keys={...}, value=...}`, largest first. The list prints, and has `:save` and `:push`, as \
         the aggregation does. Where a key is nil, `keys.n` says how many there are.",
    ),
    member(
        "Aggregation:top",
        "fun(n: integer): table",
        "The first `n` of `rows()`.",
    ),
    member(
        "Aggregation:take",
        "fun(): table",
        "Returns `rows()` and clears, atomically: every update is in this result or in the next.",
    ),
    member("Aggregation:clear", "fun()", "Removes all rows."),
    member(
        "Aggregation:percentile",
        "fun(percent: number, ...: any): integer?",
        "A percentile of a histogram's values under these keys, or nil if there are none.",
    ),
    member(
        "Aggregation:save",
        "fun(path: string)",
        "Writes a file atomically, in the format that its name ends in: `.svg` (a flame \
         graph), `.folded`, `.pb.gz` (pprof), `.json` or `.csv`.",
    ),
    member(
        "Aggregation:push",
        "fun(url: string)",
        "Sends a `count` or `sum` that is keyed by stacks to an OpenTelemetry receiver, as an OTLP \
         profile over HTTP. It queues the profile, and does not wait. To send each update once, \
         write `a:take():push(url)`.",
    ),
    global(
        "map",
        "fun(options?: string|table): table",
        "Makes state that actions can share without leaving the kernel: `m[k] = v`, `m[k]`, \
         `m[k] = nil`, `pairs(m)`, and `#m` for the number of keys. Keys and values are integers, \
         strings, booleans, stacks or tuples; a value may also be a flat record of them, which is copied in. \
         The options are `title`, `max_keys` (100,000) and `lru`, with which a full map evicts the \
         entry that was read or written longest ago.",
        map::create,
    ),
    Builtin {
        compile: Some(|_, cg, parts| Ok(vec![cg.tuple(parts)?])),
        ..global(
            "tuple",
            "fun(...: any): any",
            "One key of a map or a plain table, made of up to 16 integers, strings, booleans, stacks \
             or nils. Equal parts give the same value. `t[1]`, `#t` and `table.unpack(t)` give them back.",
            tuple::create,
        )
    },
    for_output(
        "save",
        "fun(path: string, value: any)",
        "Writes a file atomically: a string as it is, an aggregation as `:save` does, and \
         anything else as JSON.",
        |store, lua, it| with_path(store, lua, it, output::save::value),
    ),
    for_output(
        "check_save",
        "fun(path: string, value?: any)",
        "Raises the error that `save` would, and writes nothing: for use before tracing starts.",
        |store, lua, it| with_path(store, lua, it, output::save::check),
    ),
    for_output(
        "check_push",
        "fun(url: string, aggregation?: Aggregation)",
        "Raises the error that `:push` would, and sends nothing: for use before tracing starts.",
        push::check,
    ),
    for_output(
        "printable",
        "fun(text: string): string",
        "The text on one line, with control characters and invalid UTF-8 escaped.",
        |_, lua, it| {
            let text = mlua::LuaString::from_lua_multi(it, lua)?;
            output::printable(&text.as_bytes())
                .into_owned()
                .into_lua_multi(lua)
        },
    ),
    for_output(
        "serve_metrics",
        "fun(address?: integer|string): string",
        "Serves every aggregation that has a title to Prometheus, at `/metrics`, until the run ends. \
         Takes a port on loopback (9633 by default; 0 picks a free one) or `\"IP:PORT\"`, and gives \
         the address that it listens on.",
        serve_metrics,
    ),
];

fn with_path(
    store: &Store,
    lua: &Lua,
    arguments: MultiValue,
    work: fn(&std::path::Path, output::Value) -> mlua::Result<()>,
) -> mlua::Result<MultiValue> {
    let (path, value) = <(Value, Value)>::from_lua_multi(arguments, lua)?;
    work(
        &store.host.writable_path(&path)?,
        store.copy_value(lua, &value)?,
    )?;
    Ok(MultiValue::new())
}

fn metrics_address(given: &Value) -> Option<SocketAddr> {
    let on_loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    match given {
        Value::Nil => Some(on_loopback(DEFAULT_METRICS_PORT)),
        Value::String(text) => {
            let text = text.to_string_lossy();
            let port = text
                .strip_prefix("localhost:")
                .or(text.strip_prefix(':'))
                .unwrap_or(&text);
            port.parse().map(on_loopback).or_else(|_| text.parse()).ok()
        }
        _ => words::integer(given)?.try_into().map(on_loopback).ok(),
    }
}

fn serve_metrics(
    store: &Rc<Store>,
    lua: &Lua,
    mut arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    store.host.refuse_if_sandboxed()?;
    let Some(mut address) = metrics_address(&arguments.pop_front().unwrap_or_default()) else {
        return Err(Error::runtime(
            "serve_metrics takes a port, or an address such as \"127.0.0.1:9633\"",
        ));
    };
    if !store.host.explaining {
        let server = Server::start(address, store.runtime_to_mute()?)?;
        address = server.address;
        store.servers.borrow_mut().push(server);
    }
    address.to_string().into_lua_multi(lua)
}
