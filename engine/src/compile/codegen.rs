//! What a builtin generates code with.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use mlua::Lua;
use tracelua_probes::code::{Argument, Arithmetic, Condition, Label, Op, Operand, Slot};

use super::{Compiled, Kinds, Opaque, Reason, Stop, Value, WordOperands};
use crate::datum::Tag;
use crate::hook;

/// Generates the code of one action. A builtin may be compiled many times in one planning, and
/// most of that is thrown away, so anything lasting goes through [`Self::on_commit`].
pub(crate) struct Codegen {
    lua: Lua,
}

fn later<T>() -> Compiled<T> {
    Err(Stop::needs_lua("the compiler cannot follow it"))
}

/// The action and its surroundings.
#[allow(unused_variables)]
impl Codegen {
    pub fn lua(&self) -> &Lua {
        &self.lua
    }
    /// What the probe is on. `tl_function(s)` gives the index of the one that was hit.
    pub fn functions(&self) -> Rc<[Arc<hook::Function>]> {
        Rc::new([])
    }
    pub fn is_return(&self) -> bool {
        false
    }
    /// Whether the probe is in user code: a uprobe, uretprobe or usdt.
    pub fn user_context(&self) -> bool {
        false
    }
    /// Whether Lua has to run the action whatever it does: `where="lua"`.
    pub fn forced_to_lua(&self) -> bool {
        true
    }
    /// The event's argument `index` (in a return probe 0 is the result), junk unless `present`.
    pub fn argument(&mut self, index: usize) -> Slot {
        Slot(0)
    }
    /// 1 if the event's argument `index` could be had, else 0.
    pub fn present(&mut self, index: usize) -> Slot {
        Slot(0)
    }
    /// The line that is being compiled, with this cause.
    pub fn reason(&self, why: impl Into<String>) -> Reason {
        Reason {
            source: "?".into(),
            line: 0,
            why: why.into(),
        }
    }
    /// Adds "captures WHAT" to `--explain`, with the line.
    pub fn explain_capture(&mut self, what: &str) {}
    /// Adds a remark to `--explain`, with the line.
    pub fn explain(&mut self, remark: &str) {}
    /// Sets the plan's `uses_stacks`.
    pub fn use_stacks(&mut self) {}
    /// Sets the plan's `reads_user_memory`, so that it is loaded as sleepable where it can be.
    pub fn read_user_memory(&mut self) {}

