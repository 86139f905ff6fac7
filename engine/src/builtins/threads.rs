//! The target's threads as they are now.

use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, MultiValue, Table};
use tracelua_probes::family::Roll;
use tracelua_probes::{TargetInfo, abi, tasks};

use super::Builtin;
use super::stacks::{Side, StackState};
use crate::doc::Topic;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::stack::{self, Thread};

pub(crate) const BUILTINS: &[Builtin<StackState>] = &[
    Builtin {
        doc: Topic::Stacks.doc(
            "threads",
            r#"fun(options?: {mode?: "auto"|"dwarf"|"fp", limit?: integer, only?: "native"|"python"|"java"}): {pid: integer, tid: integer, global_tid: integer, comm: string, state: string, ustack: Stack, kstack: Stack}[]"#,
            "The target's threads as they are now, oldest first. Nothing is stopped. The options are \
             those of `ustack`. A state is `running`, `sleeping`, `uninterruptible`, `stopped` or \
             `zombie`. `global_tid` is the id outside any pid namespace, which tracepoints have in \
             their fields. A command has no threads until it starts.",
        ),
        call: Some(threads),
        compile: None,
    },
];

/// Bits of the kernel's states. The first that matches counts.
const STATES: [(u32, &str); 5] = [
    (abi::STATE_EXITED, "zombie"),
    (0x0c, "stopped"),
    (0x01, "sleeping"),
    (0x02, "uninterruptible"),
    // A frozen thread has only this.
    (0x8000, "uninterruptible"),
];

fn threads(state: &Rc<StackState>, lua: &Lua, arguments: MultiValue) -> mlua::Result<MultiValue> {
    let request = Side::Threads.request(arguments.front().unwrap_or(&mlua::Value::Nil))?;
    let host = &state.host;
    let Some(target) = &host.target else {
        return Err(
            Error::script("threads: there is no target; give a process or a command").into(),
        );
    };
    let threads = match &processes(host, target)?[..] {
        [] => Vec::new(),
        pids => (state.stacks).threads(target.scope(), pids, request, &*host.is_cancelled)?,
    };
    let list = lua.create_table()?;
    for thread in &threads {
        list.raw_push(to_lua(lua, thread)?)?;
    }
    list.into_lua_multi(lua)
}

fn processes(host: &Host, target: &TargetInfo) -> Result<Vec<u32>> {
    if host.explaining || target.command.is_some() && tasks::is_before_exec(target.pid) {
        return Ok(Vec::new());
    }
    if let Some(cgroup) = &target.cgroup {
        return Ok(cgroup.processes());
    }
    // The kernel's roll has orphans too, but is empty until the first probe.
    let roll = host.runtime_if_made().map(|it| Roll::of(it)).transpose()?;
    if let Some(roll) = roll.filter(|it| !it.tids().is_empty()) {
        return Ok(Vec::from_iter(
            tasks::processes()
                .into_iter()
                .filter(|&it| roll.contains(it)),
        ));
    }
    let mut family = tasks::family(target.pid);
    // A tracer that was started from its target is no part of it.
    family.retain(|&it| it == target.pid || it != std::process::id());
    Ok(family)
}

fn to_lua(lua: &Lua, thread: &Thread) -> mlua::Result<Table> {
    let (table, facts) = (lua.create_table()?, &thread.facts);
    let comm = facts
        .comm
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    let state = STATES.iter().find(|it| facts.state & it.0 != 0);
    table.raw_set("pid", facts.pid)?;
    table.raw_set("tid", thread.tid)?;
    table.raw_set("global_tid", facts.global_tid)?;
    table.raw_set("comm", lua.create_string(comm)?)?;
    table.raw_set("state", state.map_or("running", |it| it.1))?;
    table.raw_set("ustack", stack::to_lua(lua, &thread.ustack)?)?;
    table.raw_set("kstack", stack::to_lua(lua, &thread.kstack)?)?;
    Ok(table)
}
