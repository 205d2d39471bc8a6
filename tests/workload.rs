//! A user's own image, command and seccomp profile.

mod bad_images;
mod exports;
mod image;
mod jobs;
mod profiles;
mod studies;

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[("make-calls", exports::make_calls)];

pub fn tests() -> Vec<Trial> {
    [jobs::tests(), bad_images::tests(), profiles::tests(), exports::tests(), studies::tests()]
        .into_iter()
        .flatten()
        .collect()
}
