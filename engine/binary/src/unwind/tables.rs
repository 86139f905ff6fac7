//! The unwind rules of one file, worked out as they are needed.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use tracelua_abi::{BLOCK_ROWS, BLOCK_SIZE, Block};

use super::arch::Arch;
use super::cfi::{Cfi, Fde};
use super::crossing::Crossing;
use super::ordinary::OrdinaryUnwinder;
use super::request::WalkEnd;
use super::row::Row;
use super::rule::{Cursor, Memory, Rule, Trust};
use super::{go, infer, thunks};
use crate::elf::{Binary, Machine};

const MOST_STEPS_KEPT: usize = 1 << 16;

pub struct Tables {
    binary: Arc<Binary>,
    arch: Arch,
    eh_frame: OnceLock<Option<Cfi>>,
    debug_frame: OnceLock<Option<Cfi>>,
    ordinary: OnceLock<Option<Mutex<OrdinaryUnwinder>>>,
    steps: Mutex<FxHashMap<(u64, bool), Arc<Step>>>,
}

/// How to leave the frame at one address.
pub(super) enum Step {
    /// The row, if there is one, adds the registers that the rule leaves out.
    Compact(Rule, Option<Row>),
    Rich(Row),
    /// The code has no frame, and only the stack can show where its return address is.
    Frameless,
}

impl Step {
    pub fn rule(&self) -> Option<Rule> {
        match self {
            Self::Compact(rule, _) => Some(*rule),
            Self::Rich(_) | Self::Frameless => None,
        }
    }
}

impl Tables {
    /// Reads nothing yet.
    pub fn new(binary: Arc<Binary>) -> Self {
        Self {
            arch: match binary.machine() {
                Machine::Aarch64 => Arch::Aarch64,
                _ => Arch::X86_64,
            },
            binary,
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            ordinary: OnceLock::new(),
            steps: Mutex::default(),
        }
    }

    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    /// Does the reading that the first walk would wait for.
    pub fn preload(&self) {
        self.ordinary();
        if self.binary.is_go() {
            self.debug_frame();
        }
    }

    /// The compact rule at an address, from which one was taken if it is a return address.
    pub fn rule_at(&self, address: u64, interrupted: bool) -> Option<Rule> {
        self.step(address, interrupted).rule()
    }

    /// For the kernel, the rules that hold for any frame in the block around a file offset.
    pub fn block_at(&self, offset: u64) -> Option<Block> {
        let address = self.binary.offset_to_address(offset)?;
        let (cfi, _, is_go) = self.entry_at(address)?;
        let holds = |start: u64, size: u64| address.wrapping_sub(start) < size;
        let segment = self
            .binary
            .segments()
            .iter()
            .find(|it| holds(it.address, it.file_size))?;
        // Below zero where a segment starts within the file's first block, hence the wrapping.
        let origin = address.wrapping_sub(offset % BLOCK_SIZE);
        let start = address
            .saturating_sub(offset % BLOCK_SIZE)
            .max(segment.address);
        let end = origin
            .wrapping_add(BLOCK_SIZE)
            .min(segment.address.saturating_add(segment.file_size));

        let mut rows = vec![(0, 0)];
        let mut add = |address: u64, rule: u64| {
            let at = address.wrapping_sub(origin);
            rows.pop_if(|(last_at, _)| *last_at == at);
            if at < BLOCK_SIZE && rows.last().is_none_or(|last| last.0 < at && last.1 != rule) {
                rows.push((at, rule));
            }
        };
        for entry in cfi.entries_in(start..end) {
            let is_misleading = match is_go {
                true => go::is_special(&self.binary, entry.range.start),
                false => !thunks::find(&self.binary, self.arch, &entry.range).is_empty(),
            };
            if !is_misleading {
                entry.rows(start..end, |range, row| {
                    let rule = row.compact(self.arch).map(|rule| trusted(rule, is_go));
                    let rule = rule.filter(|rule| rule.crossing == Crossing::None);
                    add(range.start, rule.and_then(Rule::pack).unwrap_or(0));
                    add(range.end, 0);
                });
            }
        }
        if let Some(last_that_fits) = rows.get_mut(BLOCK_ROWS - 1) {
            last_that_fits.1 = 0;
        }
        Some(Block::new(&rows))
    }

    /// They are worked out again if they are needed.
    pub fn forget_steps(&self) {
        *self.steps.lock().unwrap_or_else(PoisonError::into_inner) = FxHashMap::default();
        if let Some(Some(unwinder)) = self.ordinary.get() {
            unwinder
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .forget_functions();
        }
    }

