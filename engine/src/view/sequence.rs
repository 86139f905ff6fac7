//! The strings and lists of C++, Go and Rust: where their elements start, and how many there are.

use std::rc::Rc;

use super::access::{Base, Fetched, Side, fetch, is_equal, pick};
use super::counted::Counted;
use super::layout::{Class, Layout};
use crate::types::{Shape, Type};

/// How many fields are looked through for one that a library keeps deep in its helpers.
const MOST_FIELDS: usize = 64;
const RUST_SLICES: [&str; 5] = ["&[", "&mut [", "*const [", "*mut [", "alloc::boxed::Box<["];
const STRINGS: [&str; 6] = [
    "&str",
    "&mut str",
    "alloc::boxed::Box<str",
    "basic_string<char,",
    "basic_string_view<char,",
    "std::__cxx11::basic_string<char,",
];

pub(super) struct Sequence {
    /// `None` for a string, whose elements are bytes.
    pub element: Option<Type>,
    bounds: Bounds,
}

/// In bits from the start of the object.
#[derive(Clone, Copy)]
enum Bounds {
    Counted(Counted),
    Between {
        start: u64,
        end: u64,
        step: u64,
    },
    Fixed {
        start: u64,
        count: u64,
    },
    /// libc++ keeps a short string in the object itself, and marks a long one by the lowest bit.
    ShortOrLong,
}

/// Where the elements are at the event.
#[derive(Clone, Copy)]
pub(super) struct Span<W> {
    pub start: W,
    pub length: W,
    /// 1 or 0.
    pub is_there: W,
}

impl Sequence {
    pub fn of(layout: &Rc<Layout>) -> Option<Self> {
        let name = layout.ty.record_name()?;
        let text = |bounds| {
            Some(Self {
                element: None,
                bounds,
            })
        };
        let fields: Vec<_> = (layout.fields().iter())
            .filter_map(|it| it.name.as_deref())
            .collect();
        // Go's `int` is the only one that has 8 bytes.
        let is_go = (layout.fields().get(1))
            .is_some_and(|it| it.ty.size() == Some(8) && it.ty.name() == "int");
        let bare = name.trim_start_matches("std::__1::");
        if bare.starts_with("basic_string<char,") && name.contains("std::__1::") {
            // Apple's variant has the pointer first.
            let data = find(layout, &["__data_"]).filter(|it| is_pointer(&it.1));
            return text(
                data.is_none_or(|it| it.0 > 0)
                    .then_some(Bounds::ShortOrLong)?,
            );
        }
        if STRINGS.iter().any(|it| name.starts_with(it))
            || name == "String" && fields == ["vec"]
            || is_go && fields == ["str", "len"]
        {
            return text(Bounds::Counted(Counted::of(layout)?));
        }
        let (pointers, lengths): (&[&str], &[&str]) = match &fields[..] {
            ["array", "len", "cap"] if is_go => (&["array"], &["len"]),
            _ if RUST_SLICES.iter().any(|it| name.starts_with(it)) => (&["data_ptr"], &["length"]),
            _ if name.starts_with("Vec<") => (&["pointer"], &["len"]),
            _ if name.starts_with("vector<") => (&["_M_start", "__begin_"], &[]),
            _ if name.starts_with("span<") => (
                &["_M_ptr", "__data_", "__data"],
                &["_M_extent_value", "__size_", "__size"],
            ),
            _ => return None,
        };
        let (start, pointer) = find(layout, pointers)?;
        let element = match pointer.shape() {
            // Its pointer is to bytes, whatever it holds.
            Shape::Pointer(_) if name.starts_with("Vec<") => layout.ty.first_argument()?,
            Shape::Pointer(element) => element,
            _ => return None,
        };
        let bounds = match find(layout, lengths) {
            Some((length, _)) => Bounds::Counted(Counted {
                pointer: start,
                length,
                length_bits: 64,
            }),
            None if name.starts_with("span<") => Bounds::Fixed {
                start,
                count: last_argument(&name)?,
            },
            None => Bounds::Between {
                start,
                end: find(layout, &["_M_finish", "__end_"])?.0,
                step: element.size().filter(|&it| it > 0)?,
            },
        };
        let element = Some(element);
        Some(Self { element, bounds })
    }

