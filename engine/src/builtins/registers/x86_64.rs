//! The registers of x86-64.

/// In the order of `pt_regs`.
pub(super) const NAMES: &[&str] = &[
    "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi",
    "rdi", "orig_rax", "rip", "cs", "rflags", "rsp", "ss",
];

/// The full name of a register. The kernel's own names have no `r`.
pub(super) fn full_name(name: &str) -> String {
    match name {
        "pc" => "rip".into(),
        "fp" => "rbp".into(),
        "eflags" => "rflags".into(),
        "orig_ax" => "orig_rax".into(),
        "ax" | "bx" | "cx" | "dx" | "si" | "di" | "bp" | "sp" | "ip" | "flags" => {
            format!("r{name}")
        }
        _ => name.into(),
    }
}
