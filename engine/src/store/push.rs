//! `a:push(url)` and `check_push`.

use std::rc::Rc;
use std::time::Duration;

use mlua::{Error, FromLuaMulti, Lua, MultiValue, Value};

use super::Store;
use super::aggregation::require_snapshot;
use crate::loss::Loss;
use crate::output::Snapshot;
use crate::output::otlp::{self, Endpoint, Exporter, Settings};

/// Each has a thread and a queue.
const MOST_RECEIVERS: usize = 8;
/// How soon the wait at the end of a run notices that it should give up.
const STEP: Duration = Duration::from_millis(10);

fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::runtime(format!("cannot push: {cause}"))
}

pub(super) fn check(store: &Rc<Store>, lua: &Lua, given: MultiValue) -> mlua::Result<MultiValue> {
    let (url, aggregation) = <(Value, Value)>::from_lua_multi(given, lua)?;
    store.destination(&url)?;
    if !aggregation.is_nil() {
        otlp::check(&require_snapshot(store, lua, &aggregation)?).map_err(refusal)?;
    }
    Ok(MultiValue::new())
}

impl Store {
    fn destination(&self, url: &Value) -> mlua::Result<(Endpoint, Settings)> {
        self.host.refuse_if_sandboxed()?;
        let not_text = || refusal(format!("expected a URL, got {}", url.type_name()));
        let endpoint = Endpoint::parse(&url.as_string().ok_or_else(not_text)?.to_string_lossy());
        let settings = self.host.otlp.parse();
        Ok((endpoint.map_err(refusal)?, settings.map_err(refusal)?))
    }

    pub(super) fn push(&self, snapshot: &Snapshot, url: &Value) -> mlua::Result<()> {
        let (endpoint, settings) = self.destination(url)?;
        otlp::check(snapshot).map_err(refusal)?;
        if self.host.explaining || snapshot.rows().is_empty() {
            return Ok(());
        }
        let request = otlp::encode(snapshot, &settings).map_err(refusal)?;
        let mut exporters = self.exporters.borrow_mut();
        if let Some(exporter) = exporters.iter().find(|it| it.endpoint == endpoint) {
            exporter.send(request);
        } else if exporters.len() < MOST_RECEIVERS {
            let exporter = Exporter::start(endpoint, settings, self.runtime_to_mute()?);
            let exporter = exporter.map_err(refusal)?;
            exporter.send(request);
            exporters.push(exporter);
        } else {
            let limit = format!("a run can push to {MOST_RECEIVERS} URLs at most");
            return Err(refusal(limit));
        }
        Ok(())
    }

    /// An exporter's thread may outlive the tracer, so it does not call the host itself.
    pub(super) fn report_on_pushes(&self) {
        let exporters = self.exporters.borrow();
        let warnings = exporters.iter().flat_map(Exporter::take_warnings);
        warnings.for_each(|warning| self.host.notices.warn(warning));
    }

    /// Gives the profiles that wait their time to be sent, and counts those that were not.
    pub fn finish_pushes(&self, is_hurried: &dyn Fn() -> bool) -> Vec<Loss> {
        let exporters = self.exporters.borrow();
        exporters.iter().for_each(Exporter::set_deadline);
        let mut progress = None;
        while exporters.iter().any(Exporter::is_busy) && !is_hurried() {
            progress.get_or_insert_with(|| self.host.notices.progress("sending profiles"));
            self.report_on_pushes();
            std::thread::sleep(STEP);
        }
        self.report_on_pushes();
        drop(exporters);
        let exporters = self.exporters.take().into_iter();
        exporters.filter_map(Exporter::finish).collect()
    }
}
