//! Stacks before they are named.

use std::sync::Arc;

use tracelua_probes::abi::{self, Definition};

use super::{Request, Stack};
use crate::language::cpython::Code;
use crate::space::FrameWord;
use crate::unwind::{Limit, WalkEnd};

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Trace {
    User(UserTrace),
    Kernel(KernelTrace),
    /// One that Lua has stored in a kernel map.
    Named(Stack),
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct UserTrace {
    /// The frames that come before these.
    pub inner: Option<u64>,
    pub words: Words,
    pub ending: WalkEnd,
    pub request: Request,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Words {
    pub all: Vec<FrameWord>,
    /// Of each Python frame in turn, unless its record was lost.
    pub codes: Vec<Option<Arc<Code>>>,
}

impl Words {
    pub fn read(bytes: &[u8], code: impl Fn(FrameWord) -> Option<Arc<Code>>) -> Self {
        let words = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        let all = Vec::from_iter(words.map(FrameWord));
        let python = all.iter().copied().filter(|it| it.is_python_frame());
        let codes = python.map(code).collect();
        Self { all, codes }
    }

    pub fn append(&mut self, more: &Self) {
        self.all.extend_from_slice(&more.all);
        self.codes.extend_from_slice(&more.codes);
    }

    pub fn physical(&self) -> impl Iterator<Item = FrameWord> {
        self.all.iter().copied().filter(|it| !it.is_python())
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.all) + size_of_val(&*self.codes)
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct KernelTrace {
    pub addresses: Box<[u64]>,
    pub origin: u32,
    pub link_register: u64,
    pub limit: Limit,
}

impl Trace {
    /// `None` if the record is no definition of a stack.
    pub fn defined(
        definition: &Definition,
        frames: &[u8],
        code: impl Fn(FrameWord) -> Option<Arc<Code>>,
    ) -> Option<Self> {
        Some(match definition.record {
            abi::RECORD_KERNEL_STACK => Self::Kernel(KernelTrace {
                addresses: frames
                    .as_chunks()
                    .0
                    .iter()
                    .copied()
                    .map(u64::from_ne_bytes)
                    .collect(),
                origin: definition.ending,
                link_register: definition.previous,
                limit: Limit::from_code(definition.limit),
            }),
            abi::RECORD_USER_STACK => Self::User(UserTrace {
                inner: Some(definition.previous).filter(|&id| id != 0),
                words: Words::read(frames, code),
                ending: WalkEnd::from_code(definition.ending),
                request: Request::from_codes(definition.request, definition.limit),
            }),
            _ => return None,
        })
    }
}
