//! Drives a tracer from the host's own loop, and receives its events as typed values.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::mpsc;
use std::time::Duration;

use tracelua_engine::{Result, Tracer, Value};

const SCRIPT: &str = r#"
    tracepoint("syscalls:sys_enter_chdir", function(path) visited(pid(), str(path)) end)
"#;

pub fn main() -> Result<()> {
    let mut tracer = Tracer::builder()
        .command(["sh", "-c", "cd /usr; cd /"])
        .build()?;
    let (sender, visits) = mpsc::channel();
    tracer.register_function("visited", move |arguments| match arguments {
        [Value::Integer(pid), Value::String(path)] => {
            let _ = sender.send((*pid, String::from_utf8_lossy(path).into_owned()));
            Ok(Value::Nil)
        }
        _ => Err("visited takes a pid and a path".into()),
    })?;
    tracer.load("visits", SCRIPT)?;
    tracer.start()?;

    let fd = tracer.as_fd().as_raw_fd();
    let mut watched = [libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    }];
    while tracer.poll(Some(Duration::ZERO)).is_none() {
        // SAFETY: the array has the one entry. A real host would have its own there too.
        unsafe { libc::poll(watched.as_mut_ptr(), 1, -1) };
    }
    tracer.finish();

    let visits: Vec<_> = visits.try_iter().collect();
    assert_eq!(
        visits.iter().map(|(_, path)| path).collect::<Vec<_>>(),
        ["/usr", "/"]
    );
    println!("{visits:?}");
    Ok(())
}
