//! One model for types from every source.
//!
//! A [`Type`] is a handle that is decoded one level at a time, so cyclic and huge type graphs cost
//! only what is looked at. Sources may be corrupt: every walk here is bounded.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Variants;
use super::scope::TypeScope;

/// How deeply typedefs, arrays and anonymous members may nest.
pub(super) const MAX_DEPTH: usize = 32;
/// How many members a record may have, those of its anonymous members included.
pub(super) const MAX_MEMBERS: usize = 1 << 16;
/// Bit offsets within any object must fit 64 bits with room to add.
pub(super) const MAX_SIZE: u64 = 1 << 48;
pub(super) const MAX_ALIGNMENT: u64 = 4096;
pub(super) const POINTER_BYTES: u64 = 8;

/// A type from any source.
#[derive(Clone)]
pub struct Type(Handle);

#[derive(Clone)]
enum Handle {
    Built(Arc<Node>),
    Stored(Arc<dyn TypeSource>, u64),
}

/// A collection of types with ids.
pub(super) trait TypeSource: Send + Sync {
    /// Equal for sources in which an id means the same type.
    fn origin(&self) -> usize;
    fn node(self: Arc<Self>, id: u64) -> Node;
    fn members(self: Arc<Self>, id: u64) -> Vec<Member>;
    fn constants(&self, id: u64) -> Vec<(String, i64)>;
    /// The definition that has this name.
    fn find(self: Arc<Self>, namespace: Namespace, name: &str) -> Option<Type>;
    fn names(&self, namespace: Namespace) -> Vec<String>;
    /// What the record itself says, without its members.
    fn pinning(self: Arc<Self>, _id: u64) -> Pinning {
        Pinning::Free
    }
    /// What an attribute gave a typedef or an enum.
    fn stated_alignment(&self, _id: u64) -> Option<u64> {
        None
    }
    fn variants(self: Arc<Self>, _id: u64) -> Option<Variants> {
        None
    }
    fn first_argument(self: Arc<Self>, _id: u64) -> Option<Type> {
        None
    }
    fn is_reference(&self, _id: u64) -> bool {
        false
    }
    fn go_type(self: Arc<Self>, _descriptor: u64, _hash: u32) -> Option<Type> {
        None
    }
}

