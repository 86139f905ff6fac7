//! The format of kallsyms, `System.map` and `nm`: `ADDRESS [SIZE] TYPE NAME [[MODULE]]`.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::demangle;
use crate::elf::Root;
use crate::{Error, Result};

const LARGEST_MAP: u64 = 128 << 20;
const MOST_SYMBOLS: usize = 4 << 20;

/// These formats seldom give sizes. A symbol runs to the next, but code never this far.
const LARGEST_FUNCTION: u64 = 1 << 20;
const PAGE: u64 = 4096;

/// They mark where something stops, so nothing after them is theirs.
const END_MARKS: [&str; 8] = [
    "_etext",
    "__etext",
    "etext",
    "_einittext",
    "_edata",
    "_end",
    "__init_end",
    "__bss_stop",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelSymbol {
    pub name: Arc<str>,
    pub offset: u64,
    /// `None` in the kernel proper, and `bpf` in a BPF program.
    pub module: Option<Arc<str>>,
    pub is_code: bool,
}

/// The code that a kernel has loaded, whose sizes kallsyms leaves out.
#[derive(Default, PartialEq)]
pub struct Loaded {
    /// Start and size, by name.
    pub modules: HashMap<String, (u64, u64)>,
    /// Size, by start.
    pub bpf_functions: HashMap<u64, u64>,
}

impl Loaded {
    /// The start and size of the BPF function or the module around an address.
    pub fn holder(&self, address: u64) -> Option<(u64, u64)> {
        let functions = self
            .bpf_functions
            .iter()
            .map(|(start, size)| (*start, *size));
        let holds = |(start, size): &(u64, u64)| address.wrapping_sub(*start) < *size;
        let all = functions.chain(self.modules.values().copied());
        all.filter(holds).max()
    }
}

pub struct KernelSymbols {
    text: String,
    entries: Vec<Kallsym>,
}

struct Kallsym {
    start: u64,
    end: u64,
    /// The place of its line in the text.
    line: Range<u32>,
}

pub struct Line<'a> {
    /// Zero where the kernel hides it.
    pub address: u64,
    size: Option<u64>,
    kind: u8,
    pub name: &'a str,
    pub module: Option<&'a str>,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        Self::parse_with_absolute(line).filter(|it| !b"Aa".contains(&it.kind))
    }

    /// Also takes symbols that are no addresses, as per-CPU variables are on some kernels.
    pub fn parse_with_absolute(line: &'a str) -> Option<Self> {
        let hex = |field: &str| u64::from_str_radix(field, 16).ok();
        let mut fields = line.split_ascii_whitespace();
        let address = hex(fields.next()?)?;
        let (size, kind) = match fields.next()? {
            kind if kind.len() == 1 => (None, kind),
            size => (Some(hex(size)?), fields.next()?),
        };
        let kind = kind.bytes().next().filter(|kind| !b"NUn".contains(kind))?;
        let name = fields.next().filter(|name| !name.starts_with('$'))?;
        let module = fields
            .next()
            .and_then(|field| field.strip_prefix('[')?.strip_suffix(']'));
        Some(Self {
            address,
            size,
            kind,
            name,
            module,
        })
    }

    pub fn is_code(&self) -> bool {
        b"TtWw".contains(&self.kind)
    }

    /// Of the names at one address, the one that a reader expects sorts first.
    fn obscurity(&self) -> impl Ord + use<> {
        let is_mark = END_MARKS.contains(&self.name)
            || ["_text", "_stext", "_sinittext"].contains(&self.name)
            || ["text_start", "text_end"]
                .iter()
                .any(|end| self.name.ends_with(end));
        let underscores = self.name.len() - self.name.trim_start_matches('_').len();
        let is_local = self.kind.is_ascii_lowercase();
        // A system call without arguments has one entry point for 32-bit and 64-bit callers.
        let is_32_bit = self.name.starts_with("__ia32_");
        (
            is_mark,
            is_32_bit,
            self.size.is_none(),
            is_local,
            underscores,
        )
    }

    /// How far it reaches, given where the next symbol is and whether that is of the same module.
    fn end(&self, next: Option<(u64, bool)>, loaded: &Loaded) -> u64 {
        let exact = self
            .size
            .or(loaded.bpf_functions.get(&self.address).copied());
        let module = self.module.and_then(|name| loaded.modules.get(name));
        let size = match (exact, next, module) {
            (Some(size), ..) => size,
            _ if END_MARKS.contains(&self.name) => 0,
            // A trampoline, which lies within a page.
            _ if self.module.is_some_and(is_generated_code) => PAGE,
            (_, Some((_, true)), _) => LARGEST_FUNCTION,
            (_, _, Some((start, size))) => start
                .saturating_add(*size)
                .saturating_sub(self.address)
                .clamp(1, *size.max(&1)),
            _ if self.module.is_some() => PAGE,
            _ => 1,
        };
        let end = self.address.saturating_add(size);
        next.map_or(end, |(start, _)| end.min(start))
    }
}

