//! A scenario file is read, or refused in words that are safe to print.

#![no_main]

use observatory::scenario::Scenario;
use observatory_fuzz::{assert_printable, file_with};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = Scenario::load(file_with(bytes).path()) {
        assert_printable(&format!("{error:#}"));
    }
});
