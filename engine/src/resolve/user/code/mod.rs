//! Reads a file's machine code, as far as placing probes needs.

mod body;
mod callers;
mod frames;
mod ifunc;
mod parts;
mod placement;
mod references;
mod retpolines;
mod shortcut;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(super) use crate::instructions::{Flow, Handling, Instruction};
pub(super) use body::{Body, Destination, Exit};
pub(super) use placement::Placement;
pub(super) use shortcut::Shortcut;

use crate::binary::{Binary, FunctionSymbol, Machine, Segment, Target};
use crate::instructions::{Architecture, KnownAddresses};

pub(super) const HOST: Machine = match cfg!(target_arch = "aarch64") {
    true => Machine::Aarch64,
    false => Machine::X86_64,
};

const CHUNK: u64 = 16 << 10;
const LONGEST_INSTRUCTION: u64 = 15;
/// A search reads a file in pieces of this size.
const PIECE: usize = 1 << 20;
/// The longest pattern, which may lie across two pieces.
const OVERLAP: usize = 8;

/// One file's code.
pub(super) struct Code {
    pub binary: Arc<Binary>,
    architecture: &'static Architecture,
    chunks: RefCell<FxHashMap<u64, Vec<u8>>>,
    bodies: RefCell<FxHashMap<u64, Rc<Body>>>,
    /// By the symbol of the function that they belong to.
    parts: OnceCell<FxHashMap<String, Vec<u64>>>,
    /// By the start of the part that they are in.
    instruction_starts: RefCell<FxHashMap<u64, Vec<u64>>>,
    stub_tables: OnceCell<Vec<Range<u64>>>,
}

impl Code {
    pub fn new(binary: Arc<Binary>) -> Self {
        let architecture = Architecture::of(binary.machine());
        Self {
            binary,
            architecture,
            chunks: RefCell::default(),
            bodies: RefCell::default(),
            parts: OnceCell::new(),
            instruction_starts: RefCell::default(),
            stub_tables: OnceCell::new(),
        }
    }

    fn segment_start(&self, address: u64) -> Option<u64> {
        let mut segments = self
            .binary
            .segments()
            .iter()
            .filter(|segment| segment.executable);
        let segment = segments.find(|s| address.wrapping_sub(s.address) < s.file_size)?;
        Some(segment.address)
    }

    pub fn holds(&self, address: u64) -> bool {
        self.segment_start(address).is_some()
    }

    pub fn instruction(&self, address: u64) -> Option<Instruction> {
        self.decode(address, &mut KnownAddresses::default())
    }

    fn decode(&self, address: u64, known: &mut KnownAddresses) -> Option<Instruction> {
        self.with_bytes(address, |bytes| {
            (self.architecture.decode)(bytes, address, known)
        })
    }

    fn with_bytes<T>(&self, address: u64, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let start = (address - address % CHUNK).max(self.segment_start(address)?);
        let mut chunks = self.chunks.borrow_mut();
        let chunk = chunks.entry(start).or_insert_with(|| {
            let length = (CHUNK + LONGEST_INSTRUCTION) as usize;
            self.binary.bytes_at(start, length).unwrap_or_default()
        });
        read(chunk.get((address - start) as usize..)?)
    }

    /// Gives the address and the bytes of each piece of some segments, with the start of the next.
    fn each_piece(&self, is_wanted: impl Fn(&Segment) -> bool, mut search: impl FnMut(u64, &[u8])) {
        for segment in self.binary.segments().iter().filter(|it| is_wanted(it)) {
            for offset in (0..segment.file_size).step_by(PIECE) {
                let start = segment.address.wrapping_add(offset);
                match self.binary.bytes_at(start, PIECE + OVERLAP) {
                    Some(bytes) => search(start, &bytes),
                    None => break,
                }
            }
        }
    }

    /// The instructions that follow one another from here, wherever they branch.
    fn sweep(&self, start: u64) -> impl Iterator<Item = Instruction> {
        let (mut address, mut known) = (start, KnownAddresses::default());
        std::iter::from_fn(move || {
            let instruction = self.decode(address, &mut known)?;
            address = instruction.end();
            Some(instruction)
        })
    }

    /// The function, or the cold part, around an address.
    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.binary.function_at(address);
        let range =
            |symbol: &FunctionSymbol| symbol.address..symbol.address.saturating_add(symbol.size);
        let sized = symbol.map(range).filter(|range| !range.is_empty());
        sized.or_else(|| self.binary.unwind_range(address))
    }

    /// The start of the function or cold part around an address, also where its size is unknown.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        let symbol = self
            .binary
            .function_at(address)
            .map(|symbol| symbol.address);
        symbol.or_else(|| Some(self.binary.unwind_range(address)?.start))
    }

    /// Whether calls may come here. Without symbols, a cold part passes for a function.
    pub fn is_function(&self, address: u64) -> bool {
        match self.binary.aliases_at(address) {
            [] => self.holds(address) && self.start_of(address) == Some(address),
            aliases => !aliases.iter().any(|symbol| self.is_cold(&symbol.name)),
        }
    }

    /// The import that an instruction calls or jumps to.
    pub fn import_used_by(&self, instruction: &Instruction) -> Option<&Target> {
        match instruction.flow {
            Flow::Call(Some(to)) | Flow::Branch(to, _) => self.stub_at(to),
            Flow::Call(None) | Flow::Indirect(_) => self.import_at(instruction.reference?),
            _ => None,
        }
    }

    /// What the loader puts into a slot of the global offset table.
    fn import_at(&self, slot: u64) -> Option<&Target> {
        let relocations = self.binary.relocations();
        let index = relocations.binary_search_by_key(&slot, |relocation| relocation.slot);
        Some(&relocations[index.ok()?].target)
    }

    /// Where an entry of the procedure linkage table leads.
    fn stub_at(&self, address: u64) -> Option<&Target> {
        if !self.binary.aliases_at(address).is_empty() {
            return None;
        }
        let is_setup = |i: &Instruction| i.flow == Flow::Next && !self.moves_stack(i);
        let jump = self
            .sweep(address)
            .take(6)
            .find(|instruction| !is_setup(instruction))?;
        let slot = match jump.flow {
            Flow::Indirect(_) if jump.address - address <= 4 || self.is_in_stubs(address) => {
                jump.reference
            }
            // It loads the slot into a register, for a retpoline.
            Flow::Call(_) | Flow::Branch(..) if self.is_in_stubs(address) => {
                self.instruction(address)?.reference
            }
            _ => None,
        };
        self.import_at(slot?)
    }

    fn is_in_stubs(&self, address: u64) -> bool {
        let tables = self.stub_tables.get_or_init(|| {
            let names = [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter();
            names
                .filter_map(|it| self.binary.section_range(it))
                .collect()
        });
        tables.iter().any(|table| table.contains(&address))
    }

    fn moves_stack(&self, instruction: &Instruction) -> bool {
        instruction.writes >> self.architecture.stack_pointer & 1 != 0
    }

    /// The stack pointer, and how much of the stack a return takes off it.
    pub fn return_address_slot(&self) -> (u8, i32) {
        let size = self.architecture.entry_frame.1;
        (self.architecture.stack_pointer, size as i32)
    }

    pub fn instruction_pointer(&self) -> Option<u8> {
        Some(self.architecture.passing.as_ref()?.instruction_pointer)
    }

    pub fn is_go(&self, address: u64) -> bool {
        self.binary.is_go() && self.binary.go_frames(address).is_some()
    }
}
