//! Whether a process belongs to the target.

use std::cell::OnceCell;
use std::rc::Rc;

use mlua::{FromLuaMulti, IntoLuaMulti, Lua, MultiValue};
use tracelua_probes::abi::{
    CAPTURED_MEMBERSHIP, CAPTURED_OWN_MEMBERSHIP, CaptureKind, RuntimeCall,
};
use tracelua_probes::code::Operand;
use tracelua_probes::family::Roll;
use tracelua_probes::{TargetInfo, tasks};

use super::Builtin;
use crate::captured;
use crate::compile::{Codegen, Compiled, Value};
use crate::doc::{Doc, Topic};
use crate::host::Host;

pub(crate) struct Membership {
    host: Rc<Host>,
    roll: OnceCell<Roll>,
}

impl Membership {
    pub fn new(host: &Rc<Host>) -> Self {
        Self {
            host: host.clone(),
            roll: OnceCell::new(),
        }
    }

    /// The kernel keeps no roll before the first probe.
    fn has(&self, target: &TargetInfo, id: u32) -> crate::Result<bool> {
        let runtime = self.host.runtime_if_made().filter(|it| it.has_target());
        if let (None, Some(runtime)) = (self.roll.get(), runtime) {
            let roll = Roll::of(runtime)?;
            self.roll.get_or_init(|| roll);
        }
        Ok(match (self.roll.get(), &target.cgroup) {
            (Some(roll), _) => roll.contains(id),
            (None, Some(cgroup)) => tasks::process_of(id).is_some_and(|pid| cgroup.has(pid)),
            (None, None) => id == target.pid,
        })
    }
}

pub(crate) const BUILTINS: &[Builtin<Membership>] = &[Builtin {
    doc: Doc {
        topic: Topic::Context,
        name: "in_target",
        signature: "fun(id?: integer): boolean",
        text: "Whether a process or thread, by default the event's, belongs to the target. With no \
               target, all do. It is for `{all=true}` probes on events that concern the target but \
               happen in another task, such as its wake-ups. The id is as `pid()` or `tid()` gives it.",
    },
    call: Some(in_target),
    compile: Some(compile_in_target),
}];

fn in_target(
    membership: &Rc<Membership>,
    lua: &Lua,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let host = &membership.host;
    let given = Option::<i64>::from_lua_multi(arguments, lua)?;
    let id = match given {
        Some(id) => id,
        None => captured::event(host, "in_target")?.header.pid.into(),
    };
    let Some(target) = &host.target else {
        return true.into_lua_multi(lua);
    };
    let event = host.event();
    let (key, asked) = match (given, &target.cgroup) {
        (None, Some(_)) => (CAPTURED_OWN_MEMBERSHIP, 0),
        _ => (CAPTURED_MEMBERSHIP, id as u64),
    };
    let captured = (event.as_ref()).and_then(|it| it.find(CaptureKind::Value, key, asked));
    let is_member = match (captured, u32::try_from(id)) {
        (Some(capture), _) => capture.word() != 0,
        (None, Ok(id)) => membership.has(target, id)?,
        (None, Err(_)) => false,
    };
    is_member.into_lua_multi(lua)
}

fn compile_in_target(
    membership: &Rc<Membership>,
    cg: &mut Codegen,
    arguments: &[Value],
) -> Compiled<Vec<Value>> {
    let id = match arguments.first().filter(|id| !id.is_nil()) {
        Some(id) => cg.integer(id)?,
        None if membership.host.cgroup().is_some() => {
            return Ok(vec![Value::Boolean(cg.call(RuntimeCall::AskInCgroup))]);
        }
        None => Operand::Slot(cg.query(RuntimeCall::Pid)),
    };
    if membership.host.target.is_none() {
        return Ok(vec![Value::boolean(true)]);
    }
    let is_member = cg.call(RuntimeCall::AskInTarget(id));
    Ok(vec![Value::Boolean(is_member)])
}
