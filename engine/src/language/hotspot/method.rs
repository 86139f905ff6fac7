//! Reads a method's name and lines.

use std::sync::Arc;

use tracelua_probes::abi::JavaGuard;

use super::blob::guard;
use super::stream::Stream;
use super::vm::Vm;
use crate::language::{FrameKind, SourceFrame};
use crate::live_memory::LiveMemory;

const HAS_LINE_TABLE: u8 = 1;
/// An entry takes at most 11 bytes, and most take one.
const LARGEST_LINE_TABLE: u64 = 1 << 18;
/// In a symbol: a random number, the length and the first characters. A count of uses precedes them.
const SYMBOL_IDENTITY: u64 = 2;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Method {
    name: Arc<str>,
    file: Option<Arc<str>>,
    pub code_size: u64,
    /// Where each line starts in the bytecode, in no order.
    lines: Box<[(u16, u16)]>,
}

/// A method where the JVM has it now.
pub(super) struct LoadedMethod {
    pub method: Method,
    pub bytecode: u64,
    pub guards: Vec<JavaGuard>,
}

impl Method {
    pub fn frame_at(&self, bytecode_index: Option<u64>) -> SourceFrame {
        let has_begun = |it: &&(u16, u16)| Some(it.0.into()) <= bytecode_index;
        // Of lines that start at the same place, the JVM takes the first.
        let start = self
            .lines
            .iter()
            .filter(has_begun)
            .rev()
            .max_by_key(|it| it.0);
        SourceFrame {
            kind: FrameKind::Java,
            name: self.name.clone(),
            file: self.file.clone(),
            line: start.map(|it| it.1.into()),
            ..SourceFrame::default()
        }
    }

    pub fn bytes(&self) -> usize {
        self.name.len() + self.file.as_deref().map_or(0, str::len) + size_of_val(&*self.lines)
    }
}

impl LoadedMethod {
    /// `None` if what is at the address is no method.
    pub fn read(vm: &Vm, memory: &mut LiveMemory, address: u64) -> Option<Self> {
        let at = &vm.at;
        let body = memory.pointer(address, at.method_body)?;
        let pool = memory.pointer(body, at.body_pool)?;
        let class = memory.pointer(pool, at.pool_class)?;
        let class_name = memory.pointer(class, at.class_name)?;
        let length: u32 = memory.member(pool, at.pool_length)?;
        let slot = |index: u16| {
            (index != 0 && u32::from(index) < length)
                .then(|| pool + at.pool_size + 8 * u64::from(index))
        };
        let name_slot = slot(memory.member(body, at.body_name)?)?;
        let name = memory.pointer(name_slot, 0)?;
        let file = slot(memory.member(pool, at.pool_file)?).and_then(|it| memory.pointer(it, 0));
        let code_size = memory.member::<u16>(body, at.body_code_size)?.into();
        let bytecode = body + at.body_size;

        let path = [
            address + at.method_body,
            body + at.body_pool,
            body + at.body_code_size,
            pool + at.pool_class,
            class + at.class_name,
            class_name + SYMBOL_IDENTITY,
            name_slot,
            name + SYMBOL_IDENTITY,
        ];
        let guarded = path.into_iter().filter(|_| !vm.shared.contains(&address));
        let guards = guarded.map(|it| guard(memory, it)).collect::<Option<_>>()?;

        let mut lines = Vec::new();
        if memory.member::<u8>(body, at.body_flags)? & HAS_LINE_TABLE != 0 {
            let end = body + 8 * u64::from(memory.member::<u32>(body, at.body_words)?);
            let size = end
                .checked_sub(bytecode + code_size)?
                .min(LARGEST_LINE_TABLE);
            let table = memory.bytes(bytecode + code_size, size)?;
            lines = read_lines(Stream::new(&table, vm.major))?;
        }
        // The name of a hidden class ends in its address, which Java shows after a slash.
        let class_name = symbol(vm, memory, class_name)?.replace('/', ".");
        let name = format!(
            "{}.{}",
            class_name.replace("+0x", "/0x"),
            symbol(vm, memory, name)?
        );
        let method = Method {
            name: name.into(),
            file: file.and_then(|it| symbol(vm, memory, it)).map(Arc::from),
            code_size,
            lines: lines.into(),
        };
        Some(Self {
            method,
            bytecode,
            guards,
        })
    }
}

fn symbol(vm: &Vm, memory: &mut LiveMemory, address: u64) -> Option<String> {
    let length: u16 = memory.member(address, vm.at.symbol_length)?;
    let bytes = memory.bytes(address + vm.at.symbol_text, length.into())?;
    let text = cesu8::from_java_cesu8(&bytes).ok()?;
    (!bytes.is_empty() && !bytes.contains(&0)).then(|| text.into())
}

/// A byte holds small steps of the index and the line. Zero ends the table.
fn read_lines(mut table: Stream) -> Option<Vec<(u16, u16)>> {
    let (mut lines, mut index, mut line) = (Vec::new(), 0u16, 0u16);
    loop {
        let (bytes, steps) = match table.byte()? {
            0 => return Some(lines),
            0xff => (table.signed()?, table.signed()?),
            both => (i32::from(both >> 3), i32::from(both & 7)),
        };
        (index, line) = (
            index.wrapping_add(bytes as u16),
            line.wrapping_add(steps as u16),
        );
        lines.push((index, line));
    }
}
