//! Gives the kernel what it lacked for a stack, so that it can walk the next one by itself.
//!
//! A map that is full only keeps stacks on the slower path, so failed updates are passed over.

use std::sync::Arc;

use bytemuck::bytes_of;
use rustc_hash::{FxHashMap, FxHashSet};
use tracelua_probes::Runtime;
use tracelua_probes::mappings::abi::{self, BLOCK_SIZE, Block, SPACE_MAPPINGS};

use super::backlog::Job;
use crate::space::{Location, Module, Modules, Published};
use crate::unwind::{Ending, Role, Rule, Tables, Walk};

const RETURN_ADDRESS: Role = Role {
    interrupted: false,
    is_signal: false,
};

pub(super) struct Publisher {
    runtime: Arc<Runtime>,
    blocks: FxHashMap<u64, Box<Block>>,
    done: FxHashSet<Location>,
}

impl Publisher {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self {
            runtime,
            blocks: FxHashMap::default(),
            done: FxHashSet::default(),
        }
    }

    pub fn rule(&mut self, location: Location, module: &Module) {
        if matches!(module, Module::Generated { .. }) || !self.done.insert(location) {
            return;
        }
        let rule = match module {
            Module::File(tables) if self.is_in_block(location, tables) => None,
            Module::File(tables) => {
                let address = tables.binary().offset_to_address(location.offset());
                address.and_then(|address| tables.rule_at(address, location.role().interrupted))
            }
            _ => Some(Rule::stop(Ending::FileGone)),
        };
        if let Some(rule) = rule.and_then(Rule::pack) {
            let role = Role {
                is_signal: false,
                ..location.role()
            };
            let key = location.with_role(role).0;
            let _ = self
                .runtime
                .map("unwind_places")
                .update(bytes_of(&key), bytes_of(&rule));
        }
    }

    /// Publishes the process's mappings, above all those that the walk went through.
    pub fn space(
        &self,
        published: &mut Option<Published>,
        job: &Job,
        modules: &Modules,
        walk: &Walk,
    ) {
        let (generation, mut nsecs) = (job.snapshot.generation, job.snapshot.nsecs);
        if let Some(later) = published.as_ref().filter(|it| it.nsecs > nsecs) {
            if later.generation != generation {
                return;
            }
            nsecs = later.nsecs;
        }
        let entries = job.space.mappings().filter_map(|mapping| {
            let location = modules.locate_known(job.space.serial, mapping)?;
            let rule = match modules.of(location)? {
                Module::Generated { .. } => Rule::GENERATED.pack()?,
                _ => 0,
            };
            Some(abi::Mapping {
                start: mapping.range.start,
                end: mapping.range.end,
                location: location.0,
                rule,
            })
        });
        let mut entries: Vec<_> = entries.collect();
        if entries.len() > SPACE_MAPPINGS {
            let earlier = published.as_ref().map_or(&[][..], |it| &it.mappings);
            entries.sort_by_cached_key(|entry| {
                let is_used = walk
                    .frames
                    .iter()
                    .any(|it| (entry.start..entry.end).contains(&it.address));
                (!is_used, !earlier.contains(entry))
            });
            entries.truncate(SPACE_MAPPINGS);
            entries.sort_by_key(|entry| entry.start);
        }
        let spaces = self.runtime.map("spaces");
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
    fn is_in_block(&mut self, location: Location, tables: &Tables) -> bool {
        let key = location.with_role(RETURN_ADDRESS).0 & !(BLOCK_SIZE - 1);
        if !self.blocks.contains_key(&key)
            && let Some(block) = tables.block_at(location.offset())
            && self
                .runtime
                .map("unwind_blocks")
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
