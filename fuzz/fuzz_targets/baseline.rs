//! A text baseline is read or refused, and one that is read can gate a footprint.

#![no_main]

use observatory::{
    compare::{Baseline, Scope, check},
    footprint::Footprint,
    input,
};
use observatory_fuzz::assert_printable;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match input::decode(bytes).and_then(|text| Baseline::parse(&text, "baseline")) {
        Ok(baseline) => {
            assert_printable(&check(&Footprint::default(), &baseline, &Scope::default()).text(true))
        }
        Err(error) => assert_printable(&format!("{error:#}")),
    }
});
