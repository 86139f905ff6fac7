//! Typed views of arguments and memory: `args`, `cast` and their companions.

mod access;
mod arguments;
mod counted;
mod generate;
mod generate_arguments;
pub(crate) mod globals;
mod interface;
mod kind;
mod layout;
mod locals;
mod located;
mod names;
mod path;
mod preview;
mod replay;
mod sequence;
mod show;
mod task_ids;
mod variant;

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use mlua::{FromLuaMulti, IntoLuaMulti, Lua, MultiValue};
use tracelua_probes::abi::{CaptureKind, RuntimeCall};
use tracelua_probes::code::Operand;

use crate::captured::{self, CapturedMemory};
use crate::compile::{Builtin, Codegen, Compiled, Kinds, Registry, Stop, Value};
use crate::doc::Topic;
use crate::host::Host;
use crate::types::Function;
use access::{Side, View};
use generate::{as_view, by_function, fingerprint};
pub(crate) use kind::ViewKind;
use layout::Layouts;
use names::Names;
use replay::Replay;

/// What one tracer's views share.
pub(crate) struct Views {
    memory: Rc<CapturedMemory>,
    layouts: Rc<Layouts>,
    names: Names,
    /// Whether a view was made outside an action. Its address is fixed, so an action can use it.
    has_fixed_view: Cell<bool>,
    globals: globals::Globals,
}

impl Views {
    /// Makes views known to Lua and to the compiler.
    pub fn install(
        lua: &Lua,
        memory: &Rc<CapturedMemory>,
        registry: &Registry,
    ) -> mlua::Result<Rc<Self>> {
        let views = Rc::new(Self {
            memory: memory.clone(),
            layouts: Rc::default(),
            names: Names::default(),
            has_fixed_view: Cell::new(false),
            globals: globals::Globals::default(),
        });
        replay::register_type(&views, lua)?;
        lua.set_app_data(Rc::downgrade(&views));
        let own = views.clone();
        registry.register_userdata(move |it| {
            generate::recognise(it).filter(|_| own.has_fixed_view.get())
        });
        Ok(views)
    }

    /// The function whose action is running.
    fn probed(&self) -> Option<Arc<Function>> {
        self.memory.host.event().map(|event| event.function.clone())
    }
}

