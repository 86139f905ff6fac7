//! The engine as a library, and the Rust hosts under examples/.

#[path = "../examples/no_allocations.rs"]
mod no_allocations;
#[path = "../examples/own_loop.rs"]
mod own_loop;
#[path = "../examples/run_command.rs"]
mod run_command;
#[path = "embedding/settings.rs"]
mod settings;
#[path = "embedding/variables.rs"]
mod variables;

use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::Duration;

use tracelua_engine::{
    Builder, Ending, ErrorKind, LossKind, Notice, Output, StackReason, Tracer, Value,
};

/// Each test probes a function of its own, because they share a process.
macro_rules! probed {
    ($name:ident) => {
        #[inline(never)]
        #[unsafe(no_mangle)]
        extern "C" fn $name(value: i64) -> i64 {
            black_box((value, stringify!($name))).0
        }
    };
}

fn of_this_process() -> Builder {
    Tracer::builder().pid(std::process::id())
}

fn with_output(builder: Builder) -> (Tracer, Rc<RefCell<Vec<Output>>>) {
    let outputs = Rc::<RefCell<Vec<Output>>>::default();
    let kept = outputs.clone();
    (
        builder
            .on_output(move |output| kept.borrow_mut().push(output))
            .build()
            .unwrap(),
        outputs,
    )
}

fn total(tracer: &Tracer, name: &str) -> i64 {
    tracer
        .aggregation(name)
        .unwrap()
        .unwrap()
        .rows()
        .iter()
        .map(|row| row.value)
        .sum()
}

#[test]
fn the_examples_run() {
    run_command::main().unwrap();
    own_loop::main().unwrap();
    no_allocations::main().unwrap();
}

#[test]
#[inline(never)]
fn output_arrives_as_typed_values() {
    probed!(typed_target);
    let (mut tracer, outputs) = with_output(of_this_process());
    tracer
        .load(
            "typed",
            "uprobe('typed_target', function(n) print(n, {n / 2}, ustack()) end)",
        )
        .unwrap();
    tracer.start().unwrap();
    typed_target(-3);
    tracer.flush();
    let outputs = outputs.borrow();
    let [Output::Values(values)] = &outputs[..] else {
        panic!("{outputs:?}")
    };
    let [Value::Integer(-3), Value::List(half), Value::Stack(stack)] = &values[..] else {
        panic!("{values:?}")
    };
    assert_eq!(half, &[Value::Float(-1.5)]);
    assert!(stack.is_complete(), "{stack}");
    assert!(
        stack.frames()[1]
            .name()
            .ends_with("output_arrives_as_typed_values"),
        "{stack}"
    );
}

#[test]
fn two_tracers_do_not_meet_and_a_dropped_one_detaches() {
    probed!(shared_target);
    // SAFETY: a function's first bytes are mapped and readable.
    let code = || unsafe { (shared_target as *const [u8; 8]).read_volatile() };
    let untouched = code();
    let [mut first, mut second] = [1, 100].map(|weight| {
        let mut tracer = of_this_process().build().unwrap();
        tracer.set_global("weight", &Value::Integer(weight)).unwrap();
        let script = "seen = sum() uprobe('shared_target', {where = 'kernel'}, function() seen:add(weight) end)";
        tracer.load("weights", script).unwrap();
        tracer.start().unwrap();
        tracer
    });
    shared_target(0);
    first.set_global("weight", &Value::Integer(2)).unwrap();
    shared_target(0);
    assert_eq!((total(&first, "seen"), total(&second, "seen")), (3, 200));
    drop(first);
    shared_target(0);
    assert_eq!(second.finish().losses, [""; 0]);
    assert_eq!(total(&second, "seen"), 300);
    assert_ne!(untouched, [0; 8]);
    drop(second);
    assert_eq!(code(), untouched);
}