    /// State that all actions share for the length of one `plan_all`, over all of its rounds.
    /// Let it only grow, and call [`Self::plan_again`] when it does.
    pub fn shared<T: Default + 'static>(&self) -> Rc<RefCell<T>> {
        Rc::default()
    }
    /// Has every action compiled once more after this round, since `shared` state has changed.
    pub fn plan_again(&mut self) {}
    /// Runs when the plan is committed, which may happen more than once.
    pub fn on_commit(&mut self, step: impl Fn(&Lua) -> crate::Result<()> + 'static) {}
    /// The plan is made again once this turns false. It is asked often.
    pub fn assume(&mut self, holds: impl Fn(&Lua) -> bool + 'static) {}

    /// A fresh variable. Slots are renumbered at the end, so see [`Self::slot_number`].
    pub fn slot(&mut self) -> Slot {
        Slot(0)
    }
    /// The first of consecutive fresh slots that hold these values, for `Argument::Slots`.
    /// C may write them, and `Slot(first.0 + i)` reads them.
    pub fn slots(&mut self, values: &[Operand]) -> Slot {
        Slot(0)
    }
    /// The `n` for which C finds this slot as `s->slots[n]`.
    pub fn slot_number(&mut self, slot: Slot) -> Operand {
        Operand::Const(0)
    }
    /// A label for a jump within one builtin. Between such a jump and its label use only `emit`,
    /// `compute`, `call`, `query` and `guard`; for anything more there is [`Self::select`].
    pub fn label(&mut self) -> Label {
        Label(0)
    }
    /// Any operation but `Send` and `Return`.
    pub fn emit(&mut self, op: Op) {}
    /// Arithmetic as BPF defines it, folded if it can be.
    pub fn compute(&mut self, how: Arithmetic, left: Operand, right: Operand) -> Operand {
        left
    }
    /// The low `bits` of a value, extended by sign or by zeros.
    pub fn narrow(&mut self, value: Operand, bits: u32, signed: bool) -> Operand {
        value
    }
    /// Calls a function of the C runtime.
    pub fn call(&mut self, function: &'static str, arguments: &[Argument]) -> Slot {
        Slot(0)
    }
    /// Like `call`, but dropped if the result goes unused. Not for anything that captures.
    pub fn query(&mut self, function: &'static str, arguments: &[Argument]) -> Slot {
        Slot(0)
    }
    /// Goes on only if the condition holds. Otherwise Lua must be certain to raise an error at
    /// this step: the event is sent and the kernel stops.
    pub fn guard(&mut self, condition: Condition, left: Operand, right: Operand) -> Compiled<()> {
        later()
    }

    /// Whether the kernel may still update aggregations and maps on this path. If not, the event
    /// is sent anyway, and only captures are of use.
    pub fn effects_allowed(&self) -> bool {
        false
    }
    /// Adds one to `s->event.effects_done`. Doing that in your own C function is cheaper.
    pub fn count_effect(&mut self) {}
    /// Sends the event, for a step that cannot raise an error. The kernel's effects go on.
    /// `why` completes "needs Lua because ...".
    pub fn send(&mut self, why: &str) {}
    /// A result that only Lua can compute, by a step that cannot raise an error. Nothing is sent
    /// unless it is used. `why` completes "needs Lua because ...".
    pub fn opaque(&self, kinds: Kinds, why: &str) -> Value {
        Value::Opaque(Opaque { kinds })
    }
    /// The types that a value may have.
    pub fn kinds(&self, value: &Value) -> Kinds {
        Kinds::ANY
    }

    /// An integer argument: an integer, or a float with an integer's value. Nil, booleans and
    /// tables are guarded against as errors, so the Lua half must refuse them. Strings need Lua.
    pub fn integer(&mut self, value: &Value) -> Compiled<Operand> {
        later()
    }
    /// Like `integer`, but a float is rounded down: `x / 1000` for an aggregation.
    pub fn rounded_down(&mut self, value: &Value) -> Compiled<Operand> {
        later()
    }
    /// Nil, a boolean, an integer, a string (which is interned) or a stack. The rest need Lua.
    /// Nil's bits are 0.
    pub fn word(&mut self, value: &Value) -> Compiled<WordOperands> {
        later()
    }
    /// The value in two slots, whose tag is one of `tags`. Fewer tags make less code.
    pub fn word_value(&mut self, tag: Slot, bits: Slot, tags: &[Tag]) -> Value {
        Value::NIL
    }
    /// The alternative whose number the selector holds. It must hold one of them. Emits nothing.
    pub fn choice(&mut self, selector: Slot, alternatives: Vec<(i64, Value)>) -> Value {
        Value::NIL
    }
    /// Nil if `present` is 0, and the value if it is 1.
    pub fn nil_or(&mut self, present: Slot, value: Value) -> Value {
        value
    }
    /// Runs the code of `case(i)`, for the `i` whose numbers include the selector's value, or
    /// for the last one. A case may need Lua or raise, without the others doing so.
    pub fn select(
        &mut self,
        selector: Operand,
        cases: &[Vec<i64>],
        case: &mut dyn FnMut(&mut Self, usize) -> Compiled<Value>,
    ) -> Compiled<Value> {
        later()
    }
    /// Runs the code of `case` for whichever alternative a value is at the hit: it never sees a
    /// choice. So `m[k] = cond and {a = 1} or nil` gives it a table, then nil.
    pub fn each(
        &mut self,
        value: &Value,
        case: &mut dyn FnMut(&mut Self, &Value) -> Compiled<Value>,
    ) -> Compiled<Value> {
        later()
    }
    /// A fresh table with these constant keys.
    pub fn record(&mut self, fields: Vec<(mlua::Value, Value)>) -> Value {
        Value::NIL
    }
    /// The fields of a table, made in the action or constant, or `None` for any other value.
    /// Needs Lua if the table can change or has a metatable. A field may be a choice with nil.
    pub fn fields(&mut self, table: &Value) -> Compiled<Option<Vec<(mlua::Value, Value)>>> {
        later()
    }
    /// The value if it is constant, or a copy of a table whose fields all are: for options.
    pub fn constant(&mut self, value: &Value) -> Option<mlua::Value> {
        None
    }

    /// Reads and captures an integer of 1, 2, 4 or 8 bytes, as `memory::integer` finds it in
    /// Lua. Gives the value, and a slot that is 1 if the memory was readable, else 0.
    pub fn read_integer(&mut self, address: Operand, bytes: u8, signed: bool) -> (Operand, Slot) {
        (address, Slot(0))
    }
    /// Reads and captures a character array of `size` bytes up to its first zero, as
    /// `memory::characters` finds it in Lua. Gives a string or nil.
    pub fn read_characters(&mut self, address: Operand, size: u32) -> Compiled<Value> {
        later()
    }
    /// Reads and captures `size` bytes, as `memory::bytes` finds them. Gives a string or nil.
    pub fn read_bytes(&mut self, address: Operand, size: Operand) -> Compiled<Value> {
        later()
    }
}
