//! What indexing a view means, written once for both places where an action runs.
//!
//! The kernel captures exactly the reads that Lua later asks for, because both follow this code.

use std::ops::Range;
use std::rc::Rc;

use tracelua_probes::abi::READ_AHEAD_BYTES;

use super::counted::Counted;
use super::layout::{Class, Form, Layout};
use super::sequence::{Sequence, Span};
use super::variant;
use crate::types::Member;

/// Lua, which computes, or the compiler, which generates code that will.
pub(super) trait Side: Sized {
    type Word: Copy;
    type Value;
    type Error;

    fn fail(&mut self, message: String) -> Self::Error;

    fn constant(value: i64) -> Self::Word;
    fn add(&mut self, a: Self::Word, b: Self::Word) -> Self::Word;
    fn subtract(&mut self, a: Self::Word, b: Self::Word) -> Self::Word;
    /// Unsigned, by anything but zero.
    fn divide(&mut self, word: Self::Word, by: u64) -> Self::Word;
    fn multiply(&mut self, a: Self::Word, b: Self::Word) -> Self::Word;
    fn shift_right(&mut self, word: Self::Word, bits: u64) -> Self::Word;
    fn narrow(&mut self, word: Self::Word, bits: u32, signed: bool) -> Self::Word;
    /// 1 if `a` is less than `b`, both unsigned, else 0.
    fn is_below(&mut self, a: Self::Word, b: Self::Word) -> Self::Word;
    /// What `case` gives for the selector's value if that is in `values`, else nil.
    fn switch(
        &mut self,
        selector: Self::Word,
        values: Range<i64>,
        case: &mut dyn FnMut(&mut Self, i64) -> Outcome<Self>,
    ) -> Outcome<Self>;

    /// Nil if `condition` is 0, and what `then` gives if it is 1.
    fn when(
        &mut self,
        condition: Self::Word,
        then: &mut dyn FnMut(&mut Self) -> Outcome<Self>,
    ) -> Outcome<Self> {
        self.switch(condition, 1..2, &mut |side, _| then(side))
    }

    fn argument(&mut self, index: usize) -> Fetched<Self::Word>;
    /// By its place in `pt_regs`.
    fn register(&mut self, number: u8) -> Result<Fetched<Self::Word>, Self::Error>;
    fn read(&mut self, address: Self::Word, bytes: u8) -> Result<Fetched<Self::Word>, Self::Error>;
    /// Says that reads within these bytes are likely to follow. It captures nothing.
    fn read_ahead(&mut self, _address: Self::Word, _bytes: u64) {}

    fn nil() -> Self::Value;
    fn integer(word: Self::Word) -> Self::Value;
    fn float(&mut self, bits: Self::Word, bytes: u8) -> Self::Value;
    fn name(&mut self, name: &str) -> Outcome<Self>;
    fn text(&mut self, address: Self::Word, size: u32) -> Outcome<Self>;
    /// `is_cut` counts the string as truncated.
    fn bytes(&mut self, address: Self::Word, size: Self::Word, is_cut: bool) -> Outcome<Self>;
    fn c_string(&mut self, address: Self::Word, most: Self::Word) -> Outcome<Self>;
    fn view(&mut self, view: View<Self::Word>) -> Outcome<Self>;
}

pub(super) type Outcome<S> = Result<<S as Side>::Value, <S as Side>::Error>;

#[derive(Clone, Copy)]
pub(super) struct Fetched<W> {
    pub word: W,
    /// 1 or 0.
    pub is_there: W,
}

/// Objects of one type in a row, of which a pointer has an unknown number.
#[derive(Clone)]
pub(super) struct View<W> {
    pub element: Rc<Layout>,
    pub extent: Extent,
    pub base: Base<W>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Pointer,
    /// A pointer to strings or lists, whose index picks one of them and not an element.
    Row,
    Array(Option<u64>),
}

#[derive(Clone)]
pub(super) enum Base<W> {
    Memory(W),
    /// An offset into a struct that was passed in registers.
    Registers(Rc<[Piece<W>]>, u64),
}

#[derive(Clone, Copy)]
pub(super) struct Piece<W> {
    pub offset: u64,
    pub bytes: u8,
    pub value: Fetched<W>,
}

impl<W: Copy> View<W> {
    pub fn address(&self) -> Option<W> {
        match self.base {
            Base::Memory(address) => Some(address),
            Base::Registers(..) => None,
        }
    }

