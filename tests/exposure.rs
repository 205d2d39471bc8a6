//! `exposure`, `cves` and `kernel-map`.

mod commands;
pub mod cves;
mod guest;
mod kernel_map;
mod matrix;
mod oracle;
mod other_ways;
mod surroundings;

use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[
    ("every-way", guest::every_way),
    ("one-way", guest::one_way),
    ("refuse-and-go-round", other_ways::refuse_and_go_round),
    ("linger", other_ways::linger),
    ("listen-as-engine", surroundings::listen_as_engine),
];

pub fn tests() -> Vec<Trial> {
    [
        matrix::tests(),
        oracle::tests(),
        other_ways::tests(),
        surroundings::tests(),
        commands::tests(),
        cves::tests(),
        kernel_map::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
