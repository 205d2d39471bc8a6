//! A CVE record or an archive of them is read, and what results can be judged and printed.

use std::sync::LazyLock;

use observatory_core::{
    analysis::cves::{Feed, Inputs, KernelVersion, Triage},
    footprint::Footprint,
};

use crate::{assert_printable, file_with};

static RECORDING: LazyLock<Footprint> = LazyLock::new(|| {
    let file = file_with(include_bytes!("../../tests/fixtures/format-1.obs"));
    Footprint::open(file.path()).unwrap()
});

static NO_FILES: std::collections::BTreeMap<
    observatory_core::model::RunId,
    observatory_core::model::Text,
> = std::collections::BTreeMap::new();

pub fn check(bytes: &[u8]) {
    let version: KernelVersion = "6.1.176".parse().unwrap();
    match Feed::read(file_with(bytes).path()) {
        Ok(feed) => {
            feed.broken.iter().for_each(|broken| assert_printable(broken));
            let (footprint, ids) = (&*RECORDING, &Default::default());
            let inputs = Inputs {
                footprint,
                version,
                feed: &feed,
                fixes: None,
                map: None,
                ids,
                files: &NO_FILES,
            };
            let triage = Triage::new(inputs).unwrap();
            assert_printable(&triage.document(true).text());
            assert_printable(&triage.openvex().unwrap().unwrap_or_default());
        }
        Err(error) => assert_printable(&error.to_string()),
    }
}
