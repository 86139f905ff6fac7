//! Names in files that real compilers and linkers made, whole and damaged.

mod damage;
mod debug_files;
mod jit;
mod names;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use super::Symbolizer;
use crate::binary::{Binaries, Binary};
use crate::notice::{Notice, Notices};

/// `outer` is static, and holds an inlined `middle`, which holds an inlined `inner`.
/// The label `spot` is on the line in `inner`.
pub(crate) const PROGRAM: &str = r#"
volatile int sink;
static inline __attribute__((always_inline)) void inner(void) {
    __asm__ volatile(".globl spot\nspot: nop");
}
static inline __attribute__((always_inline)) void middle(void) {
    sink++; inner(); sink++;
}
static __attribute__((noipa)) void outer(void) {
    middle();
}
int main(void) { outer(); return 0; }
"#;

pub(crate) const AT_SPOT: &str = "inner prog.c:4, middle prog.c:7, outer prog.c:10";

/// A folder to build in, and the notices that reading its files gives.
pub(crate) struct Workshop {
    folder: tempfile::TempDir,
    heard: Arc<Mutex<Vec<Notice>>>,
    pub notices: Notices,
    pub binaries: Arc<Binaries>,
}

impl Workshop {
    pub fn new() -> Self {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let list = heard.clone();
        let notices = Notices::new(Box::new(move |notice| list.lock().unwrap().push(notice)));
        let workshop = Self {
            folder: tempfile::tempdir().unwrap(),
            binaries: Binaries::new(notices.clone()),
            heard,
            notices,
        };
        workshop.write("prog.c", PROGRAM);
        workshop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn run(&self, script: &str) -> String {
        let mut shell = Command::new("bash");
        shell.args(["-e", "-o", "pipefail", "-c", script]);
        shell
            .current_dir(self.folder.path())
            .env_remove("DEBUGINFOD_URLS");
        let output = shell.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn open(&self, name: &str) -> Arc<Binary> {
        self.binaries.open(&self.path(name)).unwrap()
    }

    /// A symbol's address by `nm`.
    pub fn address(&self, file: &str, symbol: &str) -> u64 {
        let listing = self.run(&format!("nm {file}"));
        let line = listing.lines().find(|line| line.get(19..) == Some(symbol));
        u64::from_str_radix(&line.expect(symbol)[..16], 16).unwrap()
    }

    pub fn frames(&self, binary: &Arc<Binary>, address: u64) -> String {
        describe(&mut Symbolizer::new(self.notices.clone()), binary, address)
    }

    pub fn heard(&self) -> Vec<Notice> {
        std::mem::take(&mut self.heard.lock().unwrap())
    }

    /// The warnings since the last call, a line each.
    pub fn warnings(&self) -> String {
        let warnings = self.heard().into_iter().filter_map(|notice| match notice {
            Notice::Warning(text) => Some(text + "\n"),
            _ => None,
        });
        warnings.collect()
    }

    #[track_caller]
    pub fn assert_warned(&self, part: &str) {
        let warnings = self.warnings();
        assert!(warnings.contains(part), "no `{part}` in: {warnings}");
    }
}

fn describe(symbolizer: &mut Symbolizer, binary: &Arc<Binary>, address: u64) -> String {
    let frames = symbolizer.frames(binary, binary.address_to_offset(address).unwrap());
    let frames = frames.iter().map(|frame| match (&frame.file, frame.line) {
        (Some(file), Some(line)) => {
            format!("{} {}:{line}", frame.name, file.rsplit('/').next().unwrap())
        }
        _ => frame.name.to_string(),
    });
    frames.collect::<Vec<_>>().join(", ")
}
