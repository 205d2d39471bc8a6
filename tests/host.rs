//! Finding every sandbox on a host, and `watch`.

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    Vec::new()
}
