//! What the kernel does with the instructions that probes are on.

use std::collections::HashMap;
use std::sync::Arc;

use super::code::{Code, Handling};
use crate::binary::Binary;

/// Keeps the code that it has read, by file.
#[derive(Default)]
pub(crate) struct Instructions(HashMap<u32, Code>);

impl Instructions {
    /// Otherwise the kernel single-steps it, at several times the cost.
    pub fn is_emulated(&mut self, binary: &Arc<Binary>, offset: u64) -> bool {
        let code = self
            .0
            .entry(binary.id())
            .or_insert_with(|| Code::new(binary.clone()));
        let instruction = binary
            .offset_to_address(offset)
            .and_then(|address| code.instruction(address));
        instruction.is_some_and(|it| it.handling == Handling::Emulated || code.is_trap_free(&it))
    }
}
