//! A CVE record or an archive of them is read, and what results can be judged and printed.

use observatory_core::analysis::cves::{Feed, KernelVersion};

use crate::{assert_printable, file_with};

pub fn check(bytes: &[u8]) {
    let version: KernelVersion = "6.1.176".parse().unwrap();
    match Feed::read(file_with(bytes).path()) {
        Ok(feed) => {
            feed.broken.iter().for_each(|broken| assert_printable(broken));
            for cve in feed.open_in(version) {
                assert_printable(&cve.title);
                assert!(cve.fix_for(version).is_none_or(|fix| fix > version));
            }
        }
        Err(error) => assert_printable(&error.to_string()),
    }
}
