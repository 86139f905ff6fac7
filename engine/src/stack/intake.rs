//! Reads the stack ring: notes definitions, and makes each snapshot stand on its own.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracelua_probes::abi::{
    self, CodeHash, Definition, KeptStack, Piece, PythonCode, PythonText, StackRange, StackSnapshot,
};

use super::backlog::{Backlog, Job};
use super::collector::Shared;
use super::pieces::Pieces;
use super::trace::{Trace, Words};
use super::{lock, split};
use crate::language::cpython::CodeReader;

pub(super) struct Intake {
    shared: Arc<Shared>,
    backlog: Arc<Backlog>,
    /// By scratch.
    pieces: FxHashMap<u32, Pieces>,
    code_hashes: FxHashMap<u32, Vec<CodeHash>>,
    /// With the id of the snapshot that is to follow them.
    python: FxHashMap<u32, (u64, Words)>,
    codes: CodeReader,
}

impl Intake {
    pub fn new(shared: Arc<Shared>, backlog: Arc<Backlog>) -> Self {
        Self {
            shared,
            backlog,
            pieces: FxHashMap::default(),
            code_hashes: FxHashMap::default(),
            python: FxHashMap::default(),
            codes: CodeReader::default(),
        }
    }

    pub fn take(&mut self, record: &[u8]) {
        if let Some((piece, bytes)) = split::<Piece>(record)
            && matches!(piece.record, abi::RECORD_PIECE | abi::RECORD_ZERO_PIECE)
        {
            let pieces = self.pieces.entry(piece.claim).or_default();
            match piece.record {
                abi::RECORD_PIECE => pieces.put(piece.address, bytes),
                _ => pieces.put_zeros(piece.address),
            }
        } else if let Some((range, _)) = split::<StackRange>(record)
            && range.record == abi::RECORD_RANGE
        {
            let pieces = self.pieces.entry(range.claim).or_default();
            pieces.put_range(range.index, range.start, range.end);
        } else if let Some((kept, _)) = split::<KeptStack>(record)
            && kept.record == abi::RECORD_KEPT_STACK
        {
            lock(&self.shared.traces).note_stored(kept.id);
        } else if let Some((hash, _)) = split::<CodeHash>(record)
            && hash.record == abi::RECORD_CODE_HASH
        {
            let hashes = self.code_hashes.entry(hash.claim).or_default();
            // A snapshot may have found the ring full after its hashes.
            hashes.retain(|it| it.snapshot == hash.snapshot);
            hashes.push(hash);
        } else if let Some((text, bytes)) = split::<PythonText>(record)
            && text.record == abi::RECORD_PYTHON_TEXT
        {
            self.codes.take_text(&text, bytes);
        } else if let Some((code, _)) = split::<PythonCode>(record)
            && code.record == abi::RECORD_PYTHON_CODE
        {
            let file = || self.shared.with_feed(|feed| feed.languages.file(code.file));
            if let Some(code) = self.codes.take_code(&code, file) {
                lock(&self.shared.traces).insert_code(code);
            }
        } else if let Some((definition, frames)) = split::<Definition>(record)
            && definition.record != abi::RECORD_SNAPSHOT
        {
            self.define(&definition, frames);
        } else if let Some((snapshot, hijacks)) = split::<StackSnapshot>(record) {
            let python = self.python.remove(&snapshot.claim);
            let mut hashes = self.code_hashes.remove(&snapshot.claim).unwrap_or_default();
            hashes.retain(|it| it.snapshot == snapshot.id);
            let space = self.shared.space_of(&snapshot, &hashes);
            self.backlog.push(Job {
                stack: self.pieces.entry(snapshot.claim).or_default().take(),
                hijacks: hijacks
                    .chunks_exact(16)
                    .map(bytemuck::pod_read_unaligned)
                    .collect(),
                space,
                languages: self
                    .shared
                    .with_feed(|feed| feed.languages.of(snapshot.pid)),
                python: python
                    .filter(|it| it.0 == snapshot.id)
                    .unwrap_or_default()
                    .1,
                snapshot,
            });
        }
    }

    fn define(&mut self, definition: &Definition, frames: &[u8]) {
        let mut traces = lock(&self.shared.traces);
        if definition.record == abi::RECORD_SNAPSHOT_FRAMES {
            let (snapshot, words) = self.python.entry(definition.claim).or_default();
            if std::mem::replace(snapshot, definition.id) != definition.id {
                *words = Words::default();
            }
            words.append(&Words::read(frames, |it| traces.code(it)));
        } else if let Some(trace) = Trace::defined(definition, frames, |it| traces.code(it)) {
            traces.insert(definition.id, trace);
        }
    }
}
