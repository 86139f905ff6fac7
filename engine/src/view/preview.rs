//! Captures what a string, list, enum or interface leads to, so that Lua can print it.
//!
//! The code does not branch. What is absent at the event gets a length or an address of zero.

use std::cell::Cell;
use std::rc::Rc;

use tracelua_probes::code::Operand;

use super::access::{Base, Side, advance, fetch, is_equal, pick};
use super::interface::Interface;
use super::layout::{Class, Form, Layout, MOST_SEARCHED};
use super::sequence::{Sequence, Span};
use super::variant;
use crate::compile::{Codegen, Compiled};

pub(super) const MOST_ELEMENTS: u64 = 16;
pub(super) const MOST_TEXT: u64 = 256;
/// The most that is captured of one object that Lua may look into.
pub(super) const MOST_BYTES: u64 = 16384;
/// How many elements of a list have their own contents captured.
const FOLLOWED_ELEMENTS: u64 = 4;
const DEEPEST: usize = 6;
/// A struct in damaged debug info may contain itself many times.
const MOST_VISITED: u32 = 1 << 13;
/// What an interface holds has a type that only Lua finds. Errors keep their text near the start.
const HELD_BYTES: i64 = 64;
const LONGEST_GUESSED_TEXT: i64 = 1 << 16;
/// Where `fs.PathError` keeps its cause.
const CAUSE_OFFSET: u64 = 32;

/// How many more objects may be followed, which bounds the code.
pub(super) struct Allowance(Cell<u32>);

impl Allowance {
    pub fn for_one_value() -> Self {
        Self(Cell::new(16))
    }

    pub fn for_a_list_of_values() -> Self {
        Self(Cell::new(96))
    }

    fn spend(&self) -> bool {
        self.0.replace(self.0.get().saturating_sub(1)) > 0
    }
}

pub(super) struct Previewer<'a> {
    cg: &'a mut Codegen,
    allowance: &'a Allowance,
    visited: u32,
}

/// Whether printing it needs memory outside it.
pub(super) fn leads_elsewhere(layout: &Rc<Layout>) -> bool {
    let mut pending = vec![(layout.clone(), true)];
    for _ in 0..MOST_SEARCHED {
        let Some((layout, is_outermost)) = pending.pop() else {
            break;
        };
        let inner = |ty| (layout.inner(ty), false);
        match (layout.form(), &layout.class) {
            (Some(Form::Variants(it)), _) => {
                pending.extend(it.cases.iter().map(|it| inner(&it.1.ty)))
            }
            (Some(_), _) => return true,
            (_, Class::Pointer(_)) if layout.shown_target(is_outermost).is_some() => return true,
            (_, Class::Array { element, .. }) => pending.push(inner(element)),
            _ => pending.extend(layout.fields().iter().map(|it| inner(&it.ty))),
        }
    }
    false
}

/// Nothing that `capture` reads counts as lost unless Lua asks for it.
pub(super) fn run(
    cg: &mut Codegen,
    allowance: &Allowance,
    capture: impl FnOnce(&mut Previewer) -> Compiled<()>,
) {
    cg.guess(|cg| {
        drop(capture(&mut Previewer {
            cg,
            allowance,
            visited: 0,
        }))
    });
}

