//! The parsers of outside input, as functions of bytes: for `fuzz/`, and for seeded tests.

use std::sync::Arc;

use crate::binary::{Binaries, Binary};
use crate::notice::Notices;
use crate::symbols::kernel::KernelSymbols;
use crate::symbols::{self, Symbolizer, perf_map};
use crate::unwind::Tables;

/// Reads an ELF file in every way that naming and unwinding do.
pub fn elf(bytes: &[u8]) {
    if let Ok(binary) = Binaries::new(Notices::default()).open_bytes("fuzzed", bytes) {
        names(&binary);
    }
}

fn names(binary: &Arc<Binary>) {
    binary.dynamic();
    binary.imports();
    binary.variables();
    let functions = binary.functions();
    assert!(functions.is_sorted_by_key(|function| function.address));
    let some = functions.iter().step_by(functions.len() / 32 + 1);
    let middles = some.map(|function| function.address.wrapping_add(function.size / 2));
    let plt = binary.section_range(".plt").unwrap_or_default().take(48);
    let mut symbolizer = Symbolizer::new(Notices::default());
    let tables = Tables::new(binary.clone());
    for address in middles.chain(plt) {
        tables.rule_at(address, true);
        if let Some(function) = binary.function_at(address) {
            assert!(function.size == 0 || address - function.address < function.size);
        }
        if let Some(range) = binary.unwind_range(address) {
            assert!(range.contains(&address));
        }
        if let Some(offset) = binary.address_to_offset(address) {
            tables.block_at(offset);
            let frames = symbolizer.frames(binary, offset);
            assert!(
                frames
                    .iter()
                    .rev()
                    .enumerate()
                    .all(|(depth, f)| f.inlined == (depth > 0))
            );
        }
    }
}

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

/// Reads a kernel's types.
pub fn btf(bytes: &[u8]) {
    crate::types::fuzz::btf(bytes);
}

/// Reads a C declaration, as `cast` and `types=` take.
pub fn declaration(bytes: &[u8]) {
    crate::types::fuzz::declaration(bytes);
}

/// Demangles a symbol.
pub fn symbol(bytes: &[u8]) {
    let raw = String::from_utf8_lossy(bytes);
    assert!(symbols::demangle(&raw).len() <= raw.len().max(32 << 10));
}

/// Reads a perf map, whole and in pieces, which must come to the same.
pub fn perf_map(bytes: &[u8]) {
    let (mut whole, mut pieces) = (perf_map::Entries::default(), perf_map::Entries::default());
    whole.feed(bytes);
    bytes.chunks(7).for_each(|piece| pieces.feed(piece));
    for address in addresses_in(bytes) {
        assert_eq!(whole.find(address), pieces.find(address));
    }
}

/// Reads a `System.map`.
pub fn system_map(bytes: &[u8]) {
    if let Some(map) = KernelSymbols::parse(bytes.to_vec()) {
        for address in addresses_in(bytes) {
            assert!(
                map.find(address)
                    .is_none_or(|symbol| symbol.offset <= address)
            );
        }
    }
}

/// Samples a guest whose stub sends these lines, each as a packet.
pub fn gdb_stub(bytes: &[u8]) {
    crate::guest::fuzz::converse(bytes);
}

