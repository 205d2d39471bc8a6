use crate::support::{Subject, Trial};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![]
}
