use std::ops::Range;
use std::process::Command;
use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};

use super::{damage, exercise};
use crate::elf::{Binaries, Binary};
use crate::report::Reporter;
use crate::types::dwarf::DebugInfo;
use crate::types::signature::{self, CodePosition, Place};

const SOURCE: &str = r#"
volatile long sink;
namespace fixture {
enum Kind { FRUIT = -1, TOOL };
struct Base { int id : 5; ~Base(); };
struct Item : Base { Item *next; char name[2][4]; union { Kind kind; float weight; }; };
struct Pair { long a; int b; };
template <typename T> static inline __attribute__((always_inline)) void f(T n, Pair p) {
    sink = n + p.b;
}
static inline __attribute__((always_inline)) void weigh(Item &item, const char *unit) {
    sink = item.id + (long)unit;
    f(item.kind, {1, 2});
}
long total(Item item, Pair p, int n, ...) { weigh(item, "kg"); f(n, p); return sink; }
}
"#;

const COMPILERS: [&str; 3] = [
    "g++ -O2 -gdwarf-5",
    "g++ -O2 -gdwarf-4 -flto",
    "clang -O2 -gdwarf-5",
];

fn compile(compiler: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("fixture.cc"), SOURCE).unwrap();
    let script =
        format!("{compiler} -fno-exceptions -shared -nostdlib -fPIC fixture.cc -o fixture.so");
    let status = Command::new("sh")
        .args(["-c", &script])
        .current_dir(&folder)
        .status();
    assert!(status.unwrap().success(), "{script}");
    std::fs::read(folder.path().join("fixture.so")).unwrap()
}

fn open(bytes: &[u8]) -> (Arc<Binary>, DebugInfo) {
    let binary = Binaries::new(Reporter::default())
        .open_bytes("fixture.so", bytes)
        .unwrap();
    let info = DebugInfo::of(&binary).unwrap();
    (binary, info)
}

#[test]
fn a_name_finds_what_a_walk_of_everything_does() {
    for compiler in COMPILERS {
        let bytes = compile(compiler);
        for (needle, copies) in [("f", 2), ("weigh", 1), ("total", 1), ("eigh", 0)] {
            let matches =
                |name: &str| name.split('<').next() == Some(&format!("fixture::{needle}"));
            let addresses = |needle| {
                let found = open(&bytes).1.find(needle, &matches);
                Vec::from_iter(found.into_iter().map(|it| it.address))
            };
            assert_eq!(addresses(needle), addresses(""), "{compiler}: {needle}");
            assert_eq!(addresses(needle).len(), copies, "{compiler}: {needle}");
        }
    }
}

#[test]
fn a_line_without_code_gives_the_next_or_an_error() {
    let (_, info) = open(&compile(COMPILERS[0]));
    let found = info.line("./fixture.cc", 9).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.line)), [9, 9]);
    assert!(
        info.line("fixture.cc", 1)
            .unwrap()
            .iter()
            .all(|it| it.line > 1)
    );
    let error = |source, line| info.line(source, line).unwrap_err().to_string();
    assert_eq!(
        error("fixture.cc", 99),
        "fixture.so has no code at or after fixture.cc:99"
    );
    assert_eq!(
        error("hop.cc", 9),
        "the debug info of fixture.so has no source file 'hop.cc'"
    );
}

fn debug_sections(bytes: &[u8]) -> Vec<Range<usize>> {
    let file = ElfFile64::<Endianness>::parse(bytes).unwrap();
    let is_read = |name: &str| name.starts_with(".debug_") || name.starts_with(".eh_frame");
    let sections = file.sections().filter(|it| it.name().is_ok_and(is_read));
    let ranges = sections.filter_map(|section| section.file_range());
    let ranges = ranges.filter(|&(_, size)| size > 0);
    ranges
        .map(|(start, size)| start as usize..(start + size) as usize)
        .collect()
}

/// Gives how many parameters were found.
fn ask_everything(bytes: &[u8]) -> usize {
    let (binary, info) = open(bytes);
    let mut parameters = 0;
    let mut describe = |name: &str, address, place: Place<'_>| {
        let entry = CodePosition {
            name,
            symbol: "",
            address,
            place,
        };
        let function = signature::user(&binary, &entry, None).unwrap();
        parameters += function.parameters.len();
        let types = function.parameters.iter().filter_map(|it| it.ty.as_ref());
        types.for_each(|ty| exercise(ty, 1));
        let locals = function.locals().into_iter().flat_map(|it| &it.in_scope);
        locals.for_each(|local| exercise(&local.ty, 0));
    };
    for copy in [info.find("f", &|_| true), info.find("", &|_| true)].concat() {
        let place = copy.inlined.as_ref().map_or(Place::Start, Place::Inlined);
        describe(&copy.name, copy.address, place);
    }
    for line in info.line("fixture.cc", 12).unwrap_or_default() {
        describe(&line.function, line.address, Place::Inside);
    }
    let scope = info.scope(None);
    let types = [
        scope.find_defined("fixture::Item"),
        scope.find("Iten"),
        scope.find_enum("TOOL"),
    ];
    types.iter().flatten().for_each(|ty| exercise(ty, 2));
    parameters
}

#[test]
fn damage_is_survived() {
    let rounds = std::env::var("TRACELUA_ROUNDS").map_or(150, |it| it.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(3);
    for compiler in COMPILERS {
        let whole = compile(compiler);
        let (sections, all) = (debug_sections(&whole), ask_everything(&whole));
        let mut changed = 0;
        for _ in 0..rounds {
            let mut bytes = whole.clone();
            // Large sections, which hold the entries, are picked more often.
            let [a, b] = [(); 2].map(|()| sections[random.usize(..sections.len())].clone());
            damage(
                &mut bytes[std::cmp::max_by_key(a, b, Range::len)],
                &mut random,
            );
            changed += usize::from(ask_everything(&bytes) != all);
        }
        assert!(
            all > 8 && changed > 0,
            "{compiler}: {all} parameters, {changed} changes"
        );
    }
}
