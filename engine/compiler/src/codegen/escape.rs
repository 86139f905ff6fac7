//! Keeps track of what opaque values may be.
//!
//! A value escapes when it goes where the compiler cannot follow it. From then on any opaque value
//! may be that value: a write through one may change it, and a call of one may run it.

use std::rc::Rc;

use mlua::Lua;
use rustc_hash::FxHashSet;

use super::assumptions::Variable;
use super::lookup::READS_ENTRIES;
use super::path::{Closure, Exposure, LocalId, Upvalue};
use super::standard;
use super::value::Values;
use super::world::address;
use crate::key::Key;
use crate::{Codegen, Kinds, Registry, Value, inspect};

/// The most tables that are searched for new functions each time that a plan is checked.
const MOST_RECHECKED: usize = 20_000;

impl Codegen {
    pub(crate) fn escape(&mut self, value: &Value) {
        match self.resolve(value) {
            Value::Constant(value) => self.escape_real(value),
            Value::Object(object) => self.guess(|cg| object.escape(cg)),
            Value::Table(id) => self.escape_table(id),
            Value::Closure(closure) => self.escape_closure(&closure),
            choice @ Value::Choice(_) => choice.alternatives().for_each(|it| self.escape(it)),
            _ => {}
        }
    }

    pub(crate) fn escape_all(&mut self, values: &[Value]) {
        values.iter().for_each(|value| self.escape(value));
    }

    /// Has a table's keys and values escape, though not the table.
    pub(crate) fn escape_contents(&mut self, table: &Value) {
        let Value::Constant(mlua::Value::Table(table)) = table else {
            return self.escape(table);
        };
        self.note_use(&Variable::Whole(table.clone()), READS_ENTRIES);
        if self.world.searched_tables.insert(address(table)) {
            for (key, value) in table.pairs::<mlua::Value, mlua::Value>().flatten() {
                self.escape_real(key);
                self.escape_real(value);
            }
        }
    }

    /// Generates code for something that Lua may not do after all.
    pub fn guess(&mut self, code: impl FnOnce(&mut Self)) {
        let was_guessing = std::mem::replace(&mut self.is_guessing, true);
        code(self);
        self.is_guessing = was_guessing;
    }

    /// The value of a variable that actions change.
    pub(crate) fn changing(&mut self, variable: Variable, name: &str) -> Value {
        self.escape_real(variable.read(&self.lua));
        let cause = self.cause(&variable);
        self.world.add_root(variable);
        self.opaque(
            Kinds::ANY,
            &format!("it reads {name}, which an action changes{cause}"),
        )
    }

    fn escape_real(&mut self, value: mlua::Value) {
        self.note_exposure(
            &value,
            "an action hands its table to code that only Lua can follow",
        );
        let (lua, registry) = (self.lua.clone(), self.registry.clone());
        let mut seen = std::mem::take(&mut self.world.escaped);
        let mut found = Reachable::new(&lua, &registry, &mut seen, usize::MAX);
        found.search(value);
        let (functions, objects) = (found.functions, found.userdata);
        self.world.has_grown |= found.has_grown;
        self.world.has_escaped_metamethods |= found.has_metamethods;
        self.world.escaped = seen;
        for function in functions {
            let function = Value::Constant(mlua::Value::Function(function));
            self.world.escaped_functions.push(function);
        }
        for object in objects.iter().filter_map(|it| registry.object(it)) {
            object.escape(self);
            self.world.escaped_objects.push(object);
        }
    }

    fn escape_table(&mut self, id: LocalId) {
        if self
            .path
            .tables
            .get(&id)
            .is_none_or(|table| table.has_escaped)
        {
            return;
        }
        self.note_change(id);
        self.note_identity(id, "hands on");
        let table = self.path.table_mut(id);
        table.has_escaped = true;
        for (key, value) in std::mem::take(&mut table.fields) {
            self.escape_field(Some(&key), &value);
        }
    }

    /// For a value that goes into a table which has escaped, or may have.
    pub(crate) fn escape_field(&mut self, key: Option<&Key>, value: &Value) {
        let is_function = |value: &Value| {
            use mlua::Value::Function;
            matches!(value, Value::Closure(_) | Value::Constant(Function(_)))
        };
        if key.is_some_and(Key::is_metamethod) && value.alternatives().any(is_function) {
            let known = std::mem::replace(&mut self.world.has_escaped_metamethods, true);
            self.world.has_grown |= !known;
        }
        self.escape(value);
    }

