//! Puts Python's frames in their places among the native ones, and checks that no runtime's frames
//! are missing. `bpf/cpython/state.h` describes the words.

use std::sync::Arc;

use tracelua_probes::abi::{PYTHON_MARKER_SHIFT, PythonNote};

use super::Frame;
use crate::language::{Evidence, FrameKind, RuntimeFile};
use crate::space::FrameWord;
use crate::unwind::{CodeAddress, WalkEnd};

/// A physical frame with its names.
pub(super) struct Physical {
    pub frames: Vec<Frame>,
    pub interrupted: bool,
    /// It is JIT code that no runtime has claimed.
    pub is_unclaimed: bool,
    pub runtime: Option<(Arc<dyn RuntimeFile>, Evidence)>,
}

impl Physical {
    fn evidence(&self) -> Evidence {
        self.runtime.as_ref().map_or(Evidence::None, |it| it.1)
    }
}

/// The Python frames of a stack.
#[derive(Default)]
pub(super) struct Interpreted {
    begin: Option<PythonNote>,
    failure: Option<WalkEnd>,
    /// Each activation's, with the index of the physical frame that runs them.
    placed: Vec<(usize, Vec<Frame>)>,
    unplaced: Vec<Frame>,
    /// The indexes of those that have no call of the loop to themselves.
    delegating: Vec<usize>,
}

/// Why frames are missing, and the runtime if its file shows it.
pub(super) type Gap<'a> = (WalkEnd, Option<&'a dyn RuntimeFile>);

/// Merges a snapshot's physical frames with the words that came ahead of it, as the kernel does.
pub(super) fn merge(
    python: &[FrameWord],
    physical: impl Iterator<Item = (FrameWord, CodeAddress)>,
) -> Vec<FrameWord> {
    let mut activations = python.split_inclusive(|it| it.note() == Some(PythonNote::Marker));
    let mut begin_next = |words: &mut Vec<_>| {
        words.extend(activations.next()?);
        let marker = words.pop_if(|it: &mut FrameWord| it.note() == Some(PythonNote::Marker))?;
        Some(marker.payload() >> PYTHON_MARKER_SHIFT)
    };
    let mut words = Vec::new();
    let mut marker = begin_next(&mut words);
    for (word, frame) in physical {
        words.push(word);
        if marker.is_some_and(|it| (frame.extent.0..frame.extent.1).contains(&it)) {
            words.push(FrameWord::of_note(PythonNote::Placed));
            marker = begin_next(&mut words);
        }
    }
    words
}

impl Interpreted {
    /// `name` is asked for each Python frame in turn.
    pub fn read(words: &[FrameWord], mut name: impl FnMut(FrameWord) -> Option<Frame>) -> Self {
        let (mut read, mut depth) = (Self::default(), 0usize);
        for &word in words {
            match word.note() {
                None if !word.is_python() => depth += 1,
                None => match name(word) {
                    Some(frame) => read.unplaced.push(frame),
                    None => read.failure = read.failure.or(Some(WalkEnd::RuntimeUnreadable)),
                },
                Some(PythonNote::Placed) => {
                    let frames = std::mem::take(&mut read.unplaced);
                    read.placed.push((depth.saturating_sub(1), frames));
                }
                Some(PythonNote::Delegating) => read.delegating.push(read.unplaced.len()),
                Some(PythonNote::Corrupt) => read.failure = Some(WalkEnd::RuntimeCorrupt),
                Some(PythonNote::Unreadable) => read.failure = Some(WalkEnd::RuntimeUnreadable),
                begin => read.begin = read.begin.or(begin),
            }
        }
        read
    }

