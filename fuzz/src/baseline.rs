//! A text baseline is read or refused, and one that is read can gate a footprint.

use observatory_core::{
    analysis::compare::{Baseline, Scope, check as gate},
    files::input,
    footprint::Footprint,
};

use crate::assert_printable;

pub fn check(bytes: &[u8]) {
    match input::decode(bytes).and_then(|text| Baseline::parse(&text, "baseline")) {
        Ok(baseline) => {
            assert_printable(&gate(&Footprint::default(), &baseline, &Scope::default()).text(true))
        }
        Err(error) => assert_printable(&format!("{error:#}")),
    }
}
