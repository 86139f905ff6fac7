//! Facts about the machine that runs the tests.

use std::sync::LazyLock;
use std::time::Duration;

/// The name of the guest of `tools/vm` that this is, if any. It comes from the kernel's command
/// line, so that no stray variable can turn system-wide tests loose on a host.
pub fn guest() -> Option<&'static str> {
    static COMMAND_LINE: LazyLock<String> =
        LazyLock::new(|| std::fs::read_to_string("/proc/cmdline").unwrap_or_default());
    COMMAND_LINE
        .split_whitespace()
        .find_map(|word| word.strip_prefix("tracelua.guest="))
}

pub fn in_guest() -> bool {
    guest().is_some()
}

pub fn is_root() -> bool {
    // SAFETY: geteuid has no preconditions.
    unsafe { libc::geteuid() == 0 }
}

/// The first line of a test that traces the whole system.
#[track_caller]
pub fn require_guest() {
    assert!(in_guest(), "this test runs only in a guest: make test-vm");
}

/// The first line of a test that could otherwise pass by being refused.
#[track_caller]
pub fn require_root() {
    assert!(is_root(), "this test needs root: make test");
}

/// How long anything may take before it counts as hung. Guests are emulated, hence slow.
pub fn patience() -> Duration {
    let seconds = std::env::var("TRACELUA_TEST_SECONDS").map(|text| text.parse().unwrap());
    Duration::from_secs(seconds.unwrap_or(if in_guest() { 180 } else { 30 }))
}
