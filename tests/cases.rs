//! Runs each check under tests/cases as a test of its own. tests/README.md gives the format.

pub mod support;

use std::env::consts::ARCH;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Completion, Trial};
use support::case::{Case, Check};
use support::{
    Outcome, Run, SHOW, Scratch, fixture, in_guest, is_root, pattern, steady_lines, tier,
};

const OUTPUT_FILE: &str = "trace.out";
/// A check mostly waits for the kernel, which removes one tracefs event at a time.
const HOST_THREADS: usize = 4;
/// Longer checks are named, for whoever has to keep `make test` short.
const WORTH_A_REMARK: Duration = Duration::from_secs(4);

fn main() -> ExitCode {
    let build_for = std::env::var("TRACELUA_BUILD_FIXTURES").ok();
    let mut trials = Vec::new();
    for name in Case::names() {
        match (Case::load(&name), &build_for) {
            (Err(error), _) => trials.push(Trial::test(name, || Err(error.into()))),
            (Ok(case), Some(arch)) => trials.extend(build_trial(case, arch.clone())),
            (Ok(case), None) => trials.extend(check_trials(&case)),
        }
    }
    let mut arguments = Arguments::from_args();
    if build_for.is_none() && !in_guest() {
        arguments.test_threads.get_or_insert(HOST_THREADS);
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Builds a case ahead of the guest that will run it.
fn build_trial(case: Case, arch: String) -> Option<Trial> {
    let unused = |need: &String| need == "host" || is_arch(need) && *need != arch;
    if case.needs.iter().any(unused) {
        return None;
    }
    Some(Trial::test(case.name.clone(), move || {
        fixture::built(&case, &arch)?;
        Ok(())
    }))
}

fn check_trials(case: &Case) -> Vec<Trial> {
    let mut trials = Vec::new();
    for (index, check) in case.checks.iter().enumerate() {
        let label = check.name.clone().unwrap_or((index + 1).to_string());
        let commands = commands(case, check);
        for command in &commands {
            let mut name = format!("{}/{label}", case.name);
            if let (Some(command), 2..) = (command, commands.len()) {
                name += &format!("/{}", command.trim_start_matches("./").replace(' ', "_"));
            }
            let needs = [case.needs.clone(), check.needs.clone()].concat();
            let is_left_out = tier::leaves_out(&name, case.slow || check.slow, &needs);
            let (case, check, command) = (case.name.clone(), check.clone(), command.clone());
            trials.push(Trial::ignorable_test(name, move || {
                if let Some(need) = unmet(&needs)? {
                    return Ok(Completion::ignored_with(format!("needs {need}")));
                }
                if is_left_out {
                    return Ok(Completion::ignored_with("make test-all runs it here"));
                }
                run(&case, &check, command.as_deref())?;
                Ok(Completion::Completed)
            }));
        }
    }
    trials
}

/// What to give to `-c`, in each run of the check.
fn commands(case: &Case, check: &Check) -> Vec<Option<String>> {
    match check.run.as_ref().map(|run| run.as_slice()) {
        None if case.build.is_some() => vec![Some("./prog".into())],
        None | Some([]) => vec![None],
        Some(commands) => commands.iter().cloned().map(Some).collect(),
    }
}

fn is_arch(need: &str) -> bool {
    matches!(need, "x86_64" | "aarch64")
}

/// The need that keeps a check from running here. On a host, a missing program is a failure:
/// skipping would hide a gap in the set-up.
fn unmet(needs: &[String]) -> Result<Option<&str>, String> {
    let mut missing_program = None;
    for need in needs {
        let met = match need.as_str() {
            arch if is_arch(arch) => arch == ARCH,
            "guest" | "kprobes" => in_guest(),
            "host" => !in_guest(),
            "6.1" | "6.12" | "newest" | "arm64" => support::guest() == Some(need),
            "preemption" => matches!(support::guest(), Some("6.12" | "newest")),
            "inherited_uprobes" => support::guest() != Some("6.1"),
            // Only the recipe runs these, and it runs on the host.
            "go" | "clang" | "rustc" | "lld" | "mold" => true,
            program => {
                let path = std::env::var_os("PATH").unwrap_or_default();
                if !std::env::split_paths(&path).any(|folder| folder.join(program).exists()) {
                    missing_program = Some(program);
                }
                true
            }
        };
        if !met {
            return Ok(Some(need));
        }
    }
    match missing_program {
        Some(program) if !in_guest() => Err(format!("no {program} in PATH: run tools/setup test")),
        Some(program) => Ok(Some(program)),
        None => Ok((!is_root()).then_some("root")),
    }
}

fn run(case: &str, check: &Check, command: Option<&str>) -> Result<(), String> {
    static MACHINE: std::sync::RwLock<()> = std::sync::RwLock::new(());
    let scratch = Scratch::of(case);
    let _turn = match check.alone {
        true => (Some(MACHINE.write()), None),
        false => (None, Some(MACHINE.read())),
    };
    let start = Instant::now();
    let detaches_at_once = check.many_sites && !in_guest();
    let mut running = invocation(&scratch, check, command)
        .envs(&check.env)
        .envs(detaches_at_once.then_some(("TRACELUA_ATTACH", "uprobe_multi")))
        .start();
    running.send(&check.stdin);
    let outcome = running.finish();
    if start.elapsed() > WORTH_A_REMARK {
        let (seconds, name) = (start.elapsed().as_secs(), check.name.as_deref());
        eprintln!("{seconds} s: {case}/{}", name.unwrap_or_default());
    }
    let output = match check.shell {
        Some(_) => outcome.stdout.clone(),
        None => scratch.read(OUTPUT_FILE),
    };
    judge(check, &outcome, &output).map_err(|fault| match check.shell {
        Some(_) => format!("{fault}\n{outcome}"),
        None => format!("{fault}\noutput:\n{}{outcome}", Outcome::excerpt(&output)),
    })
}

fn invocation(scratch: &Scratch, check: &Check, command: Option<&str>) -> Command {
    let lua = check.lua.as_ref().map(
        |lua| match lua.contains("show(") || lua.contains("(show)") {
            true => format!("{SHOW}{lua}"),
            false => lua.clone(),
        },
    );
    if let Some(script) = &check.shell {
        let mut shell = scratch.command("bash");
        shell.args(["-e", "-o", "pipefail", "-c", script]);
        shell.envs(lua.map(|lua| ("LUA", lua)));
        shell.envs(command.map(|command| ("RUN", command)));
        return shell;
    }
    let mut tracelua = scratch.tracelua(["-o", OUTPUT_FILE]);
    tracelua.args(&check.flags);
    if let Some(lua) = lua {
        tracelua.args(["-e", &lua]);
    }
    if let Some(command) = command {
        tracelua.args(["-c", command]);
    }
    tracelua.args(&check.script).args(&check.args);
    tracelua
}

fn judge(check: &Check, outcome: &Outcome, output: &str) -> Result<(), String> {
    if outcome.stderr.contains("panicked at") {
        return Err("it panicked".into());
    }
    if outcome.status != check.status {
        return Err(format!("wanted exit status {}", check.status));
    }
    let output = output.replace('\t', " ");
    if let Some(expected) = &check.expect {
        match_lines(expected, &output)?;
    }
    for (place, text, patterns, wanted) in [
        ("the output", &output, &check.contains, true),
        ("the output", &output, &check.lacks, false),
        ("stdout", &outcome.stdout, &check.stdout, true),
        ("stderr", &outcome.stderr, &check.stderr, true),
    ] {
        for source in patterns.as_slice() {
            if pattern(source).is_match(text) != wanted {
                let verb = if wanted { "lacks" } else { "holds" };
                return Err(format!("{place} {verb} a match for: {source}"));
            }
        }
    }
    if let Some(text) = check
        .prints
        .as_ref()
        .filter(|text| !outcome.stdout.contains(*text))
    {
        return Err(format!("the program did not print {text:?}"));
    }
    match check.stderr_lines {
        Some(count) if count != steady_lines(&outcome.stderr).count() => {
            Err(format!("wanted {count} lines on stderr"))
        }
        _ => Ok(()),
    }
}

fn match_lines(expected: &[String], output: &str) -> Result<(), String> {
    let mut lines = steady_lines(output).filter(|line| !line.trim().is_empty());
    for (number, source) in (1..).zip(expected) {
        let whole_line = pattern(&format!("^(?:{source})$"));
        if !lines.next().is_some_and(|line| whole_line.is_match(line)) {
            return Err(format!(
                "line {number} of the output should match: {source}"
            ));
        }
    }
    match lines.next() {
        Some(_) => Err(format!("wanted only {} lines of output", expected.len())),
        None => Ok(()),
    }
}
