//! A user's own image, command and seccomp profile.

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    Vec::new()
}
