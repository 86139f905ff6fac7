//! Names locations, each once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Facts, Frame, lock};
use crate::binary::Binary;
use crate::notice::Notices;
use crate::space::{Location, Module};
use crate::symbols::Symbolizer;
use crate::unwind::Role;

const GENERATED_MODULE: &str = "[jit]";

pub(super) struct Namer {
    pub symbolizer: Symbolizer,
    named: FxHashMap<Location, Vec<Frame>>,
}

impl Namer {
    pub fn new(notices: Notices) -> Self {
        Self {
            symbolizer: Symbolizer::new(notices),
            named: FxHashMap::default(),
        }
    }

    /// Innermost first. `module` is asked only for a location that is new.
    pub fn frames(
        &mut self,
        location: Location,
        module: impl FnOnce() -> Option<Module>,
    ) -> &[Frame] {
        self.named.entry(location).or_insert_with(|| {
            let (offset, role) = (location.offset(), location.role());
            let facts = match module() {
                Some(Module::File(tables)) => {
                    in_file(&mut self.symbolizer, tables.binary(), offset, role)
                }
                Some(Module::Gone(name)) => vec![unnamed(name, offset + past(role), None)],
                Some(Module::Generated { base, names }) => {
                    let address = base + offset;
                    let mut facts = unnamed(GENERATED_MODULE.into(), address + past(role), None);
                    if let Some((name, offset)) = lock(&names).find(address) {
                        (facts.name, facts.offset) = (name.to_string(), Some(offset + past(role)));
                    }
                    vec![facts]
                }
                None => Vec::new(),
            };
            facts.into_iter().map(Frame::from).collect()
        })
    }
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
) -> Vec<Facts> {
    let looked_up = binary.offset_to_address(offset).unwrap_or(offset);
    let (module, address) = (
        Arc::<str>::from(binary.name()),
        looked_up.saturating_add(past(role)),
    );
    let blank = || Facts {
        place: Some((binary.clone(), offset)),
        ..unnamed(module.clone(), address, None)
    };
    if role.is_signal {
        let name = "[signal]".into();
        return vec![Facts { name, ..blank() }];
    }
    let symbols = symbolizer.frames(binary, offset);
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
