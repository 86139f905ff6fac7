//! Walks the Python frames of a thread that is off its CPU. `bpf/cpython` does the same at a hit,
//! and says more of how each version links its frames.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracelua_probes::abi::{
    self, FIRST_MARKED_MINOR, FIRST_MINOR_WITH_BASE_FRAME, FIRST_MINOR_WITHOUT_CFRAMES,
    PythonLayout, PythonNote, PythonRuntime,
};

use super::Code;
use crate::live_memory::{LiveMemory, PAGE};

const THREAD_NEXT: u64 = 8;
const THREAD_INTERPRETER: u64 = 16;
const TYPE_NAME: u64 = 16;

/// What a walk comes upon, innermost first.
pub(crate) enum Step {
    /// With its position, where zero is before the first instruction.
    Frame(Arc<Code>, u64),
    /// The end of an activation, with an address in its native frame.
    Marker(u64),
    Note(PythonNote),
}

/// The interpreters' lists of threads in one process, so that each thread need not search them.
#[derive(Default)]
pub(crate) struct ThreadStates(Vec<Listed>);

#[derive(Clone, Copy)]
struct Listed {
    address: u64,
    interpreter: u64,
    /// The C library's descriptor of the thread, which is at its thread pointer or just below.
    id: u64,
}

impl ThreadStates {
    /// Follows at most `limit` frames.
    pub fn walk(
        &mut self,
        memory: &mut LiveMemory,
        runtime: &PythonRuntime,
        thread_pointer: u64,
        limit: usize,
    ) -> Vec<Step> {
        let begin = match runtime.layout.minor {
            ..FIRST_MARKED_MINOR => PythonNote::BeginUnmarked,
            _ => PythonNote::Begin,
        };
        let mut walk = Walk {
            memory,
            runtime,
            layout: &runtime.layout,
            steps: vec![Step::Note(begin)],
            frames_left: limit,
            codes: FxHashMap::default(),
        };
        if self.walk_each(&mut walk, thread_pointer).is_none() {
            walk.steps.push(Step::Note(PythonNote::Unreadable));
        }
        walk.steps
    }

    /// A thread has a state in each interpreter that it has entered.
    fn walk_each(&mut self, walk: &mut Walk, thread_pointer: u64) -> Option<()> {
        let is_own = |it: &&Listed| thread_pointer.wrapping_sub(it.id) < PAGE;
        let mut own = self.0.iter().filter(is_own).peekable();
        if own.peek().is_none() || !own.all(|it| walk.is_still_listed(it)) {
            self.0 = walk.list_threads()?;
        }
        (self.0.iter().filter(is_own)).try_for_each(|it| walk.thread(it.address))
    }
}

struct Walk<'a> {
    memory: &'a mut LiveMemory,
    runtime: &'a PythonRuntime,
    layout: &'a PythonLayout,
    steps: Vec<Step>,
    frames_left: usize,
    /// By address.
    codes: FxHashMap<u64, Arc<Code>>,
}

