//! Names locations, each once, and restores the frames between them.

use std::cell::LazyCell;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::frame::ByFacts;
use super::weave::Physical;
use super::{Facts, Frame};
use crate::binary::Binary;
use crate::budget::{Budget, Charge, Resource, has_free_descriptors};
use crate::language::cpython::Code;
use crate::language::{Evidence, FrameKind, FrameNames, RuntimeFile, runtime_in};
use crate::notice::Notices;
use crate::space::{FrameWord, Module};
use crate::symbols::{Junction, Position, Symbolizer, passage};
use crate::unwind::Role;

const GENERATED_MODULE: &str = "[jit]";
/// Names that could be looked up again are kept up to this percentage of the budget for stacks.
const CACHE_SHARE: u64 = 3;

/// An entry of `links`, with its share of the empty ones.
const LINK_BYTES: u64 = 96;

struct Named {
    frames: Box<[Frame]>,
    junction: Junction,
    is_unclaimed: bool,
    runtime: Option<(Arc<dyn RuntimeFile>, Evidence)>,
}

/// A frame whose caller did not plainly call it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Link {
    callee: FrameWord,
    caller: FrameWord,
    /// A hash of the stack's modules, since imports are looked for among them.
    modules: u64,
}

pub(super) struct Namer {
    pub symbolizer: Symbolizer,
    named: FxHashMap<FrameWord, Named>,
    /// The callee's frames, then those that tail calls removed. `None` if the caller adds nothing.
    links: FxHashMap<Link, Option<Box<[Frame]>>>,
    /// Emptied at each collection.
    python: FxHashMap<FrameWord, Frame>,
    frames: FxHashSet<ByFacts>,
    charge: Charge,
}

impl Namer {
    pub fn new(notices: Notices, budget: &Arc<Budget>) -> Self {
        Self {
            symbolizer: Symbolizer::new(notices),
            named: FxHashMap::default(),
            links: FxHashMap::default(),
            python: FxHashMap::default(),
            frames: FxHashSet::default(),
            charge: budget.charge(Resource::Stacks, 0),
        }
    }

    /// Innermost first. `module` is asked only for a location that is new.
    pub fn frames(
        &mut self,
        location: FrameWord,
        module: impl FnOnce() -> Option<Module>,
    ) -> Option<&[Frame]> {
        if !self.named.contains_key(&location) {
            let module = module()?;
            let facts = self.look_up(location, module.clone());
            let frames = facts.into_iter().map(|it| self.intern(it)).collect();
            let is_caller = !location.role().interrupted;
            let junction = position(&module, location)
                .map(|it| Junction::at(it.binary, it.address, is_caller))
                .unwrap_or_default();
            let runtime = position(&module, location).and_then(|it| {
                let file = runtime_in(it.binary)?;
                let evidence = file.evidence_at(it.binary, it.address);
                Some((file, evidence))
            });
            let named = Named {
                frames,
                junction,
                is_unclaimed: matches!(module, Module::Generated { .. }),
                runtime,
            };
            self.named.insert(location, named);
        }
        self.named.get(&location).map(|named| &*named.frames)
    }

    pub fn python_frame(&mut self, word: FrameWord, code: &Code) -> Option<Frame> {
        if let Some(known) = self.python.get(&word) {
            return Some(known.clone());
        }
        let source = code.frames_at(word.payload() - code.id).pop()?;
        let frame = self.intern(source.into());
        self.python.insert(word, frame.clone());
        Some(frame)
    }

    /// The frames of a whole stack, innermost first.
    pub fn stack(
        &mut self,
        locations: &[FrameWord],
        module: impl Fn(FrameWord) -> Option<Module>,
    ) -> Option<Vec<Physical>> {
        for &location in locations {
            self.frames(location, || module(location))?;
        }
        let one_in_each_module = LazyCell::new(|| {
            let mut some = locations.to_vec();
            some.dedup_by_key(|it| it.module());
            some.sort_unstable_by_key(|it| it.module());
            some.dedup_by_key(|it| it.module());
            let numbers = Vec::from_iter(some.iter().map(|it| it.module()));
            (some, FxBuildHasher.hash_one(numbers))
        });
        let mut frames = Vec::with_capacity(locations.len());
        for (depth, &callee) in locations.iter().enumerate() {
            let caller = locations.get(depth + 1).copied();
            let link = caller
                .filter(|&it| !self.is_plain(callee, it))
                .map(|caller| Link {
                    callee,
                    caller,
                    modules: one_in_each_module.1,
                });
            if let Some(link) = link.filter(|it| !self.links.contains_key(it)) {
                let restored = self.restore(link, &one_in_each_module.0, &module);
                self.charge.add(LINK_BYTES);
                self.links.insert(link, restored);
            }
            let linked = link.and_then(|link| self.links.get(&link)?.as_ref());
            let named = self.named.get(&callee)?;
            frames.push(Physical {
                frames: linked.unwrap_or(&named.frames).to_vec(),
                interrupted: callee.role().interrupted,
                is_unclaimed: named.is_unclaimed,
                runtime: named.runtime.clone(),
            });
        }
        Some(frames)
    }

    fn is_plain(&self, callee: FrameWord, caller: FrameWord) -> bool {
        let [inner, outer] = [callee, caller].map(|it| &self.named[&it].junction);
        inner.is_plainly_called_by(outer, callee.module() == caller.module())
    }

