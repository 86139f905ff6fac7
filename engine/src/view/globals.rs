//! Global and static variables, by name.

mod locate;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use mlua::{FromLuaMulti, IntoLuaMulti, Lua, MultiValue};
use rustc_hash::FxHashMap;

use super::access::{self, Base, Extent, Outcome, Side};
use super::generate::{by_function, fingerprint};
use super::layout::Layout;
use super::replay::Replay;
use super::{Views, argument, names};
use crate::compile::{Builtin, Codegen, Compiled, Stop, Value};
use crate::doc::Topic;
use crate::host::Host;
use crate::resolve::variable::{Image, Variable};
use crate::resolve::{kernel, user};
use crate::types::{Function, Type};
use crate::{Error, Result};
use locate::{Locator, locate};

/// Scripts can make any number of names, so the cache starts again at this size.
const MOST_NAMES: usize = 4096;
const LONGEST_NAME: usize = 4096;

/// By the name and the probed file.
type Found = FxHashMap<(String, Option<String>), Result<Rc<Variable>>>;

/// The variables that scripts have named.
#[derive(Default)]
pub(super) struct Globals {
    found: RefCell<Found>,
    /// How often a name may have changed its meaning.
    version: Cell<u64>,
    /// By the binary's id. The file is held, which keeps its inode where it is.
    inodes: RefCell<FxHashMap<u32, (Image, u64)>>,
}

/// Which builtin is asking.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wanted {
    Value,
    UserAddress,
    KernelAddress,
}

pub(crate) const BUILTINS: &[Builtin<Views>] = &[
    Builtin {
        doc: Topic::Memory.doc(
            "var",
            "fun(name: string, type?: string): any",
            "A global or static variable, as `args()` gives a field: `var(\"settings\").level`, \
             `var(\"libc:environ\", \"char **\")`, `var(\"vmlinux:jiffies\")`. Without debug info it \
             needs the type. An action gets it as it was at the event, and `nil` in a process that \
             lacks its file. Other code reads the target, or the kernel, now.",
        ),
        call: Some(|views, lua, arguments| call(views, lua, Wanted::Value, arguments)),
        compile: Some(|views, cg, arguments| compile(views, cg, Wanted::Value, arguments)),
    },
    Builtin {
        doc: Topic::Memory.doc(
            "uaddr",
            "fun(name: string): integer?",
            "The address of a variable or a function in the event's process, or outside an action \
             in the target. Names are as for `var`.",
        ),
        call: Some(|views, lua, arguments| call(views, lua, Wanted::UserAddress, arguments)),
        compile: Some(|views, cg, arguments| compile(views, cg, Wanted::UserAddress, arguments)),
    },
    Builtin {
        doc: Topic::Memory.doc(
            "kaddr",
            "fun(name: string): integer",
            "The address of a variable or a function in the kernel: `\"jiffies\"`, or \
             `\"MODULE:NAME\"`. For a per-CPU variable, that of the event's CPU.",
        ),
        call: Some(|views, lua, arguments| call(views, lua, Wanted::KernelAddress, arguments)),
        compile: Some(|views, cg, arguments| compile(views, cg, Wanted::KernelAddress, arguments)),
    },
];

impl Globals {
    /// A name that failed is tried again only outside actions: its file may have come since.
    fn find(
        &self,
        host: &Host,
        name: &str,
        function: Option<&Arc<Function>>,
    ) -> Result<Rc<Variable>> {
        if name.len() > LONGEST_NAME {
            return Err(Error::script("the name of a variable is too long"));
        }
        let in_kernel = name.strip_prefix("vmlinux:");
        let probed = function
            .filter(|_| in_kernel.is_none())
            .and_then(|it| probed_file(it));
        let key = (name.to_owned(), probed.map(str::to_owned));
        let known = self.found.borrow().get(&key).cloned();
        if let Some(known) = known.filter(|it| it.is_ok() || function.is_some()) {
            return known;
        }
        let variable = match in_kernel {
            Some(name) => kernel::variable(name),
            None => user::Resolver::new(host.binaries.clone(), host.target.clone())
                .variable(name, None, probed),
        };
        let (variable, mut found) = (variable.map(Rc::new), self.found.borrow_mut());
        let count = found.len();
        found.retain(|(other, _), it| {
            count < MOST_NAMES && (it.is_ok() || variable.is_err() || other != name)
        });
        self.version
            .update(|it| it + u64::from(found.len() < count));
        found.insert(key, variable.clone());
        variable
    }

    /// What the kernel knows a file by.
    fn inode(&self, host: &Host, image: &Image) -> Result<u64> {
        let (id, mut inodes) = (image.binary.id(), self.inodes.borrow_mut());
        if let Some((_, inode)) = inodes.get(&id) {
            return Ok(*inode);
        }
        if host.explaining {
            return Ok(0);
        }
        let inode = (host.inspector).mapped_inode(&*host.runtime()?, image.binary.file())?;
        inodes.insert(id, (image.clone(), inode));
        Ok(inode)
    }
}

/// The size of what a view shows, and its type unless it is an array.
pub(crate) fn shown_by(value: &mlua::Value) -> Option<(Option<u64>, Option<Type>)> {
    let view = super::lua_view(value)?;
    let ty = (view.extent == Extent::Pointer).then(|| view.element.ty.clone());
    Some((view.size(), ty))
}

