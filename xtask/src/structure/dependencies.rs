//! Core must build anywhere, with no LLVM, and cost little to those who only read recordings.

use std::collections::BTreeSet;

use crate::{
    process::Run,
    workspace::{self, cargo},
};

/// They talk to the kernel, need LLVM, or belong to a view.
const NEVER: [&str; 7] =
    ["anyhow", "aya", "clap", "nix", "observatory-build", "observatory-capture", "ratatui"];
/// Only CVEs, the catalog and HTML need these.
const OPTIONAL: [&str; 7] = ["flate2", "gimli", "liblzma", "maud", "object", "tar", "zip"];

/// Those of `names` that cargo compiles for core, directly or not.
fn compiled<const N: usize>(features: &[&str], names: [&'static str; N]) -> Vec<&'static str> {
    let mut tree = cargo();
    tree.args([
        "tree",
        "--locked",
        "--package=observatory-core",
        "--edges=no-dev",
        "--prefix=none",
    ]);
    let tree = tree.args(features).text().unwrap();
    let all = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
    names.into_iter().filter(|name| all.contains(name)).collect()
}

#[test]
fn core_needs_nothing_that_belongs_to_the_recorder_or_a_view() {
    assert_eq!(compiled(&["--all-features"], NEVER), [""; 0]);
    assert!(!workspace::root().join("observatory-core/build.rs").exists());
}

#[test]
fn a_reader_of_recordings_compiles_no_archive_or_debug_information() {
    assert_eq!(compiled(&[], OPTIONAL), [""; 0]);
    assert_eq!(compiled(&["--all-features"], OPTIONAL), OPTIONAL);
}

/// Cargo packages only what lies in a crate's own folder.
#[test]
fn core_and_its_own_dependencies_embed_no_file_from_outside_their_folders() {
    for name in ["observatory-common", "observatory-core", "observatory-support"] {
        let mut list = cargo();
        list.args(["package", "--quiet", "--locked", "--list", "--allow-dirty", "--package", name]);
        let folder = workspace::root().join(name).canonicalize().unwrap();
        for file in list.text().unwrap().lines().filter(|file| file.ends_with(".rs")) {
            let file = folder.join(file);
            let code = std::fs::read_to_string(&file).unwrap();
            for embedded in
                code.split("include_str!(\"").skip(1).filter_map(|it| it.split('"').next())
            {
                let embedded = file.with_file_name(embedded).canonicalize().unwrap();
                assert!(embedded.starts_with(&folder), "{file:?} embeds {embedded:?}");
            }
        }
    }
}
