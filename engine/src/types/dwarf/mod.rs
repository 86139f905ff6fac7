//! Functions, inlined copies, lines and types from DWARF.

use std::sync::Arc;

use super::signature::Placement;
use super::{Prototype, Scope};
use crate::binary::Binary;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct DebugInfo;

#[derive(Clone, Debug)]
pub(crate) struct Instance {
    pub name: String,
    pub linkage_name: Option<String>,
    pub address: u64,
    pub inlined: Option<InlinedCopy>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct InlinedCopy;

#[derive(Clone, Debug)]
pub(crate) struct LineAddress {
    pub address: u64,
    pub line: u32,
    pub function: String,
}

pub(super) struct Described {
    pub prototype: Prototype,
    pub placements: Vec<Option<Placement>>,
    pub is_start: bool,
    pub is_rust: bool,
    pub keeps_convention: bool,
}

impl DebugInfo {
    pub fn of(_: &Arc<Binary>) -> Option<Self> {
        None
    }
    pub fn scope(&self) -> Scope {
        Scope::default()
    }
    pub fn find(&self, _needle: &str, _matches: &dyn Fn(&str) -> bool) -> Vec<Instance> {
        Vec::new()
    }
    pub fn line(&self, source: &str, line: u32) -> Result<Vec<LineAddress>> {
        Err(Error::probe(format!("no code at {source}:{line}")))
    }
    pub(super) fn describe(&self, _: u64) -> Option<Described> {
        None
    }
    pub(super) fn describe_inlined(&self, _: &InlinedCopy, _: u64) -> Option<Described> {
        None
    }
}
