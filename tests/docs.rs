//! Runs the examples in the README and under docs/.

pub mod support;

use std::path::{Path, PathBuf};

use support::{Outcome, Run, Scratch};

fn pages() -> Vec<PathBuf> {
    let docs = std::fs::read_dir(support::repo().join("docs")).unwrap();
    let mut pages: Vec<_> = docs.map(|entry| entry.unwrap().path()).collect();
    pages.retain(|path| path.extension().is_some_and(|it| it == "md"));
    pages.extend(["README.md", "tests/README.md"].map(|name| support::repo().join(name)));
    pages
}

/// The fenced blocks of one language, in every page.
fn blocks(language: &str) -> Vec<String> {
    let fence = support::pattern(&format!("(?s)^```{language}\n(.*?)^```"));
    let texts: Vec<_> = pages()
        .iter()
        .map(|page| std::fs::read_to_string(page).unwrap())
        .collect();
    let found = texts.iter().flat_map(|text| fence.captures_iter(text));
    found.map(|block| block[1].to_string()).collect()
}

fn shell(scratch: &Scratch, command: &str) -> Outcome {
    let script = format!("sudo() {{ \"$@\"; }}; tracelua() {{ \"$TRACELUA\" \"$@\"; }}; {command}");
    let mut bash = scratch.command("bash");
    // Cargo's search path would show among the files that the demo opens.
    bash.args(["-ec", &script]).env_remove("LD_LIBRARY_PATH");
    bash.run().assert_success()
}

fn with_demo() -> Scratch {
    let scratch = Scratch::of("examples/lua");
    // The README runs it from where `make demo` puts it.
    std::os::unix::fs::symlink(".", scratch.join("target")).unwrap();
    scratch
}

/// What differs between machines or runs, and what replaces it in both a sample and the real
/// output. Everything else must be equal: counts, arguments, names, line numbers and layout.
const VARYING: [(&str, &str); 10] = [
    // The C library's source lines, which take its debug file, and its frames below `main`.
    (r"(\(libc\.so\.6\)) .*", "$1"),
    (
        r"(?:^ .* \(libc\.so\.6(?:, inlined)?\).*\n)+( +_start\+)",
        "LIBC\n$1",
    ),
    (r"^_start;.*?;main;", "_start;LIBC;main;"),
    // The directories of the checkout and of the C library.
    (r"/\S*/(demo\.c:|libc\.so\.6$)", "$1"),
    // Offsets into functions, except for an entry's.
    (r"\+[1-9][0-9]* \(", "+OFFSET ("),
    (r"^thread [0-9]+", "thread TID"),
    // A duration, with the padding that aligns it.
    (r" +[0-9.]+ (?:ns|us|ms|s)\b", " TIME"),
    // The way of attaching depends on the kernel.
    (r"^(  attaches to [0-9]+ sites?) through .*", "$1"),
    // That depends on how the C library was compiled.
    (r" single-steps [0-9]+$", " single-steps"),
    // A blank line sets results apart from whatever came before.
    (r"\A\n", ""),
];

/// What examples/demo.c prints.
const DEMO_LINES: [&str; 3] = ["connected", "nothing to do", "done"];

/// The demo's lines, tracelua's diagnostics, and its output without what varies. They are written
/// independently, so only the order within each is fixed.
fn comparable(transcript: &str) -> [String; 3] {
    let mut streams = [const { String::new() }; 3];
    for line in support::steady_lines(transcript) {
        let stream = match line {
            _ if DEMO_LINES.contains(&line) => 0,
            _ if line.starts_with("tracelua: ") => 1,
            _ => 2,
        };
        streams[stream] += &format!("{line}\n");
    }
    streams.map(|text| {
        VARYING.iter().fold(text, |text, (varying, fixed)| {
            support::pattern(varying).replace_all(&text, *fixed).into()
        })
    })
}

#[test]
fn only_what_varies_may_differ() {
    let sample = "  2  usleep(2000) after 2081 us\n    main+9 (demo) /src/demo.c:30\n";
    let is_accepted = |from, to| comparable(&sample.replace(from, to)) == comparable(sample);
    assert!(is_accepted("2081", "93") && is_accepted("+9", "+16") && is_accepted("src", "a/b"));
    for (from, to) in [
        ("  2 ", "  3 "),
        ("2000", "2001"),
        (":30", ":31"),
        ("+9", "+0"),
        ("main", "serve"),
        (":30\n", ":30\nmore\n"),
    ] {
        assert!(!is_accepted(from, to), "{from} to {to}");
    }
}

#[test]
fn commands_print_what_the_pages_show() {
    let (scratch, blocks) = (with_demo(), blocks("console"));
    assert!(blocks.len() >= 8);
    for block in blocks {
        let mut ends = block.match_indices('\n').map(|(at, _)| at);
        let end = ends
            .find(|&at| block[..at].matches('\'').count() % 2 == 0)
            .unwrap();
        let (command, sample) = (block[..end].strip_prefix("$ ").unwrap(), &block[end + 1..]);
        let outcome = shell(&scratch, command);
        let printed = comparable(&format!("{}{}", outcome.stdout, outcome.stderr));
        assert_eq!(printed, comparable(sample), "{command}\n{outcome}");
    }
}

