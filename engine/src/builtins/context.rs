//! Who caused the event, and when.

use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, MultiValue};
use tracelua_probes::abi::{CAPTURED_GOROUTINE, CaptureKind, RuntimeCall};
use tracelua_probes::code::{Condition, Operand};

use super::{Builtin, Call, Compile};
use crate::captured::event;
use crate::compile::{Codegen, Compiled, Stop, Value};
use crate::doc::Topic;
use crate::host::Host;
use crate::probed;
use crate::types::Function;

/// With more functions than this, the kernel has only an id for the name of one.
const MOST_NAMES: usize = 32;

const fn builtin(
    (name, signature): (&'static str, &'static str),
    text: &'static str,
    call: Call<Host>,
    compile: Compile<Host>,
) -> Builtin<Host> {
    Builtin {
        doc: Topic::Context.doc(name, signature, text),
        call: Some(call),
        compile: Some(compile),
    }
}

pub(crate) const BUILTINS: &[Builtin<Host>] = &[
    builtin(
        ("pid", "fun(): integer"),
        "The id of the event's process, as the tracer's pid namespace sees it, or 0 outside of that.",
        |host, lua, _| event(host, "pid")?.header.pid.into_lua_multi(lua),
        |_, cg, _| small(cg, RuntimeCall::Pid),
    ),
    builtin(
        ("tid", "fun(): integer"),
        "The id of the event's thread, as the tracer's pid namespace sees it.",
        |host, lua, _| event(host, "tid")?.header.tid.into_lua_multi(lua),
        |_, cg, _| {
            let id = cg.query(RuntimeCall::Tid);
            cg.bounded(id, 0, u32::MAX.into());
            Ok(vec![cg.thread_id(id)])
        },
    ),
    builtin(
        ("goroutine", "fun(): integer?"),
        "The id of the goroutine that the event's thread runs, as Go's tracebacks show it. C code \
         that a goroutine has called counts as part of it. It is `nil` outside Go, and in a thread \
         that is between goroutines.",
        goroutine,
        compile_goroutine,
    ),
    builtin(
        ("ppid", "fun(): integer"),
        "The id of the parent of the event's process.",
        |host, lua, _| event(host, "ppid")?.header.ppid.into_lua_multi(lua),
        |_, cg, _| small(cg, RuntimeCall::Ppid),
    ),
    builtin(
        ("uid", "fun(): integer"),
        "The real user id of the event's thread.",
        |host, lua, _| event(host, "uid")?.header.uid.into_lua_multi(lua),
        |_, cg, _| small(cg, RuntimeCall::Uid),
    ),
    builtin(
        ("cpu", "fun(): integer"),
        "The CPU that the event happened on.",
        |host, lua, _| event(host, "cpu")?.header.cpu.into_lua_multi(lua),
        |_, cg, _| small(cg, RuntimeCall::Cpu),
    ),
    builtin(
        ("comm", "fun(): string"),
        "The name of the event's thread, of at most 15 bytes.",
        comm,
        |_, cg, _| {
            let name = cg.query(RuntimeCall::Comm);
            Ok(vec![cg.text(name)])
        },
    ),
    builtin(
        ("cgroup", "fun(): integer"),
        "The id of the thread's cgroup v2, which is the inode number of the cgroup's directory.",
        |host, lua, _| (event(host, "cgroup")?.header.cgroup as i64).into_lua_multi(lua),
        |_, cg, _| Ok(vec![Value::Integer(cg.query(RuntimeCall::Cgroup))]),
    ),
    builtin(
        ("nsecs", "fun(): integer"),
        "The time of the event in nanoseconds, on `CLOCK_MONOTONIC`. It is the same throughout one \
         hit. Outside a probe's action it is the time now, or in `on_end` when the run ended.",
        |host, lua, _| {
            let at_event = host.event().map(|event| event.header.nsecs);
            let fixed = at_event.or(host.stopped_at.get().copied());
            (fixed.unwrap_or_else(tracelua_probes::monotonic_nsecs) as i64).into_lua_multi(lua)
        },
        |_, cg, _| Ok(vec![Value::Integer(cg.query(RuntimeCall::Nsecs))]),
    ),
    builtin(
        ("walltime", "fun(): integer"),
        "The time of the event in nanoseconds since 1970. It is the same throughout one hit. \
         Outside a probe's action it is the time now.",
        |host, lua, _| {
            let at_event = host.event().map(|event| event.header.walltime);
            (at_event.unwrap_or_else(tracelua_probes::walltime_nsecs) as i64).into_lua_multi(lua)
        },
        |_, cg, _| Ok(vec![Value::Integer(cg.query(RuntimeCall::Walltime))]),
    ),
    builtin(
        ("elapsed", "fun(): integer"),
        "In a return probe or at a system call's exit, the nanoseconds since this call's entry. An \
         action that uses it does not run for a call that began before tracing.",
        elapsed,
        compile_elapsed,
    ),
    builtin(
        ("func", "fun(): string"),
        "The name of the function, tracepoint or marker that was hit.",
        |host, lua, _| {
            event(host, "func")?
                .function
                .name
                .as_str()
                .into_lua_multi(lua)
        },
        |_, cg, _| compile_name(cg, |it| &it.name, RuntimeCall::FunctionName),
    ),
    builtin(
        ("probe_name", "fun(): string"),
        "The kind and the whole spec of the place that was hit, with wildcards filled in, such as \
         `usdt:./app:shop:order` or `tracepoint:sched:sched_switch`.",
        probe_name,
        |_, cg, _| compile_name(cg, |it| &it.spec, RuntimeCall::FunctionSpec),
    ),
];

