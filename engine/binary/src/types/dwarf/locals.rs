//! The variables that are in scope at one instruction.

use std::cmp::Ordering;
use std::sync::Arc;

use super::die::Die;
use super::location::Point;
use super::nodes::Types;
use super::reader::Id;
use super::{DebugInfo, InlinedCopy};
use crate::types::model::MAX_DEPTH;
use crate::types::signature::{CallingConvention, ValueLocation};
use crate::types::{Local, Locals, Shape};

/// Blocks of a damaged file may repeat without end.
const MOST_VARIABLES: usize = 1 << 14;

struct Gatherer<'e, 'r, 'a> {
    point: Point<'e, 'r, 'a>,
    types: Arc<Types>,
    /// The number of the source file, and the line, that the function has reached.
    position: Option<(u64, u64)>,
    is_gcc: bool,
    locals: Locals,
}

impl DebugInfo {
    /// Those of the copy, or else of the innermost function of this name.
    pub(in crate::types) fn locals(
        &self,
        address: u64,
        name: &str,
        copy: Option<&InlinedCopy>,
    ) -> Option<Locals> {
        let reader = self.reader()?;
        let (function, subject) = match copy {
            Some(copy) => (reader.function_around(copy)?, copy.0),
            None => reader.function_and_copy(address, name, true)?,
        };
        let (function, subject) = (reader.entry(function)?, reader.entry(subject)?);
        let producer = function.producer();
        // Rust starts a block only once its variable has a value.
        let position = (!producer.contains("rustc")).then(|| position(&subject, address));
        let mut gatherer = Gatherer {
            point: Point::new(&function, address, subject.id() != function.id()).exact(),
            types: Arc::new(Types::new(self.clone(), Some(address))),
            position: position.flatten(),
            is_gcc: producer.starts_with("GNU"),
            locals: Locals::default(),
        };
        gatherer.block(&subject, true, 0);
        Some(gatherer.locals)
    }
}

/// Where the code is in the source of `subject` itself, rather than of a function inlined in it.
fn position(subject: &Die, address: u64) -> Option<(u64, u64)> {
    let mut inner = subject.children();
    for _ in 0..MAX_DEPTH {
        let Some(holder) = inner.into_iter().find(|it| it.holds(address)) else {
            break;
        };
        if holder.tag() == gimli::DW_TAG_inlined_subroutine {
            let file = holder.number(gimli::DW_AT_call_file);
            return file.zip(holder.number(gimli::DW_AT_call_line));
        }
        inner = holder.children();
    }
    subject.position_of(address)
}

fn is_variable(entry: &Die) -> bool {
    let is_named_value = matches!(
        entry.tag(),
        gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter
    );
    is_named_value && !entry.flag(gimli::DW_AT_declaration)
}

impl<'a> Gatherer<'_, '_, 'a> {
    /// Outer blocks come first, so that inner names hide theirs.
    fn block(&mut self, block: &Die<'_, 'a>, is_in_scope: bool, depth: usize) {
        let (variables, others): (Vec<_>, _) = block.children().into_iter().partition(is_variable);
        // A copy may leave out what has no location anywhere in it.
        let origin = |it: &Die| it.reference(gimli::DW_AT_abstract_origin);
        let listed: Vec<Id> = variables.iter().filter_map(origin).collect();
        let original = block.follow(gimli::DW_AT_abstract_origin);
        let left_out = original.iter().flat_map(Die::children);
        for variable in left_out.filter(|it| is_variable(it) && !listed.contains(&it.id())) {
            self.variable(variable, is_in_scope);
        }
        for variable in variables {
            self.variable(variable, is_in_scope);
        }
        for inner in others {
            let count = self.locals.in_scope.len() + self.locals.elsewhere.len();
            if inner.tag() == gimli::DW_TAG_lexical_block
                && depth < 8 * MAX_DEPTH
                && count < MOST_VARIABLES
            {
                let holds = is_in_scope && inner.holds(self.point.address);
                self.block(&inner, holds, depth + 1);
            }
        }
    }

    fn variable(&mut self, entry: Die<'_, 'a>, is_in_scope: bool) -> Option<()> {
        let is_parameter = entry.tag() == gimli::DW_TAG_formal_parameter;
        let location = entry.value(gimli::DW_AT_location);
        let is_listed = location.is_some_and(|it| it.exprloc_value().is_none());
        let found = is_in_scope.then(|| self.point.placement(&entry)).flatten();
        let chain = entry.with_origins();
        let name = chain.iter().find_map(|it| it.text(gimli::DW_AT_name))?;
        // Go's own variables, and results without a name.
        (!name.starts_with(['~', '.'])).then_some(())?;
        let bare_name = name.trim_start_matches('&').to_owned();

        let number = |name| chain.iter().find_map(|it| it.number(name));
        let declared = self.position.filter(|_| !is_parameter);
        let declared = declared.filter(|it| number(gimli::DW_AT_decl_file) == Some(it.0));
        let order = declared.and_then(|it| Some(number(gimli::DW_AT_decl_line)?.cmp(&it.1)));
        let mut place = match (found, order) {
            (Some(place), _) if is_listed => place,
            _ if !is_in_scope || order == Some(Ordering::Greater) => {
                self.locals.elsewhere.push(bare_name);
                return None;
            }
            // Its place holds something older until its own line has run.
            (Some(place), order) if order != Some(Ordering::Equal) || is_static(&place) => place,
            _ => ValueLocation::LOST,
        };

        let id = chain.iter().find_map(|it| it.reference(gimli::DW_AT_type));
        let mut ty = self.types.at(id);
        match ty.shape() {
            // Go describes a variable that it moved to the heap by its address.
            Shape::Pointer(target) if name != bare_name => (ty, place) = (target, place.followed()),
            // GCC may name the registers of the halves the wrong way round.
            Shape::Integer { bytes: 16, .. }
                if self.is_gcc && matches!(place, ValueLocation::Pieces(_)) =>
            {
                place = ValueLocation::LOST;
            }
            _ => {}
        }
        self.locals.in_scope.retain(|it| it.name != bare_name);
        self.locals.in_scope.push(Local {
            name: bare_name,
            ty,
            place,
            is_as_passed: is_parameter && self.point.is_in_prologue,
        });
        Some(())
    }
}

fn is_static(place: &ValueLocation) -> bool {
    let pointer = CallingConvention::HOST.instruction_pointer;
    matches!(place, ValueLocation::At(address) if address.register == pointer)
}