impl Previewer<'_> {
    pub fn codegen(&mut self) -> &mut Codegen {
        self.cg
    }

    /// For a value whose own bytes are captured already.
    pub fn value(&mut self, layout: &Rc<Layout>, base: &Base<Operand>) -> Compiled<()> {
        self.object(layout, base, Operand::Const(1), 0)
    }

    /// The same for the first of several in a row.
    pub fn row(&mut self, layout: &Rc<Layout>, base: &Base<Operand>, count: u64) -> Compiled<()> {
        self.objects(layout, base, count, Operand::Const(1), 0)
    }

    fn objects(
        &mut self,
        layout: &Rc<Layout>,
        base: &Base<Operand>,
        count: u64,
        is_live: Operand,
        depth: usize,
    ) -> Compiled<()> {
        for index in (0..count.min(FOLLOWED_ELEMENTS)).filter(|_| leads_elsewhere(layout)) {
            let base = advance(self.cg, base, index * layout.size().unwrap_or(0));
            self.object(layout, &base, is_live, depth)?;
        }
        Ok(())
    }

    /// As many of a list's elements as Lua may index.
    pub fn all_elements(&mut self, layout: &Rc<Layout>, base: &Base<Operand>) -> Compiled<()> {
        if let Some(Form::Sequence(sequence)) = layout.form()
            && let Some(span) = sequence.span(self.cg, base)?
        {
            let step = step(layout, sequence);
            self.elements(span, MOST_BYTES / step.max(1), step);
        }
        Ok(())
    }

    fn block(&mut self, address: Operand, bytes: Operand, is_live: Operand) {
        let bytes = self.cg.multiply(bytes, is_live);
        self.cg.read_block(address, bytes, 0);
    }

    fn elements(&mut self, span: Span<Operand>, most: u64, step: u64) {
        let most = Operand::Const(most as i64);
        let fits = self.cg.is_below(span.length, most);
        let count = pick(self.cg, fits, span.length, most);
        let bytes = self.cg.multiply(count, Operand::Const(step as i64));
        self.block(span.start, bytes, span.is_there);
    }

    fn object(
        &mut self,
        layout: &Rc<Layout>,
        base: &Base<Operand>,
        is_live: Operand,
        depth: usize,
    ) -> Compiled<()> {
        self.visited += 1;
        if depth > DEEPEST || self.visited > MOST_VISITED || !leads_elsewhere(layout) {
            return Ok(());
        }
        let depth = depth + 1;
        match (layout.form(), &layout.class) {
            (Some(_), _) | (_, Class::Pointer(_)) if !self.allowance.spend() => {}
            (Some(Form::Sequence(sequence)), _) => {
                self.sequence(layout, sequence, base, is_live, depth)?;
            }
            (Some(Form::Variants(variants)), _) => {
                let found = variant::number(self.cg, variants, base)?;
                for ((_, case), number) in variants.cases.iter().zip(0..) {
                    let is_it = is_equal(self.cg, found, number);
                    let is_live = self.cg.multiply(is_live, is_it);
                    self.object(&layout.inner(&case.ty), base, is_live, depth)?;
                }
            }
            (Some(Form::Interface(interface)), _) => {
                if let Some(data) = self.interface(*interface, base, is_live, &[0, 16])? {
                    let cause = advance(self.cg, &Base::Memory(data), CAUSE_OFFSET);
                    self.interface(Interface { has_methods: true }, &cause, is_live, &[0])?;
                }
            }
            (_, Class::Pointer(_)) => {
                let target = layout.shown_target(depth == 1);
                if let Some((target, pointer)) = target.zip(fetch(self.cg, base, 0, 64)?) {
                    let is_live = self.cg.multiply(is_live, pointer.is_there);
                    let address = self.cg.multiply(pointer.word, is_live);
                    let bytes = target.size().unwrap_or(0).min(MOST_BYTES);
                    self.block(address, Operand::Const(bytes as i64), is_live);
                    self.object(&target, &Base::Memory(address), is_live, depth)?;
                }
            }
            (_, Class::Array { element, count }) => {
                self.objects(
                    &layout.inner(element),
                    base,
                    count.unwrap_or(0),
                    is_live,
                    depth,
                )?;
            }
            _ => {
                for field in layout.fields() {
                    let base = advance(self.cg, base, field.bit_offset / 8);
                    self.object(&layout.inner(&field.ty), &base, is_live, depth)?;
                }
            }
        }
        Ok(())
    }

    fn sequence(
        &mut self,
        layout: &Layout,
        sequence: &Sequence,
        base: &Base<Operand>,
        is_live: Operand,
        depth: usize,
    ) -> Compiled<()> {
        let Some(mut span) = sequence.span(self.cg, base)? else {
            return Ok(());
        };
        span.is_there = self.cg.multiply(span.is_there, is_live);
        let step = step(layout, sequence);
        let most = match sequence.is_text() {
            true => MOST_TEXT,
            false => MOST_ELEMENTS.min(MOST_BYTES / 4 / step.max(1)),
        };
        self.elements(span, most, step);
        let element = sequence.element.as_ref().map(|ty| layout.inner(ty));
        let Some(element) = element.filter(leads_elsewhere) else {
            return Ok(());
        };
        for index in 0..most.min(FOLLOWED_ELEMENTS) {
            let exists = self.cg.is_below(Operand::Const(index as i64), span.length);
            let is_live = self.cg.multiply(exists, span.is_there);
            let address = self
                .cg
                .add(span.start, Operand::Const((index * step) as i64));
            let base = Base::Memory(self.cg.multiply(address, is_live));
            self.object(&element, &base, is_live, depth)?;
        }
        Ok(())
    }

    /// Captures the start of what it holds, and the strings that may lie there at these offsets.
    fn interface(
        &mut self,
        interface: Interface,
        base: &Base<Operand>,
        is_live: Operand,
        strings: &[i64],
    ) -> Compiled<Option<Operand>> {
        let Some(held) = interface.held(self.cg, base)? else {
            return Ok(None);
        };
        let is_live = self.cg.multiply(is_live, held.hash.is_there);
        let data = self.cg.multiply(held.data.word, is_live);
        self.block(data, Operand::Const(HELD_BYTES), is_live);
        for &offset in strings {
            let mut word = |offset| {
                let address = self.cg.add(data, Operand::Const(offset));
                Side::read(self.cg, address, 8).map(|it| it.word)
            };
            let (start, length) = (word(offset)?, word(offset + 8)?);
            let is_there = (self.cg).is_below(length, Operand::Const(LONGEST_GUESSED_TEXT));
            let span = Span {
                start,
                length,
                is_there,
            };
            self.elements(span, MOST_TEXT, 1);
        }
        Ok(Some(data))
    }
}

/// The size of an element.
pub(super) fn step(layout: &Layout, sequence: &Sequence) -> u64 {
    (sequence.element.as_ref()).map_or(1, |ty| layout.inner(ty).size().unwrap_or(0))
}