/// Whether a "module" in kallsyms stands for code that BPF, ftrace or kprobes made.
pub fn is_generated_code(module: &str) -> bool {
    module == "bpf" || module.starts_with("__builtin__")
}

/// A map's bytes as text, with no copy unless some are not UTF-8.
pub fn text_of(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
}

impl KernelSymbols {
    /// A `System.map`, a copy of kallsyms, or the output of `nm` or `nm -S`.
    pub fn from_map(path: &Path) -> Result<Self> {
        let refuse = |why: &str| Error::File(format!("cannot read {}: {why}", path.display()));
        let mut bytes = Vec::new();
        let file = Root::open_trusted(path);
        file.and_then(|file| file.take(LARGEST_MAP + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(&error.to_string()))?;
        if bytes.len() as u64 > LARGEST_MAP {
            return Err(refuse("it passes the limit of 128 MiB for a symbol map"));
        }
        Self::parse(bytes).ok_or_else(|| {
            refuse(
                "it has no lines like `ffffffff81000000 T name`; give an ELF file or a System.map",
            )
        })
    }

    /// Nothing if the map names no address.
    pub fn parse(map: Vec<u8>) -> Option<Self> {
        Some(Self::with_loaded(text_of(map), &Loaded::default())).filter(|it| !it.is_empty())
    }

    pub fn with_loaded(text: String, loaded: &Loaded) -> Self {
        let mut at = 0;
        let lines = text.split_inclusive('\n').filter_map(|line| {
            let place = at..at + line.len() as u32;
            at = place.end;
            // Without the privilege to see addresses, all are zero.
            Some((Line::parse(line).filter(|line| line.address != 0)?, place))
        });
        let mut lines: Vec<_> = lines.take(MOST_SYMBOLS).collect();
        lines.sort_by(|(a, _), (b, _)| {
            let by_address = a.address.cmp(&b.address);
            by_address.then_with(|| a.obscurity().cmp(&b.obscurity()))
        });
        lines.dedup_by_key(|(line, _)| line.address);

        let entries = lines.iter().enumerate().map(|(index, (line, place))| {
            let next = lines.get(index + 1);
            let next = next.map(|(next, _)| (next.address, next.module == line.module));
            Kallsym {
                start: line.address,
                end: line.end(next, loaded),
                line: place.clone(),
            }
        });
        let entries = entries.collect();
        Self { text, entries }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<KernelSymbol> {
        let count = self.entries.partition_point(|entry| entry.start <= address);
        let entry = self.entries[..count]
            .last()
            .filter(|entry| address < entry.end)?;
        let line = Line::parse(&self.text[entry.line.start as usize..entry.line.end as usize])?;
        Some(KernelSymbol {
            name: demangle(line.name).into(),
            offset: address - entry.start,
            module: line.module.map(Into::into),
            is_code: line.is_code(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &str = "\
0000000000000010 A per_cpu_thing
1000 T _stext
1000 t __do_start
1000 T start
1100 t work.isra.0.cold
1180 T __ia32_sys_pause
1180 T __x64_sys_pause
1200 0010 T sized
1300 T _etext
2000 D table
2100 B _end
9000 t ring_fill\t[net]
9100 t ring_last\t[net]
b000 t bpf_prog_01_count\t[bpf]
c000 t ftrace_trampoline\t[__builtin__ftrace]
e000 t ftrace_trampoline\t[__builtin__ftrace]
this line is junk
";

    fn name_at(address: u64) -> Option<String> {
        let loaded = Loaded {
            modules: [("net".into(), (0x9000, 0x400))].into(),
            bpf_functions: [(0xb000, 0x40)].into(),
        };
        let symbol = KernelSymbols::with_loaded(MAP.into(), &loaded).find(address)?;
        let module = symbol.module.as_deref().unwrap_or("kernel");
        Some(format!("{}+{} {module}", symbol.name, symbol.offset))
    }

    #[test]
    fn names_are_public_and_plain() {
        assert_eq!(name_at(0x1004).unwrap(), "start+4 kernel");
        assert_eq!(name_at(0x1100).unwrap(), "work+0 kernel");
        assert_eq!(name_at(0x1180).unwrap(), "__x64_sys_pause+0 kernel");
        assert_eq!(name_at(0x2008).unwrap(), "table+8 kernel");
        assert_eq!(name_at(0x93ff).unwrap(), "ring_last+767 net");
        assert_eq!(name_at(0xb03f).unwrap(), "bpf_prog_01_count+63 bpf");
    }

    #[test]
    fn no_symbol_covers_what_is_past_its_end() {
        for address in [
            0x10,
            0xfff,
            0x1210,
            0x1300,
            0x1fff,
            0x2100,
            0x9400,
            0xb040,
            0xd000,
            u64::MAX,
        ] {
            assert_eq!(name_at(address), None, "{address:#x}");
        }
    }

    #[test]
    fn hidden_addresses_give_no_names() {
        let hidden = "0000000000000000 T start\n0000000000000000 T work\n";
        assert!(KernelSymbols::with_loaded(hidden.into(), &Loaded::default()).is_empty());
    }
}
