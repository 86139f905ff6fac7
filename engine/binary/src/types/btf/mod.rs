//! The kernel's types, from BTF. Only an index is built; a type is decoded when it is used.

mod kernel;

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxBuildHasher;

use super::model::{FloatKind, Member, Namespace, Node, Prototype, Type, TypeSource};
use super::scope::TypeScope;
pub use kernel::{kernel_scope, module_scope};

const MAGIC: u32 = 0xeb9f;
const HEADER_BYTES: usize = 12;
const MAX_NAME: usize = 1024;

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

pub(super) struct Btf {
    data: Vec<u8>,
    strings: Range<usize>,
    /// Where each type starts in `data`.
    offsets: Vec<u32>,
    /// A module's ids and string offsets continue those of the kernel.
    base: Option<Arc<Btf>>,
    /// Open addressing by the hash of the name: an index into `offsets` plus one, or zero.
    by_name: OnceLock<Vec<u32>>,
}

/// One type's encoding, from its start to the end of the file.
#[derive(Clone, Copy)]
struct Raw<'a>(&'a [u8]);

impl Raw<'_> {
    /// Zero beyond the end.
    fn word(self, index: usize) -> u32 {
        match self.0.get(4 * index..4 * index + 4) {
            Some(&[a, b, c, d]) => u32::from_ne_bytes([a, b, c, d]),
            _ => 0,
        }
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x1f
    }

    fn count(self) -> usize {
        (self.word(1) & 0xffff) as usize
    }

    fn flag(self) -> bool {
        self.word(1) >> 31 != 0
    }

    /// The index of the first word of each member, constant or parameter.
    fn items(self, words: usize) -> impl Iterator<Item = usize> {
        (0..self.count()).map(move |item| 3 + words * item)
    }

    fn constants(self) -> impl Iterator<Item = usize> {
        let items = self.items(if self.kind() == ENUM64 { 3 } else { 2 });
        items.take_while(move |_| matches!(self.kind(), ENUM | ENUM64))
    }

    /// `None` for a kind that is newer than this code.
    fn length(self) -> Option<usize> {
        let trailer = match self.kind() {
            POINTER | FORWARD..=FUNCTION | FLOAT | TYPE_TAG => 0,
            INT | VARIABLE | DECLARATION_TAG => 4,
            ARRAY => 12,
            ENUM | PROTOTYPE => 8 * self.count(),
            STRUCT | UNION | SECTION | ENUM64 => 12 * self.count(),
            _ => return None,
        };
        Some(HEADER_BYTES + trailer)
    }

    fn namespace(self) -> Option<Namespace> {
        match self.kind() {
            _ if self.word(0) == 0 => None,
            STRUCT => Some(Namespace::Struct),
            UNION => Some(Namespace::Union),
            ENUM | ENUM64 if self.count() > 0 => Some(Namespace::Enum),
            TYPEDEF | INT | FLOAT => Some(Namespace::Plain),
            FUNCTION => Some(Namespace::Function),
            _ => None,
        }
    }
}

