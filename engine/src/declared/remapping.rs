//! Recognises programs that move their code to huge pages.
//!
//! They copy it to other memory. The kernel knows no uprobe there, so a breakpoint that was copied
//! raises SIGTRAP, and one that comes later is never set.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use tracelua_probes::mappings::{Mapped, current_mappings};
use tracelua_probes::{Point, Scope};

use super::Probe;
use crate::binary::Binary;
use crate::host::Host;

/// Node.js moves its code only when it is asked to.
const NODE_OPTIONS: [&str; 2] = ["-largepages=on", "-largepages=silent"];
/// Holds the code that does the moving, in Node.js and in programs that link Intel's iodlr.
const MOVER_SECTION: &str = "lpstub";
/// Libraries that move any program's code: iodlr's, when preloaded, and libhugetlbfs.
const MOVING_LIBRARIES: [&str; 3] = ["liblppreload", "libiodlr", "HUGETLB_ELFMAP="];

/// The arguments and the environment of a process.
#[derive(Default)]
pub(crate) struct Invocation(Vec<u8>);

impl Invocation {
    pub fn of_command(words: &[OsString], env: &[(OsString, OsString)]) -> Self {
        let words = words.iter().map(|word| word.as_bytes().to_vec());
        let env = env
            .iter()
            .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        Self(words.chain(env).collect::<Vec<_>>().join(&0))
    }

    /// A word may be a whole command line for a shell.
    fn mention(&self, texts: &[&'static str]) -> Option<&'static str> {
        let is_mentioned = |text: &&str| memchr::memmem::find(&self.0, text.as_bytes()).is_some();
        texts.iter().copied().find(is_mentioned)
    }

    /// What shows that this file's code will be moved.
    fn sign_of_moving(&self, binary: &Binary) -> Option<String> {
        if let Some(name) = self.mention(&MOVING_LIBRARIES) {
            return Some(format!("the command has {}", name.trim_end_matches('=')));
        }
        binary.section_range(MOVER_SECTION)?;
        let is_node = binary
            .functions()
            .iter()
            .any(|it| &*it.name == "node_module_register");
        match self.mention(&NODE_OPTIONS) {
            Some(option) => Some(format!("the command has --use{option}")),
            None => (!is_node).then(|| format!("it has the section {MOVER_SECTION}")),
        }
    }
}

impl Probe {
    /// `invocation` is that of a command which has yet to start.
    pub fn warn_of_moved_code(&self, invocation: Option<&Invocation>, host: &Host) {
        let (sites, notices) = (self.sites.borrow(), &host.notices);
        let first = match self.declaration.scope {
            Scope::Family(pid) | Scope::Process(pid) => Some(pid),
            Scope::Cgroup => host.target_pid(),
            Scope::System => None,
        };
        let first = first.filter(|_| invocation.is_none() && !sites.binaries.is_empty());
        let running = first.map_or(Vec::new(), current_mappings);
        let label = self.label();
        for binary in &sites.binaries {
            let name = binary.name();
            if let Some(sign) = invocation.and_then(|it| it.sign_of_moving(binary)) {
                notices.warn(format!(
                    "{label}: {name} may copy its code to huge pages ({sign}), and a copied \
                     breakpoint kills it with SIGTRAP; turn that off while tracing"
                ));
            }
            let is_moved = |point: &&Point| match point {
                Point::Uprobe { file, offset, .. } if file.identity == binary.identity() => {
                    is_replaced_by_memory(&running, binary, *offset)
                }
                _ => false,
            };
            let moved = sites
                .all
                .iter()
                .map(|site| &site.point)
                .filter(is_moved)
                .count();
            if moved > 0 {
                notices.warn(format!(
                    "{label}: {moved} of {} sites cannot fire, as the process has moved that code \
                     of {name} to other memory, such as huge pages",
                    sites.all.len()
                ));
            }
        }
    }
}

/// Whether the code at a file offset should be at an address that other memory has taken.
fn is_replaced_by_memory(mappings: &[Mapped], binary: &Binary, offset: u64) -> bool {
    let is_of_file = |it: &&Mapped| it.inode == binary.identity().inode;
    let holds_offset = |it: &Mapped| offset.wrapping_sub(it.offset) < it.range.end - it.range.start;
    let has_no_name =
        |it: &Mapped| it.inode == 0 || it.path.as_os_str().as_bytes().ends_with(b" (deleted)");
    let mut of_file = mappings.iter().filter(is_of_file);
    let Some(rest) = of_file.clone().next() else {
        return false;
    };
    let address = rest
        .range
        .start
        .wrapping_sub(rest.offset)
        .wrapping_add(offset);
    !of_file.any(holds_offset)
        && mappings
            .iter()
            .any(|it| it.range.contains(&address) && has_no_name(it))
}