pub(crate) const BUILTINS: &[Builtin<Views>] = &[
    Builtin {
        doc: Topic::Memory.doc(
            "args",
            "fun(): table<string|integer, any>",
            "The arguments by name, or by position from 1, with their types: \
             `args().file.f_inode.i_ino`. In a return probe, `args().result` is the result, and \
             `args().results[i]` each of Go's, from 1. A \
             struct, an array or a pointer to one is a view, whose fields and elements are read \
             at the instant of the event. A null pointer, or unreadable memory, gives `nil`.",
        ),
        call: Some(|views, lua, _| {
            let event = captured::event(&views.memory.host, "args")?;
            replay::Arguments(views.clone(), event).into_lua_multi(lua)
        }),
        compile: Some(|views, _, _| {
            Ok(vec![Value::object(generate_arguments::Arguments(
                views.layouts.clone(),
            ))])
        }),
    },
    locals::BUILTIN,
    show::BUILTIN,
    path::BUILTIN,
    task_ids::BUILTIN,
    Builtin {
        doc: Topic::Memory.doc(
            "cast",
            "fun(type: string, address: integer|userdata|nil): any",
            "A view of an address, or of another view, as a C type such as `\"struct file\"`, \
             `\"int[4]\"` or `\"struct { int x, y; }\"`. It is `nil` if the address is 0 or `nil`. \
             Names are looked up in the script's `declare`s, the probed file, the target's program, then the kernel.",
        ),
        call: Some(cast),
        compile: Some(compile_cast),
    },
    Builtin {
        doc: Topic::Memory.doc(
            "declare",
            "fun(text: string): table<string, integer>",
            "Declares C structs, unions, enums and typedefs as a header writes them, for `cast`, \
             `sizeof`, `offsetof`, `enum` and `types=`. Returns the text's constants by name: those \
             of its enums, and its macros that are integers.",
        ),
        call: Some(names::declare),
        compile: None,
    },
    Builtin {
        doc: Topic::Memory.doc(
            "curtask",
            "fun(): any",
            "A view of the kernel's `struct task_struct` for the event's thread.",
        ),
        call: Some(current_task),
        compile: Some(|views, cg, _| {
            let layout = names::task(views).map_err(|it| cg.fail(it.to_string()))?;
            let task = cg.call(RuntimeCall::Task);
            let base = access::Base::Memory(Operand::Slot(task));
            Ok(vec![access::aggregate(cg, &layout, base)?])
        }),
    },
    Builtin {
        doc: Topic::Memory.doc(
            "addressof",
            "fun(view: any, field?: string): integer?",
            "The address of a view, or of one of its fields. It is 0 for `nil`, as a null \
             pointer's is, and `nil` for a struct that was passed in registers.",
        ),
        call: Some(address),
        compile: Some(compile_address),
    },
    Builtin {
        doc: Topic::Memory.doc(
            "sizeof",
            "fun(type: string|userdata): integer",
            "The size in bytes of a C type, or of what a view shows.",
        ),
        call: Some(size),
        compile: Some(compile_size),
    },
    Builtin {
        doc: Topic::Memory.doc(
            "offsetof",
            "fun(type: string, field: string): integer",
            "The offset in bytes of a field, or of a nested one such as `\"f_path.dentry\"`.",
        ),
        call: Some(|views, lua, arguments| {
            let (text, path) = <(String, String)>::from_lua_multi(arguments, lua)?;
            offset(views, views.probed().as_ref(), &text, &path)?.into_lua_multi(lua)
        }),
        compile: Some(|views, cg, arguments| {
            named(cg, arguments, 0, &mut |cg, text| {
                let path = named(cg, arguments, 1, &mut |cg, path| {
                    constant(cg, |_, it| {
                        offset(views, it, text, path).map(mlua::Value::Integer)
                    })
                });
                Ok(path?.remove(0))
            })
        }),
    },
    Builtin {
        doc: Topic::Memory.doc(
            "enum",
            "fun(name: string): table<string|integer, integer|string>",
            "The constants of an enum, as a table from each name to its value and back. `name` is \
             the enum's, a typedef's, or that of any one of its constants.",
        ),
        call: Some(|views, lua, arguments| {
            let text = String::from_lua_multi(arguments, lua)?;
            names::constants(views, lua, views.probed().as_ref(), &text)?.into_lua_multi(lua)
        }),
        compile: Some(|views, cg, arguments| {
            named(cg, arguments, 0, &mut |cg, text| {
                constant(cg, |lua, it| {
                    names::constants(views, lua, it, text).map(mlua::Value::Table)
                })
            })
        }),
    },
];

/// The address of a view, if the value is one.
pub(crate) fn address_of(value: &mlua::Value) -> Option<i64> {
    lua_view(value)?.address()
}

/// Likewise, for a read there. It fails if the read would be in another process than the view's.
pub(crate) fn address_to_read(host: &Host, value: &mlua::Value) -> mlua::Result<Option<i64>> {
    match (address_of(value), value.as_userdata()) {
        (Some(address), Some(view)) => replay::check_process(host, view).map(|()| Some(address)),
        _ => Ok(None),
    }
}

/// What `str` gives, if the value is a view that is more than the address of a C string.
pub(crate) fn string(
    lua: &Lua,
    value: &mlua::Value,
    most: i64,
) -> Option<mlua::Result<mlua::Value>> {
    lua_view(value).filter(|it| !it.is_just_an_address())?;
    let views = lua.app_data_ref::<Weak<Views>>()?.upgrade()?;
    let view = replay::readable(&views, value.as_userdata()?);
    Some(view.and_then(|view| access::string(&mut Replay::new(&views, lua), &view, most)))
}