impl Btf {
    pub fn parse(data: Vec<u8>, base: Option<Arc<Btf>>) -> Result<Self, &'static str> {
        let header = Raw(&data);
        if header.word(0) & 0xffff != MAGIC {
            return Err("it has no BTF header");
        }
        let section = |index| {
            let start = header.word(1) as usize + header.word(index) as usize;
            let end = start + header.word(index + 1) as usize;
            let fits = end <= data.len() && u32::try_from(end).is_ok();
            fits.then_some(start..end).ok_or("it is cut short")
        };
        let (types, strings) = (section(2)?, section(4)?);
        // A newer header may have a table of the lengths of kinds that are unknown here.
        let layouts = (header.word(1) >= 32).then(|| section(6).ok()).flatten();
        let layouts = layouts.map_or(&[][..], |range| &data[range]);
        let (mut offsets, mut offset) = (Vec::new(), types.start);
        while offset < types.end {
            let raw = Raw(&data[offset..types.end]);
            let listed = || match layouts.get(4 * raw.kind() as usize..)? {
                &[fixed, each, ..] => {
                    Some(HEADER_BYTES + fixed as usize + each as usize * raw.count())
                }
                _ => None,
            };
            let length = raw.length().or_else(listed);
            let length = length.ok_or("it has a kind of type that is unknown")?;
            if length > raw.0.len() {
                return Err("it is cut short");
            }
            offsets.push(offset as u32);
            offset += length;
        }
        Ok(Self {
            data,
            strings,
            offsets,
            base,
            by_name: OnceLock::new(),
        })
    }

    fn first_id(&self) -> u64 {
        1 + self.base.as_ref().map_or(0, |base| base.offsets.len()) as u64
    }

    fn own(&self, index: usize) -> Option<Raw<'_>> {
        Some(Raw(&self.data[*self.offsets.get(index)? as usize..]))
    }

    fn raw(&self, id: u64) -> Option<Raw<'_>> {
        match id.checked_sub(self.first_id()) {
            Some(index) => self.own(index as usize),
            None => self.base.as_ref()?.raw(id),
        }
    }

    fn bytes(&self, offset: u32) -> &[u8] {
        let inherited = self.base.as_ref().map_or(0, |base| base.strings.len());
        let Some(offset) = (offset as usize).checked_sub(inherited) else {
            return self.base.as_ref().map_or(&[], |base| base.bytes(offset));
        };
        let rest = self.data[self.strings.clone()].get(offset..).unwrap_or(&[]);
        let rest = &rest[..rest.len().min(MAX_NAME)];
        std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[], |name| name.to_bytes())
    }

    fn string(&self, offset: u32) -> String {
        String::from_utf8_lossy(self.bytes(offset)).into_owned()
    }

    fn name(&self, offset: u32) -> Option<String> {
        Some(self.string(offset)).filter(|name| !name.is_empty())
    }

    fn ty(self: &Arc<Self>, id: u32) -> Type {
        match &self.base {
            Some(base) if u64::from(id) < self.first_id() => base.ty(id),
            _ => Type::stored(self.clone(), id.into()),
        }
    }

    /// The slot of `table` that has this name, or the empty one where it belongs.
    fn slot(&self, table: &[u32], namespace: Namespace, name: &[u8]) -> usize {
        let mut slot = FxBuildHasher.hash_one(name) as usize;
        loop {
            slot &= table.len() - 1;
            let holder = table[slot].checked_sub(1);
            match holder.and_then(|index| self.own(index as usize)) {
                Some(raw) if raw.namespace() != Some(namespace) => slot += 1,
                Some(raw) if self.bytes(raw.word(0)) != name => slot += 1,
                _ => return slot,
            }
        }
    }

    fn index_names(&self) -> Vec<u32> {
        let mut table = vec![0; (2 * self.offsets.len() + 1).next_power_of_two()];
        for (index, &offset) in self.offsets.iter().enumerate() {
            let raw = Raw(&self.data[offset as usize..]);
            if let Some(namespace) = raw.namespace() {
                let slot = self.slot(&table, namespace, self.bytes(raw.word(0)));
                if table[slot] == 0 {
                    table[slot] = index as u32 + 1;
                }
            }
        }
        table
    }

    /// The type of a variable, and the name of its section.
    fn variable(self: &Arc<Self>, name: &str) -> Option<(Type, String)> {
        let all = (0..self.offsets.len()).filter_map(|index| self.own(index));
        all.filter(|raw| raw.kind() == SECTION).find_map(|section| {
            let mut variables = section
                .items(3)
                .filter_map(|at| self.raw(section.word(at).into()));
            let found = variables
                .find(|raw| raw.kind() == VARIABLE && self.bytes(raw.word(0)) == name.as_bytes())?;
            Some((self.ty(found.word(2)), self.string(section.word(0))))
        })
    }

    fn prototype(self: &Arc<Self>, raw: Raw) -> Prototype {
        let typed = raw.items(2).filter(|&at| raw.word(at + 1) != 0);
        let parameters: Vec<_> = typed
            .map(|at| (self.name(raw.word(at)), self.ty(raw.word(at + 1))))
            .collect();
        Prototype {
            result: self.ty(raw.word(2)),
            variadic: parameters.len() < raw.count(),
            parameters,
        }
    }
}

