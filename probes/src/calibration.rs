//! Measures what the kernel takes to get to a uprobe's program and back, which no program can see.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::attach::{self, Attachment};
use crate::{Error, FileId, Gate, HeldFile, Point, Result, Runtime, Scope, Site, memory_file};

const BATCHES: usize = 9;
const CALLS_A_BATCH: u32 = 64;

/// Two functions that change only a scratch register. The kernel emulates the first instruction of
/// one, and single-steps that of the other.
const FUNCTIONS: [&[u8]; 2] = match cfg!(target_arch = "aarch64") {
    true => [
        &[0x01, 0x00, 0x00, 0x14, 0xc0, 0x03, 0x5f, 0xd6], // b .+4; ret
        &[0xe0, 0x03, 0x01, 0xaa, 0xc0, 0x03, 0x5f, 0xd6], // mov x0, x1; ret
    ],
    false => [
        &[0x55, 0x5d, 0xc3],       // push %rbp; pop %rbp; ret
        &[0x48, 0x89, 0xf8, 0xc3], // mov %rdi, %rax; ret
    ],
};

/// The ways in which a uprobe fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trap {
    Emulated,
    Stepped,
    /// An emulated entry, and the return through the kernel's trampoline.
    EntryAndTrampoline,
}

/// The time of one hit without actions, on a private function of the calling thread's. The
/// attachment is left for the caller to drop, as that is slow.
pub fn measure(runtime: &Arc<Runtime>, trap: Trap) -> Result<(Duration, Attachment, Site)> {
    let fail = |error| Error::system("make a function to time probes on", error);
    let file = memory_file::with(FUNCTIONS[usize::from(trap == Trap::Stepped)])?;
    let mapped = memory_file::Executable::map(&file).map_err(fail)?;
    // SAFETY: the page is executable, outlives the calls, and starts with a function that keeps to the C convention.
    let function = unsafe { mem::transmute::<*mut libc::c_void, extern "C" fn()>(mapped.start()) };
    let site = Site::new(runtime, true)?;
    site.set_actions(1);
    site.set_gate(Gate::Open);
    let point = Point::Uprobe {
        file: HeldFile {
            identity: FileId::of(&file).map_err(fail)?,
            file: file.into(),
            path: "a function in memory".into(),
        },
        offset: 0,
        semaphore: 0,
        trampoline: trap == Trap::EntryAndTrampoline,
    };
    let request = attach::Request {
        times_syscalls: false,
        points: &[(site.id(), point)],
        // No other process maps the file.
        scope: Scope::System,
        wants_every_process: true,
        sleepable: false,
        is_cancelled: &|| false,
        warn: &drop,
    };
    let attachment = attach::attach(runtime, &request, &mut |flavour| runtime.load(flavour, &[]))?;
    let mut times = [(); BATCHES].map(|()| {
        let start = Instant::now();
        (0..CALLS_A_BATCH).for_each(|_| function());
        start.elapsed() / CALLS_A_BATCH
    });
    times.sort();
    Ok((times[BATCHES / 2], attachment, site))
}
