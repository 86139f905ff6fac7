//! Kernel probes cannot be resolved yet.

use tracelua_probes::Rate;

use crate::error::{Error, Result};
use crate::hook::Resolved;

#[derive(Default)]
pub(crate) struct Resolver;

fn missing<T>() -> Result<T> {
    Err(Error::probe("kernel probes are not implemented"))
}

impl Resolver {
    pub fn kprobe(&self, _: &str, _: bool, _: Option<&str>) -> Result<Resolved> {
        missing()
    }
    pub fn tracepoint(&self, _: &str) -> Result<Resolved> {
        missing()
    }
    pub fn list(&self, _: &str, _: bool) -> Result<Vec<String>> {
        missing()
    }
}

pub(crate) fn sampler(_: Option<&str>, _: Rate) -> Result<Resolved> {
    missing()
}