/// Likewise in the kernel.
pub(crate) fn compile_string(
    cg: &mut Codegen,
    value: &Value,
    most: impl FnOnce(&mut Codegen) -> Compiled<Operand>,
) -> Option<Compiled<Value>> {
    let view = as_view(value).filter(|it| !it.is_just_an_address())?;
    Some(most(cg).and_then(|most| access::string(cg, &view, most)))
}

fn lua_view(value: &mlua::Value) -> Option<View<i64>> {
    Some(value.as_userdata()?.borrow::<View<i64>>().ok()?.clone())
}

fn bad_argument(name: &str, position: usize, expected: &str, got: &mlua::Value) -> mlua::Error {
    let problem = format!("{expected} expected, got {}", got.type_name());
    mlua::Error::runtime(format!("bad argument #{position} to '{name}' ({problem})"))
}

fn argument(arguments: &[Value], index: usize) -> Value {
    arguments.get(index).cloned().unwrap_or(Value::NIL)
}

/// Generates `case` for each name that an argument can be.
fn named(
    cg: &mut Codegen,
    arguments: &[Value],
    index: usize,
    case: &mut dyn FnMut(&mut Codegen, &str) -> Compiled<Value>,
) -> Compiled<Vec<Value>> {
    names::assume_declarations(cg);
    let value = cg.each(&argument(arguments, index), &mut |cg, name| {
        let varies = || Stop::needs_lua("the name of a type or field is not a constant");
        case(cg, &name.as_str().ok_or_else(varies)?)
    });
    Ok(vec![value?])
}

/// An integer or a table that depends only on which function was hit.
fn constant(
    cg: &mut Codegen,
    value: impl Fn(&Lua, Option<&Arc<Function>>) -> crate::Result<mlua::Value>,
) -> Compiled<Value> {
    let lua = cg.lua().clone();
    let key = |function: &Arc<Function>| {
        let value = value(&lua, Some(function)).ok()?;
        Some((value.as_integer(), value.to_pointer()))
    };
    by_function(cg, key, |cg, function| {
        let value = value(&lua, Some(function));
        value
            .map(Value::Constant)
            .map_err(|it| cg.fail(it.to_string()))
    })
}

fn cast(views: &Rc<Views>, lua: &Lua, arguments: MultiValue) -> mlua::Result<MultiValue> {
    let (text, address) = <(String, mlua::Value)>::from_lua_multi(arguments, lua)?;
    let layout = names::layout(views, views.probed().as_ref(), &text)?;
    let word = address_to_read(&views.memory.host, &address)?.or(replay::as_integer(&address));
    let word = word.or(address.is_nil().then_some(0));
    let word = word.ok_or_else(|| bad_argument("cast", 2, "address", &address))?;
    access::cast(&mut Replay::new(views, lua), &layout, word)?.into_lua_multi(lua)
}

fn compile_cast(views: &Rc<Views>, cg: &mut Codegen, arguments: &[Value]) -> Compiled<Vec<Value>> {
    named(cg, arguments, 0, &mut |cg, text| {
        let find = |function: &Arc<Function>| names::layout(views, Some(function), text);
        let key = |it: &Arc<Function>| find(it).ok().map(|it| fingerprint(&it));
        by_function(cg, key, |cg, function| {
            let layout = find(function).map_err(|it| cg.fail(it.to_string()))?;
            cg.each(&argument(arguments, 1), &mut |cg, address| {
                if address.is_nil() {
                    return Ok(Value::NIL);
                }
                let address = cg.address(address);
                let address = cg.check_capture(address)?;
                access::cast(cg, &layout, address)
            })
        })
    })
}

fn current_task(views: &Rc<Views>, lua: &Lua, _: MultiValue) -> mlua::Result<MultiValue> {
    let (event, layout) = (
        captured::event(&views.memory.host, "curtask")?,
        names::task(views)?,
    );
    let missing = "the current task was not captured at the event; --explain says why";
    let task = event.find(CaptureKind::Value, 0, 0);
    let task = task
        .ok_or_else(|| captured::missing(&views.memory.host, lua, missing))?
        .word();
    access::cast(&mut Replay::new(views, lua), &layout, task as i64)?.into_lua_multi(lua)
}

