//! The kernel's points that fire while a lock is being taken or is held.

use crate::Point;

/// Parts of the names of the functions and tracepoints that a BPF ring or map passes through with
/// its own lock held.
const NAME_PARTS: [&str; 12] = [
    "spin",
    "pv_",
    "kvm_wait",
    "kvm_kick",
    "contention",
    "lock_acquire",
    "lock_release",
    "preempt",
    "irq_enable",
    "irq_disable",
    "hardirqs",
    "ringbuf",
];

/// An action there could wait for ever for a lock that the hit which it interrupted holds.
pub(super) fn is_in_lock(point: &Point) -> bool {
    let (Point::Kprobe { symbol: name, .. }
    | Point::Tracepoint { name, .. }
    | Point::RawTracepoint { name, .. }) = point
    else {
        return false;
    };
    NAME_PARTS.iter().any(|part| name.contains(part))
}
