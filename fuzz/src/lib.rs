//! What each fuzz target checks of an input. README.md says how to run them.

pub mod baseline;
pub mod cves;
pub mod filter;
pub mod frames;
pub mod osv;
pub mod recording;
pub mod scenario;

use std::io::Write;

use tempfile::NamedTempFile;

/// For readers that take a path.
fn file_with(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// No input may get a character into our output that a terminal would act on.
#[track_caller]
fn assert_printable(text: &str) {
    assert!(!text.chars().any(|c| c.is_control() && c != '\n'), "{text:?}");
}

#[cfg(test)]
mod seeds {
    use std::{fs, path::Path};

    /// Checks each file of the folders, whole and cut short.
    fn replay(check: fn(&[u8]), folders: &[&str]) {
        for folder in folders {
            let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
            let paths = entries.map(|entry| entry.unwrap().path());
            let seeds = Vec::from_iter(paths.filter(|path| path.is_file()));
            assert!(!seeds.is_empty(), "{folder} holds no seed");
            for seed in seeds {
                println!("{}", seed.display());
                let bytes = fs::read(seed).unwrap();
                check(&bytes);
                check(&bytes[..bytes.len() / 2]);
            }
        }
    }

    macro_rules! seeds {
        ($($target:ident: $folders:expr,)*) => {$(
            #[test]
            fn $target() {
                replay(crate::$target::check, &$folders);
            }
        )*};
    }

    seeds! {
        baseline: ["seeds/baseline"],
        cves: ["seeds/cves"],
        filter: ["seeds/filter"],
        frames: ["seeds/frames"],
        osv: ["seeds/osv"],
        recording: ["../tests/fixtures", "../tests/fixtures/vms"],
        scenario: ["../scenarios"],
    }
}
