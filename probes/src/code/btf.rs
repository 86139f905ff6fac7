//! Writes BTF: the least that libbpf's linker and the verifier accept for generated code.

use std::collections::HashMap;

use libbpf_rs::btf::types::{Enum, Func, FuncProto, Int, Ptr, Struct};
use libbpf_rs::btf::{Btf, BtfType, ReferencesType, TypeId};
use libbpf_sys as bpf;

/// As much of a type as the linker compares.
#[derive(Clone, Debug)]
pub(super) enum Shape {
    Void,
    Integer(u32),
    Pointer(Box<Shape>),
    Struct(String),
    Enum(String, u32),
}

/// The result, then the parameters.
pub(super) type Prototype = Vec<Shape>;

/// The prototypes of an object's functions.
pub(super) fn prototypes(btf: &Btf) -> HashMap<String, Prototype> {
    let prototype = |function: Func| {
        let signature = FuncProto::try_from(function.referenced_type()).ok()?;
        let parameters = signature.iter().map(|parameter| parameter.ty);
        let types = std::iter::once(signature.referenced_type_id()).chain(parameters);
        let name = function.name()?.to_str()?.to_string();
        Some((name, types.map(|id| shape(btf, id)).collect()))
    };
    btf.type_by_kind::<Func>().filter_map(prototype).collect()
}

pub(super) fn shape(btf: &Btf, id: TypeId) -> Shape {
    let Some(ty) = btf.type_by_id::<BtfType>(id) else {
        return Shape::Void;
    };
    let ty = ty.skip_mods_and_typedefs();
    let name = || ty.name().unwrap_or_default().to_string_lossy().into_owned();
    if let Ok(integer) = Int::try_from(ty) {
        Shape::Integer(u32::from(integer.bits).div_ceil(8))
    } else if let Ok(pointer) = Ptr::try_from(ty) {
        Shape::Pointer(Box::new(shape(btf, pointer.referenced_type_id())))
    } else if Struct::try_from(ty).is_ok() {
        Shape::Struct(name())
    } else if Enum::try_from(ty).is_ok() {
        Shape::Enum(name(), 4)
    } else {
        Shape::Void
    }
}

#[derive(Clone, Copy)]
pub(super) enum Linkage {
    Static = 0,
    Global = 1,
    Extern = 2,
}

/// Writes the `.BTF` and `.BTF.ext` sections of an object with one section of code.
pub(super) struct Writer {
    types: Vec<u32>,
    type_count: u32,
    strings: Vec<u8>,
    string_offsets: HashMap<String, u32>,
    functions: Vec<u32>,
    lines: Vec<u32>,
}

/// The magic number, version 1 and no flags.
const PREAMBLE: u32 = 0x0001_eb9f;
const WORDS_A_FUNCTION: usize = 2;
const WORDS_A_LINE: usize = 4;

impl Writer {
    pub fn new() -> Self {
        Self {
            types: Vec::new(),
            type_count: 0,
            strings: vec![0],
            string_offsets: HashMap::from([(String::new(), 0)]),
            functions: Vec::new(),
            lines: Vec::new(),
        }
    }

    pub fn string(&mut self, text: &str) -> u32 {
        *self.string_offsets.entry(text.into()).or_insert_with(|| {
            let offset = self.strings.len() as u32;
            self.strings
                .extend(text.bytes().filter(|&byte| byte != 0).chain([0]));
            offset
        })
    }

    pub fn add(&mut self, name: &str, kind: u32, count: usize, rest: &[u32]) -> u32 {
        let name = self.string(name);
        self.types.extend([name, kind << 24 | count as u32]);
        self.types.extend(rest);
        self.type_count += 1;
        self.type_count
    }

    pub fn shape(&mut self, shape: &Shape) -> u32 {
        match shape {
            Shape::Void => 0,
            Shape::Integer(bytes) => {
                self.add("integer", bpf::BTF_KIND_INT, 0, &[*bytes, bytes * 8])
            }
            Shape::Pointer(to) => {
                let to = self.shape(to);
                self.add("", bpf::BTF_KIND_PTR, 0, &[to])
            }
            Shape::Struct(name) => self.add(name, bpf::BTF_KIND_FWD, 0, &[0]),
            Shape::Enum(name, bytes) => self.add(name, bpf::BTF_KIND_ENUM, 0, &[*bytes]),
        }
    }

    /// Returns the function's type id.
    pub fn declare(&mut self, name: &str, prototype: &[Shape], linkage: Linkage) -> u32 {
        let mut words = vec![self.shape(&prototype[0])];
        for (index, parameter) in prototype[1..].iter().enumerate() {
            words.extend([self.string(&format!("p{index}")), self.shape(parameter)]);
        }
        let signature = self.add("", bpf::BTF_KIND_FUNC_PROTO, prototype.len() - 1, &words);
        self.add(name, bpf::BTF_KIND_FUNC, linkage as usize, &[signature])
    }

    pub fn place_function(&mut self, offset: usize, type_id: u32) {
        self.functions.extend([offset as u32, type_id]);
    }

    pub fn place_line(&mut self, offset: usize, source: &str, line: u32) {
        let (file, text) = (
            self.string(source),
            self.string(&format!("{source}:{line}")),
        );
        self.lines.extend([offset as u32, file, text, line << 10]);
    }

    /// The contents of `.BTF` and `.BTF.ext`.
    pub fn finish(mut self, section: &str) -> (Vec<u8>, Vec<u8>) {
        let section = self.string(section);
        let bytes = |words: &[u32]| bytemuck::cast_slice::<u32, u8>(words).to_vec();
        let with_header = |first: &[u8], second: &[u8]| {
            let (first_size, second_size) = (first.len() as u32, second.len() as u32);
            let header = [PREAMBLE, 24, 0, first_size, first_size, second_size];
            [&bytes(&header), first, second].concat()
        };
        let table = |records: &[u32], width: usize| {
            let heading = [4 * width as u32, section, (records.len() / width) as u32];
            [bytes(&heading), bytes(records)].concat()
        };
        let functions = table(&self.functions, WORDS_A_FUNCTION);
        let lines = table(&self.lines, WORDS_A_LINE);
        (
            with_header(&bytes(&self.types), &self.strings),
            with_header(&functions, &lines),
        )
    }
}
