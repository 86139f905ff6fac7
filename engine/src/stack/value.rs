//! The interned stack.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::StackReason;
use super::frame::{Frame, Printable};
use crate::budget::{Budget, Charge, Resource};
use crate::unwind::WalkEnd::{RuntimeCorrupt, RuntimeUnknown, RuntimeUnreadable};
use crate::unwind::{Limit, WalkEnd};

/// Named stacks stop at this percentage of the budget, so that those in use can still come in.
const NAMED_SHARE: u64 = 75;

/// A call stack. Within one tracer, equal stacks are the same value, from any process.
#[derive(Clone)]
pub struct Stack(Arc<Contents>);

struct Contents {
    frames: Box<[Frame]>,
    ending: WalkEnd,
    /// The script asked for the limit that cut this stack, and needs no reminder.
    cut_on_request: bool,
    /// From a file, where it is none that this release gives.
    saved_reason: Option<Arc<String>>,
}

impl Stack {
    /// A stack that was read from a file. The caller makes equal ones one value.
    pub(super) fn saved(frames: &[Frame], reason: Option<&str>) -> Self {
        let known = WalkEnd::ALL.into_iter().find(|it| it.reason() == reason);
        let unknown = reason.filter(|_| known.is_none());
        Self(Arc::new(Contents {
            frames: frames.into(),
            ending: known.unwrap_or(WalkEnd::Lost),
            cut_on_request: false,
            saved_reason: unknown.map(|it| Arc::new(it.into())),
        }))
    }

    /// The frames, innermost first, inlined ones included.
    pub fn frames(&self) -> &[Frame] {
        &self.0.frames
    }

    /// Whether the walk reached the outermost frame and skipped none.
    pub fn is_complete(&self) -> bool {
        self.0.ending == WalkEnd::Complete
    }

    /// Why the stack is not complete.
    pub fn reason(&self) -> Option<&str> {
        let saved = self.0.saved_reason.as_deref().map(String::as_str);
        saved.or(self.0.ending.reason())
    }

    /// What [`reason`](Self::reason) says, as a value to match on.
    pub fn typed_reason(&self) -> Option<StackReason> {
        StackReason::of(self.0.ending)
    }

    /// The names, outermost first, joined with `;`.
    ///
    /// A `;` within a name becomes `:`, and control characters are escaped.
    pub fn folded(&self) -> String {
        let name = |frame: &Frame| Printable(frame.name()).to_string().replace(';', ":");
        let names: Vec<_> = self.frames().iter().rev().map(name).collect();
        names.join(";")
    }

    pub(super) fn ending(&self) -> WalkEnd {
        self.0.ending
    }

    /// Tells apart the stacks that are alive.
    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stack {}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Allocations are aligned, and hashers that only multiply need the low bits.
        (self.identity() >> 4).hash(state);
    }
}

/// One indented line a frame, with no newline after the last.
impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for frame in self.frames() {
            write!(f, "{separator}    {frame}")?;
            separator = "\n";
        }
        match self.reason() {
            Some(_) if self.0.cut_on_request => Ok(()),
            Some(reason) => write!(f, "{separator}    [incomplete: {}]", Printable(reason)),
            None if self.frames().is_empty() => f.write_str("    [empty]"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack")
            .field("frames", &self.frames())
            .field("reason", &self.reason())
            .finish()
    }
}

/// Makes equal stacks one value.
pub(crate) struct Interner {
    stacks: FxHashSet<ByContents>,
    charge: Charge,
}

