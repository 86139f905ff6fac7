//! The registers of aarch64.

/// In the order of `pt_regs`.
pub(super) const NAMES: &[&str] = &[
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
    "x15", "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27",
    "x28", "x29", "x30", "sp", "pc", "pstate",
];

/// The full name of a register.
pub(super) fn full_name(name: &str) -> String {
    match name {
        "ip" => "pc",
        "fp" => "x29",
        "lr" => "x30",
        _ => name,
    }
    .into()
}