fn small(cg: &mut Codegen, call: RuntimeCall) -> Compiled<Vec<Value>> {
    let value = cg.query(call);
    Ok(vec![Value::Integer(cg.bounded(value, 0, u32::MAX.into()))])
}

fn comm(host: &Rc<Host>, lua: &Lua, _: MultiValue) -> mlua::Result<MultiValue> {
    let padded = event(host, "comm")?.header.comm;
    let name = padded.split(|&byte| byte == 0).next().unwrap_or_default();
    lua.create_string(name)?.into_lua_multi(lua)
}

fn goroutine(host: &Rc<Host>, lua: &Lua, _: MultiValue) -> mlua::Result<MultiValue> {
    let event = event(host, "goroutine")?;
    let Some(capture) = event.find(CaptureKind::Value, CAPTURED_GOROUTINE, 0) else {
        let why = "goroutine: the id was not captured; call it directly from the action";
        return Err(crate::captured::missing(host, lua, why));
    };
    Some(capture.word() as i64)
        .filter(|&id| id != 0)
        .into_lua_multi(lua)
}

fn compile_goroutine(_: &Rc<Host>, cg: &mut Codegen, _: &[Value]) -> Compiled<Vec<Value>> {
    cg.explain_capture("the goroutine's id");
    let id = cg.call(RuntimeCall::Goroutine);
    let id_or_nil = cg.select(Operand::Slot(id), &[vec![0], Vec::new()], &mut |_, case| {
        Ok(if case == 0 {
            Value::NIL
        } else {
            Value::Integer(id)
        })
    })?;
    Ok(vec![id_or_nil])
}

fn elapsed(host: &Rc<Host>, lua: &Lua, _: MultiValue) -> mlua::Result<MultiValue> {
    let event = event(host, "elapsed")?;
    if !event.is_return && event.header.entry_nsecs == 0 {
        return Err(mlua::Error::runtime(match event.function.is_syscall_exit {
            true => {
                "this system call's entry was not recorded; call elapsed() in the action itself"
            }
            false => {
                "elapsed() works only in a uretprobe or kretprobe, or at a system call's exit; \
                 here, subtract two nsecs()"
            }
        }));
    }
    (event.header.nsecs.wrapping_sub(event.header.entry_nsecs) as i64).into_lua_multi(lua)
}

fn compile_elapsed(_: &Rc<Host>, cg: &mut Codegen, _: &[Value]) -> Compiled<Vec<Value>> {
    if cg.is_return() {
        return Ok(vec![Value::Integer(cg.query(RuntimeCall::Elapsed))]);
    }
    let functions = probed::functions(cg);
    if !functions.iter().any(|it| it.is_syscall_exit) {
        return Err(Stop::Raises);
    }
    // No query: even if only Lua uses the result, this call has the entries recorded.
    let elapsed = cg.call(RuntimeCall::SyscallElapsed);
    if !functions.iter().all(|it| it.is_syscall_exit) {
        cg.guard(
            Condition::NotEqual,
            Operand::Slot(elapsed),
            Operand::Const(-1),
        )?;
    }
    Ok(vec![Value::Integer(elapsed)])
}

fn probe_name(host: &Rc<Host>, lua: &Lua, _: MultiValue) -> mlua::Result<MultiValue> {
    match host.eventless_probe.borrow().as_deref() {
        Some(name) => name.into_lua_multi(lua),
        None => (event(host, "probe_name")?.function.spec.as_str()).into_lua_multi(lua),
    }
}

/// A name of the function that was hit. `id` gives its string id.
fn compile_name(
    cg: &mut Codegen,
    name: fn(&Function) -> &str,
    id: RuntimeCall,
) -> Compiled<Vec<Value>> {
    let functions = probed::functions(cg);
    let is_one_name = functions.iter().all(|it| name(it) == name(&functions[0]));
    if functions.is_empty() || (functions.len() > MOST_NAMES && !is_one_name) {
        return Ok(vec![Value::StringId(cg.query(id))]);
    }
    let count = if is_one_name { 1 } else { functions.len() };
    let cases = Vec::from_iter((0..count).map(|index| vec![index as i64]));
    let hit = Operand::Slot(cg.query(RuntimeCall::Function));
    let name = cg.select(hit, &cases, &mut |cg, index| {
        let name = cg.lua().create_string(name(&functions[index]))?;
        Ok(Value::Constant(mlua::Value::String(name)))
    })?;
    Ok(vec![name])
}