fn one_liners(for_kprobes: bool) -> Vec<String> {
    let page = std::fs::read_to_string(support::repo().join("docs/one-liners.md")).unwrap();
    let lines = page.lines().filter(|line| line.starts_with("tracelua -e"));
    let is_kprobe = |line: &str| line.contains("kprobe(") || line.contains("kretprobe(");
    lines
        .filter(|line| is_kprobe(line) == for_kprobes)
        .map(Into::into)
        .collect()
}

fn assert_each_prints(one_liners: Vec<String>) {
    let scratch = with_demo();
    // The loop runs until a sample at 99 Hz must have landed in it.
    let work = r"bash -c './demo; until (( $(cut -d\  -f14 /proc/$$/stat) > 5 )); do for i in {1..9999}; do :; done; done'";
    assert!(!one_liners.is_empty());
    for line in one_liners {
        shell(&scratch, &format!("{line} -o out -- {work}"));
        assert!(
            support::pattern("[1-9]").is_match(&scratch.read("out")),
            "{line}"
        );
    }
}

#[test]
fn one_liners_give_results() {
    assert_each_prints(one_liners(false));
}

#[test]
#[ignore = "needs a guest"]
fn kprobe_one_liners_give_results_in_guest() {
    support::require_guest();
    assert_each_prints(one_liners(true));
}

/// Blocks for a program, a guest or a kernel feature that is not here are only compiled.
#[test]
fn lua_blocks_run() {
    let (scratch, elsewhere) = (
        with_demo(),
        support::pattern(
            r#""\./|guest ?=|k(ret)?probe|serve_metrics|^-- (PostgreSQL|redis|nginx)$"#,
        ),
    );
    for block in blocks("lua") {
        scratch.write("block.lua", &block);
        let is_system_wide = block.contains("all = true") || block.contains("all=true");
        let command = match (elsewhere.is_match(&block), is_system_wide) {
            (true, _) => "tracelua -e 'assert(loadfile(\"block.lua\"))'",
            (_, true) => "tracelua --explain block.lua -c ./demo",
            _ => "tracelua block.lua -c ./demo",
        };
        shell(
            &scratch,
            &format!("{command} || {{ cat block.lua; exit 1; }}"),
        );
    }
}

/// The anchors that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let prose = support::pattern("(?s)^```.*?^```").replace_all(&text, "");
    let (heading, punctuation) = (support::pattern("^#+ (.*)"), support::pattern(r"[^\w -]"));
    let titles = heading.captures_iter(&prose).map(|it| it[1].to_lowercase());
    titles
        .map(|title| punctuation.replace_all(&title, "").replace(' ', "-"))
        .collect()
}

#[test]
fn links_lead_somewhere() {
    let link = support::pattern(r"\]\(([^):#]*)(?:#([^)]*))?\)");
    let mut broken = Vec::new();
    for page in pages() {
        for link in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let file = match &link[1] {
                "" => page.clone(),
                path => page.with_file_name(path),
            };
            let has_anchor = |it: regex::Match| anchors(&file).contains(&it.as_str().into());
            if !file.exists() || !link.get(2).is_none_or(has_anchor) {
                broken.push(format!("{}: {}", page.display(), &link[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

/// Goes by what each library really exports, so a function without a comment fails.
#[test]
fn libraries_are_in_the_reference_and_in_help() {
    let scratch = Scratch::empty();
    let lua = |code: &str| scratch.tracelua(["-e", code]).run().assert_success().stdout;
    let reference = std::fs::read_to_string(support::repo().join("docs/reference.md")).unwrap();
    let overview = lua("help()");
    for file in std::fs::read_dir(support::repo().join("scripts/lib")).unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(overview.contains(&format!(" {name}")), "{name}");
        let page = lua(&format!("help('{name}')"));
        assert_eq!(page, lua(&format!("help(require '{name}')")));
        let exports = lua(&format!(
            "for key, value in pairs(require '{name}') do
               if type(value) ~= 'number' then print('{name}.' .. key) end
             end"
        ));
        assert!(!exports.is_empty(), "{name}");
        for export in exports.lines() {
            let has_entry =
                |text, prefix| support::pattern(&format!(r"^{prefix}{export}\b")).is_match(text);
            assert!(has_entry(&page, ""), "help lacks {export}");
            assert!(
                has_entry(&reference, "#### `"),
                "the reference lacks {export}"
            );
        }
    }
    let entry =
        "units.size(bytes: number): string\n  Formats a size: `1536` becomes `\"1.50 KiB\"`.\n";
    assert_eq!(lua("help(require('units').size)"), entry);
    assert_eq!(lua("help('units.size')"), entry);
}
