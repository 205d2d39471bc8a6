//! `exposure`, `cves` and `kernel-map`.

mod commands;
pub mod cves;
mod guest;
mod kernel_map;
mod matrix;

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[("every-way", guest::every_way), ("one-way", guest::one_way)];

pub fn tests() -> Vec<Trial> {
    [matrix::tests(), commands::tests(), cves::tests(), kernel_map::tests()]
        .into_iter()
        .flatten()
        .collect()
}