fn addresses_in(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let words = bytes.split(|byte| !byte.is_ascii_hexdigit());
    let numbers = words.filter_map(|word| u64::from_str_radix(str::from_utf8(word).ok()?, 16).ok());
    numbers.flat_map(|number| [number, number.wrapping_add(1)])
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::panic::catch_unwind;

    use fastrand::Rng;
    use object::{Object, ObjectSection};

    use crate::symbols::tests::Workshop;

    /// Damages `original` within `regions`, a little each round. `ROUNDS` multiplies the rounds.
    fn mutate(original: &[u8], regions: &[Range<usize>], rounds: u64, parse: fn(&[u8])) {
        let factor = std::env::var("ROUNDS").map_or(1, |factor| factor.parse().unwrap());
        for seed in 0..rounds * factor {
            let mut random = Rng::with_seed(seed);
            let mut bytes = original.to_vec();
            for _ in 0..random.usize(1..6) {
                let region = regions[random.usize(..regions.len())].clone();
                let at = random.usize(region);
                let elsewhere = &original[random.usize(..original.len())..];
                let (at, patch) = match random.u8(..5) {
                    0 => (at & !7, vec![0xff; 8]),
                    1 => (at & !3, vec![0; 4]),
                    2 => (at, vec![original[at] ^ 1 << random.u8(..8)]),
                    3 => (
                        at,
                        elsewhere
                            .iter()
                            .copied()
                            .take(random.usize(1..16))
                            .collect(),
                    ),
                    _ => (at, vec![random.u8(..)]),
                };
                bytes[at..]
                    .iter_mut()
                    .zip(patch)
                    .for_each(|(old, new)| *old = new);
            }
            if random.u8(..16) == 0 {
                bytes.truncate(random.usize(..bytes.len()));
            }
            assert!(catch_unwind(|| parse(&bytes)).is_ok(), "seed {seed}");
        }
    }

    fn mutate_text(original: &str, parse: fn(&[u8])) {
        let whole = 0..original.len();
        mutate(original.as_bytes(), &[whole], 2000, parse);
    }

    /// Each section is as likely to be hit as another, and so are the tables of headers.
    fn mutate_elf(build: &str, sections: &str, rounds: u64, parse: fn(&[u8])) {
        let shop = Workshop::new();
        shop.run(build);
        let bytes = shop.read("prog");
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).unwrap();
        let chosen = file
            .sections()
            .filter(|s| s.name().unwrap().contains(sections));
        let mut regions: Vec<_> = chosen
            .filter_map(|section| section.file_range().filter(|(_, size)| *size > 0))
            .map(|(start, size)| start as usize..(start + size) as usize)
            .flat_map(|all| [all.start..all.end.min(all.start + 80), all])
            .collect();
        if sections.is_empty() {
            let table = file.elf_header().e_shoff.get(object::LittleEndian) as usize;
            regions.extend(
                [0..64, 64..800, table..bytes.len()]
                    .into_iter()
                    .cycle()
                    .take(30),
            );
        }
        mutate(&bytes, &regions, rounds, parse);
    }

    #[test]
    fn mutated_elf() {
        mutate_elf("gcc -O2 -g -gz prog.c -o prog", "", 1000, super::elf);
    }

    #[test]
    fn mutated_dwarf() {
        mutate_elf("gcc -O2 -g prog.c -o prog", ".debug", 1000, super::elf);
    }

    #[test]
    fn mutated_unwind_tables() {
        mutate_elf("gcc -O2 prog.c -o prog", ".eh_frame", 1000, super::elf);
    }

    #[test]
    fn mutated_versions_and_links() {
        let build = "echo 'V1 { global: *; };' > map; echo 'int puts(); int f() { return puts(); }' >> prog.c
            gcc -O2 -g -w -shared -fPIC -Wl,--version-script=map prog.c -o whole; xz -0 -k whole
            objcopy -S --add-gnu-debuglink=whole --add-section .gnu_debugdata=whole.xz whole prog";
        mutate_elf(build, "", 500, super::elf);
    }

    #[test]
    fn mutated_go_table() {
        let build = "echo 'package main; func main() {}' > prog.go; go build -ldflags=-s prog.go";
        mutate_elf(build, ".gopclntab", 60, super::elf);
    }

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
    fn mutated_declarations() {
        mutate_text(
            "struct { char a[4]; union { int (*f)(struct iovec *, ...); }; } *",
            super::declaration,
        );
    }

    #[test]
    fn mutated_btf() {
        let shop = Workshop::new();
        shop.run(
            "echo 'struct node { struct node *next; enum { A } e : 2; int (*f)(char[2]); } n;' > n.c
            clang -g -target bpf -c n.c",
        );
        let bytes = shop.read("n.o");
        let file = object::File::parse(&*bytes).unwrap();
        let types = file.section_by_name(".BTF").unwrap().data().unwrap();
        let whole = 0..types.len();
        mutate(types, &[whole], 2000, super::btf);
    }

    #[test]
    fn mutated_symbols() {
        mutate_text(
            "_ZZN2ns3BoxIPFviEEclB5cxx11EiENKUlvE_clEv.isra.0",
            super::symbol,
        );
        mutate_text(
            "_ZN3app8$LT$A$GT$17h0123456789abcdefE.llvm.9",
            super::symbol,
        );
        mutate_text("_RINvCs1234_3app4workRShEB2_", super::symbol);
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

    #[test]
    fn mutated_maps() {
        mutate_text(
            "1000 20 one\n1010 ffff two words\nffffffffffffff00 ff top\n",
            super::perf_map,
        );
        mutate_text(
            "1000 T one\n1010 20 t two\t[m]\nffffffffffffff00 D _end\n",
            super::system_map,
        );
    }
}
