//! The families of builtins, and the state that each is given.

use std::rc::Rc;

use mlua::Lua;
use tracelua_compiler::doc::Doc;
use tracelua_compiler::{Builtin, Compiler, Registry, Services};

use crate::builtins::{self, printing::PrintState, stacks::StackState, target::Membership};
use crate::captured::CapturedMemory;
use crate::declared::{self, Probing};
use crate::host::Host;
use crate::lua::{self, Watchdog};
use crate::manual::{self, Help};
use crate::stack::Stacks;
use crate::store::{self, Store};
use crate::view::{self, Views};

/// Every name that scripts get, in the order of the reference.
const FAMILIES: &[&dyn AnyFamily] = &[
    &Family(declared::BUILTINS, |it| &it.probing),
    &Family(builtins::context::BUILTINS, |it| &it.host),
    &Family(builtins::cgroups::BUILTINS, |it| &it.host),
    &Family(builtins::target::BUILTINS, |it| &it.membership),
    &Family(builtins::memory::BUILTINS, |it| &it.memory),
    &Family(view::BUILTINS, |it| &it.views),
    &Family(view::globals::BUILTINS, |it| &it.views),
    &Family(builtins::stacks::BUILTINS, |it| &it.for_stacks),
    &Family(builtins::threads::BUILTINS, |it| &it.for_stacks),
    &Family(store::BUILTINS, |it| &it.store),
    &Family(store::results::BUILTINS, |it| &it.store),
    &Family(builtins::printing::BUILTINS, |it| &it.for_printing),
    &Family(manual::BUILTINS, |it| &it.help),
];

/// The parts of one tracer that builtins work on.
pub(super) struct States {
    pub probing: Rc<Probing>,
    pub stacks: Rc<Stacks>,
    pub store: Rc<Store>,
    pub memory: Rc<CapturedMemory>,
    views: Rc<Views>,
    membership: Rc<Membership>,
    for_stacks: Rc<StackState>,
    for_printing: Rc<PrintState>,
    host: Rc<Host>,
    help: Rc<Help>,
}

/// Builtins, and the state that they are given.
struct Family<S: 'static>(&'static [Builtin<S>], fn(&States) -> &Rc<S>);

/// A [`Family`], whatever the type of its state.
trait AnyFamily {
    fn docs(&self) -> Vec<Doc>;
    fn register(&self, lua: &Lua, registry: &Registry, states: &States) -> mlua::Result<()>;
}

impl<S> AnyFamily for Family<S> {
    fn docs(&self) -> Vec<Doc> {
        self.0.iter().map(|builtin| builtin.doc).collect()
    }

    fn register(&self, lua: &Lua, registry: &Registry, states: &States) -> mlua::Result<()> {
        registry.register(lua, self.1(states), self.0)
    }
}

/// The documentation of every name.
pub(super) fn entries() -> Vec<Doc> {
    FAMILIES.iter().flat_map(|family| family.docs()).collect()
}

/// The reference of every Lua name, in Markdown.
pub fn reference() -> String {
    manual::reference(&entries())
}

/// Definitions of every Lua name, for the Lua language server.
pub fn annotations() -> String {
    manual::annotations(&entries())
}

/// Makes the states, and gives a new Lua state its builtins and its watchdog.
pub(super) fn install(lua: &Lua, host: &Rc<Host>, watchdog: &Rc<Watchdog>) -> mlua::Result<States> {
    let registry = Rc::new(Registry::default());
    let stacks = Stacks::new(
        host.binaries.clone(),
        host.notices.clone(),
        host.runtime.clone(),
        host.target_pid(),
    );
    if host.explaining {
        stacks.stop();
    }
    let stacks = Rc::new(stacks);
    let store = store::install(lua, host, watchdog, &stacks, &registry)?;
    let memory = Rc::new(CapturedMemory::new(lua, host));
    let compiler = Compiler {
        registry: registry.clone(),
        services: Rc::new(CompilerServices {
            store: store.clone(),
            watchdog: watchdog.clone(),
        }),
    };
    let states = States {
        probing: Rc::new(Probing::new(host, compiler, &stacks, &store)),
        help: Rc::new(Help {
            entries: entries(),
            host: host.clone(),
            registry: registry.clone(),
        }),
        views: Views::install(lua, &memory, &registry)?,
        membership: Rc::new(Membership::new(host)),
        for_stacks: Rc::new(StackState {
            host: host.clone(),
            stacks: stacks.clone(),
        }),
        for_printing: Rc::new(PrintState {
            host: host.clone(),
            store: store.clone(),
            watchdog: watchdog.clone(),
        }),
        host: host.clone(),
        memory,
        stacks,
        store,
    };
    for family in FAMILIES {
        family.register(lua, &registry, &states)?;
    }
    lua::adapt_libraries(lua, host, watchdog, &registry)?;
    watchdog.install(lua, &registry)?;
    Ok(states)
}

struct CompilerServices {
    store: Rc<Store>,
    watchdog: Rc<Watchdog>,
}

impl Services for CompilerServices {
    fn intern(&self, bytes: &[u8]) -> u64 {
        self.store.string_id(bytes)
    }

    fn run_bounded(&self, call: &mut dyn FnMut()) {
        self.watchdog.bounded(call);
    }
}
