//! Hosts in C, C++ and Python, against the shared library.

use std::path::{Path, PathBuf};
use std::process::Command;

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn library_folder() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().into()
}

fn run(command: &mut Command) -> String {
    let output = command
        .env("LD_LIBRARY_PATH", library_folder())
        .output()
        .unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout).unwrap()
}

fn compile(compiler: &str, file: &str, program: &Path) {
    let mut command = Command::new(compiler);
    command
        .args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"])
        .arg(source(file));
    command
        .arg("-I")
        .arg(source("include"))
        .arg("-L")
        .arg(library_folder());
    run(command
        .args(["-Wl,--as-needed", "-ltracelua", "-o"])
        .arg(program));
}

#[test]
fn the_example_traces_a_command_as_c_and_as_cpp() {
    let folder = tempfile::tempdir().unwrap();
    let (host, demo) = (folder.path().join("host"), folder.path().join("demo"));
    compile("cc", "../examples/demo.c", &demo);
    for compiler in ["cc", "c++"] {
        compile(compiler, "../examples/host.c", &host);
        let printed = run(Command::new(&host).arg(&demo));
        assert!(
            printed.ends_with("back_off\t2000\nwait_for_work\t7000\n7000 us in all\n"),
            "{printed}"
        );
    }
}

#[test]
fn python_uses_every_function_and_misuse_is_refused() {
    let mut python = Command::new("python3");
    python
        .arg(source("tests/host.py"))
        .arg(library_folder().join("libtracelua.so"));
    assert_eq!(
        run(python.arg(source("include/tracelua.h"))),
        "all functions were called\n"
    );
}