    /// `others` has a location in each module of the stack.
    fn restore(
        &mut self,
        Link { callee, caller, .. }: Link,
        others: &[FrameWord],
        module: impl Fn(FrameWord) -> Option<Module>,
    ) -> Option<Box<[Frame]>> {
        let (inner, outer) = (module(callee)?, module(caller)?);
        let (inner, outer) = (position(&inner, callee)?, position(&outer, caller)?);
        let files = others.iter().filter_map(|&it| match module(it)? {
            Module::File(tables) => Some(tables.binary().clone()),
            _ => None,
        });
        let files: Vec<_> = files.collect();
        let passage = passage(inner, outer, &files);
        if passage.called.is_none() && passage.tail_calls.is_empty() {
            return None;
        }
        let (symbolizer, called) = (&mut self.symbolizer, passage.called.as_deref());
        let mut facts = in_file(
            symbolizer,
            inner.binary,
            callee.offset(),
            callee.role(),
            called,
        );
        for jump in &passage.tail_calls {
            let Position { binary, address } = jump.position;
            let (offset, called) = (binary.address_to_offset(address)?, jump.called.as_deref());
            let left = in_file(symbolizer, binary, offset, caller.role(), called);
            let is_same_call = jump.is_to_second_half && left.first()?.name == facts.last()?.name;
            facts.extend(left.into_iter().skip(is_same_call.into()).map(|it| Facts {
                tail_call: true,
                ..it
            }));
        }
        Some(facts.into_iter().map(|it| self.intern(it)).collect())
    }

    /// Forgets the names that are not needed, unless they are worth caching and there is room.
    pub fn sweep(
        &mut self,
        is_needed: impl Fn(FrameWord) -> bool,
        may_recur: impl Fn(FrameWord) -> bool,
    ) {
        let limit = self.charge.budget().limit(Resource::Stacks);
        let has_room = self.charge.amount() <= limit / 100 * CACHE_SHARE;
        self.named
            .retain(|&it, _| is_needed(it) || (has_room && may_recur(it)));
        let is_named = |it| self.named.contains_key(&it);
        let stale = (self.links).extract_if(|it, _| !is_named(it.callee) || !is_named(it.caller));
        self.charge.subtract(stale.count() as u64 * LINK_BYTES);
        self.links.shrink_to(2 * self.links.len());
        self.python = FxHashMap::default();
        let unused = self.frames.extract_if(|it| !it.0.is_shared());
        self.charge.subtract(unused.map(|it| it.0.bytes()).sum());
        self.named.shrink_to(2 * self.named.len());
        self.frames.shrink_to(2 * self.frames.len());
    }

    fn look_up(&mut self, location: FrameWord, module: Module) -> Vec<Facts> {
        // Debug files and perf maps are opened now, and one that cannot be passes for absent.
        if !has_free_descriptors() {
            self.charge.budget().refuse(Resource::Files);
        }
        let (offset, role) = (location.offset(), location.role());
        match module {
            Module::File(tables) => {
                in_file(&mut self.symbolizer, tables.binary(), offset, role, None)
            }
            Module::Gone(name) => vec![unnamed(name, offset + past(role), None)],
            Module::Generated { base, names } => {
                let address = base + offset;
                let mut facts = unnamed(GENERATED_MODULE.into(), address + past(role), None);
                if let Some((name, offset)) = names.find(address) {
                    (facts.name, facts.offset) = (name.to_string(), Some(offset + past(role)));
                }
                facts.kind = FrameKind::Jit;
                vec![facts]
            }
            Module::Managed(names) => names
                .frames_at(offset)
                .into_iter()
                .map(Facts::from)
                .collect(),
        }
    }

    fn intern(&mut self, facts: Facts) -> Frame {
        let new = ByFacts(facts.into());
        if let Some(known) = self.frames.get(&new) {
            return known.0.clone();
        }
        let frame = new.0.clone();
        self.charge.add(frame.bytes());
        self.frames.insert(new);
        frame
    }
}

/// Where in its file a frame is, if it is that of an ordinary call.
fn position(module: &Module, location: FrameWord) -> Option<Position<'_>> {
    let Module::File(tables) = module else {
        return None;
    };
    let binary = tables.binary();
    let address = binary.offset_to_address(location.offset())?;
    (!location.role().is_signal).then_some(Position { binary, address })
}

/// How far the frame's own address is past the byte that is looked up.
fn past(role: Role) -> u64 {
    u64::from(!role.interrupted)
}

/// Named by the start of its function, where that is known.
fn unnamed(module: Arc<str>, address: u64, function: Option<u64>) -> Facts {
    Facts {
        name: format!("{module}+{:#x}", function.unwrap_or(address)),
        offset: function.map(|start| address - start),
        address,
        module,
        ..Facts::default()
    }
}

fn in_file(
    symbolizer: &mut Symbolizer,
    binary: &Arc<Binary>,
    offset: u64,
    role: Role,
    called: Option<&str>,
) -> Vec<Facts> {
    let looked_up = binary.offset_to_address(offset).unwrap_or(offset);
    let (module, address) = (
        Arc::<str>::from(binary.name()),
        looked_up.saturating_add(past(role)),
    );
    let blank = || Facts {
        place: Some((binary.outline(), offset)),
        ..unnamed(module.clone(), address, None)
    };
    if role.is_signal {
        let name = "[signal]".into();
        return vec![Facts { name, ..blank() }];
    }
    let symbols = symbolizer.frames_called_as(binary, offset, called);
    if symbols.is_empty() {
        let function = binary.unwind_range(looked_up).map(|range| range.start);
        return vec![Facts {
            place: blank().place,
            ..unnamed(module.clone(), address, function)
        }];
    }
    let facts = symbols.iter().map(|symbol| Facts {
        name: symbol.name.to_string(),
        offset: (!symbol.inlined).then(|| symbol.offset + past(role)),
        file: symbol.file.as_deref().map(String::from),
        line: symbol.line,
        inlined: symbol.inlined,
        ..blank()
    });
    facts.collect()
}
