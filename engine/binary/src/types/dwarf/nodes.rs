//! DWARF as a source of types.

use std::collections::BTreeSet;
use std::sync::Arc;

use gimli::{DwTag, Operation};

use super::DebugInfo;
use super::die::Die;
use super::outline::name_hash;
use super::reader::{Id, Reader, Value, lock};
use crate::types::model::{
    FloatKind, MAX_DEPTH, Namespace, Node, POINTER_BYTES, Pinning, TypeSource,
};
use crate::types::{Member, Prototype, Type, TypeScope, Variants};

/// Near names are looked for only in so many units.
const UNITS_FOR_SUGGESTIONS: usize = 64;

pub(super) struct Types {
    info: DebugInfo,
    /// Names are looked up first in the unit of this code.
    address: Option<u64>,
}

fn namespace_of(tag: DwTag) -> Option<Namespace> {
    match tag {
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => Some(Namespace::Struct),
        gimli::DW_TAG_union_type => Some(Namespace::Union),
        gimli::DW_TAG_enumeration_type => Some(Namespace::Enum),
        gimli::DW_TAG_typedef | gimli::DW_TAG_base_type => Some(Namespace::Plain),
        _ => None,
    }
}

impl Types {
    pub fn new(info: DebugInfo, address: Option<u64>) -> Self {
        Self { info, address }
    }

    /// No type is `void`.
    pub fn at(self: &Arc<Self>, id: Option<Id>) -> Type {
        match id {
            Some(id) => Type::stored(self.clone(), id.0),
            None => Type::built(Node::Void),
        }
    }

    fn type_of(self: &Arc<Self>, entry: &Die) -> Type {
        self.at(entry.reference(gimli::DW_AT_type))
    }

    fn decode(self: &Arc<Self>, entry: &Die) -> Option<Node> {
        if let Some(definition) = entry.reference(gimli::DW_AT_signature) {
            return Some(Node::Qualified("", self.at(Some(definition))));
        }
        let name = || entry.text(gimli::DW_AT_name).unwrap_or_default();
        let bytes = entry.number(gimli::DW_AT_byte_size);
        let word = |name: &str, bytes| Type::integer(name, bytes, false).node();
        Some(match entry.tag() {
            gimli::DW_TAG_base_type => base(entry, name(), bytes?),
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => Node::Pointer(self.type_of(entry)),
            gimli::DW_TAG_typedef => Node::Alias(name(), self.type_of(entry)),
            gimli::DW_TAG_const_type => Node::Qualified("const", self.type_of(entry)),
            gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => Node::Qualified("", self.type_of(entry)),
            gimli::DW_TAG_array_type => self.array(entry)?,
            // A Go function value is a pointer.
            gimli::DW_TAG_subroutine_type if bytes.is_some() => word(&name(), POINTER_BYTES),
            gimli::DW_TAG_subroutine_type => Node::Function(self.prototype(entry)),
            gimli::DW_TAG_unspecified_type if name().contains("nullptr") => {
                word(&name(), POINTER_BYTES)
            }
            gimli::DW_TAG_ptr_to_member_type => {
                let is_method =
                    entry.follow(gimli::DW_AT_type)?.tag() == gimli::DW_TAG_subroutine_type;
                word("member pointer", POINTER_BYTES << u8::from(is_method))
            }
            tag => match (namespace_of(tag)?, bytes) {
                (namespace, None) => Node::Declared(
                    namespace,
                    entry.qualified_name()?,
                    TypeScope::new(self.clone()),
                ),
                (Namespace::Enum, Some(bytes)) => Node::Enum {
                    name: name(),
                    bytes,
                    signed: is_signed_enum(entry),
                },
                (namespace, Some(bytes)) => Node::Record {
                    namespace,
                    name: name(),
                    bytes,
                    alignment: entry.number(gimli::DW_AT_alignment),
                    members: Vec::new(),
                },
            },
        })
    }

