//! What a script asks of a user stack.

use tracelua_probes::abi::{self, REQUEST_FILTER_SHIFT};

use crate::language::FrameKind;
use crate::unwind::{Limit, Mode};

const FILTERS: [(u32, FrameKind); 3] = [
    (abi::ONLY_NATIVE, FrameKind::Native),
    (abi::ONLY_PYTHON, FrameKind::Python),
    (abi::ONLY_JAVA, FrameKind::Java),
];

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub mode: Mode,
    /// It counts the frames that are kept.
    pub limit: Limit,
    pub only: Option<FrameKind>,
}

impl Request {
    pub fn from_codes(request: u32, limit: u32) -> Self {
        let filter = FILTERS
            .iter()
            .find(|it| it.0 == request >> REQUEST_FILTER_SHIFT);
        Self {
            mode: Mode::from_code(request & ((1 << REQUEST_FILTER_SHIFT) - 1)),
            limit: Limit::from_code(limit),
            only: filter.map(|it| it.1),
        }
    }

    /// The kind of this name, if a stack can keep only that.
    pub fn kind_named(name: &str) -> Option<FrameKind> {
        FILTERS
            .map(|it| it.1)
            .into_iter()
            .find(|it| it.name() == name)
    }

    /// The mode and the filter, as the kernel takes them.
    pub fn code(self) -> u32 {
        let filter = FILTERS.iter().find(|it| Some(it.1) == self.only);
        self.mode as u32 | filter.map_or(abi::ONLY_ALL, |it| it.0) << REQUEST_FILTER_SHIFT
    }

    /// How many physical frames may have to be walked.
    pub(super) fn reach(self) -> Limit {
        self.only
            .map_or(self.limit, |_| Limit::from_code(Limit::MAX))
    }
}
