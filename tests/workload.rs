//! A user's own image, command and seccomp profile.

mod bad_images;
mod image;
mod jobs;
mod profiles;

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    [jobs::tests(), bad_images::tests(), profiles::tests()].into_iter().flatten().collect()
}
