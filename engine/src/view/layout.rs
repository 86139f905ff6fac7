//! Types decoded once, in the form that reading a value needs.

use std::cell::{OnceCell, RefCell};
use std::fmt::Write;
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;
use tracelua_probes::abi::MAX_CAPTURE;

use super::interface::Interface;
use super::sequence::Sequence;
use crate::suggest::quoted_suggestion;
use crate::types::{Member, Shape, Type, Variants};

/// Scripts can make any number of types, so the cache starts again at this size.
const MOST_LAYOUTS: usize = 1 << 16;

/// How many fields of a struct are looked through for a string or the like.
pub(super) const MOST_SEARCHED: usize = 256;

pub(super) struct Layout {
    pub ty: Type,
    pub class: Class,
    cache: Weak<Layouts>,
    size: OnceCell<Option<u64>>,
    is_linked: OnceCell<bool>,
    fields: OnceCell<Fields>,
    constants: OnceCell<Vec<(String, i64)>>,
    fingerprint: OnceCell<Rc<str>>,
    form: OnceCell<Option<Form>>,
}

/// What a record is to its language.
pub(super) enum Form {
    Sequence(Sequence),
    Variants(Variants),
    Interface(Interface),
}

/// What a value is in Lua.
pub(super) enum Class {
    Integer {
        bytes: u8,
        signed: bool,
    },
    Float {
        bytes: u8,
    },
    /// A pointer to characters, code or `void`: an integer.
    Address,
    Pointer(Type),
    Text(u32),
    Array {
        element: Type,
        count: Option<u64>,
    },
    Record,
    /// Nil.
    Unknown,
}

struct Fields {
    list: Vec<Member>,
    by_name: FxHashMap<Vec<u8>, usize>,
}

type ByIdentity = FxHashMap<(usize, u64), (Type, Rc<Layout>)>;

#[derive(Default)]
pub(super) struct Layouts(RefCell<ByIdentity>);

impl Layouts {
    /// For when a struct that was only named may have got its definition.
    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    pub fn of(self: &Rc<Self>, ty: &Type) -> Rc<Layout> {
        let known = |ty: &Type| Some(self.0.borrow().get(&ty.identity())?.1.clone());
        if let Some(layout) = known(ty) {
            return layout;
        }
        let definition = ty.resolved();
        let layout = known(&definition)
            .unwrap_or_else(|| Rc::new(Layout::new(&definition, Rc::downgrade(self))));
        let mut all = self.0.borrow_mut();
        if all.len() >= MOST_LAYOUTS {
            all.clear();
        }
        // Holding a type keeps its identity from being given to another.
        for ty in [ty.clone(), definition] {
            all.insert(ty.identity(), (ty, layout.clone()));
        }
        layout
    }
}

impl Layout {
    fn new(ty: &Type, cache: Weak<Layouts>) -> Self {
        let class = match ty.shape() {
            Shape::Integer { bytes, signed } => Class::Integer {
                bytes: bytes.min(8) as u8,
                signed,
            },
            Shape::Float {
                bytes: bytes @ (4 | 8),
            } => Class::Float { bytes: bytes as u8 },
            Shape::Pointer(target) => match target.shape() {
                Shape::Void | Shape::Function(_) | Shape::Opaque => Class::Address,
                Shape::Integer { bytes: 1, .. } => Class::Address,
                _ => Class::Pointer(target),
            },
            Shape::Array { count, .. } if ty.is_text() => {
                Class::Text(count.unwrap_or(4096).min(MAX_CAPTURE as u64 - 2) as u32)
            }
            Shape::Array { element, count } => Class::Array { element, count },
            Shape::Record => Class::Record,
            _ => Class::Unknown,
        };
        Self {
            ty: ty.clone(),
            class,
            cache,
            size: OnceCell::new(),
            is_linked: OnceCell::new(),
            fields: OnceCell::new(),
            constants: OnceCell::new(),
            fingerprint: OnceCell::new(),
            form: OnceCell::new(),
        }
    }