/// The file of a probe in user space, as its spec has it.
fn probed_file(function: &Function) -> Option<&str> {
    let mut parts = function.spec.split(':');
    let is_in_a_file = matches!(parts.next()?, "uprobe" | "uretprobe" | "usdt");
    parts.next().filter(|_| is_in_a_file)
}

/// A variable, and its layout if its value is wanted.
type Typed = (Rc<Variable>, Option<Rc<Layout>>);

fn resolve(
    views: &Views,
    function: Option<&Arc<Function>>,
    wanted: Wanted,
    (name, ty): (&str, Option<&str>),
) -> Result<Typed> {
    let find = |name: &str| views.globals.find(&views.memory.host, name, function);
    let variable = match (wanted, name.strip_prefix("vmlinux:")) {
        (Wanted::KernelAddress, None) => find(&format!("vmlinux:{name}"))?,
        (Wanted::UserAddress, Some(_)) => {
            return Err(Error::script(format!("{name} is the kernel's; use kaddr")));
        }
        _ => find(name)?,
    };
    if wanted != Wanted::Value {
        return Ok((variable, None));
    }
    if variable.is_function {
        return Err(Error::script(format!(
            "{name} is a function, not a variable; uaddr and kaddr give addresses"
        )));
    }
    let layout = match (ty, &variable.ty) {
        (Some(text), _) => {
            names::layout_near(views, function, (name, variable.scope.as_ref()), text)?
        }
        (None, Some(ty)) => views.layouts.of(ty),
        (None, None) => {
            let (size, example) = match variable.size {
                Some(size) => (format!(" ({size} bytes)"), example_type(size)),
                None => (String::new(), "long".into()),
            };
            return Err(Error::script(format!(
                "no debug info has the type of {name}{size}; give it, as in var({name:?}, \"{example}\")"
            )));
        }
    };
    match (layout.size(), variable.size) {
        (Some(needed), Some(size)) if needed > size => Err(Error::script(format!(
            "'{}' takes {needed} bytes, but {name} has only {size}",
            layout.ty.name()
        ))),
        _ => Ok((variable, Some(layout))),
    }
}

fn example_type(size: u64) -> String {
    match size {
        1 => "char".into(),
        2 => "short".into(),
        4 => "int".into(),
        8 => "long".into(),
        _ => format!("char[{size}]"),
    }
}

fn value<S: Locator>(side: &mut S, views: &Views, (variable, layout): &Typed) -> Outcome<S> {
    locate(
        side,
        views,
        &variable.home,
        &mut |side, address| match layout {
            Some(layout) => access::load(side, layout, &Base::Memory(address), 0, None),
            None => Ok(S::integer(address)),
        },
    )
}

fn call(
    views: &Views,
    lua: &Lua,
    wanted: Wanted,
    arguments: MultiValue,
) -> mlua::Result<MultiValue> {
    let (name, ty) = <(mlua::Value, mlua::Value)>::from_lua_multi(arguments, lua)?;
    let text = |value: &mlua::Value, position| {
        let caller = ["var", "uaddr", "kaddr"][wanted as usize];
        let text = value.as_string().map(|it| it.to_string_lossy());
        text.ok_or_else(|| super::bad_argument(caller, position, "string", value))
    };
    let name = text(&name, 1)?;
    let ty = (wanted == Wanted::Value && !ty.is_nil()).then(|| text(&ty, 2));
    let ty = ty.transpose()?;
    let typed = resolve(
        views,
        views.probed().as_ref(),
        wanted,
        (&name, ty.as_deref()),
    )?;
    value(&mut Replay::new(views, lua), views, &typed)?.into_lua_multi(lua)
}

fn compile(
    views: &Views,
    cg: &mut Codegen,
    wanted: Wanted,
    arguments: &[Value],
) -> Compiled<Vec<Value>> {
    names::assume_declarations(cg);
    let assumed = views.globals.version.get();
    cg.assume(move |lua| {
        let views = lua
            .app_data_ref::<Weak<Views>>()
            .and_then(|it| it.upgrade());
        views.is_none_or(|it| it.globals.version.get() == assumed)
    });
    let text = |cg: &mut Codegen, value: &Value| {
        let varies = || Stop::needs_lua("the name or the type of a variable is not a constant");
        cg.check_capture(value.as_str().map(|it| it.to_string()).ok_or_else(varies))
    };
    let result = cg.each(&argument(arguments, 0), &mut |cg, name| {
        cg.each(&argument(arguments, 1), &mut |cg, ty| {
            let name = text(cg, name)?;
            let ty = (wanted == Wanted::Value && !ty.is_nil()).then(|| text(cg, ty));
            let ty = ty.transpose()?;
            let find =
                |it: &Arc<Function>| resolve(views, Some(it), wanted, (&name, ty.as_deref()));
            let key = |it: &Arc<Function>| {
                let (variable, layout) = find(it).ok()?;
                Some((Rc::as_ptr(&variable), layout.map(|it| fingerprint(&it))))
            };
            by_function(cg, key, |cg, function| {
                let typed = find(function).map_err(|error| cg.fail(error.to_string()))?;
                value(cg, views, &typed)
            })
        })
    });
    Ok(vec![result?])
}
