//! An OSV file or zip is imported, and the catalog that results can be assessed and printed.

use std::sync::LazyLock;

use observatory_catalog::{Assessment, Catalog, Day, osv, wording as advisories};

use crate::{assert_printable, file_with};

static BUILT_IN: LazyLock<Catalog> = LazyLock::new(|| Catalog::load(None).unwrap());

pub fn check(bytes: &[u8]) {
    let mut catalog = BUILT_IN.clone();
    match osv::import(&mut catalog, &[file_with(bytes).path()]) {
        Ok(import) => import.warnings().for_each(|warning| assert_printable(warning)),
        Err(error) => assert_printable(&format!("{error:#}")),
    }
    for engine in &catalog.engines {
        let assessment = Assessment::new(engine, None, Day::today());
        assert_printable(&advisories::document(&assessment, None, &catalog.edition).text());
    }
}
