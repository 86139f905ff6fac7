//! The Lua functions that declare probes.

use std::rc::Rc;
use std::time::Duration;

use mlua::{Function, IntoLuaMulti, Lua, MultiValue, Value};
use tracelua_probes::{Rate, Scope};

use super::options::{self, Fields, shown};
use super::sites::Sites;
use super::userdata::LuaProbe;
use super::{Declaration, GuestFeed, Probing, Search, Trigger};
use crate::compile::Placement;
use crate::error::{Error, Result};
use crate::guest::Guest;
use crate::hook::Resolved;
use crate::lua::{Charge, CopyMeter};
use crate::output;
use crate::resolve::{kernel, user};
use crate::types::signature::GivenPrototype;

const USER_OPTIONS: &[&str] = &[
    "where",
    "pid",
    "all",
    "types",
    "inlined",
    "trampoline",
    "optional",
];
const KPROBE_OPTIONS: &[&str] = &["where", "pid", "all", "types", "optional"];
const COMMON_OPTIONS: &[&str] = &["where", "pid", "all", "optional"];
const SPECS_IN_A_LABEL: usize = 3;
/// About what a probe takes, without its sites.
const PROBE_SIZE: usize = 512;
/// In seconds: from a microsecond to about three years.
const INTERVALS: std::ops::RangeInclusive<f64> = 1e-6..=1e8;

type Declared = mlua::Result<MultiValue>;

/// The arguments of `kind(spec, [options,] action)`.
struct Call<'a> {
    probing: &'a Rc<Probing>,
    lua: &'a Lua,
    name: &'static str,
    specs: Vec<Value>,
    options: Fields<'a>,
    action: Function,
    /// For the specs, which a probe keeps.
    charge: Charge,
}

impl<'a> Call<'a> {
    fn read(
        probing: &'a Rc<Probing>,
        lua: &'a Lua,
        name: &'static str,
        known: &[&str],
        arguments: MultiValue,
    ) -> Result<Self> {
        let store = &probing.store;
        let mut meter = CopyMeter::new(&store.watchdog, lua);
        for argument in &arguments {
            meter.count_contents(argument, 2)?;
        }
        let (spec, options, action) = options::split(name, arguments)?;
        let options = Fields::new(lua, name, options, known)?;
        Ok(Self {
            probing,
            lua,
            name,
            specs: options::items(name, spec)?,
            options,
            action,
            charge: Charge::new(&store.watchdog, meter.bytes())?,
        })
    }

    fn text(&self, spec: &Value) -> Result<String> {
        let text = spec.as_string().map(|text| text.to_string_lossy());
        text.ok_or_else(|| {
            Error::probe(format!(
                "{}: a spec is a string, not {}",
                self.name,
                shown(spec)
            ))
        })
    }

    fn prototype(&self) -> Result<Option<GivenPrototype>> {
        let declared = self.probing.host.declarations.borrow().scope();
        Ok((self.options.text("types")?).map(|text| GivenPrototype { text, declared }))
    }

    fn declaration(&self) -> Result<Declaration> {
        let describe = |spec| {
            self.probing
                .store
                .copy_value(self.lua, spec)
                .map(|it| one_line(&output::describe(&it)))
        };
        let first = self.specs.iter().take(SPECS_IN_A_LABEL).map(describe);
        let mut specs = first.collect::<mlua::Result<Vec<_>>>()?;
        if self.specs.len() > SPECS_IN_A_LABEL {
            specs.push("...".into());
        }
        Ok(Declaration {
            label: format!("{}({})", self.name, specs.join(", ")),
            trigger: Trigger::Sites,
            is_return: self.name.ends_with("retprobe"),
            is_optional: self.options.is_optional()?,
            scope: self.options.scope(self.probing.host.target.as_ref())?,
            placement: self.options.placement()?,
            search: None,
        })
    }