fn address(views: &Rc<Views>, lua: &Lua, arguments: MultiValue) -> mlua::Result<MultiValue> {
    let (value, field) = <(mlua::Value, Option<String>)>::from_lua_multi(arguments, lua)?;
    match (lua_view(&value), &value, field) {
        (Some(view), _, field) => {
            access::address(&mut Replay::new(views, lua), &view, field.as_deref())?
                .into_lua_multi(lua)
        }
        (None, mlua::Value::Nil, None) => 0.into_lua_multi(lua),
        (None, mlua::Value::Integer(address), None) => address.into_lua_multi(lua),
        _ => Err(bad_argument("addressof", 1, "view", &value)),
    }
}

fn compile_address(_: &Rc<Views>, cg: &mut Codegen, arguments: &[Value]) -> Compiled<Vec<Value>> {
    let is_whole = argument(arguments, 1).is_nil();
    let address = cg.each(
        &argument(arguments, 0),
        &mut |cg, value| match as_view(value) {
            Some(view) if is_whole => access::address(cg, &view, None),
            Some(view) => {
                let address = named(cg, arguments, 1, &mut |cg, it| {
                    access::address(cg, &view, Some(it))
                });
                Ok(address?.remove(0))
            }
            None if is_whole && value.is_nil() => Ok(Value::integer(Operand::Const(0))),
            None if is_whole && cg.kinds(value) == Kinds::INTEGER => Ok(value.clone()),
            None => Err(Stop::needs_lua(
                "it takes the address of what may not be a view",
            )),
        },
    );
    Ok(vec![address?])
}

fn size_of_type(views: &Views, function: Option<&Arc<Function>>, text: &str) -> crate::Result<i64> {
    let size = names::layout(views, function, text)?.known_size();
    Ok(size.map_err(crate::Error::script)? as i64)
}

fn size_of_view<W: Copy>(view: &View<W>) -> Result<i64, String> {
    let unknown = || format!("the size of '{}' is not known", view.type_name());
    Ok(view.size().ok_or_else(unknown)? as i64)
}

fn size(views: &Rc<Views>, lua: &Lua, arguments: MultiValue) -> mlua::Result<MultiValue> {
    let value = arguments.front().cloned().unwrap_or_default();
    let size = match (lua_view(&value), value.as_string()) {
        (Some(view), _) => size_of_view(&view).map_err(mlua::Error::runtime)?,
        (_, Some(text)) => size_of_type(views, views.probed().as_ref(), &text.to_string_lossy())?,
        _ => return Err(bad_argument("sizeof", 1, "type name or view", &value)),
    };
    size.into_lua_multi(lua)
}

fn compile_size(views: &Rc<Views>, cg: &mut Codegen, arguments: &[Value]) -> Compiled<Vec<Value>> {
    names::assume_declarations(cg);
    let size = cg.each(&argument(arguments, 0), &mut |cg, value| match (
        as_view(value),
        value.as_str(),
    ) {
        (Some(view), _) => {
            let size = size_of_view(&view).map_err(|message| cg.fail(message))?;
            Ok(Value::integer(Operand::Const(size)))
        }
        (_, Some(text)) => constant(cg, |_, it| {
            size_of_type(views, it, &text).map(mlua::Value::Integer)
        }),
        _ if value.is_nil() => Err(Stop::Raises),
        _ => Err(Stop::needs_lua("the name of a type is not a constant")),
    });
    Ok(vec![size?])
}

fn offset(
    views: &Views,
    function: Option<&Arc<Function>>,
    text: &str,
    path: &str,
) -> crate::Result<i64> {
    let layout = names::layout(views, function, text)?;
    Ok(names::offset(layout, path)? as i64)
}
