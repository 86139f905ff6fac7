//! What every part of one tracer shares.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use tracelua_probes::cgroup::Cgroup;
use tracelua_probes::{Inspector, Runtime, Settings, TargetInfo};

use crate::binary::Binaries;
use crate::error::Result;
use crate::event::Event;
use crate::notice::Notices;
use crate::output::{Output, otlp};
use crate::runtime::LazyRuntime;
use crate::types::Declarations;

pub(crate) type OutputListener = Box<dyn FnMut(Output)>;

/// How far the target's first process has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TargetState {
    /// A command that is still a copy of the tracer.
    Held,
    Running,
    /// Its pid may be another's by now.
    Ended,
}

pub(crate) struct Host {
    pub notices: Notices,
    pub binaries: Arc<Binaries>,
    pub target: Option<TargetInfo>,
    pub target_state: Cell<TargetState>,
    pub settings: Settings,
    /// Nothing may be loaded or attached.
    pub explaining: bool,
    /// Scripts may not reach files or the network.
    pub sandboxed: bool,
    /// The host shows output as JSON.
    pub json: bool,
    /// A program that the kernel refuses is reported with the verifier's whole log.
    pub shows_verifier_log: bool,
    pub otlp: otlp::Variables,
    /// When the run ended, on the clock of events.
    pub stopped_at: OnceCell<u64>,
    /// Whether the host has asked to stop or to interrupt, for long work to poll.
    pub is_cancelled: Box<dyn Fn() -> bool>,
    /// Saves that failed with nobody to handle the error. Their data was printed.
    pub failed_saves: Cell<u64>,
    /// How many of the running action's reads were not captured, and the line of the first.
    pub uncaptured_reads: RefCell<(u64, String)>,
    pub runtime: Rc<LazyRuntime>,
    pub inspector: Inspector,
    /// The C types that scripts have declared.
    pub declarations: RefCell<Declarations>,
    /// The name of the probe whose action is running without an event, as an interval's does.
    pub eventless_probe: RefCell<Option<String>>,
    event: RefCell<Option<Rc<Event>>>,
    output: RefCell<OutputListener>,
}

impl Host {
    pub fn new(
        notices: Notices,
        binaries: Arc<Binaries>,
        settings: Settings,
        target: Option<TargetInfo>,
        output: OutputListener,
    ) -> Self {
        let target_state = match target.as_ref().and_then(|it| it.command.as_ref()) {
            Some(_) => TargetState::Held,
            None => TargetState::Running,
        };
        Self {
            target_state: Cell::new(target_state),
            inspector: Inspector::default(),
            runtime: Rc::new(LazyRuntime::new(settings.clone(), target.as_ref())),
            notices,
            binaries,
            target,
            settings,
            explaining: false,
            sandboxed: false,
            json: false,
            shows_verifier_log: false,
            otlp: otlp::Variables::default(),
            stopped_at: OnceCell::new(),
            is_cancelled: Box::new(|| false),
            failed_saves: Cell::new(0),
            eventless_probe: RefCell::new(None),
            uncaptured_reads: RefCell::default(),
            declarations: RefCell::default(),
            event: RefCell::new(None),
            output: RefCell::new(output),
        }
    }

    /// A cgroup need not have a first process.
    pub fn target_pid(&self) -> Option<u32> {
        self.target
            .as_ref()
            .map(|it| it.pid)
            .filter(|&pid| pid != 0)
    }

    /// The target, if it is one.
    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.target.as_ref()?.cgroup.as_deref()
    }

    pub fn runtime(&self) -> Result<Arc<Runtime>> {
        self.runtime.get()
    }

    pub fn runtime_if_made(&self) -> Option<&Arc<Runtime>> {
        self.runtime.if_loaded()
    }

    /// Fails if the host keeps scripts from files and the network.
    pub fn refuse_if_sandboxed(&self) -> mlua::Result<()> {
        match self.sandboxed {
            true => Err(mlua::Error::runtime(
                "this host keeps scripts from files and the network",
            )),
            false => Ok(()),
        }
    }

    /// A path that a script may write to.
    pub fn writable_path(&self, value: &mlua::Value) -> mlua::Result<PathBuf> {
        self.refuse_if_sandboxed()?;
        let refuse = || mlua::Error::runtime(format!("expected a path, got {}", value.type_name()));
        Ok(OsStr::from_bytes(&value.as_string().ok_or_else(refuse)?.as_bytes()).into())
    }

    /// The event whose action is running.
    pub fn event(&self) -> Option<Rc<Event>> {
        self.event.borrow().clone()
    }

    pub fn with_event<T>(&self, event: Rc<Event>, work: impl FnOnce() -> T) -> T {
        let outer = self.event.replace(Some(event));
        let result = work();
        self.event.replace(outer);
        result
    }

    pub fn emit(&self, output: Output) {
        (self.output.borrow_mut())(output);
    }
}
