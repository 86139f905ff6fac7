//! The table that tells the runtime what to do at each site.

use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::abi::{MapName, SITE_HAS_UNDO, SITE_HEARS_TRACER, SITE_MARK_SHIFT, SiteRow, UndoStep};
use crate::{Error, Result, Runtime, SiteId, abi};

/// Whether a hit runs the site's actions. `enum gate` in `hit.h` tells how marks work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Closed,
    Open,
    RunAndMark(SiteId),
    UnlessMarked(SiteId),
    YieldAndMark(SiteId),
    IfMarked(SiteId),
}

const WORDS_A_SITE: usize = size_of::<SiteRow>() / 8;
const ACTIONS_WORD: usize = offset_of!(SiteRow, actions) / 8;
const HITS_WORD: usize = offset_of!(SiteRow, hits) / 8;
const STATE_HALF_WORD: usize = offset_of!(SiteRow, state) / 4;
const UNCLAIMED_HALF_WORD: usize = offset_of!(SiteRow, unclaimed) / 4;

/// One row of the table, with its hooks. It starts closed.
pub struct Site {
    runtime: Arc<Runtime>,
    id: SiteId,
    flags: u32,
    declarations: Vec<u32>,
}

impl Site {
    /// Unless `hears_tracer`, hits in the tracer's own threads are passed over.
    pub fn new(runtime: &Arc<Runtime>, hears_tracer: bool) -> Result<Self> {
        let site = Self {
            id: runtime.site_ids.take()?,
            runtime: runtime.clone(),
            flags: if hears_tracer { SITE_HEARS_TRACER } else { 0 },
            declarations: Vec::new(),
        };
        site.set_actions(0);
        site.half_word(UNCLAIMED_HALF_WORD)
            .store(0, Ordering::Relaxed);
        site.take_hits();
        Ok(site)
    }

    pub fn id(&self) -> SiteId {
        self.id
    }

    pub fn add_hook(&mut self, declaration: u32, hook: &abi::Hook) -> Result<()> {
        self.declarations.push(declaration);
        let hooks = self.runtime.map(MapName::Hooks);
        hooks
            .update(&self.hook_key(declaration), bytemuck::bytes_of(hook))
            .map_err(|error| match error.raw_os_error() {
                Some(libc::E2BIG) => Error::Limit(format!(
                    "too many probe sites: the limit is {}",
                    abi::MAX_SITES
                )),
                _ => Error::system("describe a probe to the kernel", error),
            })
    }

    /// How its hits' registers are put back, before any action sees them. Set while it is closed.
    pub fn set_undo(&mut self, steps: &[UndoStep]) -> Result<()> {
        let mut undo: abi::Undo = bytemuck::Zeroable::zeroed();
        undo.count = steps.len() as u64;
        undo.steps[..steps.len()].copy_from_slice(steps);
        self.flags |= SITE_HAS_UNDO;
        let undos = self.runtime.map(MapName::Undos);
        undos
            .update(&self.id.to_ne_bytes(), bytemuck::bytes_of(&undo))
            .map_err(|error| Error::system("describe a probe to the kernel", error))
    }

    /// A bit for each of the program's actions.
    pub fn set_actions(&self, actions: u64) {
        self.word(ACTIONS_WORD).store(actions, Ordering::SeqCst);
    }

    pub fn set_gate(&self, gate: Gate) {
        let (code, mark) = match gate {
            Gate::Closed => (abi::GATE_CLOSED, 0),
            Gate::Open => (abi::GATE_OPEN, 0),
            Gate::RunAndMark(mark) => (abi::GATE_RUN_AND_MARK, mark),
            Gate::UnlessMarked(mark) => (abi::GATE_UNLESS_MARKED, mark),
            Gate::YieldAndMark(mark) => (abi::GATE_YIELD_AND_MARK, mark),
            Gate::IfMarked(mark) => (abi::GATE_IF_MARKED, mark),
        };
        let state = code | self.flags | mark << SITE_MARK_SHIFT;
        self.half_word(STATE_HALF_WORD)
            .store(state, Ordering::SeqCst);
    }

    /// How many hits found no free scratch memory.
    pub fn unclaimed(&self) -> u64 {
        self.half_word(UNCLAIMED_HALF_WORD)
            .load(Ordering::Relaxed)
            .into()
    }

    /// About how many hits there were since the last call. With a target, only its hits count.
    pub fn take_hits(&self) -> u64 {
        self.word(HITS_WORD).swap(0, Ordering::Relaxed)
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        &self.runtime.sites.words()[self.id as usize * WORDS_A_SITE + index]
    }

    fn half_word(&self, index: usize) -> &AtomicU32 {
        self.runtime.site_half_word(self.id, index)
    }

    fn hook_key(&self, declaration: u32) -> [u8; 8] {
        (u64::from(declaration) << 32 | u64::from(self.id)).to_ne_bytes()
    }
}

impl Runtime {
    /// For a thread that does not own the site.
    pub fn close_gate(&self, site: SiteId) {
        self.site_half_word(site, STATE_HALF_WORD)
            .store(abi::GATE_CLOSED, Ordering::SeqCst);
    }

    fn site_half_word(&self, site: SiteId, index: usize) -> &AtomicU32 {
        &self.sites.half_words()[site as usize * 2 * WORDS_A_SITE + index]
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.set_gate(Gate::Closed);
        for &declaration in &self.declarations {
            self.runtime
                .map(MapName::Hooks)
                .delete(&self.hook_key(declaration));
        }
        if self.flags & SITE_HAS_UNDO != 0 {
            (self.runtime.map(MapName::Undos)).delete(&self.id.to_ne_bytes());
        }
        self.runtime.site_ids.give_back(self.id);
    }
}