/// Whether C++ passes a record by a hidden pointer, whatever its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pinning {
    Free,
    AsMembers,
    /// That depends on something that the debug info leaves out, unless a member is pinned.
    Doubtful,
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Namespace {
    Struct,
    Union,
    Enum,
    /// Typedefs and base types, and in languages without tags every type.
    Plain,
    Function,
    /// An enum, by the name of one of its constants.
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FloatKind {
    Real,
    Complex,
    Vector,
}

/// One level of a type, as its source has it.
#[derive(Clone)]
pub(super) enum Node {
    Void,
    Integer {
        name: String,
        bytes: u64,
        signed: bool,
    },
    Float {
        name: String,
        bytes: u64,
        kind: FloatKind,
    },
    Enum {
        name: String,
        bytes: u64,
        signed: bool,
    },
    Pointer(Type),
    /// A record that is passed by value, but whose location gives its address.
    InMemory(Type),
    Array(Type, Option<u64>),
    Record {
        namespace: Namespace,
        name: String,
        bytes: u64,
        alignment: Option<u64>,
        /// Empty if the source has them.
        members: Vec<Member>,
    },
    /// A name whose definition, if any, is looked up when it is needed.
    Declared(Namespace, String, TypeScope),
    Function(Prototype),
    Alias(String, Type),
    Qualified(&'static str, Type),
    Opaque,
}

/// What a type is, behind typedefs and qualifiers.
#[derive(Clone, Debug)]
pub enum Shape {
    Void,
    /// Enums, characters and booleans too.
    Integer {
        bytes: u64,
        signed: bool,
    },
    Float {
        bytes: u64,
    },
    Pointer(Type),
    Array {
        element: Type,
        count: Option<u64>,
    },
    /// A struct, union or class, which may lack a definition.
    Record,
    Function(Prototype),
    Opaque,
}

#[derive(Clone, Debug)]
pub struct Prototype {
    pub result: Type,
    pub parameters: Vec<(Option<String>, Type)>,
    pub variadic: bool,
}

#[derive(Clone, Debug)]
pub struct Member {
    /// `None` for an anonymous struct or union, and for a base class.
    pub name: Option<String>,
    pub ty: Type,
    pub bit_offset: u64,
    /// Set for a bitfield.
    pub bit_size: Option<u64>,
}

impl Type {
    pub(super) fn built(node: Node) -> Self {
        Self(Handle::Built(Arc::new(node)))
    }

    pub(super) fn stored(source: Arc<dyn TypeSource>, id: u64) -> Self {
        Self(Handle::Stored(source, id))
    }

    pub(super) fn integer(name: &str, bytes: u64, signed: bool) -> Self {
        Self::built(Node::Integer {
            name: name.into(),
            bytes,
            signed,
        })
    }

    pub(super) fn node(&self) -> Node {
        match &self.0 {
            Handle::Built(node) => Node::clone(node),
            Handle::Stored(source, id) => source.clone().node(*id),
        }
    }

    /// Equal for equal handles, for as long as they are held.
    pub fn identity(&self) -> (usize, u64) {
        match &self.0 {
            Handle::Built(node) => (Arc::as_ptr(node).addr(), 0),
            Handle::Stored(source, id) => (source.origin(), *id),
        }
    }

    /// Skips typedefs and qualifiers, and with `define` goes on to a declaration's definition.
    pub(super) fn strip(&self, define: bool) -> (Self, Node) {
        let mut ty = self.clone();
        for _ in 0..MAX_DEPTH {
            ty = match ty.node() {
                Node::Alias(_, inner) | Node::Qualified(_, inner) => inner,
                Node::Declared(namespace, name, scope)
                    if define || namespace == Namespace::Enum =>
                {
                    match scope.lookup(namespace, &name) {
                        Some(definition) => definition,
                        None => return (ty, Node::Declared(namespace, name, scope)),
                    }
                }
                node => return (ty, node),
            };
        }
        (ty, Node::Opaque)
    }

    /// The type behind typedefs, qualifiers and declarations. One that has no name of its own keeps
    /// its typedef.
    pub fn resolved(&self) -> Self {
        match self.strip(true) {
            (_, Node::Record { name, .. } | Node::Enum { name, .. }) if name.is_empty() => {
                self.clone()
            }
            (ty, _) => ty,
        }
    }

    /// Whether it has a member that points to another of its kind, as a list's node has.
    pub fn is_linked(&self) -> bool {
        let bare_name = |ty: &Self| ty.strip(false).0.name();
        let own = bare_name(self);
        let is_link = |ty: &Self| matches!(ty.shape(), Shape::Pointer(to) if bare_name(&to) == own);
        self.fields().iter().any(|member| is_link(&member.ty))
    }

    pub(super) fn definition(&self) -> Node {
        self.strip(true).1
    }

    pub(super) fn stored_definition(&self) -> Option<(Arc<dyn TypeSource>, u64)> {
        match self.strip(true).0 {
            Self(Handle::Stored(source, id)) => Some((source, id)),
            _ => None,
        }
    }

    pub fn shape(&self) -> Shape {
        match self.strip(false).1 {
            Node::Void => Shape::Void,
            Node::Integer { bytes, signed, .. } | Node::Enum { bytes, signed, .. }
                if bytes.is_power_of_two() && bytes <= 16 =>
            {
                Shape::Integer { bytes, signed }
            }
            Node::Declared(Namespace::Enum, ..) => Shape::Integer {
                bytes: 4,
                signed: true,
            },
            Node::Float {
                bytes,
                kind: FloatKind::Real,
                ..
            } => Shape::Float { bytes },
            Node::Pointer(target) | Node::InMemory(target) => Shape::Pointer(target),
            Node::Array(element, count) => Shape::Array { element, count },
            Node::Record { .. } | Node::Declared(..) => Shape::Record,
            Node::Function(prototype) => Shape::Function(prototype),
            _ => Shape::Opaque,
        }
    }

    /// `None` for what has no size, or no definition.
    pub fn size(&self) -> Option<u64> {
        let (mut node, mut elements) = (self.definition(), 1u64);
        for _ in 0..MAX_DEPTH {
            let bytes = match node {
                Node::Array(element, count) => {
                    elements = elements.checked_mul(count.unwrap_or(0))?;
                    node = element.definition();
                    continue;
                }
                Node::Integer { bytes, .. }
                | Node::Float { bytes, .. }
                | Node::Enum { bytes, .. }
                | Node::Record { bytes, .. } => bytes,
                Node::Pointer(_) | Node::InMemory(_) => POINTER_BYTES,
                Node::Declared(Namespace::Enum, ..) => 4,
                _ => return None,
            };
            return bytes.checked_mul(elements).filter(|&size| size < MAX_SIZE);
        }
        None
    }

    pub fn alignment(&self) -> u64 {
        self.alignment_within(0, &mut { MAX_MEMBERS })
    }

    pub(super) fn stated_alignment(&self) -> Option<u64> {
        match &self.0 {
            Handle::Built(_) => None,
            Handle::Stored(source, id) => source.stated_alignment(*id),
        }
    }

    /// Its alignment as a member, which an attribute on a typedef can raise or lower.
    pub(super) fn member_alignment(&self) -> u64 {
        let inner = |ty: &Self| match ty.node() {
            Node::Alias(_, inner) | Node::Qualified(_, inner) | Node::Array(inner, _) => {
                Some(inner)
            }
            _ => None,
        };
        let mut levels = std::iter::successors(Some(self.clone()), inner).take(MAX_DEPTH);
        (levels.find_map(|ty| ty.stated_alignment())).unwrap_or_else(|| self.alignment())
    }

    fn alignment_within(&self, depth: usize, budget: &mut usize) -> u64 {
        if depth > MAX_DEPTH || *budget == 0 {
            return 1;
        }
        let alignment = match self.definition() {
            Node::Array(element, _) => element.alignment_within(depth + 1, budget),
            Node::Record {
                alignment: Some(alignment),
                ..
            } => alignment,
            Node::Record { bytes, .. } => {
                let members = self.members();
                *budget = budget.saturating_sub(members.len());
                let mut strictest = 1;
                for member in members {
                    let alignment = member.ty.alignment_within(depth + 1, budget);
                    let misplaced =
                        member.bit_size.is_none() && member.bit_offset % (8 * alignment) != 0;
                    if misplaced || bytes % alignment != 0 {
                        return 1; // The record is packed.
                    }
                    strictest = strictest.max(alignment);
                }
                strictest
            }
            Node::Float {
                bytes,
                kind: FloatKind::Complex,
                ..
            } => bytes / 2,
            _ => self.size().unwrap_or(1),
        };
        alignment.clamp(1, MAX_ALIGNMENT).next_power_of_two()
    }

    /// A record's own members.
    pub fn members(&self) -> Vec<Member> {
        match self.strip(true) {
            (Self(Handle::Stored(source, id)), Node::Record { .. }) => source.members(id),
            (_, Node::Record { members, .. }) => members,
            _ => Vec::new(),
        }
    }

    /// Every member that a name reaches, through anonymous members and base classes too.
    pub fn fields(&self) -> Vec<Member> {
        let mut fields = Vec::new();
        self.gather_fields(0, 0, &mut { MAX_MEMBERS }, &mut fields);
        // A class's own member hides one of the same name in a base.
        fields.sort_by_key(|&(depth, _)| depth);
        let mut seen = FxHashSet::default();
        let fields = fields.into_iter().map(|(_, field)| field);
        let mut fields: Vec<_> = fields.filter(|it| seen.insert(it.name.clone())).collect();
        fields.sort_by_key(|field| field.bit_offset);
        fields
    }

    fn gather_fields(
        &self,
        base: u64,
        depth: usize,
        budget: &mut usize,
        fields: &mut Vec<(usize, Member)>,
    ) {
        let members = self.members();
        *budget = budget.saturating_sub(members.len());
        for mut member in members {
            member.bit_offset = member.bit_offset.wrapping_add(base);
            if member.name.is_some() {
                fields.push((depth, member));
            } else if depth < MAX_DEPTH && *budget > 0 {
                (member.ty).gather_fields(member.bit_offset, depth + 1, budget, fields);
            }
        }
    }

    /// An enum's constants, or `None` if this is no enum.
    pub fn constants(&self) -> Option<Vec<(String, i64)>> {
        match self.strip(true) {
            (Self(Handle::Stored(source, id)), Node::Enum { .. }) => Some(source.constants(id)),
            _ => None,
        }
    }

    /// Whether this is an array of plain `char`.
    pub fn is_text(&self) -> bool {
        matches!(self.shape(), Shape::Array { element, .. }
            if matches!(element.strip(false).1, Node::Integer { name, bytes: 1, .. } if name == "char"))
    }

    /// Never [`Pinning::AsMembers`].
    pub(super) fn pinning(&self) -> Pinning {
        let (mut pending, mut outcome) = (vec![self.clone()], Pinning::Free);
        for _ in 0..MAX_DEPTH * MAX_DEPTH {
            match pending.pop().map(|ty| ty.strip(true)) {
                None => break,
                Some((Self(Handle::Stored(source, id)), Node::Record { .. })) => {
                    match source.clone().pinning(id) {
                        Pinning::Pinned => return Pinning::Pinned,
                        Pinning::Free => continue,
                        _ if pending.len() > MAX_MEMBERS => break,
                        Pinning::Doubtful => outcome = Pinning::Doubtful,
                        Pinning::AsMembers => {}
                    }
                    pending.extend(source.members(id).into_iter().map(|it| it.ty));
                }
                Some((_, Node::Array(element, _))) => pending.push(element),
                // GCC leaves out the definition of a class whose virtual table is elsewhere.
                Some((_, Node::Declared(Namespace::Struct, ..))) => return Pinning::Pinned,
                Some(_) => {}
            }
        }
        outcome
    }

    pub fn pointer(&self) -> Self {
        Self::built(Node::Pointer(self.clone()))
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}