    /// For a struct of C's that has only the look of a string.
    pub fn of_bytes(counted: Counted) -> Self {
        Self {
            element: None,
            bounds: Bounds::Counted(counted),
        }
    }

    pub fn is_text(&self) -> bool {
        let is_byte = |ty: &Type| {
            matches!(ty.shape(), Shape::Integer { bytes: 1, .. }) && ty.resolved().name() != "bool"
        };
        self.element.as_ref().is_none_or(is_byte)
    }

    /// `None` if a part of the object is nowhere. It does not branch.
    pub fn span<S: Side>(
        &self,
        side: &mut S,
        base: &Base<S::Word>,
    ) -> Result<Option<Span<S::Word>>, S::Error> {
        let (first, second) = match self.bounds {
            Bounds::Counted(it) => (it.pointer, Some((it.length, it.length_bits))),
            Bounds::Between { start, end, .. } => (start, Some((end, 64))),
            Bounds::Fixed { start, .. } => (start, None),
            Bounds::ShortOrLong => return short_or_long(side, base),
        };
        let start = fetch(side, base, first, 64)?;
        let other = match second {
            Some((offset, bits)) => fetch(side, base, offset, bits)?,
            None => start,
        };
        let Some((start, other)) = start.zip(other) else {
            return Ok(None);
        };
        let length = match self.bounds {
            Bounds::Counted(it) => side.narrow(other.word, it.length_bits as u32, false),
            Bounds::Between { step, .. } => {
                let bytes = side.subtract(other.word, start.word);
                side.divide(bytes, step)
            }
            Bounds::Fixed { count, .. } => S::constant(count as i64),
            Bounds::ShortOrLong => other.word,
        };
        Ok(Some(Span {
            start: start.word,
            length,
            is_there: side.multiply(start.is_there, other.is_there),
        }))
    }
}

fn short_or_long<S: Side>(
    side: &mut S,
    base: &Base<S::Word>,
) -> Result<Option<Span<S::Word>>, S::Error> {
    let &Base::Memory(address) = base else {
        return Ok(None);
    };
    let mut word = |offset| {
        let address = side.add(address, S::constant(offset));
        side.read(address, 8)
    };
    let (
        Fetched {
            word: head,
            is_there,
        },
        length,
        pointer,
    ) = (word(0)?, word(8)?, word(16)?);
    let flag = side.narrow(head, 1, false);
    let is_short = is_equal(side, flag, 0);
    let short_length = side.narrow(head, 8, false);
    let short_length = side.shift_right(short_length, 1);
    let within = side.add(address, S::constant(1));
    Ok(Some(Span {
        start: pick(side, is_short, within, pointer.word),
        length: pick(side, is_short, short_length, length.word),
        is_there: side.multiply(is_there, pointer.is_there),
    }))
}

fn is_pointer(ty: &Type) -> bool {
    matches!(ty.shape(), Shape::Pointer(_))
}

/// The offset and type of the shallowest scalar that has one of these names.
fn find(layout: &Rc<Layout>, names: &[&str]) -> Option<(u64, Type)> {
    let (mut records, mut next) = (vec![(layout.clone(), 0u64)], 0);
    while let Some((record, start)) = records.get(next).filter(|_| next < MOST_FIELDS).cloned() {
        for field in record.fields().iter().take(MOST_FIELDS) {
            let (inner, offset) = (
                record.inner(&field.ty),
                start.checked_add(field.bit_offset)?,
            );
            if matches!(inner.class, Class::Record) {
                records.push((inner, offset));
            } else if field.name.as_deref().is_some_and(|it| names.contains(&it)) {
                return Some((offset, field.ty.clone()));
            }
        }
        next += 1;
    }
    None
}

/// The 3 of `span<int, 3UL>`.
fn last_argument(name: &str) -> Option<u64> {
    let argument = name.rsplit_once(',')?.1;
    let count = argument
        .trim_matches(|it: char| !it.is_ascii_digit())
        .parse();
    count.ok().filter(|&it| it != u64::MAX)
}
