//! An OSV file or zip is imported, and the catalog that results can be assessed and printed.

#![no_main]

use std::sync::LazyLock;

use observatory::catalog::{Assessment, Catalog, Day, osv, wording};
use observatory_fuzz::{assert_printable, file_with};

static BUILT_IN: LazyLock<Catalog> = LazyLock::new(|| Catalog::load(None).unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut catalog = BUILT_IN.clone();
    match osv::import(&mut catalog, &[file_with(bytes).path()]) {
        Ok(import) => import.warnings().for_each(|warning| assert_printable(warning)),
        Err(error) => assert_printable(&format!("{error:#}")),
    }
    for engine in &catalog.engines {
        let assessment = Assessment::new(engine, None, Day::today());
        assert_printable(&wording::text(&assessment, &catalog.edition));
    }
});
