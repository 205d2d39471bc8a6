//! A scenario file is read, or refused in words that are safe to print.

use observatory_capture::run::scenario::Scenario;

use crate::{assert_printable, file_with};

pub fn check(bytes: &[u8]) {
    if let Err(error) = Scenario::load(file_with(bytes).path()) {
        assert_printable(&format!("{error:#}"));
    }
}
