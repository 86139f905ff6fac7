//! Walks the stacks that the kernel could not.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tracelua_probes::mappings::abi::{self, Piece, Snapshot};

use super::collector::Shared;
use super::pieces::Pieces;
use super::publisher::Publisher;
use super::trace::{Trace, UserTrace};
use super::{lock, split};
use crate::space::{Location, Module, Modules, Process};
use crate::unwind::{self, Arch, Code, CodeAddress, Ending, Limit, Mode, Registers, World};

pub(super) struct Finisher {
    shared: Arc<Shared>,
    /// `None` where generations cannot be kept, so that the kernel must not trust any rule.
    publisher: Option<Publisher>,
    /// By scratch.
    pieces: FxHashMap<u32, Pieces>,
}

impl Finisher {
    pub fn new(shared: Arc<Shared>, publisher: Option<Publisher>) -> Self {
        Self {
            shared,
            publisher,
            pieces: FxHashMap::default(),
        }
    }

    /// Takes a piece of a stack, or the snapshot that follows the pieces.
    pub fn handle(&mut self, record: &[u8]) {
        if let Some((piece, bytes)) = split::<Piece>(record)
            && piece.record == abi::RECORD_PIECE
        {
            self.pieces
                .entry(piece.claim)
                .or_default()
                .put(piece.address, bytes);
        } else if let Some((snapshot, hijacks)) = split::<Snapshot>(record) {
            let trace = Trace::User(self.finish(&snapshot, hijacks));
            lock(&self.shared.traces).insert(snapshot.id, trace);
        }
    }

    fn finish(&mut self, snapshot: &Snapshot, hijacks: &[u8]) -> UserTrace {
        let shared = &*self.shared;
        let mut processes = shared.processes_as_of(snapshot.nsecs);
        let pieces = self.pieces.entry(snapshot.claim).or_default();
        let mut world = Copied {
            snapshot,
            hijacks,
            ranges: snapshot.ranges.map(|[start, end]| start..end),
            pieces,
            process: processes.sender(&shared.binaries, snapshot),
            modules: &shared.modules,
        };
        let registers = Registers::from_pt_regs(Arch::HOST, &snapshot.regs);
        let (mode, limit) = (
            Mode::from_code(snapshot.mode),
            Limit::from_code(snapshot.limit),
        );
        let mut walk = unwind::walk(Arch::HOST, registers, &mut world, mode, limit);
        // No record tells of code that `mremap` has moved.
        if walk.ending == Ending::NotCode
            && world
                .process
                .consult_proc(&shared.binaries, snapshot.generation)
        {
            walk = unwind::walk(Arch::HOST, registers, &mut world, mode, limit);
        }
        let locate = |frame: &CodeAddress| {
            let (location, module) = world.locate(frame.address)?;
            let location = location.with_role(frame.role);
            self.publisher.as_mut().map(|it| it.rule(location, &module));
            Some(location)
        };
        let frames = walk.frames.iter().map_while(locate).collect();
        if let Some(publisher) = &self.publisher {
            publisher.space(
                world.process,
                snapshot.generation,
                &lock(&shared.modules),
                &walk,
            );
        }
        pieces.end_snapshot();
        UserTrace {
            inner: None,
            frames,
            ending: walk.ending,
            limit,
        }
    }
}

/// A thread as its snapshot has it.
struct Copied<'a> {
    snapshot: &'a Snapshot,
    hijacks: &'a [u8],
    ranges: [Range<u64>; 2],
    pieces: &'a Pieces,
    process: &'a mut Process,
    modules: &'a Mutex<Modules>,
}

impl Copied<'_> {
    fn locate(&self, address: u64) -> Option<(Location, Module)> {
        let (process, mapping) = (&*self.process, self.process.mapping_at(address)?);
        let mut modules = lock(self.modules);
        let location = modules.locate((process.pid, process.serial), mapping, address)?;
        Some((location, modules.of(location)?.clone()))
    }
}

impl World for Copied<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.pieces.word(&self.ranges, address)
    }

    fn code(&mut self, address: u64) -> Code {
        match self.locate(address) {
            Some((location, Module::File(tables))) => {
                let address = tables.binary().offset_to_address(location.offset());
                address.map_or(Code::Unmapped, |address| Code::File(tables, address))
            }
            Some((_, Module::Gone(_))) => Code::Gone,
            Some((_, Module::Generated { .. })) => Code::Generated,
            None => Code::Unmapped,
        }
    }

    fn instructions(&mut self, address: u64) -> Vec<u8> {
        let is_first = address == Registers::from_pt_regs(Arch::HOST, &self.snapshot.regs).ip;
        let code = self.snapshot.code.get(..self.snapshot.code_size as usize);
        code.filter(|_| is_first).unwrap_or_default().to_vec()
    }

    fn original_return_address(&mut self, address: u64, frame: u64) -> u64 {
        if address != self.snapshot.trampoline {
            return address;
        }
        let pairs = self.hijacks.as_chunks::<16>().0.iter();
        let mut pairs = pairs.map(|pair| bytemuck::pod_read_unaligned::<[u64; 2]>(pair));
        pairs
            .find(|pair| pair[0] == frame)
            .map_or(address, |pair| pair[1])
    }

    fn starts_after_return(&self) -> bool {
        self.snapshot.has_returned != 0
    }
}
