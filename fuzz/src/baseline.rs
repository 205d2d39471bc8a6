//! A text baseline is read or refused, and one that is read can gate a footprint.

use observatory_core::{
    analysis::compare::{Baseline, Scope},
    footprint::Footprint,
};
use observatory_support::files::input;

use crate::assert_printable;

pub fn check(bytes: &[u8]) {
    let Ok(text) = input::decode(bytes) else { return };
    match Baseline::parse(&text, "baseline") {
        Ok(baseline) => assert_printable(
            &Footprint::default().check(&baseline, &Scope::default()).document(true).text(),
        ),
        Err(error) => assert_printable(&format!("{error:#}")),
    }
}
