//! `exposure`, `cves` and `kernel-map`.

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    Vec::new()
}
