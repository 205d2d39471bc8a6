//! The report as a document: it is worded once, then printed as text, Markdown or HTML.

mod axes;
mod document;
mod html;
mod plain;
mod summary;

use self::document::Section;
use super::Study;

pub fn text(study: &Study) -> String {
    plain::text(&compose(study))
}

/// Only the summary and the matrix.
pub fn short_text(study: &Study) -> String {
    plain::text(&[summary::in_short(study), summary::matrix_alone(study)])
}

pub fn markdown(study: &Study) -> String {
    plain::markdown(&compose(study))
}

/// One file, with no script and nothing to fetch.
pub fn html(study: &Study) -> String {
    html::page(&compose(study))
}

fn compose(study: &Study) -> Vec<Section> {
    vec![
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
    ]
}
