//! Gives the kernel what it lacked for a stack, so that it can walk the next one by itself.
//!
//! A map that is full only keeps stacks on the slower path, so failed updates are passed over.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytemuck::bytes_of;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use tracelua_probes::Runtime;
use tracelua_probes::abi::{self, BLOCK_SIZE, Block, JavaPlace, MapName, SPACE_MAPPINGS};

use super::backlog::Job;
use crate::space::{FrameWord, Mapping, Module, Modules, Published, Space};
use crate::unwind::{Role, Rule, Tables, Walk, WalkEnd};

const RETURN_ADDRESS: Role = Role {
    interrupted: false,
    is_signal: false,
};

/// Forgetting these only has their rules worked out again.
const MOST_DONE: usize = 1 << 18;
/// Beyond so many, a process's mappings are published only as its stacks go through them.
const MOST_OFFERED: usize = 2 * SPACE_MAPPINGS;

pub(super) struct Publisher {
    runtime: Arc<Runtime>,
    blocks: FxHashMap<u64, Box<Block>>,
    places: FxHashSet<u64>,
    done: FxHashSet<FrameWord>,
    jit_rules: FxHashMap<u64, Rule>,
    /// By key, a hash of what the kernel has.
    java_places: FxHashMap<[u64; 2], u64>,
}

impl Publisher {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self {
            runtime,
            blocks: FxHashMap::default(),
            places: FxHashSet::default(),
            done: FxHashSet::default(),
            jit_rules: FxHashMap::default(),
            java_places: FxHashMap::default(),
        }
    }

    pub fn rule(&mut self, location: FrameWord, module: &Module) {
        if self.done.len() == MOST_DONE {
            self.done.clear();
        }
        if matches!(module, Module::Generated { .. }) || !self.done.insert(location) {
            return;
        }
        let rule = match module {
            Module::File(tables) if self.is_in_block(location, tables) => None,
            Module::File(tables) => {
                let address = tables.binary().offset_to_address(location.offset());
                address.and_then(|address| tables.rule_at(address, location.role().interrupted))
            }
            _ => Some(Rule::stop(WalkEnd::FileGone)),
        };
        if let Some(rule) = rule.and_then(Rule::pack) {
            let role = Role {
                is_signal: false,
                ..location.role()
            };
            let key = location.with_role(role).0;
            let places = self.runtime.map(MapName::UnwindPlaces);
            if places.update(bytes_of(&key), bytes_of(&rule)).is_ok() {
                self.places.insert(key);
            }
        }
    }

    /// Publishes the rule of a call site in JIT code. Nothing tells when such code is gone, so all
    /// are learnt anew when the map is full.
    pub fn jit_rule(&mut self, key: u64, rule: Rule) {
        let map = self.runtime.map(MapName::UnwindJitRules);
        if self.jit_rules.len() == abi::MAX_JIT_RULES {
            for (key, _) in self.jit_rules.drain() {
                map.delete(bytes_of(&key));
            }
        }
        if self.jit_rules.insert(key, rule) != Some(rule)
            && let Some(rule) = rule.pack()
        {
            let _ = map.update(bytes_of(&key), bytes_of(&rule));
        }
    }

    /// Like JIT rules, these are learnt anew when the map is full.
    pub fn java_place(&mut self, place: &JavaPlace) {
        let map = self.runtime.map(MapName::JavaPlaces);
        if self.java_places.len() == abi::MAX_JAVA_PLACES {
            for (key, _) in self.java_places.drain() {
                map.delete(bytes_of(&key));
            }
        }
        let hash = FxBuildHasher.hash_one(bytes_of(place));
        if self.java_places.insert(bytemuck::cast(place.key), hash) != Some(hash) {
            let _ = map.update(bytes_of(&place.key), bytes_of(place));
        }
    }

    /// Takes back the rules of these modules, whose numbers may come to mean other code.
    pub fn withdraw(&mut self, modules: &FxHashSet<usize>) {
        let is_closed = |key: &u64| modules.contains(&FrameWord(*key).module());
        for (key, _) in self.blocks.extract_if(|key, _| is_closed(key)) {
            self.runtime
                .map(MapName::UnwindBlocks)
                .delete(bytes_of(&key));
        }
        for key in self.places.extract_if(is_closed) {
            self.runtime
                .map(MapName::UnwindPlaces)
                .delete(bytes_of(&key));
        }
        self.done.retain(|location| !is_closed(&location.0));
    }

    /// Publishes the process's mappings, above all those that the walk went through.
    pub fn space(
        &self,
        published: &mut Option<Published>,
        job: &Job,
        modules: &mut Modules,
        walk: &Walk,
    ) {
        let (generation, mut nsecs) = (job.snapshot.generation, job.snapshot.nsecs);
        if let Some(later) = published.as_ref().filter(|it| it.nsecs > nsecs) {
            if later.generation != generation {
                return;
            }
            nsecs = later.nsecs;
        }
        let earlier = published.as_ref().map_or(&[][..], |it| &it.mappings);
        let entries = candidates(&job.space, walk, earlier)
            .into_iter()
            .filter_map(|mapping| {
                let location = modules.locate_known(&job.space, mapping)?;
                let rule = match modules.of(location)? {
                    Module::Generated { .. } => abi::RULE_GENERATED,
                    _ => 0,
                };
                Some(abi::Mapping {
                    start: mapping.range.start,
                    end: mapping.range.end,
                    location: location.0,
                    rule,
                })
            });
        let mut entries: Vec<_> = entries.take(SPACE_MAPPINGS).collect();
        entries.sort_by_key(|entry| entry.start);
        let spaces = self.runtime.map(MapName::Spaces);
        match published {
            Some(old) if old.generation != generation => {
                _ = spaces.delete(bytes_of(&old.generation))
            }
            Some(old) if old.mappings == entries => return,
            _ => {}
        }
        let space = abi::Space::new(generation, &entries);
        let is_taken = spaces
            .update(bytes_of(&generation), bytes_of(&space))
            .is_ok();
        *published = is_taken.then_some(Published {
            generation,
            nsecs,
            mappings: entries,
        });
    }

    /// Publishes the location's block if need be, and says whether that has its rule.
    fn is_in_block(&mut self, location: FrameWord, tables: &Tables) -> bool {
        let key = location.with_role(RETURN_ADDRESS).0 & !(BLOCK_SIZE - 1);
        if !self.blocks.contains_key(&key)
            && let Some(block) = tables.block_at(location.offset())
            && self
                .runtime
                .map(MapName::UnwindBlocks)
                .update(bytes_of(&key), bytes_of(&block))
                .is_ok()
        {
            self.blocks.insert(key, Box::new(block));
        }
        self.blocks
            .get(&key)
            .is_some_and(|block| block.rule_at(location.offset()) != 0)
    }
}

/// The mappings worth publishing, each once, the most useful first.
fn candidates<'a>(space: &'a Space, walk: &Walk, earlier: &[abi::Mapping]) -> Vec<&'a Mapping> {
    let walked = walk.frames.iter().map(|it| it.address);
    let addresses = walked.chain(earlier.iter().map(|it| it.start));
    let used = addresses.filter_map(|address| space.mapping_at(address));
    let mut starts = FxHashSet::default();
    let all = used.chain(space.mappings().take(MOST_OFFERED));
    all.filter(|it| starts.insert(it.range.start)).collect()
}