#[test]
fn the_tracers_own_calls_do_not_feed_back() {
    let mut tracer = of_this_process().build().unwrap();
    // SAFETY: takes no pointer.
    tracer
        .set_global("thread", &Value::Integer(unsafe { libc::gettid() }.into()))
        .unwrap();
    let script = "seen = 0
        uprobe('libc:malloc', function() if tid() == thread then seen = seen + #tostring({}) // 100 + 1 end end)";
    tracer.load("feedback", script).unwrap();
    tracer.start().unwrap();
    drop(black_box(Box::new(7)));
    for _ in 0..3 {
        tracer.flush();
        tracer.poll(Some(Duration::ZERO));
    }
    assert_eq!(tracer.global("seen").unwrap(), Value::Integer(1));
}

#[test]
fn another_thread_stops_a_run() {
    let mut tracer = Tracer::builder().build().unwrap();
    let (started, has_started) = mpsc::channel();
    tracer
        .register_function("started", move |_| {
            Ok(Value::Boolean(started.send(()).is_ok()))
        })
        .unwrap();
    tracer
        .load("waits", "on_start(started) interval(1000, print)")
        .unwrap();
    let handle = tracer.handle();
    std::thread::spawn(move || has_started.recv().map(|()| handle.stop()));
    assert_eq!(tracer.run().unwrap().ending, Ending::Stopped);
}

#[test]
fn a_host_adds_functions_and_modules() {
    let mut tracer = Tracer::builder().build().unwrap();
    let reverse = |values: &[Value]| Ok(Value::List(values.iter().rev().cloned().collect()));
    tracer.register_function("host.reverse", reverse).unwrap();
    tracer
        .register_function("host.refuse", |_| Err("not today".into()))
        .unwrap();
    tracer
        .register_module("greeting", "return 'hello'")
        .unwrap();
    let script = "local host = require 'host'
        text = table.concat(host.reverse(select(2, pcall(host.refuse)), (require 'greeting')), ' ')";
    tracer.load("uses", script).unwrap();
    assert_eq!(
        tracer.global("text").unwrap(),
        Value::String("hello uses:2: not today".into())
    );
}

#[test]
fn errors_are_typed_and_exit_is_only_reported() {
    let mut tracer = of_this_process().build().unwrap();
    let mut kind = |script| tracer.load("bad", script).unwrap_err().kind();
    assert_eq!(kind("error('no')"), ErrorKind::Script);
    assert_eq!(kind("if true then"), ErrorKind::Unfinished);
    assert_eq!(
        kind("uprobe('libc:no_such_function', print)"),
        ErrorKind::Probe
    );
    assert_eq!(
        tracer.load_file("/no/such.lua").unwrap_err().kind(),
        ErrorKind::File
    );
    assert_eq!(
        Tracer::builder()
            .command(["/no/such"])
            .build()
            .unwrap_err()
            .kind(),
        ErrorKind::Target
    );
    tracer.load("leaves", "os.exit(3)").unwrap();
    let summary = tracer.run().unwrap();
    assert_eq!(
        (summary.ending, summary.exit_status),
        (Ending::Exited, Some(3))
    );
}

#[test]
fn limits_and_the_sandbox_hold() {
    let (notices, received) = mpsc::channel();
    let builder = Tracer::builder().sandboxed(true).memory_limit(8 << 20);
    let builder = builder.action_time_limit(Duration::from_millis(20));
    let mut tracer = builder
        .on_notice(move |notice| drop(notices.send(notice)))
        .build()
        .unwrap();
    for escape in [
        "os.getenv('HOME')",
        "io.open('/dev/null')",
        "require 'io'",
        "debug.getregistry()",
        "dofile('/dev/null')",
        "assert(load(string.dump(function() end)))",
        "count():save('never.json')",
        "count():push('http://127.0.0.1:1')",
        "count():take():push('http://127.0.0.1:1')",
        "check_push('http://127.0.0.1:1')",
    ] {
        assert!(tracer.load("escape", escape).is_err(), "{escape}");
    }
    let greedy = tracer.load("greedy", "local t = {} for i = 1, 1e9 do t[i] = i end");
    assert_eq!(greedy.unwrap_err().kind(), ErrorKind::Limit);
    let endless = "on_start(function()
        while true do pcall(coroutine.wrap(function() while true do end end)) end
    end)";
    tracer.load("endless", endless).unwrap();
    assert_eq!(tracer.run().unwrap().action_errors, 1);
    let notice = received.try_recv().unwrap();
    assert!(
        matches!(&notice, Notice::ActionError(text) if text.contains("limit of 20ms")),
        "{notice:?}"
    );
}

#[test]
fn losses_and_the_reasons_of_stacks_are_typed() {
    probed!(lossy_target);
    let mut tracer = of_this_process().build().unwrap();
    let script = "full, read = count{max_keys = 1}, count()
        for key = 1, 4 do full:add(key) end
        on_end(print)
        uprobe('lossy_target', function() read:add(str(8)) end)
        uprobe('lossy_target', function() whole, short = ustack(), ustack{limit = 1} end)";
    tracer.load("lossy", script).unwrap();
    tracer.start().unwrap();
    lossy_target(0);
    lossy_target(0);
    let summary = tracer.finish();
    let losses = || summary.typed_losses.iter();
    assert_eq!(
        Vec::from_iter(losses().map(|it| (it.kind(), it.count(), it.probe()))),
        [
            (LossKind::FailedReads, Some(2), Some(2)),
            (LossKind::DroppedUpdates, Some(3), None)
        ]
    );
    assert_eq!(
        Vec::from_iter(losses().map(ToString::to_string)),
        summary.losses
    );
    assert_eq!(reason_of(&tracer, "whole"), None);
    assert_eq!(reason_of(&tracer, "short"), Some(StackReason::FrameLimit));
}

#[test]
fn a_host_sets_the_limits() {
    probed!(limited_target);
    let mut tracer = of_this_process().limits("stacks=1").build().unwrap();
    let script = "uprobe('limited_target', function() seen = ustack() end)";
    tracer.load("limited", script).unwrap();
    tracer.start().unwrap();
    limited_target(0);
    let losses = tracer.finish().typed_losses;
    assert!(
        losses.iter().any(|it| it.kind() == LossKind::LimitReached),
        "{losses:?}"
    );
    assert_eq!(reason_of(&tracer, "seen"), Some(StackReason::OverBudget));
}

fn reason_of(tracer: &Tracer, global: &str) -> Option<StackReason> {
    match tracer.global(global).unwrap() {
        Value::Stack(stack) => stack.typed_reason(),
        other => panic!("{other:?}"),
    }
}
