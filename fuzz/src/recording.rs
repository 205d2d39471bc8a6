//! A recording is read or refused, and every view of one that is read is safe to print.

use std::io::Cursor;

use observatory_core::{
    analysis::compare,
    files::recording::Reader,
    footprint::Footprint,
    output::{export, report},
};

use crate::{assert_printable, file_with};

pub fn check(bytes: &[u8]) {
    let reader = Reader::new(Cursor::new(bytes.to_vec()), bytes.len() as u64, "input".into());
    let footprint = match reader.and_then(Footprint::read) {
        Ok(footprint) => footprint,
        Err(error) => return assert_printable(&format!("{error:#}")),
    };
    let all = report::Selection::default();
    let layout = report::Layout { by: Vec::new(), order: Default::default(), top: None };
    let views = [
        report::summary(&footprint),
        report::listing(&footprint, &all, &layout),
        report::json(&footprint, &all, &[]).unwrap(),
        report::csv(&footprint, &all, &[]).unwrap(),
        report::ceiling::text(&footprint, &[]),
        report::primitives::text(&footprint),
        compare::diff(&footprint, &footprint, &Default::default()).markdown(true),
    ];
    views.iter().for_each(|view| assert_printable(view));

    let forced = export::Options { force: true, ..Default::default() };
    for make in [export::oci_seccomp, export::seccompiler] {
        make(&footprint, &forced)
            .iter()
            .flat_map(|made| &made.notes)
            .for_each(|note| assert_printable(note));
    }
    export::perfetto::write(file_with(bytes).path(), &mut std::io::sink()).unwrap();
}
