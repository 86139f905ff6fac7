//! One frame of a stack.

use std::fmt;
use std::sync::Arc;

use crate::binary::Binary;

/// A call that was in progress, or a function that was inlined into one.
#[derive(Clone)]
pub struct Frame(Arc<Facts>);

/// What is known of a frame.
#[derive(Default)]
pub(crate) struct Facts {
    pub name: String,
    /// `None` where the name already says where the frame is.
    pub offset: Option<u64>,
    pub address: u64,
    pub module: Arc<str>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inlined: bool,
    /// The file, and the offset in it of a byte of the instruction that was running or calling.
    pub place: Option<(Arc<Binary>, u64)>,
}

impl From<Facts> for Frame {
    fn from(facts: Facts) -> Self {
        Self(Arc::new(facts))
    }
}

impl Frame {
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

    /// The file, and the offset in it of a byte of the instruction that was running or calling.
    pub(crate) fn place(&self) -> Option<(&Arc<Binary>, u64)> {
        let (binary, offset) = self.0.place.as_ref()?;
        Some((binary, *offset))
    }

    /// Each place is named once, so equal frames are one allocation.
    pub(super) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(self.name()))?;
        if let Some(offset) = self.0.offset.filter(|_| !self.is_inlined()) {
            write!(f, "+{offset}")?;
        }
        let inlined = if self.is_inlined() { ", inlined" } else { "" };
        write!(f, " ({}{inlined})", Printable(self.module()))?;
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
