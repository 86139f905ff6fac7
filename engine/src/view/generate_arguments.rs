//! `args()` in the kernel.

use std::rc::Rc;
use std::sync::Arc;

use tracelua_probes::abi::{READ_ARRAY, READ_GUESSED};
use tracelua_probes::code::Operand;

use super::access::Side;
use super::arguments::{self, Argument, Key};
use super::generate::{by_function, fingerprint, with_key};
use super::layout::{Class, Layouts};
use super::locals::InKernel;
use super::located::Group;
use super::preview::{self, Allowance, MOST_BYTES};
use crate::compile::{Codegen, Compiled, Object, Stop, Value};
use crate::probed;
use crate::types::Function;

/// What `args()` gives.
pub(super) struct Arguments(pub Rc<Layouts>);

impl Arguments {
    /// Equal for arguments that generate the same code.
    fn form(&self, argument: &Argument) -> String {
        let layout = argument.parameter.ty.as_ref().map(|ty| self.0.of(ty));
        let layout =
            layout.filter(|it| !matches!(it.class, Class::Integer { .. } | Class::Address));
        let is_record = (layout.as_ref()).is_some_and(|it| matches!(it.class, Class::Record));
        let pieces = is_record.then_some((&argument.pieces, &argument.later_pieces));
        let (index, text) = (argument.index, argument.parameter.text);
        let layout = layout.map(|it| fingerprint(&it));
        format!("{index}{pieces:?}{text:?}{layout:?}")
    }

    fn results(&self) -> InKernel {
        InKernel(self.0.clone(), Group::Results)
    }

    fn get(&self, cg: &mut Codegen, key: Key) -> Compiled<Value> {
        let is_return = cg.is_return();
        let form = |function: &Arc<Function>| {
            let found = arguments::find(function, is_return, key).ok();
            let form = found.map(|found| found.map(|it| self.form(&it)));
            (arguments::means_results(function, is_return, key), form)
        };
        by_function(cg, form, |cg, function| {
            if arguments::means_results(function, is_return, key) {
                return Ok(Value::object(self.results()));
            }
            match arguments::find(function, is_return, key) {
                Ok(Some(argument)) => arguments::value(cg, &self.0, &argument),
                Ok(None) => Ok(Value::NIL),
                Err(message) => Err(cg.fail(message)),
            }
        })
    }

    /// Captures what is printed of the languages' own values.
    fn preview(&self, cg: &mut Codegen) {
        let (is_return, allowance) = (cg.is_return(), Allowance::for_a_list_of_values());
        let forms = |function: &Arc<Function>| -> Vec<String> {
            let all = (0..=function.parameters.len() as i64)
                .filter_map(|it| arguments::find(function, is_return, Key::Position(it)).ok()?);
            let wanted = all.filter(|it| arguments::has_preview(&self.0, it));
            wanted.map(|it| self.form(&it)).collect()
        };
        if probed::functions(cg).iter().all(|it| forms(it).is_empty()) {
            return;
        }
        let _ = by_function(cg, forms, |cg, function| {
            let mut positions = 0..=function.parameters.len() as i64;
            preview::run(cg, &allowance, |previewer| {
                positions.try_for_each(|it| arguments::preview(previewer, &self.0, function, it))
            });
            Ok(Value::NIL)
        });
    }
}

impl Object for Arguments {
    fn describe(&self) -> &'static str {
        "args()"
    }

    fn is_typed(&self) -> bool {
        true
    }

    fn index(&self, cg: &mut Codegen, key: &Value) -> Compiled<Value> {
        with_key(cg, key, &mut |cg, key| match key {
            Some(key) => self.get(cg, key),
            None => {
                self.escape(cg);
                Err(Stop::needs_lua("it indexes args() with a key that varies"))
            }
        })
    }

    fn length(&self, cg: &mut Codegen) -> Compiled<Value> {
        let count = |function: &Arc<Function>| function.parameters.len() as i64;
        by_function(cg, count, |_, it| {
            Ok(Value::integer(Operand::Const(count(it))))
        })
    }

    fn escape(&self, cg: &mut Codegen) {
        self.show(cg);
        if cg.is_return() {
            self.results().escape(cg);
        }
    }

    /// The event has every argument, but not the strings and arrays that some of them are.
    fn show(&self, cg: &mut Codegen) {
        self.preview(cg);
        let mut wanted = Vec::new();
        for function in probed::functions(cg).iter() {
            for (parameter, index) in function
                .parameters
                .iter()
                .zip(usize::from(cg.is_return())..)
            {
                let layout = parameter.ty.as_ref().map(|ty| self.0.of(ty));
                let found = match (parameter.text, layout.as_ref().map(|it| (&it.class, it))) {
                    (Some(size), _) | (_, Some((&Class::Text(size), _))) => {
                        Some((true, size.into()))
                    }
                    (_, Some((Class::Array { .. }, it))) => it.size().map(|size| (false, size)),
                    _ => None,
                };
                wanted.extend(found.map(|(is_text, size)| (index, is_text, size.min(MOST_BYTES))));
            }
        }
        wanted.sort_unstable();
        wanted.dedup();
        for (index, is_text, size) in wanted {
            let address = Operand::Slot(Codegen::argument(cg, index));
            let size = Operand::Const(size as i64);
            match is_text {
                true => cg.read_string(address, size, READ_ARRAY | READ_GUESSED),
                false => cg.read_block(address, size, READ_GUESSED),
            };
        }
    }
}
