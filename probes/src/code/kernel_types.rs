//! Cuts the kernel's BTF down to the types that the runtime reads.
//!
//! At every load, libbpf searches all of the BTF that it is given once for each struct. On the
//! whole kernel's that takes longer than the rest of the load.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;

use libbpf_rs::btf::types::{Array, Composite, MemberAttr};
use libbpf_rs::btf::{Btf, BtfKind, BtfType, HasSize, TypeId};
use libbpf_sys as bpf;

use super::btf::{self, Shape, Writer};

/// The flag that says that members' offsets hold the widths of bitfields, shifted as a kind is.
const HAS_BITFIELDS: u32 = 0x80;

fn name_of<'a>(ty: &BtfType<'a>) -> &'a str {
    ty.name().and_then(OsStr::to_str).unwrap_or_default()
}

fn composites<'a>(btf: &'a Btf) -> impl Iterator<Item = BtfType<'a>> {
    let all = (1..btf.len() as u32 + 1).map_while(|id| btf.type_by_id::<BtfType>(id.into()));
    all.filter(|ty| matches!(ty.kind(), BtfKind::Struct | BtfKind::Union))
}

/// The kernel's structs that have the name of one of the runtime's, less its `___flavour`.
pub(crate) fn extract(kernel: &Btf, runtime: &Btf) -> Vec<u8> {
    let names = composites(runtime).filter_map(|ty| name_of(&ty).split("___").next());
    let wanted: HashSet<&str> = names.filter(|name| !name.is_empty()).collect();
    let mut copier = Copier {
        kernel,
        writer: Writer::new(),
        copied: HashMap::new(),
    };
    for ty in composites(kernel).filter(|ty| wanted.contains(name_of(ty))) {
        copier.copy(ty.type_id());
    }
    copier.writer.finish("").0
}

/// A valid BTF that has no types.
pub(crate) fn none() -> Vec<u8> {
    Writer::new().finish("").0
}

struct Copier<'a> {
    kernel: &'a Btf<'a>,
    writer: Writer,
    copied: HashMap<TypeId, u32>,
}

impl Copier<'_> {
    /// Pointers lose their targets, which relocation does not compare, so this ends.
    fn copy(&mut self, id: TypeId) -> u32 {
        let Some(ty) = self.kernel.type_by_id::<BtfType>(id) else {
            return 0;
        };
        let ty = ty.skip_mods_and_typedefs();
        if let Some(&known) = self.copied.get(&ty.type_id()) {
            return known;
        }
        let copy = if let Ok(composite) = Composite::try_from(ty) {
            self.copy_composite(&composite)
        } else if let Ok(array) = Array::try_from(ty) {
            let words = [self.copy(array.ty()), self.copy(array.index_ty())];
            let words = [0, words[0], words[1], array.capacity() as u32];
            self.writer.add("", bpf::BTF_KIND_ARRAY, 0, &words)
        } else if ty.kind() == BtfKind::Ptr {
            self.writer.shape(&Shape::Pointer(Box::new(Shape::Void)))
        } else {
            self.writer.shape(&btf::shape(self.kernel, ty.type_id()))
        };
        self.copied.insert(ty.type_id(), copy);
        copy
    }

    fn copy_composite(&mut self, composite: &Composite) -> u32 {
        let mut words = vec![composite.size() as u32];
        for member in composite.iter() {
            let name = member.name.and_then(OsStr::to_str).unwrap_or_default();
            let place = match member.attr {
                MemberAttr::Normal { offset } => offset,
                MemberAttr::BitField { size, offset } => u32::from(size) << 24 | offset,
            };
            words.extend([self.writer.string(name), self.copy(member.ty), place]);
        }
        let kind = if composite.is_struct {
            bpf::BTF_KIND_STRUCT
        } else {
            bpf::BTF_KIND_UNION
        };
        self.writer.add(
            name_of(composite),
            kind | HAS_BITFIELDS,
            composite.len(),
            &words,
        )
    }
}
