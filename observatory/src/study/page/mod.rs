//! The study's report, for people.

mod axes;
mod summary;

use observatory_support::document::Document;

use super::Study;

const TITLE: &str = "Sandbox study";

/// Only the summary and the matrix.
pub(crate) fn summary(study: &Study) -> Document {
    Document::of_sections(TITLE, [summary::in_short(study), summary::matrix_alone(study)])
}

pub(crate) fn document(study: &Study) -> Document {
    let sections = [
        summary::in_short(study),
        summary::matrix(study),
        summary::findings(study),
        summary::scope(study),
        axes::surface(study),
        axes::leakage(study),
        axes::hardening(study),
        axes::advisories(study),
        axes::fuzzing(study),
        summary::orders(study),
        summary::causes(study),
        summary::reasons(study),
    ];
    Document::of_sections(TITLE, sections)
}