    /// The layout of a type that this one refers to: a member's, an element's or a pointee's.
    pub fn inner(&self, ty: &Type) -> Rc<Layout> {
        self.cache.upgrade().unwrap_or_default().of(ty)
    }

    pub fn size(&self) -> Option<u64> {
        *self.size.get_or_init(|| self.ty.size())
    }

    pub fn form(self: &Rc<Self>) -> Option<&Form> {
        let find = || {
            let interface = Interface::named(&self.ty.record_name()?).map(Form::Interface);
            (interface.or_else(|| Sequence::of(self).map(Form::Sequence)))
                .or_else(|| self.ty.variants().map(Form::Variants))
        };
        self.form.get_or_init(find).as_ref()
    }

    /// What is printed in place of this pointer: a language's own value, or for a parameter that
    /// is a reference, a struct that holds one. Within an object, only references are followed.
    pub fn shown_target(&self, is_outermost: bool) -> Option<Rc<Self>> {
        let Class::Pointer(target) = &self.class else {
            return None;
        };
        let is_shown = match (is_outermost, self.ty.is_reference()) {
            (true, true) => self.inner(target).holds_form(),
            (false, false) => false,
            _ => self.inner(target).form().is_some(),
        };
        is_shown.then(|| self.inner(target))
    }

    fn holds_form(self: Rc<Self>) -> bool {
        let mut pending = vec![self];
        for _ in 0..MOST_SEARCHED {
            match pending.pop() {
                None => break,
                Some(it) if it.form().is_some() => return true,
                Some(it) => pending.extend(it.fields().iter().map(|field| it.inner(&field.ty))),
            }
        }
        false
    }

    pub fn is_linked(&self) -> bool {
        *self.is_linked.get_or_init(|| self.ty.is_linked())
    }

    pub fn known_size(&self) -> Result<u64, String> {
        let unknown = || format!("the size of '{}' is not known", self.ty.name());
        self.size().ok_or_else(unknown)
    }

    pub fn constants(&self) -> &[(String, i64)] {
        (self.constants).get_or_init(|| self.ty.constants().unwrap_or_default())
    }

    fn table(&self) -> &Fields {
        self.fields.get_or_init(|| {
            let list = self.ty.fields();
            let names = list
                .iter()
                .map(|field| field.name.clone().unwrap_or_default());
            let by_name = names.map(String::into_bytes).zip(0..).collect();
            Fields { list, by_name }
        })
    }

    pub fn fields(&self) -> &[Member] {
        &self.table().list
    }

    pub fn field(&self, name: &[u8]) -> Result<&Member, String> {
        if let Some(&index) = self.table().by_name.get(name) {
            return Ok(&self.fields()[index]);
        }
        let name = String::from_utf8_lossy(name);
        let advice = match self.class {
            Class::Record if self.size().is_none() => "; its definition was not found".to_owned(),
            Class::Record => advice(
                &name,
                self.fields().iter().filter_map(|it| it.name.as_deref()),
            ),
            _ => "; use [0] for what a pointer points to".to_owned(),
        };
        Err(format!(
            "'{}' has no field '{name}'{advice}",
            self.ty.name()
        ))
    }

    /// Equal for the copies of one type that different units of debug info have.
    pub fn fingerprint(&self) -> Rc<str> {
        let describe = || {
            let mut text = format!("{} {:?}", self.ty.name(), self.size());
            for field in self.fields() {
                let Member {
                    name,
                    ty,
                    bit_offset,
                    bit_size,
                } = field;
                let _ = write!(text, "{name:?}{ty:?}{bit_offset}{bit_size:?}");
            }
            text.into()
        };
        self.fingerprint.get_or_init(describe).clone()
    }
}

/// The near names, or else all of them if they are few.
pub(super) fn advice<'a>(wanted: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    match quoted_suggestion(wanted, known.iter().copied()) {
        None if (1..=16).contains(&known.len()) => {
            format!("; it has {}", known.join(", "))
        }
        near => near.unwrap_or_default(),
    }
}
