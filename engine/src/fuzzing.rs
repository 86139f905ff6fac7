//! The parsers of outside input, as functions of bytes: for `fuzz/`, and for seeded tests.
//! `tracelua_binary::fuzzing` has those of files.

use crate::binary::Binaries;
use crate::notice::Notices;

/// Places probes on every function of an ELF file.
pub fn probe_sites(bytes: &[u8]) {
    if let Ok(binary) = Binaries::new(Notices::default()).open_bytes("fuzzed", bytes) {
        crate::resolve::user::fuzz_binary(&binary);
    }
}

/// Reads a probe's spec, a USDT note and the loader's cache.
pub fn probe_spec(bytes: &[u8]) {
    crate::resolve::user::fuzz(bytes);
}

/// Samples a guest whose stub sends these lines, each as a packet.
pub fn gdb_stub(bytes: &[u8]) {
    crate::guest::fuzz::converse(bytes);
}

/// Reads a saved result, and writes it in every form that needs no file.
pub fn saved_result(bytes: &[u8]) {
    crate::output::load::fuzz(bytes);
}

#[cfg(test)]
mod tests {
    use crate::testing::mutate::{mutate_elf, mutate_text};

    #[test]
    fn mutated_probe_sites() {
        for sections in ["", ".debug", ".text"] {
            mutate_elf(
                "gcc -O2 -g prog.c -o prog",
                sections,
                300,
                super::probe_sites,
            );
        }
    }

    #[test]
    fn mutated_specs() {
        mutate_text("./app:ns::f<int>*+0x12", super::probe_spec);
        mutate_text("libc:main.c:40", super::probe_spec);
        mutate_text(
            "-4@-20(%rbp,%rax,8) 8@$5 8@sink(%rip) -2@[sp, 12]",
            super::probe_spec,
        );
    }

    #[test]
    fn mutated_stub_replies() {
        let greeting =
            "PacketSize=1000;qXfer:features:read+\nm01,02\nl\nl<architecture>i386:x86-64<";
        let sample = format!(
            "T02\nOK\n{}0010{}\nc3\nE14\n152{}",
            "0*<".repeat(8),
            "0*(",
            "0*~"
        );
        mutate_text(
            &format!("{greeting}\n{sample}\nE14\nT02\nOK\n"),
            super::gdb_stub,
        );
    }
}
