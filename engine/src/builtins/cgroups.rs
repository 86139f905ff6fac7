//! The names of the event's cgroup and container. `bpf/cgroup_names.h` reads them at the hit.

use std::rc::Rc;

use mlua::{IntoLuaMulti, Lua, MultiValue};
use tracelua_probes::abi::{
    CAPTURED_CGROUP_PATH, CAPTURED_CONTAINER, CaptureKind, NO_CONTAINER, RuntimeCall,
};
use tracelua_probes::cgroup;
use tracelua_probes::code::Operand;

use super::Builtin;
use crate::captured;
use crate::compile::{Codegen, Compiled, Value};
use crate::doc::Topic;
use crate::host::Host;

pub(crate) const BUILTINS: &[Builtin<Host>] = &[
    Builtin {
        doc: Topic::Context.doc(
            "cgroup_path",
            "fun(): string",
            "The path of the thread's cgroup v2, such as `/system.slice/nginx.service`. It starts \
             at the machine's root cgroup, whatever namespace the thread or the tracer is in.",
        ),
        call: Some(|host, lua, _| captured_name(host, lua, "cgroup_path", CAPTURED_CGROUP_PATH)),
        compile: Some(compile_cgroup_path),
    },
    Builtin {
        doc: Topic::Context.doc(
            "container",
            "fun(): string?",
            "The id of the thread's container, of 64 hexadecimal digits, or `nil` outside any. It \
             comes from the cgroup's path, as Docker, containerd, CRI-O and Podman write it.",
        ),
        call: Some(|host, lua, _| captured_name(host, lua, "container", CAPTURED_CONTAINER)),
        compile: Some(compile_container),
    },
];

fn captured_name(host: &Host, lua: &Lua, builtin: &str, key: u64) -> mlua::Result<MultiValue> {
    let event = captured::event(host, builtin)?;
    let Some(capture) = event.find(CaptureKind::Value, key, 0) else {
        let why = format!("{builtin}: the name was not captured; call it directly from the action");
        return Err(captured::missing(host, lua, why));
    };
    let name = Some(capture.bytes).filter(|it| !it.is_empty());
    let name = name.map(|it| lua.create_string(it)).transpose()?;
    name.into_lua_multi(lua)
}

fn compile_cgroup_path(host: &Rc<Host>, cg: &mut Codegen, _: &[Value]) -> Compiled<Vec<Value>> {
    warn_without_v2(host);
    cg.explain_capture("the cgroup's path");
    let path = cg.call(RuntimeCall::CgroupPath);
    Ok(vec![cg.text(path)])
}

fn compile_container(host: &Rc<Host>, cg: &mut Codegen, _: &[Value]) -> Compiled<Vec<Value>> {
    warn_without_v2(host);
    cg.explain_capture("the container's id");
    let id = cg.call(RuntimeCall::Container);
    let (text, cases) = (cg.text(id), [vec![NO_CONTAINER], Vec::new()]);
    let id_or_nil = cg.select(Operand::Slot(id), &cases, &mut |_, case| {
        Ok(if case == 0 { Value::NIL } else { text.clone() })
    })?;
    Ok(vec![id_or_nil])
}

fn warn_without_v2(host: &Host) {
    if cgroup::is_v2_unused() {
        (host.notices).warn(
            "this machine does not use cgroup v2, so cgroup_path() is always / and container() is nil",
        );
    }
}