    pub fn size(&self) -> Option<u64> {
        match self.extent {
            Extent::Pointer | Extent::Row => self.element.size(),
            Extent::Array(count) => self.element.size()?.checked_mul(count?),
        }
    }

    pub fn type_name(&self) -> String {
        match self.extent {
            Extent::Pointer | Extent::Row => self.element.ty.name(),
            Extent::Array(None) => self.element.ty.declare("[]"),
            Extent::Array(Some(count)) => self.element.ty.declare(&format!("[{count}]")),
        }
    }

    pub fn is_array(&self) -> bool {
        matches!(self.extent, Extent::Array(_))
    }

    pub fn form(&self) -> Option<&Form> {
        self.element.form().filter(|_| !self.is_array())
    }

    /// Whether `str` takes it for the address of a C string.
    pub fn is_just_an_address(&self) -> bool {
        self.address().is_some() && self.counted().is_none() && self.form().is_none()
    }

    fn counted(&self) -> Option<Sequence> {
        let counted = Counted::of(&self.element).filter(|_| !self.is_array());
        counted.map(Sequence::of_bytes)
    }

    pub fn member(&self, name: &[u8]) -> Result<&Member, String> {
        match self.extent {
            Extent::Pointer | Extent::Row => self.element.field(name),
            Extent::Array(_) => Err(format!("'{}' takes an index, from 0", self.type_name())),
        }
    }
}

/// 1 or 0.
pub(super) fn is_equal<S: Side>(side: &mut S, word: S::Word, value: i64) -> S::Word {
    let difference = side.subtract(word, S::constant(value));
    side.is_below(difference, S::constant(1))
}

/// `yes` if `condition` is 1, and `no` if it is 0.
pub(super) fn pick<S: Side>(
    side: &mut S,
    condition: S::Word,
    yes: S::Word,
    no: S::Word,
) -> S::Word {
    let difference = side.subtract(yes, no);
    let change = side.multiply(difference, condition);
    side.add(no, change)
}

pub(super) fn advance<S: Side>(side: &mut S, base: &Base<S::Word>, bytes: u64) -> Base<S::Word> {
    match base {
        Base::Memory(address) => Base::Memory(side.add(*address, S::constant(bytes as i64))),
        Base::Registers(pieces, offset) => {
            Base::Registers(pieces.clone(), offset.wrapping_add(bytes))
        }
    }
}

/// Bits of an object, at the bottom of a word whose other bits are junk.
pub(super) fn fetch<S: Side>(
    side: &mut S,
    base: &Base<S::Word>,
    first: u64,
    bits: u64,
) -> Result<Option<Fetched<S::Word>>, S::Error> {
    let (fetched, shift) = match base {
        Base::Memory(address) => {
            // An aligned read does not run past the object. Only packed bitfields need another.
            let fits = |(bytes, shift): &(u64, u64)| shift + bits <= 8 * bytes;
            let whole = [(bits / 8, 0)].into_iter();
            let whole = whole.filter(|it| first.is_multiple_of(8) && it.0.is_power_of_two());
            let aligned = [1, 2, 4, 8].map(|bytes| (bytes, first % (8 * bytes)));
            let Some((bytes, shift)) = whole.chain(aligned).chain([(8, first % 8)]).find(fits)
            else {
                return fetch_nine_bytes(side, base, first, bits);
            };
            let offset = S::constant(((first - shift) / 8) as i64);
            let address = side.add(*address, offset);
            (side.read(address, bytes as u8)?, shift)
        }
        Base::Registers(pieces, offset) => {
            let first = offset.wrapping_mul(8).wrapping_add(first);
            let within = |piece: &Piece<S::Word>| {
                let shift = first.checked_sub(piece.offset.wrapping_mul(8))?;
                (shift.checked_add(bits)? <= 8 * u64::from(piece.bytes))
                    .then_some((piece.value, shift))
            };
            let Some(found) = pieces.iter().find_map(within) else {
                return Ok(None);
            };
            found
        }
    };
    let word = side.shift_right(fetched.word, shift);
    Ok(Some(Fetched { word, ..fetched }))
}

/// A packed bitfield that is too wide for one read.
fn fetch_nine_bytes<S: Side>(
    side: &mut S,
    base: &Base<S::Word>,
    first: u64,
    bits: u64,
) -> Result<Option<Fetched<S::Word>>, S::Error> {
    let low_bits = 8 - first % 8;
    let low = fetch(side, base, first, low_bits)?;
    let high = fetch(side, base, first.wrapping_add(low_bits), bits - low_bits)?;
    Ok(low.zip(high).map(|(low, high)| {
        let bottom = side.narrow(low.word, low_bits as u32, false);
        let top = side.multiply(high.word, S::constant(1 << low_bits));
        Fetched {
            word: side.add(bottom, top),
            is_there: side.multiply(low.is_there, high.is_there),
        }
    }))
}

