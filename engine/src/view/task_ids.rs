//! `task_ids`: the ids of any of the kernel's tasks, as the tracer's pid namespace sees them.

use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, MultiValue};
use tracelua_probes::abi::{CAPTURED_TASK_IDS, CaptureKind, RuntimeCall};
use tracelua_probes::code::Operand;

use super::access::{Side, View};
use super::generate::as_view;
use super::{Views, argument, bad_argument, lua_view};
use crate::captured;
use crate::compile::{Builtin, Codegen, Compiled, Stop, Value};
use crate::doc::Topic;

pub(super) const BUILTIN: Builtin<Views> = Builtin {
    doc: Topic::Context.doc(
        "task_ids",
        "fun(task: userdata): integer, integer",
        "What `pid()` and `tid()` would give in the thread that a view of a `struct task_struct` \
         shows. Its fields `tgid` and `pid` differ from these if the tracer is in a pid namespace.",
    ),
    call: Some(call),
    compile: Some(compile),
};

fn task_of<W: Copy>(view: &View<W>) -> Option<W> {
    (view.address()).filter(|_| view.type_name() == "struct task_struct")
}

fn call(views: &Rc<Views>, lua: &Lua, arguments: MultiValue) -> mlua::Result<MultiValue> {
    let value = arguments.front().cloned().unwrap_or_default();
    let task = lua_view(&value).as_ref().and_then(task_of);
    let task = task.ok_or_else(|| bad_argument("task_ids", 1, "struct task_struct", &value))?;
    let host = &views.memory.host;
    let event = captured::event(host, "task_ids")?;
    let why = "the task's ids were not captured at the event; --explain says why";
    let ids = (event.find(CaptureKind::Value, CAPTURED_TASK_IDS, task as u64))
        .ok_or_else(|| captured::missing(host, lua, why))?
        .word();
    ((ids >> 32) as u32, ids as u32).into_lua_multi(lua)
}

fn compile(_: &Rc<Views>, cg: &mut Codegen, arguments: &[Value]) -> Compiled<Vec<Value>> {
    let task = cg.each(
        &argument(arguments, 0),
        &mut |cg, value| match as_view(value).as_ref().and_then(task_of) {
            Some(task) => Ok(Value::integer(task)),
            None if value.is_nil() => Err(Stop::Raises),
            None => cg.check_capture(Err(Stop::needs_lua("task_ids may not be given a task"))),
        },
    )?;
    let task = Codegen::integer(cg, &task)?;
    let ids = Operand::Slot(cg.call(RuntimeCall::TaskIds(task)));
    let both = [cg.shift_right(ids, 32), cg.narrow(ids, 32, false)];
    Ok(both.map(Value::integer).into())
}
