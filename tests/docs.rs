//! Runs the examples in the README and under docs/.

pub mod support;

use std::path::PathBuf;

use support::{Run, Scratch};

fn pages() -> Vec<PathBuf> {
    let docs = std::fs::read_dir(support::repo().join("docs")).unwrap();
    let mut pages: Vec<_> = docs.map(|entry| entry.unwrap().path()).collect();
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

/// Gives the command's standard output.
fn shell(scratch: &Scratch, command: &str) -> String {
    let script = format!("sudo() {{ \"$@\"; }}; tracelua() {{ \"$TRACELUA\" \"$@\"; }}; {command}");
    let mut bash = scratch.command("bash");
    bash.args(["-ec", &script]);
    bash.run().assert_success().stdout
}

fn with_demo() -> Scratch {
    let scratch = Scratch::of("examples/lua");
    // The README runs it from where `make demo` puts it.
    std::os::unix::fs::symlink(".", scratch.join("target")).unwrap();
    scratch
}

/// In a sample, a number stands for any number, and `...` for any text.
fn sample_pattern(sample: &str) -> regex::Regex {
    let line = |line: &str| match line {
        "..." => "(?:.*\n)*".into(),
        _ => {
            let pieces: Vec<_> = line.split("...").map(regex::escape).collect();
            let numbers = support::pattern("[0-9]+");
            format!(
                "(?:.*\n)*?{}\n",
                numbers.replace_all(&pieces.join(".*"), "[0-9]+")
            )
        }
    };
    support::pattern(&format!(
        r"\A{}",
        sample.lines().map(line).collect::<String>()
    ))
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
        let output = shell(&scratch, command);
        assert!(
            sample_pattern(sample).is_match(&output),
            "{command}\nprinted\n{output}"
        );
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
        support::pattern(r#""\./|guest ?=|k(ret)?probe|serve_metrics"#),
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

#[test]
fn links_lead_somewhere() {
    let link = support::pattern(r"\]\(([^):#]+)(#[^)]*)?\)");
    for page in pages() {
        for target in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            assert!(
                page.with_file_name(&target[1]).exists(),
                "{}: {}",
                page.display(),
                &target[1]
            );
        }
    }
}