impl TypeSource for Btf {
    fn origin(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn node(self: Arc<Self>, id: u64) -> Node {
        let Some(raw) = self.raw(id) else {
            return if id == 0 { Node::Void } else { Node::Opaque };
        };
        let (name, bytes) = (self.string(raw.word(0)), u64::from(raw.word(2)));
        let target = || self.ty(raw.word(2));
        let tag = |is_union| match is_union {
            true => Namespace::Union,
            false => Namespace::Struct,
        };
        match raw.kind() {
            INT => Node::Integer {
                name,
                bytes,
                signed: raw.word(3) >> 24 & 1 != 0,
            },
            ENUM | ENUM64 => Node::Enum {
                name,
                bytes,
                signed: raw.flag(),
            },
            FLOAT => Node::Float {
                name,
                bytes,
                kind: FloatKind::Real,
            },
            STRUCT | UNION => Node::Record {
                namespace: tag(raw.kind() == UNION),
                name,
                bytes,
                alignment: None,
                members: Vec::new(),
            },
            FORWARD => {
                let mut scope = TypeScope::new(self.clone());
                if let Some(base) = &self.base {
                    scope = scope.or(&TypeScope::new(base.clone()));
                }
                Node::Declared(tag(raw.flag()), name, scope)
            }
            POINTER => Node::Pointer(target()),
            ARRAY => {
                let count = Some(u64::from(raw.word(5))).filter(|&count| count > 0);
                Node::Array(self.ty(raw.word(3)), count)
            }
            TYPEDEF => Node::Alias(name, target()),
            CONST => Node::Qualified("const", target()),
            VOLATILE | RESTRICT | TYPE_TAG | FUNCTION => Node::Qualified("", target()),
            PROTOTYPE => Node::Function(self.prototype(raw)),
            _ => Node::Opaque,
        }
    }

    fn members(self: Arc<Self>, id: u64) -> Vec<Member> {
        let Some(raw) = self.raw(id) else {
            return Vec::new();
        };
        let member = |at| {
            let (ty, place) = (raw.word(at + 1), raw.word(at + 2));
            let (bit_offset, bit_size) = match self.raw(ty.into()) {
                _ if raw.flag() => (place & 0xff_ffff, place >> 24),
                // The older encoding has a bitfield's width in its type.
                Some(int) if int.kind() == INT && int.word(3) & 0xff != int.word(2) << 3 => {
                    let offset = place.wrapping_add(int.word(3) >> 16 & 0xff);
                    (offset, int.word(3) & 0xff)
                }
                _ => (place, 0),
            };
            Member {
                name: self.name(raw.word(at)),
                ty: self.ty(ty),
                bit_offset: bit_offset.into(),
                bit_size: Some(bit_size.into()).filter(|&bits| bits > 0),
            }
        };
        raw.items(3).map(member).collect()
    }

    fn constants(&self, id: u64) -> Vec<(String, i64)> {
        let Some(raw) = self.raw(id) else {
            return Vec::new();
        };
        let value = |at| match raw.kind() {
            ENUM64 => i64::from(raw.word(at + 1)) | i64::from(raw.word(at + 2)) << 32,
            _ if raw.flag() => i64::from(raw.word(at + 1) as i32),
            _ => i64::from(raw.word(at + 1)),
        };
        raw.constants()
            .map(|at| (self.string(raw.word(at)), value(at)))
            .collect()
    }

    fn find(self: Arc<Self>, namespace: Namespace, name: &str) -> Option<Type> {
        let index = if namespace == Namespace::Constant {
            let has_name = |raw: Raw| {
                raw.constants()
                    .any(|at| self.bytes(raw.word(at)) == name.as_bytes())
            };
            (0..self.offsets.len()).position(|index| self.own(index).is_some_and(has_name))?
        } else {
            let table = self.by_name.get_or_init(|| self.index_names());
            table[self.slot(table, namespace, name.as_bytes())].checked_sub(1)? as usize
        };
        let id = self.first_id() + index as u64;
        Some(Type::stored(self, id))
    }

    fn names(&self, namespace: Namespace) -> Vec<String> {
        let all = (0..self.offsets.len()).filter_map(|index| self.own(index));
        let wanted = all.filter(|raw| raw.namespace() == Some(namespace));
        wanted.map(|raw| self.string(raw.word(0))).collect()
    }
}
