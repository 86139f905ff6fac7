use super::*;
use crate::output::{flame, json as json_writer, pprof as pprof_writer};
use crate::testing::mutate::mutate;
use crate::{Tracer, Value};

const FOLDED: &str = "app;[incomplete];f;[incomplete];k 2\napp;main;f 5\n";
const JSON: &str = concat!(
    r#"{"kind":"hist","title":"t","unit":"ns","labels":["a","b"],"dropped":3,"rows":[{"keys":[[1,null],"#,
    r#"{"frames":[{"name":"f","offset":4,"address":-16,"module":"m","file":"f.c","line":7,"#,
    r#""inlined":true,"tail_call":true,"kind":"java","approximate":true}],"complete":false,"#,
    r#""reason":"of a later release"}],"value":{"count":2,"sum":5,"avg":2,"min":2,"p50":2,"p90":3,"#,
    r#""p99":3,"max":3,"buckets":[{"low":2,"high":3,"count":2}]}}]}"#,
);

fn load(bytes: impl AsRef<[u8]>) -> Result<Snapshot> {
    Ok(parse(bytes.as_ref().into(), None, &mut |_| true)?.snapshot)
}

fn as_pprof(text: &str) -> Vec<u8> {
    unzip(&pprof_writer::encode(&load(text).unwrap()).unwrap()).unwrap()
}

#[test]
fn a_result_is_written_back_as_it_was() {
    assert_eq!(json_writer::snapshot(&load(JSON).unwrap()), JSON);
    assert_eq!(flame::folded(&load(as_pprof(FOLDED)).unwrap()), FOLDED);
    assert_eq!(load(as_pprof(JSON)).unwrap().dropped(), 3);
    assert_eq!(
        flame::folded(&load("{main};f\t1.0\r{main};f 2").unwrap()),
        "{main};f 3\n"
    );
}

#[test]
fn damage_is_named() {
    let profile = as_pprof(FOLDED);
    let hist = |from, to| JSON.replace(from, to).into_bytes();
    let most = format!("a {}\na 1", i64::MAX);
    for (bytes, cause) in [
        (
            &b"a 1\r\nb 1.5"[..],
            "line 2: the count is not a whole number",
        ),
        (
            b"a 99999999999999999999",
            "line 1: the count does not fit 64 bits",
        ),
        (
            most.as_bytes(),
            "line 2: the values add up to more than 64 bits",
        ),
        (b"a;b 1 2\na;c 3 4", "each line has two counts"),
        (b"PERFILE2h\0\0", "it is perf's own format"),
        (
            b"{\"traceEvents\":[]}",
            "it is JSON, but holds no aggregation",
        ),
        (
            &hist("\"line\":7", "\"line\":-7"),
            "'line' must be a line number",
        ),
        (
            &hist("\"count\":2}", "\"count\":0}"),
            "'count' is 2, and the buckets hold 0",
        ),
        (
            JSON.repeat(2).as_bytes(),
            "another 't', which cannot be added",
        ),
        (
            &profile[..10],
            "byte 6: it is not text, nor a whole pprof profile",
        ),
        (
            &[&profile[..], b"\x12\x04\x08\x63\x10\x01"].concat(),
            "location 99 is missing",
        ),
    ] {
        let error = load(bytes).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn mutated_results() {
    for original in [FOLDED.into(), JSON.into(), as_pprof(JSON), as_pprof(FOLDED)] {
        let whole = 0..original.len();
        mutate(&original, &[whole], 400, fuzz);
    }
}

#[test]
fn a_host_decides_what_scripts_reach() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a 1\n".repeat(5 << 20)).unwrap();
    let script = format!("load_result({:?})", file.path());
    let refusal = |builder: crate::Builder| {
        let mut tracer = builder.build().unwrap();
        tracer.load("script", &script).unwrap_err().to_string()
    };
    assert!(refusal(Tracer::builder().sandboxed(true)).contains("keeps scripts from files"));
    assert!(refusal(Tracer::builder().memory_limit(1 << 20)).contains("limit of 16 MiB"));

    let mut tracer = Tracer::builder().build().unwrap();
    tracer
        .load("script", "_, why = require('screen').open{}")
        .unwrap();
    let reason = Value::String("this host lends scripts no terminal".into());
    assert_eq!(tracer.global("why").unwrap(), reason);
}
