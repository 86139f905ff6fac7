//! A test that a function allocates nothing: the host traces itself.

use std::hint::black_box;

use tracelua_engine::{Result, Snapshot, Tracer};

const SCRIPT: &str = r#"
    local thread = math.tointeger(arg[1])
    allocations = count{quiet = true}
    uprobe({ "libc:malloc", "libc:calloc", "libc:realloc", "libc:posix_memalign" }, function()
      if tid() == thread then allocations:add(ustack()) end
    end)
"#;

/// The allocations that this thread makes in `work`, by stack.
fn allocations_in<T>(work: impl FnOnce() -> T) -> Result<Snapshot> {
    // SAFETY: takes no pointer.
    let thread = unsafe { libc::gettid() }.to_string();
    let builder = Tracer::builder().pid(std::process::id());
    let mut tracer = builder.script_arguments("allocations", [thread]).build()?;
    tracer.load("allocations", SCRIPT)?;
    tracer.start()?;
    black_box(work());
    tracer.finish();
    Ok(tracer
        .aggregation("allocations")?
        .expect("the script makes it"))
}

fn checksum(text: &str) -> u32 {
    text.bytes().map(u32::from).sum()
}

pub fn main() -> Result<()> {
    let text = black_box("no heap needed");
    let allocations = allocations_in(|| checksum(text))?;
    assert!(
        allocations.rows().is_empty(),
        "checksum allocates: {allocations:?}"
    );

    let allocations = allocations_in(|| text.to_uppercase())?;
    assert!(!allocations.rows().is_empty(), "a new string must be seen");
    println!("checksum allocates nothing");
    Ok(())
}
