//! One frame of a stack.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::binary::Outline;
use crate::language::{FrameKind, SourceFrame};

/// A call that was in progress, or a function that was inlined into one.
#[derive(Clone)]
pub struct Frame(Arc<Facts>);

/// What is known of a frame.
#[derive(Default, PartialEq)]
pub(crate) struct Facts {
    pub name: String,
    /// `None` where the name already says where the frame is.
    pub offset: Option<u64>,
    pub address: u64,
    pub module: Arc<str>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inlined: bool,
    pub tail_call: bool,
    pub kind: FrameKind,
    pub approximate: bool,
    /// The file, and the offset in it of a byte of the instruction that was running or calling.
    pub place: Option<(Arc<Outline>, u64)>,
}

impl From<Facts> for Frame {
    fn from(facts: Facts) -> Self {
        Self(Arc::new(facts))
    }
}

impl From<SourceFrame> for Facts {
    fn from(frame: SourceFrame) -> Self {
        Self {
            name: frame.name.to_string(),
            module: format!("[{}]", frame.kind.name()).into(),
            file: frame.file.as_deref().map(String::from),
            line: frame.line,
            inlined: frame.inlined,
            kind: frame.kind,
            approximate: frame.approximate,
            ..Self::default()
        }
    }
}

impl Frame {
    /// What kind of code it is in.
    pub fn kind(&self) -> FrameKind {
        self.0.kind
    }

    /// Whether it is compiled Java between two safepoints, whose line and inlined methods are
    /// those of the next one.
    pub fn is_approximate(&self) -> bool {
        self.0.approximate
    }

    /// The function's name as its source has it, or `module+0x...` if it has no symbol.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How far into the function the address is.
    pub fn offset(&self) -> u64 {
        self.0.offset.unwrap_or(0)
    }

    /// The address within its file, as `nm` prints it. A caller's is its return address.
    pub fn address(&self) -> u64 {
        self.0.address
    }

    /// The name of the file that holds the code, without its folder.
    pub fn module(&self) -> &str {
        &self.0.module
    }

    /// The source file, where debug info gives it.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The source line, where debug info gives it.
    pub fn line(&self) -> Option<u32> {
        self.0.line
    }

    /// Whether the compiler inlined this function into the next frame's.
    pub fn is_inlined(&self) -> bool {
        self.0.inlined
    }

    /// Whether the function had already left by a tail call, and its frame was restored from
    /// debug info. The address is then the one after the jump.
    pub fn is_tail_call(&self) -> bool {
        self.0.tail_call
    }

    /// The file, and the offset in it of a byte of the instruction that was running or calling.
    pub(crate) fn place(&self) -> Option<(&Outline, u64)> {
        let (binary, offset) = self.0.place.as_ref()?;
        Some((binary, *offset))
    }

    /// Equal frames are one allocation.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// Whether anything else holds it.
    pub(super) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// About how much memory it takes, with its entries in the tables of names.
    pub(super) fn bytes(&self) -> u64 {
        const OVERHEAD: usize = 160;
        (size_of::<Facts>() + self.name().len() + self.file().map_or(0, str::len) + OVERHEAD) as u64
    }
}

/// Compares a frame by what it says, so that a file which is opened anew gives the same frames.
pub(super) struct ByFacts(pub Frame);

impl PartialEq for ByFacts {
    fn eq(&self, other: &Self) -> bool {
        self.0.0 == other.0.0
    }
}

impl Eq for ByFacts {}

impl Hash for ByFacts {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Facts {
            name,
            address,
            module,
            place,
            file,
            line,
            ..
        } = &*self.0.0;
        (
            (name, file, line),
            address,
            module,
            place.as_ref().map(|it| it.0.identity),
        )
            .hash(state);
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(self.name()))?;
        if let Some(offset) = self.0.offset.filter(|_| !self.is_inlined()) {
            write!(f, "+{offset}")?;
        }
        let marks = [
            (self.is_inlined(), "inlined"),
            (self.is_tail_call(), "tail call"),
            (self.is_approximate(), "approximate"),
        ];
        let marks = marks.into_iter().filter(|it| it.0).map(|it| it.1);
        // A frame from a file may have no module.
        let module = Some(self.module()).filter(|it| !it.is_empty());
        let notes: Vec<_> = module.into_iter().chain(marks).collect();
        if !notes.is_empty() {
            write!(f, " ({})", Printable(&notes.join(", ")))?;
        }
        if let (Some(file), Some(line)) = (self.file(), self.line()) {
            write!(f, " {}:{line}", Printable(file))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text from the target, with control characters escaped so that it stays on one line.
pub(super) struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.contains(char::is_control) {
            return f.write_str(self.0);
        }
        self.0.chars().try_for_each(|c| match c.is_control() {
            true => write!(f, "{}", c.escape_default()),
            false => write!(f, "{c}"),
        })
    }
}