    /// Gives each call of the interpreter's loop its frames, or all to none.
    pub fn place<'a>(
        &mut self,
        stack: &'a [Physical],
        ending: WalkEnd,
        limit: usize,
    ) -> Result<(), Gap<'a>> {
        let outcome = self.try_to_place(stack, ending, limit);
        outcome.inspect_err(|_| *self = Self::default())
    }

    fn try_to_place<'a>(
        &mut self,
        stack: &'a [Physical],
        ending: WalkEnd,
        limit: usize,
    ) -> Result<(), Gap<'a>> {
        // Between two of its instructions, the loop may have linked a frame only in part.
        let is_linking = |it: &Physical| it.interrupted && it.evidence() == Evidence::Interprets;
        match self.failure {
            Some(_) if stack.first().is_some_and(is_linking) => {
                return Err((WalkEnd::RuntimeUnreadable, None));
            }
            Some(failure) => return Err((failure, None)),
            None => {}
        }
        if self.begin.is_none() {
            let may_hide = |it: &&Physical| {
                matches!(it.evidence(), Evidence::Interprets | Evidence::MayInterpret)
            };
            return stack
                .iter()
                .find(may_hide)
                .map_or(Ok(()), |it| Err(gap_at(it)));
        }
        if stack.is_empty() {
            self.placed = vec![(0, std::mem::take(&mut self.unplaced))];
            return Ok(());
        }
        let is_loop = |&depth: &usize| stack[depth].evidence() == Evidence::Interprets;
        let loops = Vec::from_iter((0..stack.len()).filter(is_loop));
        // The innermost call may be before its first frame or after its last.
        let may_be_idle =
            |depth: usize| depth == loops[0] && (depth <= 1 || stack[depth].interrupted);
        let placed_frames: usize = self.placed.iter().map(|it| it.1.len()).sum();
        let is_cut = placed_frames + self.unplaced.len() > limit;
        if self.begin == Some(PythonNote::BeginUnmarked) {
            self.place_by_count(&loops, ending);
        }
        let is_placed = |depth| self.placed.binary_search_by_key(&depth, |it| it.0).is_ok();
        // Without its caller, a frame has no extent to find a marker in.
        let is_open = |depth| depth + 1 == stack.len() && ending != WalkEnd::Limit;
        let is_bare = |&it: &usize| !is_placed(it) && !may_be_idle(it) && !is_open(it);
        let is_left_over = ending == WalkEnd::Complete && !self.unplaced.is_empty();
        match is_left_over || !is_cut && loops.iter().any(is_bare) {
            true => Err((WalkEnd::RuntimeUnreadable, None)),
            false => Ok(()),
        }
    }

    fn place_by_count(&mut self, loops: &[usize], ending: WalkEnd) {
        let mut activations = Vec::<Vec<Frame>>::new();
        for (index, frame) in self.unplaced.drain(..).enumerate() {
            match activations.last_mut() {
                Some(inner) if self.delegating.contains(&index) => inner.push(frame),
                _ => activations.push(vec![frame]),
            }
        }
        let has_idle = ending == WalkEnd::Complete && loops.len() == activations.len() + 1;
        let mut activations = activations.into_iter();
        let hosts = loops[usize::from(has_idle)..].iter().copied();
        self.placed = hosts.zip(&mut activations).collect();
        self.unplaced = activations.flatten().collect();
    }

    /// All frames, innermost first.
    pub fn weave(self, stack: &[Physical]) -> Vec<Frame> {
        let (mut frames, mut placed) = (Vec::new(), self.placed.into_iter().peekable());
        for (depth, physical) in stack.iter().enumerate() {
            frames.extend(
                placed
                    .next_if(|it| it.0 == depth)
                    .into_iter()
                    .flat_map(|it| it.1),
            );
            frames.extend_from_slice(&physical.frames);
        }
        frames.extend(placed.flat_map(|it| it.1));
        frames
    }
}

/// Finds JIT code that a runtime has entered and could not walk, and so may be its own.
pub(super) fn check_generated(stack: &[Physical]) -> Result<(), Gap<'_>> {
    let is_gap = |pair: &&[Physical]| {
        pair[0].is_unclaimed && pair[1].evidence() == Evidence::EntersGeneratedCode
    };
    (stack.windows(2).find(is_gap)).map_or(Ok(()), |pair| Err(gap_at(&pair[1])))
}

fn gap_at(frame: &Physical) -> Gap<'_> {
    let file = frame.runtime.as_ref().map(|it| &*it.0);
    match file.and_then(RuntimeFile::refusal) {
        Some(_) => (WalkEnd::RuntimeUnknown, file),
        None => (WalkEnd::RuntimeUnreadable, file),
    }
}

/// Whether a stack that keeps only this kind needs all frames of another.
pub(super) fn needs(only: Option<FrameKind>, kind: FrameKind) -> bool {
    only.is_none_or(|only| only == kind)
}
