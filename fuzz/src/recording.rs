//! A recording is read or refused, and every view of one that is read is safe to print.

use std::io::Cursor;

use observatory_core::{
    analysis::export,
    files::Reader,
    footprint::{Footprint, Runs},
    output::report,
};

use crate::assert_printable;

pub fn check(bytes: &[u8]) {
    let reader = || Reader::new(Cursor::new(bytes.to_vec()), bytes.len() as u64, "input".into());
    let footprint = match reader().and_then(Footprint::read) {
        Ok(footprint) => footprint,
        Err(error) => return assert_printable(&format!("{error:#}")),
    };
    let all = report::Selection::default();
    let layout = report::Layout { by: Vec::new(), order: Default::default(), top: None };
    let documents = [
        footprint.summary(),
        footprint.listing(&all, &layout),
        footprint.ceilings(&[]),
        footprint.primitives(),
        footprint.diff(&footprint, &Default::default()).document(true),
    ];
    documents.iter().flat_map(|it| [it.text(), it.markdown()]).for_each(|it| assert_printable(&it));
    assert_printable(&serde_json::to_string_pretty(&footprint.json(&all, &[])).unwrap());
    footprint.csv(&all, &[]).for_each(|piece| assert_printable(&piece.unwrap()));

    let forced = export::Options { force: true, ..Default::default() };
    let notes = [
        export::Draft::for_container(&footprint, &forced).map(|it| it.notes),
        export::ThreadPolicies::new(&footprint, &forced).map(|it| it.notes),
    ];
    notes.iter().flatten().flatten().for_each(|note| assert_printable(&note.to_string()));
    Runs::new(reader().unwrap()).write_perfetto(&mut std::io::sink()).unwrap();
}
