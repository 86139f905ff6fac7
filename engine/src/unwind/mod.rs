//! Walks stacks in user space, and makes the rules by which the kernel walks them.

mod request;

pub(crate) use request::{Ending, Limit, Mode};
