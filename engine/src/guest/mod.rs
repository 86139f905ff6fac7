//! Samples a virtual machine from outside, through its hypervisor's GDB stub.

mod cpu;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod image;
mod link;
#[cfg(test)]
mod mock;
mod options;
mod run_state;
mod sampler;
mod stub;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use mlua::Table;

use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::stack::{Facts, Frame, Stack, Stacks};
use crate::unwind::{CodeAddress, Limit, Mode};
use image::{Image, Symbols};
use options::Options;
use sampler::{Sampler, Tally};

pub(crate) enum Report {
    Sample(Sample),
    /// No more samples will come. `Guest::stop` says why.
    Ended,
}

/// One vCPU at one instant.
pub(crate) struct Sample {
    pub cpu: u32,
    /// By the host's clock.
    pub nsecs: u64,
    walks: cpu::Walks,
}

#[derive(Default)]
pub(crate) struct Summary {
    pub lines: Vec<String>,
    pub failure: Option<Error>,
}

pub(crate) struct Guest {
    options: Options,
    names: Rc<Names>,
    sampler: Option<Sampler>,
}

impl Guest {
    /// Checks a `sampler` declaration and reads the symbols. The guest is not touched yet.
    pub fn new(spec: &Table, host: &Host) -> Result<Self> {
        if host.sandboxed {
            return Err(Error::probe(
                "this host does not let scripts connect to a guest",
            ));
        }
        let options = Options::parse(spec)?;
        let image = Image::open(&host.binaries, &options.symbols, options.slide)?;
        let module = options.symbols.file_name().unwrap_or_default();
        let names = Rc::new(Names {
            image: Arc::new(image),
            module: module.to_string_lossy().into(),
            known: RefCell::default(),
            incomplete: RefCell::default(),
        });
        Ok(Self {
            options,
            names,
            sampler: None,
        })
    }

    pub fn describe(&self) -> String {
        let Options { address, hz, .. } = &self.options;
        format!("the GDB stub at {address}, pausing the guest {hz} times a second")
    }

    /// Connects. The listener is called on another thread, and only while the guest runs.
    pub fn start(&mut self, listener: sampler::Listener) -> Result<()> {
        self.sampler = Some(Sampler::start(
            &self.options,
            self.names.image.clone(),
            listener,
        )?);
        Ok(())
    }

    /// Makes `kstack()` give the sample's stack during `work`.
    pub fn with_sample<T>(
        &self,
        stacks: &Rc<Stacks>,
        sample: Sample,
        work: impl FnOnce() -> T,
    ) -> T {
        let names = self.names.clone();
        let (weak, is_counted) = (Rc::downgrade(stacks), Cell::new(false));
        stacks.set_guest_sample(Some(Rc::new(move |mode, limit| {
            let stacks = weak.upgrade().expect("only the stacks call this");
            let stack = names.stack(&stacks, &sample, mode, limit);
            if limit == Limit::DEFAULT
                && let Some(reason) = stack.reason()
                && !is_counted.replace(true)
            {
                *names
                    .incomplete
                    .borrow_mut()
                    .entry(reason.into())
                    .or_default() += 1;
            }
            stack
        })));
        let result = work();
        stacks.set_guest_sample(None);
        result
    }

    /// Lets the guest go, and says how the sampling went.
    pub fn stop(&mut self) -> Summary {
        let Some(sampler) = self.sampler.take() else {
            return Summary::default();
        };
        let failure = |why: String| {
            let text = format!("lost the GDB stub at {}: {why}", self.options.address);
            Some(Error::new(ErrorKind::Target, text))
        };
        let Some(tally) = sampler.stop() else {
            let failure = failure("the sampler failed".into());
            return Summary {
                lines: Vec::new(),
                failure,
            };
        };
        let mut lines = self.lines(&tally);
        let failure = match tally.fault {
            None => None,
            Some(end) if end.is_about_the_guest() => {
                lines.push(format!("sampling ended because {end}"));
                None
            }
            Some(fault) => failure(format!(
                "{fault}; the {} samples so far are kept",
                tally.samples
            )),
        };
        Summary { lines, failure }
    }

    fn lines(&self, tally: &Tally) -> Vec<String> {
        let total = tally.paused.as_secs_f64() * 1e3;
        let mut lines = vec![format!(
            "the guest was paused {} times, for {total:.1} ms in all ({:.1}% of the time; \
             mean {:.2} ms, longest {:.2} ms)",
            tally.pauses,
            100.0 * tally.paused.div_duration_f64(tally.elapsed),
            total / f64::from(tally.pauses),
            tally.longest_pause.as_secs_f64() * 1e3,
        )];
        let incomplete = self.names.incomplete.borrow();
        if let Some((reason, _)) = incomplete.iter().max_by_key(|(_, count)| **count) {
            let (count, of) = (incomplete.values().sum::<u64>(), tally.samples);
            lines.push(format!(
                "{count} of {of} guest stacks are incomplete, most because {reason}"
            ));
        }
        if tally.refusals > 0 {
            let count = tally.refusals;
            lines.push(format!(
                "{count} samples are missing: the stub would not show a vCPU's registers"
            ));
        }
        lines
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Turns walks into stacks, on the Lua thread.
struct Names {
    image: Arc<Image>,
    module: Arc<str>,
    /// Frames are equal only if they are one allocation. `None` is code with no symbols.
    known: RefCell<HashMap<Option<(u64, bool)>, Frame>>,
    /// How many samples gave an incomplete stack, by reason.
    incomplete: RefCell<BTreeMap<String, u64>>,
}

impl Names {
    fn stack(&self, stacks: &Stacks, sample: &Sample, mode: Mode, limit: Limit) -> Stack {
        let walk = sample.walks.by(mode);
        let mut frames = Vec::new();
        for &CodeAddress { address, role, .. } in &walk.frames {
            let address = address.wrapping_sub(self.image.slide);
            match &self.image.symbols {
                Symbols::Map(_) => frames.push(self.plain_frame(Some((address, role.interrupted)))),
                Symbols::Elf(tables) => {
                    let offset = tables
                        .binary()
                        .address_to_offset(address)
                        .unwrap_or_default();
                    frames.extend(
                        stacks
                            .frames_in(tables.binary(), offset, role)
                            .iter()
                            .cloned(),
                    );
                }
            }
        }
        if frames.is_empty() {
            frames.push(self.plain_frame(None));
        }
        stacks.intern(frames, walk.ending, limit)
    }

    fn plain_frame(&self, place: Option<(u64, bool)>) -> Frame {
        let from_map = || {
            let (Symbols::Map(map), (address, interrupted)) = (&self.image.symbols, place?) else {
                return None;
            };
            let (symbol, to_return) = (map.find(address)?, u64::from(!interrupted));
            Some(Facts {
                name: symbol.name.to_string(),
                offset: Some(symbol.offset + to_return),
                address: address.wrapping_add(to_return),
                module: symbol.module.unwrap_or_else(|| self.module.clone()),
                ..Facts::default()
            })
        };
        let unknown = || Facts {
            name: "[unknown]".into(),
            module: "guest".into(),
            ..Facts::default()
        };
        let mut known = self.known.borrow_mut();
        known
            .entry(place)
            .or_insert_with(|| from_map().unwrap_or_else(unknown).into())
            .clone()
    }
}