    fn escape_closure(&mut self, closure: &Rc<Closure>) {
        self.path.note_escaped(closure);
        let mut upvalues = closure.upvalues.clone();
        for (upvalue, source) in upvalues.iter_mut().zip(&closure.prototype.upvalues) {
            if let Upvalue::Local(id) = *upvalue {
                let exposure = match source.is_assigned {
                    true => Exposure::Writable,
                    false => Exposure::Readable,
                };
                self.expose(id, exposure);
                *upvalue = Upvalue::Unknown;
            }
        }
        // Other actions, and later hits, may call it too.
        let prototype = closure.prototype.clone();
        let same_code = |known: &Value| matches!(known, Value::Closure(known) if Rc::ptr_eq(&known.prototype, &prototype));
        if !self.world.escaped_functions.iter().any(same_code) {
            let closure = Rc::new(Closure {
                prototype,
                upvalues,
            });
            self.world.escaped_functions.push(Value::Closure(closure));
            self.world.has_grown = true;
        }
    }

    pub(crate) fn expose(&mut self, id: LocalId, exposure: Exposure) {
        let unknown = self.opaque(
            Kinds::ANY,
            "a function that is handed on assigns to a variable",
        );
        let Some(cell) = self
            .path
            .cells
            .get_mut(&id)
            .filter(|it| it.exposure < exposure)
        else {
            return;
        };
        cell.exposure = exposure;
        let value = match exposure {
            Exposure::Writable => std::mem::replace(&mut cell.value, unknown),
            _ => cell.value.clone(),
        };
        self.note_change(id);
        self.escape(&value);
    }

    /// Has the plan made again once a changing variable leads to a function that has not escaped.
    pub(crate) fn assume_no_new_functions(&mut self) {
        let known = self.world.escaped.clone();
        let roots = self.world.roots.clone();
        let registry = self.registry.clone();
        self.assume(move |lua| {
            let mut seen = FxHashSet::default();
            let mut found = Reachable::new(lua, &registry, &mut seen, MOST_RECHECKED);
            roots.iter().for_each(|root| found.search(root.read(lua)));
            let is_known = |pointer| known.contains(&(pointer as usize));
            found
                .functions
                .iter()
                .map(mlua::Function::to_pointer)
                .all(is_known)
        });
    }

    /// Opaque results, of any number.
    pub(crate) fn unknown_values(&self, kinds: Kinds, operands: &[Value], why: &str) -> Values {
        let (list, rest) = (Vec::new(), Some(self.derived(kinds, operands, why)));
        Values { list, rest }
    }
}

/// Finds what can be had from a value by indexing it or resuming it.
pub(super) struct Reachable<'a> {
    lua: &'a Lua,
    registry: &'a Registry,
    seen: &'a mut FxHashSet<usize>,
    most: usize,
    deferred: Vec<mlua::Value>,
    pub functions: Vec<mlua::Function>,
    userdata: Vec<mlua::AnyUserData>,
    has_metamethods: bool,
    has_grown: bool,
}

impl<'a> Reachable<'a> {
    /// Lua can lend only so many values at once, so the search is depth first down to here.
    const DEEPEST: usize = 16;

    pub fn new(
        lua: &'a Lua,
        registry: &'a Registry,
        seen: &'a mut FxHashSet<usize>,
        most: usize,
    ) -> Self {
        Self {
            lua,
            registry,
            seen,
            most,
            deferred: Vec::new(),
            functions: Vec::new(),
            userdata: Vec::new(),
            has_metamethods: false,
            has_grown: false,
        }
    }

    pub fn search(&mut self, value: mlua::Value) {
        self.deferred.push(value);
        while let Some(value) = self.deferred.pop() {
            self.visit(value, 0);
        }
    }

    fn visit(&mut self, value: mlua::Value, depth: usize) {
        use mlua::Value::*;
        if !matches!(value, Table(_) | Function(_) | UserData(_) | Thread(_)) {
            return;
        }
        if depth > Self::DEEPEST {
            return self.deferred.push(value);
        }
        if self.seen.len() >= self.most || !self.seen.insert(value.to_pointer() as usize) {
            return;
        }
        self.has_grown = true;
        match value {
            Table(table) => {
                self.visit(table.metatable().map_or(Nil, Table), depth + 1);
                for (key, value) in table.pairs::<mlua::Value, mlua::Value>().flatten() {
                    self.has_metamethods |=
                        value.is_function() && Key::of(&key).is_some_and(|it| it.is_metamethod());
                    self.visit(key, depth + 1);
                    self.visit(value, depth + 1);
                }
            }
            Function(function) => {
                // What `coroutine.wrap` returns keeps its coroutine there.
                if let Some((coroutine @ Thread(_), _)) = inspect::upvalue(self.lua, &function, 0) {
                    self.visit(coroutine, depth + 1);
                }
                if !standard::name(self.lua, self.registry, &function)
                    .is_some_and(standard::is_harmless)
                {
                    self.functions.push(function);
                }
            }
            UserData(userdata) if self.registry.object(&userdata).is_some() => {
                self.userdata.push(userdata);
            }
            Thread(coroutine) => {
                self.deferred
                    .extend(inspect::coroutine_contents(self.lua, &coroutine));
            }
            _ => {}
        }
    }
}