/// The value of an object, or of the bitfield of `width` bits within it.
pub(super) fn load<S: Side>(
    side: &mut S,
    layout: &Rc<Layout>,
    base: &Base<S::Word>,
    first: u64,
    width: Option<u64>,
) -> Outcome<S> {
    let bits = match layout.class {
        Class::Integer { bytes, .. } => width.unwrap_or(8 * u64::from(bytes)).clamp(1, 64),
        Class::Float { bytes } => 8 * u64::from(bytes),
        Class::Address | Class::Pointer(_) => 64,
        Class::Unknown => return Ok(S::nil()),
        Class::Text(_) | Class::Array { .. } | Class::Record => {
            let base = advance(side, base, first / 8);
            return aggregate(side, layout, base);
        }
    };
    let Some(Fetched { word, is_there }) = fetch(side, base, first, bits)? else {
        return Ok(S::nil());
    };
    side.when(is_there, &mut |side| match layout.class {
        Class::Integer { signed, .. } => Ok(S::integer(side.narrow(word, bits as u32, signed))),
        Class::Float { bytes } => Ok(side.float(word, bytes)),
        _ => from_word(side, layout, word),
    })
}

pub(super) fn aggregate<S: Side>(
    side: &mut S,
    layout: &Rc<Layout>,
    base: Base<S::Word>,
) -> Outcome<S> {
    let (element, extent) = match (&layout.class, &base) {
        (Class::Text(size), Base::Memory(address)) => return side.text(*address, *size),
        (Class::Text(_), Base::Registers(..)) => return Ok(S::nil()),
        (Class::Array { element, count }, _) => (layout.inner(element), Extent::Array(*count)),
        _ => (layout.clone(), Extent::Pointer),
    };
    side.view(View {
        element,
        extent,
        base,
    })
}

/// The value that a word has as an integer or a pointer, or as the address of anything else.
pub(super) fn from_word<S: Side>(side: &mut S, layout: &Rc<Layout>, word: S::Word) -> Outcome<S> {
    match &layout.class {
        Class::Integer { .. } | Class::Address => Ok(S::integer(word)),
        Class::Float { .. } | Class::Unknown => Ok(S::nil()),
        _ => cast(side, layout, word),
    }
}

/// A view of an address. A pointer type stands for what it points to.
pub(super) fn cast<S: Side>(side: &mut S, layout: &Rc<Layout>, address: S::Word) -> Outcome<S> {
    let is_valid = side.is_below(S::constant(0), address);
    let base = Base::Memory(address);
    side.when(is_valid, &mut |side| match &layout.class {
        Class::Address => Ok(S::integer(address)),
        Class::Pointer(target) => side.view(View {
            element: layout.inner(target),
            extent: extent_behind(layout),
            base: base.clone(),
        }),
        _ => aggregate(side, layout, base.clone()),
    })
}

pub(super) fn extent_behind(pointer: &Layout) -> Extent {
    let target = pointer.shown_target(true);
    match target.as_ref().and_then(Layout::form) {
        Some(Form::Sequence(_)) if !pointer.ty.is_reference() => Extent::Row,
        _ => Extent::Pointer,
    }
}

/// `view.name`.
pub(super) fn field<S: Side>(side: &mut S, view: &View<S::Word>, name: &[u8]) -> Outcome<S> {
    if let Some(Form::Variants(variants)) = view.form() {
        return variant::field(side, view, variants, name);
    }
    let member = view.member(name).map_err(|message| side.fail(message))?;
    let layout = view.element.inner(&member.ty);
    // Only in a node: reading more of any other struct could disturb a device's registers.
    if let (Base::Memory(address), Some(size)) = (&view.base, view.element.size())
        && matches!(
            layout.class,
            Class::Integer { .. } | Class::Address | Class::Pointer(_)
        )
        && view.element.is_linked()
    {
        let start = member.bit_offset / 8 / READ_AHEAD_BYTES * READ_AHEAD_BYTES;
        let address = side.add(*address, S::constant(start as i64));
        side.read_ahead(address, size.saturating_sub(start).min(READ_AHEAD_BYTES));
    }
    load(
        side,
        &layout,
        &view.base,
        member.bit_offset,
        member.bit_size,
    )
}