    fn array(self: &Arc<Self>, entry: &Die) -> Option<Node> {
        let mut dimensions = entry.children();
        dimensions.retain(|child| child.tag() == gimli::DW_TAG_subrange_type);
        let count = |range: &Die| {
            let from_bound = || range.number(gimli::DW_AT_upper_bound)?.checked_add(1);
            let count = range.number(gimli::DW_AT_count).or_else(from_bound);
            count.filter(|&count| count > 0)
        };
        if entry.flag(gimli::DW_AT_GNU_vector) {
            let element = entry.stripped_type()?.number(gimli::DW_AT_byte_size)?;
            return Some(Node::Float {
                name: "vector".to_owned(),
                bytes: element.checked_mul(count(dimensions.first()?)?)?,
                kind: FloatKind::Vector,
            });
        }
        let (outermost, inner) = dimensions.split_first()?;
        let wrap = |element, range| Type::built(Node::Array(element, count(range)));
        let element = inner
            .iter()
            .take(MAX_DEPTH)
            .rfold(self.type_of(entry), wrap);
        Some(Node::Array(element, count(outermost)))
    }

    fn prototype(self: &Arc<Self>, entry: &Die) -> Prototype {
        let children = entry.children();
        let tagged = |tag| children.iter().filter(move |child| child.tag() == tag);
        let parameters = tagged(gimli::DW_TAG_formal_parameter);
        Prototype {
            result: self.type_of(entry),
            parameters: parameters.map(|it| (None, self.type_of(it))).collect(),
            variadic: tagged(gimli::DW_TAG_unspecified_parameters).count() > 0,
        }
    }

    fn member(self: &Arc<Self>, entry: &Die) -> Option<Member> {
        let is_part = matches!(
            entry.tag(),
            gimli::DW_TAG_member | gimli::DW_TAG_inheritance
        );
        if !is_part || entry.flag(gimli::DW_AT_declaration) {
            return None;
        }
        let offset = match entry.value(gimli::DW_AT_data_member_location) {
            None => 0,
            // A virtual base, whose offset is not constant, has a longer expression.
            Some(Value::Exprloc(it)) => match it.operations(entry.unit.inner.encoding()).next() {
                Ok(Some(Operation::PlusConstant { value })) => value,
                _ => return None,
            },
            Some(_) => entry.number(gimli::DW_AT_data_member_location)?,
        };
        let (ty, bit_size) = (self.type_of(entry), entry.number(gimli::DW_AT_bit_size));
        let within = match entry.inner.attr_value_raw(gimli::DW_AT_bit_offset) {
            // Before DWARF 5, bits are counted from the top of the word that holds them.
            Some(from_top) => {
                let from_top = from_top
                    .udata_value()
                    .or(from_top.sdata_value().map(|it| it as u64))?;
                let word = entry.number(gimli::DW_AT_byte_size).or_else(|| ty.size())?;
                word.wrapping_mul(8)
                    .wrapping_sub(from_top)
                    .wrapping_sub(bit_size?)
            }
            None => entry.number(gimli::DW_AT_data_bit_offset).unwrap_or(0),
        };
        Some(Member {
            name: entry.text(gimli::DW_AT_name),
            ty,
            bit_offset: offset.wrapping_mul(8).wrapping_add(within),
            bit_size,
        })
    }

    fn own_unit(&self, reader: &Reader) -> Option<Id> {
        reader.unit_at(self.address?)
    }
}

fn base(entry: &Die, name: String, bytes: u64) -> Node {
    let encoding = entry.number(gimli::DW_AT_encoding).unwrap_or(0);
    let kind = match gimli::DwAte(encoding as u8) {
        gimli::DW_ATE_float | gimli::DW_ATE_decimal_float => FloatKind::Real,
        gimli::DW_ATE_complex_float => FloatKind::Complex,
        encoding => {
            let signed = matches!(encoding, gimli::DW_ATE_signed | gimli::DW_ATE_signed_char);
            return Node::Integer {
                name,
                bytes,
                signed,
            };
        }
    };
    Node::Float { name, bytes, kind }
}

fn is_signed_enum(entry: &Die) -> bool {
    match entry.stripped_type() {
        Some(underlying) => matches!(
            base(&underlying, String::new(), 0),
            Node::Integer { signed: true, .. }
        ),
        None => true,
    }
}