impl Interner {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            stacks: FxHashSet::default(),
            charge: budget.charge(Resource::Stacks, 0),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.charge.amount()
    }

    /// Frees the stacks that nothing else holds.
    pub fn sweep(&mut self) {
        let unused = self.stacks.extract_if(|it| Arc::strong_count(&it.0.0) == 1);
        self.charge.subtract(unused.map(|it| it.0.0.bytes()).sum());
        self.stacks.shrink_to(2 * self.stacks.len());
    }

    /// The stack of these frames, cut to the limit. Past the budget, an empty one that says so.
    pub fn intern(&mut self, mut frames: Vec<Frame>, mut ending: WalkEnd, limit: Limit) -> Stack {
        if frames.len() > limit.frames() {
            frames.truncate(limit.frames());
            // These say that frames are missing before the cut too.
            if !matches!(ending, RuntimeUnreadable | RuntimeCorrupt | RuntimeUnknown) {
                ending = WalkEnd::Limit;
            }
        }
        let contents = Contents {
            frames: frames.into(),
            ending,
            cut_on_request: ending == WalkEnd::Limit && limit != Limit::DEFAULT,
            saved_reason: None,
        };
        if let Some(known) = self.stacks.get(&contents) {
            return known.0.clone();
        }
        let budget = self.charge.budget();
        let room = budget.limit(Resource::Stacks) / 100 * NAMED_SHARE;
        if !contents.frames.is_empty() && self.bytes() + contents.bytes() > room {
            budget.refuse(Resource::Stacks);
            return self.intern(Vec::new(), WalkEnd::OverBudget, Limit::DEFAULT);
        }
        self.charge.add(contents.bytes());
        let stack = Stack(Arc::new(contents));
        self.stacks.insert(ByContents(stack.clone()));
        stack
    }
}

impl Contents {
    /// With the allocator's share and the interner's.
    fn bytes(&self) -> u64 {
        (size_of::<Self>() + size_of_val(&*self.frames) + 64) as u64
    }

    fn identities(&self) -> impl Iterator<Item = usize> {
        self.frames.iter().map(Frame::identity)
    }
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        (self.ending, self.cut_on_request) == (other.ending, other.cut_on_request)
            && self.identities().eq(other.identities())
    }
}

impl Eq for Contents {}

impl Hash for Contents {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ending.hash(state);
        self.identities().for_each(|frame| frame.hash(state));
    }
}

struct ByContents(Stack);

impl Borrow<Contents> for ByContents {
    fn borrow(&self) -> &Contents {
        &self.0.0
    }
}

impl PartialEq for ByContents {
    fn eq(&self, other: &Self) -> bool {
        self.0.0 == other.0.0
    }
}

impl Eq for ByContents {}

impl Hash for ByContents {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.0.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::Facts;

    fn interner() -> Interner {
        Interner::new(&Budget::new("", &Default::default()))
    }

    fn frame(name: &str, inlined: bool) -> Frame {
        Frame::from(Facts {
            name: name.into(),
            offset: Some(4),
            module: "app".into(),
            inlined,
            ..Facts::default()
        })
    }

    #[test]
    fn equal_stacks_are_one_value() {
        let frames = vec![frame("inner", false), frame("outer", false)];
        let mut interner = interner();
        let mut intern = |ending| interner.intern(frames.clone(), ending, Limit::DEFAULT);
        assert_eq!(intern(WalkEnd::Complete), intern(WalkEnd::Complete));
        assert_ne!(intern(WalkEnd::Complete), intern(WalkEnd::NoTables));
    }

    #[test]
    fn the_limit_counts_inlined_frames_and_prints_no_reason() {
        let frames = vec![frame("a", true), frame("b", false), frame("c", false)];
        let limit = Limit::new(2).unwrap();
        let stack = interner().intern(frames, WalkEnd::Complete, limit);
        assert!(!stack.is_complete());
        assert_eq!(stack.to_string(), "    a (app, inlined)\n    b+4 (app)");
    }

    #[test]
    fn hostile_names_stay_on_their_line() {
        let frames = vec![frame("a\n\x1b", false), frame("[u8; 4]", false)];
        let stack = interner().intern(frames, WalkEnd::Lost, Limit::DEFAULT);
        assert_eq!(stack.folded(), r"[u8: 4];a\n\u{1b}");
        assert_eq!(stack.to_string().lines().count(), 3);
    }
}
