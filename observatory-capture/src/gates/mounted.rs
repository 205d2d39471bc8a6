//! Finds where a sandbox has one of the host's files, whatever it is called there.
//!
//! A mount says which file or folder it comes from, but only as a path within its own file system. So
//! a file is looked for below every mount, by each ending of its usual path.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use observatory_core::analysis::exposure::Interface;

use super::root;
use crate::host::{mounts::Mount, process};

/// The most folders that a `*` stands for.
const MAX_USERS: usize = 256;
/// In a larger folder, it is quicker to try each ending than to list the folder.
const MAX_LISTED: usize = 256;

/// The paths in the sandbox's view at which one of the interface's files may be. `more` are further
/// paths that it has on this host.
pub(crate) fn places(
    interface: &Interface,
    more: &[PathBuf],
    root: &File,
    mounts: &[Mount],
) -> BTreeSet<PathBuf> {
    let usual = || interface.files.iter().map(Path::new).chain(more.iter().map(PathBuf::as_path));
    let endings = usual().flat_map(|file| {
        (1..file.iter().count()).map(|start| PathBuf::from_iter(file.iter().skip(start)))
    });
    let endings = BTreeSet::from_iter(endings);
    let may_hold = |mount: &&Mount| {
        if interface.is_in_proc() { mount.kind == "proc" } else { mount.is_plain() }
    };
    let mut places = BTreeSet::new();
    for Mount { root: source, point, .. } in mounts.iter().filter(may_hold) {
        if usual().any(|file| file.file_name() == source.file_name()) {
            places.insert(point.clone());
        }
        let names = names_in(root, point);
        let fits = |ending: &&PathBuf| match ending.iter().next() {
            // Only /run/user holds a folder for each user, and any other could be large.
            Some(first) if first == "*" => source.ends_with("user"),
            first => first.zip(names.as_ref()).is_none_or(|(first, names)| names.contains(first)),
        };
        places.extend(endings.iter().filter(fits).flat_map(|it| expand(root, point, it)));
    }
    places
}

/// The names at the top of a mount, which rule most endings out. `None` if they are not all known.
fn names_in(root: &File, point: &Path) -> Option<BTreeSet<OsString>> {
    let entries = match fs::read_dir(process::path_of(&root::find(root, point).ok()?)) {
        Err(error) if error.kind() == ErrorKind::NotADirectory => return Some(BTreeSet::new()),
        entries => entries.ok()?,
    };
    let names = entries.take(MAX_LISTED).map(|entry| Some(entry.ok()?.file_name()));
    names.collect::<Option<BTreeSet<_>>>().filter(|names| names.len() < MAX_LISTED)
}

fn expand(root: &File, point: &Path, ending: &Path) -> Vec<PathBuf> {
    let Some(star) = ending.iter().position(|name| name == "*") else {
        return vec![point.join(ending)];
    };
    let before = point.join(PathBuf::from_iter(ending.iter().take(star)));
    let after = PathBuf::from_iter(ending.iter().skip(star + 1));
    let entries =
        root::find(root, &before).ok().and_then(|it| fs::read_dir(process::path_of(&it)).ok());
    let entries = entries.into_iter().flatten().flatten().take(MAX_USERS);
    entries.map(|entry| before.join(entry.file_name()).join(&after)).collect()
}
