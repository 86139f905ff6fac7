//! What `locals()` and `args().results` give, in Lua and in the kernel.

use std::rc::Rc;
use std::sync::Arc;

use mlua::{IntoLua, IntoLuaMulti, Lua, MetaMethod, UserData, UserDataMethods};
use tracelua_probes::abi::READ_ARRAY;
use tracelua_probes::code::Operand;

use super::access::{Base, Side};
use super::arguments::{self, Key};
use super::generate::{by_function, fingerprint, with_key};
use super::layout::{Class, Layouts};
use super::located::{self, Group};
use super::preview::{self, Allowance, MOST_BYTES, Previewer};
use super::replay::{Replay, iterator, with_lua_key};
use super::{Views, show};
use crate::captured;
use crate::compile::{Builtin, Codegen, Compiled, Object, Stop, Value};
use crate::doc::Topic;
use crate::event::Event;
use crate::types::{Function, Local};

pub(super) const BUILTIN: Builtin<Views> = Builtin {
    doc: Topic::Memory.doc(
        "locals",
        "fun(): table<string, any>",
        "The variables that are in scope at a uprobe on a function, a line or an offset, as `args()` \
         gives parameters: `locals().total`. One that has no location there is `nil`. It needs \
         debug info.",
    ),
    call: Some(|views, lua, _| {
        let event = captured::event(&views.memory.host, "locals")?;
        let known = Group::Locals.of(&event.function, event.is_return);
        known.map_err(mlua::Error::runtime)?;
        InLua(views.clone(), event, Group::Locals).into_lua_multi(lua)
    }),
    compile: Some(|views, cg, _| {
        let is_return = cg.is_return();
        let fault = |function: &Arc<Function>| Group::Locals.of(function, is_return).err();
        let locals = by_function(cg, fault, |cg, function| match fault(function) {
            Some(message) => Err(cg.fail(message)),
            None => Ok(Value::object(InKernel(views.layouts.clone(), Group::Locals))),
        });
        Ok(vec![locals?])
    }),
};

pub(super) struct InLua(pub Rc<Views>, pub Rc<Event>, pub Group);

pub(super) struct InKernel(pub Rc<Layouts>, pub Group);

impl InLua {
    pub fn all(&self) -> &[Local] {
        let Self(_, event, group) = self;
        (group.of(&event.function, event.is_return)).unwrap_or_default()
    }

    pub fn get(&self, lua: &Lua, key: Key) -> mlua::Result<mlua::Value> {
        let Self(views, event, group) = self;
        let (side, at) = (
            &mut Replay::at(views, lua, event),
            (&*event.function, event.is_return),
        );
        located::value(side, &views.layouts, at, *group, key)
    }
}

impl UserData for InLua {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::Index, |lua, this, key: mlua::Value| {
            with_lua_key(this.2.name(), &key, |key| this.get(lua, key))
        });
        methods.add_meta_method(MetaMethod::Len, |_, this, ()| Ok(this.all().len()));
        methods.add_meta_method(MetaMethod::ToString, |lua, this, ()| {
            show::located(lua, this)
        });
        methods.add_meta_method(MetaMethod::Pairs, |lua, Self(views, event, group), ()| {
            let this = Self(views.clone(), event.clone(), *group);
            iterator(lua, move |lua, index| {
                let position = index as i64 + 1;
                let key = match (this.all().get(index), this.2) {
                    (None, _) => mlua::Value::Nil,
                    (Some(local), Group::Locals) => local.name.as_str().into_lua(lua)?,
                    (Some(_), Group::Results) => mlua::Value::Integer(position),
                };
                Ok((key, this.get(lua, Key::Position(position))?))
            })
        });
    }
}

impl InKernel {
    /// Equal for values that generate the same code.
    fn form(&self, function: &Arc<Function>, local: &Local) -> String {
        let own = located::position(function, self.1, local).map(|_| Arc::as_ptr(function));
        let layout = fingerprint(&self.0.of(&local.ty));
        format!("{own:?}{:?}{layout:?}", local.place)
    }

    pub fn forms(&self, function: &Arc<Function>, is_return: bool) -> Vec<String> {
        let all = self.1.of(function, is_return).unwrap_or_default();
        all.iter().map(|it| self.form(function, it)).collect()
    }

    /// Captures every value, and what is printed of it.
    pub fn capture(&self, previewer: &mut Previewer, function: &Function) -> Compiled<()> {
        let is_return = previewer.codegen().is_return();
        for local in self.1.of(function, is_return).unwrap_or_default() {
            if let Some(position) = located::position(function, self.1, local) {
                arguments::preview(previewer, &self.0, function, position)?;
                continue;
            }
            let (cg, layout) = (previewer.codegen(), self.0.of(&local.ty));
            let (base, _) = located::base(cg, &local.place)?;
            match (&base, &layout.class, layout.size()) {
                (&Base::Memory(address), &Class::Text(size), _) => {
                    cg.read_string(address, Operand::Const(size.into()), READ_ARRAY);
                }
                (&Base::Memory(address), _, Some(size @ 1..)) => {
                    let size = size.min(MOST_BYTES / 8);
                    cg.read_block(address, Operand::Const(size as i64), 0);
                }
                _ => {}
            }
            previewer.value(&layout, &base)?;
        }
        Ok(())
    }
}

impl Object for InKernel {
    fn describe(&self) -> &'static str {
        self.1.name()
    }

    fn is_typed(&self) -> bool {
        true
    }

    fn index(&self, cg: &mut Codegen, key: &Value) -> Compiled<Value> {
        let is_return = cg.is_return();
        with_key(cg, key, &mut |cg, key| {
            let Some(key) = key else {
                self.escape(cg);
                let name = self.1.name();
                return Err(Stop::NeedsLua(format!(
                    "it indexes {name} with a key that varies"
                )));
            };
            let form = |function: &Arc<Function>| {
                let found = self.1.find(function, is_return, key).ok()?;
                Some(found.map(|local| self.form(function, local)))
            };
            by_function(cg, form, |cg, function| {
                located::value(cg, &self.0, (function, is_return), self.1, key)
            })
        })
    }

    fn length(&self, cg: &mut Codegen) -> Compiled<Value> {
        let is_return = cg.is_return();
        let count = |it: &Arc<Function>| self.1.of(it, is_return).map_or(0, <[_]>::len) as i64;
        by_function(cg, count, |_, it| {
            Ok(Value::integer(Operand::Const(count(it))))
        })
    }

    fn escape(&self, cg: &mut Codegen) {
        let (is_return, allowance) = (cg.is_return(), Allowance::for_a_list_of_values());
        let forms = |function: &Arc<Function>| self.forms(function, is_return);
        let _ = by_function(cg, forms, |cg, function| {
            preview::run(cg, &allowance, |it| self.capture(it, function));
            Ok(Value::NIL)
        });
    }
}
