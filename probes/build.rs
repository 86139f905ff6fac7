//! Compiles the BPF runtime with clang.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    println!("cargo:rerun-if-changed=src/bpf");
    println!("cargo:rerun-if-env-changed=CLANG");
    match compile_runtime() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("{message}");
            ExitCode::FAILURE
        }
    }
}

fn compile_runtime() -> Result<(), String> {
    let variable = |name| env::var(name).map_err(|error| format!("{name}: {error}"));
    let architecture = match variable("CARGO_CFG_TARGET_ARCH")?.as_str() {
        "x86_64" => "x86",
        "aarch64" => "arm64",
        other => return Err(format!("tracelua runs on x86_64 and aarch64, not {other}")),
    };
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let output = PathBuf::from(variable("OUT_DIR")?).join("runtime.bpf.o");
    let status = Command::new(&clang)
        .args(["-O2", "-g", "-target", "bpf", "-mcpu=v3", "-Wall"])
        .args(["-fno-stack-protector", "-fdebug-compilation-dir=."])
        .arg(format!("-D__TARGET_ARCH_{architecture}"))
        .arg(format!("-I{}", variable("DEP_BPF_INCLUDE")?))
        .args(multiarch_include())
        .args(["-c", "src/bpf/runtime.bpf.c", "-o"])
        .arg(output)
        .status()
        .map_err(|error| format!("cannot run {clang}: {error}; install clang, or set CLANG"))?;
    if status.success() {
        Ok(())
    } else {
        Err("clang could not compile the BPF runtime".into())
    }
}

/// Debian keeps `asm/types.h`, which is alike on both architectures, in a folder of the host's.
fn multiarch_include() -> Option<String> {
    let folder = format!("/usr/include/{}-linux-gnu", env::consts::ARCH);
    Path::new(&folder).is_dir().then(|| format!("-I{folder}"))
}
