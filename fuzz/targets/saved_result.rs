#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tracelua_engine::fuzzing::saved_result(bytes));
