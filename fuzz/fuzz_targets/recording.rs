#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| observatory_fuzz::recording::check(bytes));