impl Die<'_, '_> {
    /// Its type, behind typedefs and qualifiers.
    pub fn stripped_type(&self) -> Option<Self> {
        let mut ty = self.follow(gimli::DW_AT_type)?;
        for _ in 0..MAX_DEPTH {
            ty = match ty.tag() {
                gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type => {
                    ty.follow(gimli::DW_AT_type)?
                }
                _ => return ty.follow(gimli::DW_AT_signature).or(Some(ty)),
            };
        }
        None
    }
}

impl Reader<'_> {
    /// A unit, and those to which `dwz` has moved parts of it.
    fn with_imports(&self, unit: Id) -> BTreeSet<Id> {
        let (mut units, mut pending) = (BTreeSet::from([unit]), vec![unit]);
        while let Some(outline) = pending.pop().and_then(|unit| self.outline(unit)) {
            let imports = outline
                .items
                .iter()
                .filter(|it| it.tag == gimli::DW_TAG_imported_unit);
            let imports = imports.filter_map(|item| self.unit_around(item.origin?));
            pending.extend(imports.filter(|&unit| units.insert(unit)));
        }
        units
    }

    /// The enum that has this constant.
    fn find_constant(&self, units: BTreeSet<Id>, name: &str) -> Option<Id> {
        let has_constant = |&id: &Id| {
            let children = self
                .entry(id)
                .map(|entry| entry.children())
                .unwrap_or_default();
            children
                .iter()
                .any(|it| it.text(gimli::DW_AT_name).as_deref() == Some(name))
        };
        let units = units.into_iter().take_while(|_| self.has_time());
        units
            .filter_map(|unit| self.outline(unit))
            .find_map(|outline| {
                let enums = outline
                    .items
                    .iter()
                    .filter(|it| it.tag == gimli::DW_TAG_enumeration_type);
                enums.map(|item| item.id).find(has_constant)
            })
    }

    /// The best definition in these units: with the whole name and the right keyword if possible.
    fn find_type(&self, units: BTreeSet<Id>, namespace: Namespace, name: &str) -> Option<Id> {
        let (hash, tail) = (name_hash(unqualified(name).as_bytes()), format!("::{name}"));
        let mut best: Option<(u8, Id)> = None;
        let units = units.into_iter().take_while(|_| self.has_time());
        for outline in units.filter_map(|unit| self.outline(unit)) {
            let named = outline.items.iter().filter(|item| item.name == hash);
            for item in named.filter(|item| !item.is_declaration) {
                let keyword_rank = match namespace_of(item.tag) {
                    Some(found) if found == namespace => 0,
                    Some(_) if namespace == Namespace::Plain => 1,
                    _ => continue,
                };
                let rank = match self.entry(item.id).and_then(|entry| entry.qualified_name()) {
                    Some(found) if found == name => keyword_rank,
                    Some(found) if found.ends_with(&tail) => 2 + keyword_rank,
                    _ => continue,
                };
                best = best.filter(|best| best.0 <= rank).or(Some((rank, item.id)));
            }
            if best.is_some_and(|(rank, _)| rank < 2) {
                break;
            }
        }
        best.map(|(_, id)| id)
    }
}

/// Without namespaces and template arguments.
fn unqualified(name: &str) -> &str {
    let bare = name.split('<').next().unwrap_or(name);
    bare.rsplit("::").next().unwrap_or(bare)
}

impl TypeSource for Types {
    fn origin(&self) -> usize {
        Arc::as_ptr(&self.info.cache).addr()
    }

    fn node(self: Arc<Self>, id: u64) -> Node {
        let decode = || self.decode(&self.info.reader()?.entry(Id(id))?);
        decode().unwrap_or(Node::Opaque)
    }

    fn members(self: Arc<Self>, id: u64) -> Vec<Member> {
        let members = || {
            let reader = self.info.reader()?;
            let children = reader.entry(Id(id))?.children();
            Some(children.iter().filter_map(|it| self.member(it)).collect())
        };
        members().unwrap_or_default()
    }