/// `view[index]`. Beyond an array's end is nil.
pub(super) fn element<S: Side>(side: &mut S, view: &View<S::Word>, index: S::Word) -> Outcome<S> {
    if let (Some(Form::Sequence(sequence)), Extent::Pointer) = (view.form(), view.extent) {
        return with_span(side, sequence, view, |side, span| {
            let is_within = side.is_below(index, span.length);
            side.when(is_within, &mut |side| match &sequence.element {
                Some(ty) => {
                    let all = View {
                        element: view.element.inner(ty),
                        extent: Extent::Row,
                        base: Base::Memory(span.start),
                    };
                    element(side, &all, index)
                }
                None => {
                    let address = side.add(span.start, index);
                    let byte = side.read(address, 1)?;
                    side.when(byte.is_there, &mut |_| Ok(S::integer(byte.word)))
                }
            })
        });
    }
    let size = view.element.known_size().map_err(|it| side.fail(it))?;
    match (&view.base, view.extent) {
        (Base::Memory(start), extent) => {
            let is_within = match extent {
                Extent::Array(Some(count)) => side.is_below(index, S::constant(count as i64)),
                _ => S::constant(1),
            };
            side.when(is_within, &mut |side| {
                let offset = side.multiply(index, S::constant(size as i64));
                let base = Base::Memory(side.add(*start, offset));
                load(side, &view.element, &base, 0, None)
            })
        }
        // Registers cannot be indexed, so each element is a case of its own.
        (Base::Registers(..), Extent::Array(Some(count))) => {
            side.switch(index, 0..count.min(16) as i64, &mut |side, index| {
                load(
                    side,
                    &view.element,
                    &view.base,
                    8 * index as u64 * size,
                    None,
                )
            })
        }
        (Base::Registers(..), _) => Ok(S::nil()),
    }
}

fn with_span<S: Side>(
    side: &mut S,
    sequence: &Sequence,
    view: &View<S::Word>,
    mut then: impl FnMut(&mut S, Span<S::Word>) -> Outcome<S>,
) -> Outcome<S> {
    match sequence.span(side, &view.base)? {
        Some(span) => side.when(span.is_there, &mut |side| then(side, span)),
        None => Ok(S::nil()),
    }
}

/// `#view`.
pub(super) fn length<S: Side>(side: &mut S, view: &View<S::Word>) -> Outcome<S> {
    let counted = view.counted();
    match (view.extent, view.form(), &counted) {
        (Extent::Array(Some(count)), ..) => Ok(S::integer(S::constant(count as i64))),
        (_, Some(Form::Sequence(sequence)), _) | (_, _, Some(sequence)) => {
            with_span(side, sequence, view, |_, it| Ok(S::integer(it.length)))
        }
        _ => Err(side.fail(format!("'{}' has no length", view.type_name()))),
    }
}

/// `str(view, most)`, for a view that is not just an address.
pub(super) fn string<S: Side>(side: &mut S, view: &View<S::Word>, most: S::Word) -> Outcome<S> {
    let counted = view.counted();
    let sequence = match (view.form(), &counted) {
        (Some(Form::Sequence(sequence)), _) if sequence.is_text() => sequence,
        (_, Some(sequence)) => sequence,
        (Some(_), _) => {
            let name = view.type_name();
            return Err(side.fail(format!("'{name}' is not a string; tostring() shows it")));
        }
        // Like the action's parameter, a struct in registers stands for the first of them.
        (None, None) => {
            let Some(first) = fetch(side, &view.base, 0, 64)? else {
                return Ok(S::nil());
            };
            return side.when(first.is_there, &mut |side| side.c_string(first.word, most));
        }
    };
    with_span(side, sequence, view, |side, span| {
        let is_cut = side.is_below(most, span.length);
        side.switch(is_cut, 0..2, &mut |side, is_cut| match is_cut {
            0 => side.bytes(span.start, span.length, false),
            _ => side.bytes(span.start, most, true),
        })
    })
}

/// `addressof(view, name)`.
pub(super) fn address<S: Side>(
    side: &mut S,
    view: &View<S::Word>,
    name: Option<&str>,
) -> Outcome<S> {
    let member = name.map(|name| view.member(name.as_bytes())).transpose();
    let offset = member
        .map_err(|it| side.fail(it))?
        .map_or(0, |it| it.bit_offset / 8);
    Ok(match advance(side, &view.base, offset) {
        Base::Memory(address) => S::integer(address),
        Base::Registers(..) => S::nil(),
    })
}