    pub(super) fn step(&self, address: u64, interrupted: bool) -> Arc<Step> {
        let mut steps = self.steps.lock().unwrap_or_else(PoisonError::into_inner);
        if steps.len() == MOST_STEPS_KEPT {
            steps.clear();
        }
        let step = steps.entry((address, interrupted));
        step.or_insert_with(|| Arc::new(self.work_out(address, interrupted)))
            .clone()
    }

    /// Leaves the frame of an ordinary function with framehop, and without this file's rules.
    pub(super) fn leave_ordinary(
        &self,
        address: u64,
        at: &Cursor,
        memory: &mut Memory,
    ) -> Option<Cursor> {
        if go::is_special(&self.binary, address) {
            return None;
        }
        let (eh_frame, unwinder) = (self.eh_frame()?, self.ordinary()?);
        let mut unwinder = unwinder.lock().unwrap_or_else(PoisonError::into_inner);
        unwinder.step(&self.binary, eh_frame, address, at, memory)
    }

    fn work_out(&self, address: u64, interrupted: bool) -> Step {
        let (binary, arch) = (&*self.binary, self.arch);
        if let Some(rule) = go::special_rule(binary, arch, address, interrupted) {
            return Step::Compact(rule, None);
        }
        let found = self.entry_at(address);
        let ip = address.wrapping_add(u64::from(!interrupted));
        if found
            .as_ref()
            .is_none_or(|(_, entry, _)| entry.is_signal_frame())
            && infer::is_signal_return(binary, arch, ip, interrupted)
        {
            return Step::Compact(Rule::SIGNAL, None);
        }
        let Some((_, entry, is_go)) = found else {
            if interrupted && infer::is_in_frameless_builtin(binary, arch, address) {
                return Step::Frameless;
            }
            let rule = go::plain_rule(binary, arch, address)
                .or_else(|| interrupted.then(|| thunks::without_tables(binary, arch, address))?)
                .unwrap_or_else(|| infer::in_file(binary, arch, address, interrupted));
            return Step::Compact(rule, None);
        };
        let Some(mut row) = entry.row_at(address) else {
            return Step::Compact(Rule::stop(WalkEnd::BadTables), None);
        };
        let thunks = thunks::find(binary, arch, &entry.range);
        if !thunks.is_empty() {
            thunks::correct(&mut row, &entry, &thunks, address);
        }
        if arch == Arch::Aarch64 {
            row.include_pair_of_plt(interrupted && entry.range.end - address == 4);
        }
        match row.compact(arch) {
            Some(rule) => Step::Compact(trusted(rule, is_go), Some(row)),
            None => match row.compact_in_plt(address) {
                Some(rule) => Step::Compact(rule, Some(row)),
                None => Step::Rich(row),
            },
        }
    }

    /// Also says whether Go's linker wrote the entry.
    fn entry_at(&self, address: u64) -> Option<(&Cfi, Fde<'_>, bool)> {
        let find = |cfi, is_go| Some((cfi, Cfi::entry_at(cfi, address)?, is_go));
        let in_eh_frame = self.eh_frame().and_then(|cfi| find(cfi, false));
        in_eh_frame.or_else(|| find(self.debug_frame()?, self.binary.is_go()))
    }

    fn ordinary(&self) -> Option<&Mutex<OrdinaryUnwinder>> {
        let make = || OrdinaryUnwinder::new(self.arch, self.eh_frame()?).map(Mutex::new);
        self.ordinary.get_or_init(make).as_ref()
    }

    fn eh_frame(&self) -> Option<&Cfi> {
        let read = || {
            let section = self.binary.section(".eh_frame")?;
            Some(Cfi::eh_frame(
                self.arch,
                section,
                self.binary.section(".eh_frame_hdr"),
            ))
        };
        self.eh_frame.get_or_init(read).as_ref()
    }

    fn debug_frame(&self) -> Option<&Cfi> {
        let read = || {
            Some(Cfi::debug_frame(
                self.arch,
                self.binary.debug_section(".debug_frame")?,
            ))
        };
        self.debug_frame.get_or_init(read).as_ref()
    }
}

fn trusted(rule: Rule, is_go: bool) -> Rule {
    let trust = if is_go { Trust::GoTable } else { Trust::Table };
    Rule { trust, ..rule }
}
