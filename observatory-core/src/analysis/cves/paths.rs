//! The gate of each source file, from observatory-core/data/source-paths.toml, which explains the keys.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::{
    analysis::exposure::KvmFeature,
    model::{Arch, Text},
};

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../data/source-paths.toml")).expect("a test parses it")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    rule: Vec<PathRule>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PathRule {
    pub paths: Vec<String>,
    pub interfaces: Vec<String>,
    pub kvm_feature: Option<KvmFeature>,
    pub file_systems: Vec<String>,
    pub in_userns: bool,
    pub hardware: bool,
    pub whole: bool,
}

pub(super) fn rules() -> &'static [PathRule] {
    &TABLE.rule
}

/// The place in [`rules`] of the one that decides for this file.
pub(super) fn rule_of(file: &str) -> Option<usize> {
    let paths =
        rules().iter().enumerate().flat_map(|(at, rule)| rule.paths.iter().map(move |it| (it, at)));
    let matching = paths.filter(|(path, _)| file.starts_with(*path) && !file.contains(".."));
    matching.max_by_key(|(path, _)| path.len()).map(|(_, at)| at)
}

pub(super) fn is_code(file: &str) -> bool {
    [".c", ".S", ".rs"].iter().any(|ending| file.ends_with(ending))
}

/// A fix often touches a header that half the kernel includes, so headers count only on their own.
pub(super) fn deciding_files(files: &[Text]) -> Vec<&Text> {
    let is_in_kernel = |file: &&Text| !is_outside_the_kernel(file);
    let code = Vec::from_iter(files.iter().filter(|file| is_code(file)).filter(is_in_kernel));
    if code.is_empty() { files.iter().collect() } else { code }
}

pub(super) fn is_outside_the_kernel(file: &str) -> bool {
    ["Documentation/", "samples/", "tools/testing/"].iter().any(|folder| file.starts_with(folder))
}

/// The architecture that the file belongs to, if that is not the host's.
pub(super) fn other_architecture(file: &str, host: Arch) -> Option<&str> {
    let path = file.strip_prefix("arch/")?;
    let is_own = host.facts().kernel_folders.iter().any(|start| path.starts_with(start));
    (!is_own && !file.contains("..")).then_some(path.split_once('/')?.0)
}
