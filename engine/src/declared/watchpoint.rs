//! The Lua function that declares a probe on memory.

use std::rc::Rc;

use mlua::{Lua, MultiValue, Value};
use tracelua_probes::{Scope, mappings};

use super::options::{self, Fields, shown};
use super::sites::Sites;
use super::{Declaration, Probing, Trigger, declare};
use crate::error::{Error, Result};
use crate::hook::Resolved;
use crate::host::TargetState;
use crate::resolve::watched::{self, Request};
use crate::view;

const NAME: &str = "watchpoint";
const OPTIONS: &[&str] = &["where", "pid", "size", "on", "optional"];
const LONGEST_PLACE: usize = 1024;

pub(super) fn watchpoint(
    probing: &Rc<Probing>,
    lua: &Lua,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let (place, options, action) = options::split(NAME, arguments)?;
    let options = Fields::new(lua, NAME, options, OPTIONS)?;
    let address = view::address_of(&place).or(place.as_integer());
    let scope = scope(probing, &options, address.is_some())?;
    let request = request(probing, &options, scope)?;
    let (label, outcome) = match (address, place.as_string()) {
        (Some(address), _) => (
            format!("{address:#x}"),
            watched::address(address as u64, view::globals::shown_by(&place), request),
        ),
        (_, Some(text)) if text.as_bytes().len() <= LONGEST_PLACE => {
            let find = |name: &str| probing.resolvers.user.variable(name, request.pid, None);
            let binaries = probing.host.binaries.clone();
            (
                shown(&place),
                watched::variable(&text.to_string_lossy(), request, binaries, find),
            )
        }
        _ => return Err(not_a_place(&place).into()),
    };
    let declaration = Declaration {
        label: format!("{NAME}({label})"),
        trigger: Trigger::Sites,
        is_return: false,
        is_optional: options.is_optional()?,
        scope,
        placement: options.placement()?,
        search: None,
    };
    let found = outcome.or_else(|error| {
        let mut unmatched = Resolved::default();
        unmatched
            .pass_over(error, declaration.is_optional)
            .map(|()| unmatched)
    })?;
    let mut values = found
        .hooks
        .iter()
        .flat_map(|it| it.function.parameters.first());
    if action.info().num_params > 0 && values.any(|it| it.location.is_missing()) {
        probing.host.notices.warn(format!(
            "{}: a parameter cannot be a float, so the value is nil; read it with var, \
             or give size= for its bits",
            declaration.label
        ));
    }
    let mut sites = Sites::default();
    sites.open_ended = !found.binaries.is_empty();
    declare::add(probing, lua, declaration, sites, vec![found], action)
}

fn not_a_place(place: &Value) -> Error {
    Error::probe(match place.is_string() {
        true => format!("{NAME}: the name is too long"),
        false => format!(
            "{NAME}: a place is a variable's name or an address, not {}",
            shown(place)
        ),
    })
}

/// An address means something in one process only: the event's, or else the target's first.
fn scope(probing: &Probing, options: &Fields, is_address: bool) -> Result<Scope> {
    let host = &probing.host;
    let of_event = host.event().map(|it| it.header.pid).filter(|&pid| pid != 0);
    Ok(match (options.scope(host.target.as_ref())?, of_event) {
        (scope @ Scope::Process(_), _) => scope,
        (_, Some(pid)) if is_address => Scope::Process(pid),
        (Scope::Family(pid), _) if is_address => Scope::Process(pid),
        (Scope::Cgroup, _) if is_address => Scope::Process(host.target_pid().ok_or_else(|| {
            Error::probe(format!(
                "{NAME}: an address needs a process, and the cgroup had none; give pid="
            ))
        })?),
        (scope, _) => scope,
    })
}

fn request(probing: &Probing, options: &Fields, scope: Scope) -> Result<Request> {
    let fail = |why: &str| Err(Error::probe(format!("{NAME}: {why}")));
    if !cfg!(target_arch = "x86_64") {
        return fail("it needs x86-64; this machine's debug registers fire before the access");
    }
    let pid = match scope {
        Scope::Family(pid) | Scope::Process(pid) => Some(pid),
        Scope::Cgroup => None,
        Scope::System => return fail("it needs a process; use -c, -p or pid="),
    };
    let includes_reads = match options.text("on")?.as_deref() {
        None | Some("write") => false,
        Some("access") => true,
        Some(other) => return fail(&format!(r#"on must be "write" or "access", not {other:?}"#)),
    };
    let host = &probing.host;
    let state = (host.target_pid() == pid).then(|| host.target_state.get());
    if let Some(pid) = pid
        && (state == Some(TargetState::Ended) || !mappings::exists(pid))
    {
        return fail(&format!("process {pid} has ended"));
    }
    Ok(Request {
        size: options.natural("size")?,
        includes_reads,
        pid,
        has_family: matches!(scope, Scope::Family(_)),
        is_held: state == Some(TargetState::Held),
    })
}
