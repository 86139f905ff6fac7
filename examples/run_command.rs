//! Traces a command to its end, and reads an aggregation with its stacks.

use tracelua_engine::{Datum, Result, Tracer};

const SCRIPT: &str = r#"
    allocated = sum{quiet = true}
    uprobe("libc:malloc", function(size) allocated:add(size, ustack()) end)
"#;

pub fn main() -> Result<()> {
    let mut tracer = Tracer::builder().command(["ls", "-d", "/"]).build()?;
    tracer.load("allocations", SCRIPT)?;
    let summary = tracer.run()?;
    summary.losses.iter().for_each(|loss| eprintln!("{loss}"));

    let allocated = tracer
        .aggregation("allocated")?
        .expect("the script makes it");
    let largest = allocated.rows().first().expect("ls allocates");
    let Datum::Stack(stack) = &largest.keys[0] else {
        unreachable!("the key is a stack")
    };
    assert_eq!(stack.frames()[0].name(), "malloc");
    println!("{} bytes were allocated by\n{stack}", largest.value);
    Ok(())
}