impl Walk<'_> {
    fn word(&mut self, address: u64, offset: impl Into<u64>) -> Option<u64> {
        self.memory.member(address, offset.into())
    }

    fn is_still_listed(&mut self, state: &Listed) -> bool {
        self.word(state.address, self.layout.thread_id) == Some(state.id)
            && self.word(state.address, THREAD_INTERPRETER) == Some(state.interpreter)
    }

    fn list_threads(&mut self) -> Option<Vec<Listed>> {
        let (mut states, mut tries) = (Vec::new(), 0..abi::MAX_PYTHON_THREADS);
        let mut interpreter = self.word(self.runtime.interpreters, 0u64)?;
        while interpreter != 0 {
            let mut address = self.word(interpreter, self.layout.interpreter_threads)?;
            while address != 0 {
                tries.next()?;
                let id = self.word(address, self.layout.thread_id)?;
                let state = Listed {
                    address,
                    interpreter,
                    id,
                };
                if self.is_still_listed(&state) {
                    states.push(state);
                }
                address = self.word(address, THREAD_NEXT)?;
            }
            tries.next()?;
            interpreter = self.word(interpreter, self.layout.interpreter_next)?;
        }
        Some(states)
    }

    fn thread(&mut self, state: u64) -> Option<()> {
        let layout = self.layout;
        let current = self.word(state, layout.thread_frame)?;
        match layout.minor {
            _ if current == 0 => Some(()),
            FIRST_MARKED_MINOR => self.cframes(current),
            minor if minor > FIRST_MARKED_MINOR && minor < FIRST_MINOR_WITHOUT_CFRAMES => {
                let frame = self.word(current, 0u64)?;
                self.frames(frame, 0)
            }
            _ => self.frames(current, 0),
        }
    }

    /// In 3.11, an activation's frames end where those of the one around it begin. The last
    /// `_PyCFrame` is part of the thread's state, and has none.
    fn cframes(&mut self, mut cframe: u64) -> Option<()> {
        for _ in 0..abi::MAX_PYTHON_STEPS {
            let outer = self.word(cframe, 16u64)?;
            if outer == 0 {
                return Some(());
            }
            let (first, boundary) = (self.word(cframe, 8u64)?, self.word(outer, 8u64)?);
            self.frames(first, boundary)?;
            self.steps.push(Step::Marker(cframe));
            cframe = outer;
        }
        None
    }

    fn frames(&mut self, mut frame: u64, boundary: u64) -> Option<()> {
        let (layout, mut seen) = (self.layout, FxHashSet::default());
        while frame != boundary {
            if !seen.insert(frame) {
                self.steps.push(Step::Note(PythonNote::Corrupt));
                return Some(());
            }
            if !frame.is_multiple_of(8) || seen.len() > abi::MAX_PYTHON_STEPS as usize {
                return None;
            }
            let previous = self.word(frame, layout.frame_previous)?;
            let owner: u8 = self.memory.member(frame, layout.frame_owner.into())?;
            if layout.minor > FIRST_MARKED_MINOR && owner >= abi::OWNED_BY_C_STACK {
                if previous != 0 || layout.minor < FIRST_MINOR_WITH_BASE_FRAME {
                    self.steps.push(Step::Marker(frame));
                }
            } else if self.frames_left > 0 {
                if seen.len() > 1 && self.is_delegating(frame)? {
                    // 3.9 does not link such a generator to the frame that threw.
                    (previous != 0).then_some(())?;
                    self.steps.push(Step::Note(PythonNote::Delegating));
                }
                self.note_frame(frame, owner)?;
            }
            frame = previous;
        }
        Some(())
    }

    fn is_delegating(&mut self, frame: u64) -> Option<bool> {
        let top = self.layout.frame_owner;
        Some(match self.layout.minor {
            FIRST_MARKED_MINOR.. => false,
            9 => self.word(frame, top)? != 0,
            _ => self.memory.member::<i32>(frame, top.into())? >= 0,
        })
    }

    /// Passes over a frame that has not begun to run.
    fn note_frame(&mut self, frame: u64, owner: u8) -> Option<()> {
        let layout = self.layout;
        let address = self.word(frame, layout.frame_code)? & !abi::POINTER_TAG;
        let code = self.code(address)?;
        let offset = if layout.minor < FIRST_MARKED_MINOR {
            i64::from(
                self.memory
                    .member::<i32>(frame, layout.frame_position.into())?,
            )
        } else {
            let offset = self.offset_in_bytecode(frame, address)?;
            let first: i32 = self
                .memory
                .member(address, layout.code_first_traceable.into())?;
            if offset < first.into() && owner != abi::OWNED_BY_GENERATOR {
                return Some(());
            }
            offset
        };
        let position = u64::try_from(offset + 1)
            .ok()
            .filter(|&it| it <= abi::MAX_BYTECODE)?;
        self.steps.push(Step::Frame(code, position));
        self.frames_left -= 1;
        Some(())
    }

    fn offset_in_bytecode(&mut self, frame: u64, code: u64) -> Option<i64> {
        let layout = self.layout;
        let mut start = code.checked_add(layout.code_size.into())?;
        if layout.code_copies != 0
            && let copy @ 1.. = self.memory.member::<u32>(frame, layout.frame_copy.into())?
        {
            let copies = self.word(code, layout.code_copies)?;
            start = self.word(copies, 8 + 8 * u64::from(copy))?;
        }
        let offset = self.word(frame, layout.frame_position)?.wrapping_sub(start) as i64 >> 1;
        let length = self.word(code, u64::from(layout.object_type) + 8)? as i64;
        (-1..length).contains(&offset).then_some(offset)
    }

    fn code(&mut self, address: u64) -> Option<Arc<Code>> {
        if let Some(known) = self.codes.get(&address) {
            return Some(known.clone());
        }
        // A program that embeds Python may have moved the type.
        let kind = self.word(address, self.layout.object_type)?;
        let name = u64::from(self.layout.object_type) + TYPE_NAME;
        if kind != self.runtime.code_type && self.memory.label(kind, name)? != "code" {
            return None;
        }
        let code = Arc::new(Code::read(self.memory, self.layout, address)?);
        self.codes.insert(address, code.clone());
        Some(code)
    }
}