    fn resolve_each(self, resolve: impl Fn(&Self, &Value) -> Result<Resolved>) -> Declared {
        let declaration = self.declaration()?;
        let (mut found, mut unmatched) = (Vec::new(), Resolved::default());
        for spec in &self.specs {
            self.probing.store.watchdog.poll(self.lua)?;
            match resolve(&self, spec) {
                Ok(resolved) => found.push(resolved),
                Err(error) => unmatched.pass_over(error, declaration.is_optional)?,
            }
        }
        found.push(unmatched);
        self.charge.keep_for_good();
        add(
            self.probing,
            self.lua,
            declaration,
            Sites::default(),
            found,
            self.action,
        )
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(super) fn add(
    probing: &Rc<Probing>,
    lua: &Lua,
    declaration: Declaration,
    mut sites: Sites,
    found: Vec<Resolved>,
    action: Function,
) -> Declared {
    let charge = Charge::new(
        &probing.store.watchdog,
        PROBE_SIZE + declaration.label.len(),
    )?;
    for warning in found
        .into_iter()
        .flat_map(|resolved| sites.extend(resolved))
    {
        probing.host.notices.warn(warning);
    }
    let probe = probing.declare(lua, None, declaration, sites, action)?;
    charge.keep_for_good();
    LuaProbe::new(probing, probe).into_lua_multi(lua)
}

fn user_probe(
    probing: &Rc<Probing>,
    lua: &Lua,
    kind: user::Kind,
    arguments: MultiValue,
) -> Declared {
    let name = kind.name();
    let call = Call::read(probing, lua, name, USER_OPTIONS, arguments)?;
    let mut declaration = call.declaration()?;
    let specs = call
        .specs
        .iter()
        .map(|spec| user_spec(&call, spec))
        .collect::<Result<Vec<_>>>()?;
    let options = user::Options {
        types: call.prototype()?,
        trampoline: call.options.flag("trampoline")?.unwrap_or(false),
        inlined: call.options.flag("inlined")?.unwrap_or(true),
        pid: call.options.natural("pid")?,
        optional: declaration.is_optional,
    };
    if options.trampoline && probing.host.sandboxed {
        let why =
            "this host does not let scripts ask for the trampoline, which can crash the target";
        return Err(Error::probe(format!("{name}: {why}")).into());
    }
    let (found, spec_files) = probing.resolvers.find_user(kind, &specs, &options)?;
    let sites = Sites::following(spec_files, declaration.scope);
    declaration.search = Some(Search {
        kind,
        specs,
        options,
    });
    call.charge.keep_for_good();
    add(probing, lua, declaration, sites, vec![found], call.action)
}

fn user_spec(call: &Call, spec: &Value) -> Result<user::Spec> {
    let Value::Table(table) = spec else {
        return user::Spec::parse(&call.text(spec)?);
    };
    let is_a_line = table.contains_key("source")? || table.contains_key("line")?;
    let keys = if is_a_line {
        ["file", "source", "line"]
    } else {
        ["file", "symbol", "offset"]
    };
    let fields = Fields::new(call.lua, call.name, Some(table.clone()), &keys)?;
    let file = fields.text("file")?;
    if is_a_line {
        let source = fields.required("source", fields.text("source")?)?;
        Ok(user::Spec::line(
            file,
            source,
            fields.required("line", fields.natural("line")?)?,
        ))
    } else {
        let symbol = fields.required("symbol", fields.text("symbol")?)?;
        Ok(user::Spec::symbol(
            file,
            symbol,
            fields.natural("offset")?.unwrap_or(0),
        ))
    }
}

pub(super) fn uprobe(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    user_probe(probing, lua, user::Kind::Uprobe, arguments)
}

pub(super) fn uretprobe(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    user_probe(probing, lua, user::Kind::Uretprobe, arguments)
}

pub(super) fn usdt(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    user_probe(probing, lua, user::Kind::Usdt, arguments)
}

fn kernel_function(
    probing: &Rc<Probing>,
    lua: &Lua,
    name: &'static str,
    returns: bool,
    arguments: MultiValue,
) -> Declared {
    Call::read(probing, lua, name, KPROBE_OPTIONS, arguments)?.resolve_each(|call, spec| {
        let types = call.prototype()?;
        probing
            .resolvers
            .kernel
            .kprobe(&call.text(spec)?, returns, types.as_ref())
    })
}

pub(super) fn kprobe(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    kernel_function(probing, lua, "kprobe", false, arguments)
}

pub(super) fn kretprobe(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    kernel_function(probing, lua, "kretprobe", true, arguments)
}

pub(super) fn tracepoint(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    Call::read(probing, lua, "tracepoint", COMMON_OPTIONS, arguments)?
        .resolve_each(|call, spec| probing.resolvers.kernel.tracepoint(&call.text(spec)?))
}

pub(super) fn sampler(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    let call = Call::read(probing, lua, "sampler", COMMON_OPTIONS, arguments)?;
    if let [Value::Table(spec)] = &call.specs[..]
        && spec.contains_key("guest")?
    {
        if call.options.placement()? == Placement::Kernel {
            return Err(
                Error::probe("sampler: the action of a guest's sampler runs in Lua").into(),
            );
        }
        let feed = GuestFeed::new(Guest::new(spec, &probing.host)?);
        let guest = spec.get::<String>("guest")?;
        let label = format!("sampler({guest:?})");
        return add(
            probing,
            lua,
            in_lua(label, Trigger::Guest(Rc::new(feed.into()))),
            Sites::named(format!("sampler:{guest}")),
            Vec::new(),
            call.action,
        );
    }
    call.resolve_each(|call, spec| {
        let table = match spec {
            Value::Table(table) => table.clone(),
            hz => lua.create_table_from([("hz", hz)])?,
        };
        let fields = Fields::new(lua, call.name, Some(table), &["event", "hz", "period"])?;
        let rate = match (fields.natural("hz")?, fields.natural("period")?) {
            (Some(hz), None) => Rate::Frequency(hz),
            (None, Some(period)) => Rate::Period(period),
            _ => return Err(Error::probe("sampler: give either hz= or period=")),
        };
        kernel::sampler(fields.text("event")?.as_deref(), rate)
    })
}

pub(super) fn interval(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    let (spec, options, action) = options::split("interval", arguments)?;
    if Fields::new(lua, "interval", options, &["where"])?.placement()? == Placement::Kernel {
        return Err(Error::probe("interval: its action always runs in Lua").into());
    }
    let seconds = spec
        .as_number()
        .or(spec.as_integer().map(|whole| whole as f64));
    let seconds = seconds
        .filter(|seconds| INTERVALS.contains(seconds))
        .ok_or_else(|| {
            Error::probe(format!(
                "interval: seconds must be from 0.000001 to 100000000, not {}",
                shown(&spec)
            ))
        })?;
    let trigger = Trigger::Interval(Duration::from_secs_f64(seconds));
    add(
        probing,
        lua,
        in_lua(format!("interval({seconds})"), trigger),
        Sites::named(format!("interval:{seconds}")),
        Vec::new(),
        action,
    )
}

fn milestone(
    probing: &Rc<Probing>,
    lua: &Lua,
    name: &str,
    trigger: Trigger,
    arguments: MultiValue,
) -> Declared {
    match arguments.into_vec().as_slice() {
        [Value::Function(action)] => add(
            probing,
            lua,
            in_lua(name.into(), trigger),
            Sites::named(name.into()),
            Vec::new(),
            action.clone(),
        ),
        _ => Err(Error::probe(format!("usage: {name}(function() ... end)")).into()),
    }
}

pub(super) fn on_start(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    milestone(probing, lua, "on_start", Trigger::Start, arguments)
}

pub(super) fn on_end(probing: &Rc<Probing>, lua: &Lua, arguments: MultiValue) -> Declared {
    milestone(probing, lua, "on_end", Trigger::End, arguments)
}

fn in_lua(label: String, trigger: Trigger) -> Declaration {
    let (scope, placement) = (Scope::System, Placement::Lua);
    Declaration {
        label,
        trigger,
        is_return: false,
        is_optional: false,
        scope,
        placement,
        search: None,
    }
}

pub(super) fn probes(probing: &Rc<Probing>, lua: &Lua, _: MultiValue) -> Declared {
    probing
        .probes
        .live()
        .into_iter()
        .map(|probe| LuaProbe::new(probing, probe))
        .collect::<Vec<_>>()
        .into_lua_multi(lua)
}

pub(super) fn target(probing: &Rc<Probing>, lua: &Lua, _: MultiValue) -> Declared {
    let target = probing.host.target.as_ref();
    target.map(|it| it.pid).into_lua_multi(lua)
}