    fn constants(&self, id: u64) -> Vec<(String, i64)> {
        let constant = |entry: &Die| {
            let value = match entry.value(gimli::DW_AT_const_value)? {
                Value::Sdata(value) => value,
                other => other.udata_value()? as i64,
            };
            Some((entry.text(gimli::DW_AT_name)?, value))
        };
        let constants = || {
            let reader = self.info.reader()?;
            let children = reader.entry(Id(id))?.children();
            Some(children.iter().filter_map(constant).collect())
        };
        constants().unwrap_or_default()
    }

    fn find(self: Arc<Self>, namespace: Namespace, name: &str) -> Option<Type> {
        let needle = Some(unqualified(name))
            .filter(|it| !it.is_empty() && namespace != Namespace::Function)?;
        let reader = self.info.reader()?;
        let search = |unit: Option<Id>| {
            let key = (unit, namespace, name.to_owned());
            let known = lock(&reader.cache.types).get(&key).copied();
            known.unwrap_or_else(|| {
                let units =
                    unit.map_or_else(|| reader.units_naming(needle), |it| reader.with_imports(it));
                let found = match namespace {
                    Namespace::Constant => reader.find_constant(units, needle),
                    _ => reader.find_type(units, namespace, name),
                };
                lock(&reader.cache.types).insert(key, found);
                found
            })
        };
        let own = self.own_unit(&reader).and_then(|unit| search(Some(unit)));
        Some(self.at(Some(own.or_else(|| search(None))?)))
    }

    fn names(&self, namespace: Namespace) -> Vec<String> {
        let Some(reader) = self.info.reader() else {
            return Vec::new();
        };
        let first = reader.units().iter().copied().take(UNITS_FOR_SUGGESTIONS);
        let mut names = Vec::new();
        for outline in first
            .map(|unit| reader.full_unit(unit))
            .chain(self.own_unit(&reader))
            .filter_map(|it| reader.outline(it))
        {
            let items = outline
                .items
                .iter()
                .filter(|it| namespace_of(it.tag) == Some(namespace));
            names.extend(items.filter_map(|it| reader.entry(it.id)?.text(gimli::DW_AT_name)));
        }
        names
    }

    fn variants(self: Arc<Self>, id: u64) -> Option<Variants> {
        let reader = self.info.reader()?;
        let mut children = reader.entry(Id(id))?.children().into_iter();
        let part = children.find(|it| it.tag() == gimli::DW_TAG_variant_part)?;
        let case = |variant: &Die| {
            let value = match variant.value(gimli::DW_AT_discr_value) {
                Some(Value::Sdata(value)) => Some(value as u64),
                Some(other) => Some(other.udata_value()?),
                None => None,
            };
            Some((value, self.member(variant.children().first()?)?))
        };
        let mut cases = part.children();
        cases.retain(|it| it.tag() == gimli::DW_TAG_variant);
        Some(Variants {
            tag: (part.follow(gimli::DW_AT_discr)).and_then(|tag| self.member(&tag)),
            cases: cases.iter().map(case).collect::<Option<_>>()?,
        })
    }

    fn first_argument(self: Arc<Self>, id: u64) -> Option<Type> {
        let reader = self.info.reader()?;
        let mut children = reader.entry(Id(id))?.children().into_iter();
        let first = children.find(|it| it.tag() == gimli::DW_TAG_template_type_parameter)?;
        Some(self.type_of(&first))
    }

    fn is_reference(&self, id: u64) -> bool {
        let reader = self.info.reader();
        // Rust's references and boxes are pointers with a name.
        let is_so = |entry: Die| {
            let name = entry.text(gimli::DW_AT_name).unwrap_or_default();
            entry.tag() != gimli::DW_TAG_pointer_type
                || name.starts_with('&')
                || name.starts_with("alloc::boxed::Box<")
        };
        (reader.as_ref().and_then(|it| it.entry(Id(id)))).is_some_and(is_so)
    }

    fn go_type(self: Arc<Self>, descriptor: u64, hash: u32) -> Option<Type> {
        let id = self.info.reader()?.go_type(descriptor, hash)?;
        Some(self.at(Some(id)))
    }

    fn pinning(self: Arc<Self>, id: u64) -> Pinning {
        let read = || Some(super::classes::pinning(&self.info.reader()?.entry(Id(id))?));
        read().unwrap_or(Pinning::AsMembers)
    }
}
