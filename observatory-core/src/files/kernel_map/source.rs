//! Finds files below a folder, and turns the paths of a build into those of the kernel's own tree.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use observatory_support::files::{FileError, input, printable};

use super::{
    CORE_FILES,
    error::{MapError, Result},
};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_LIST_BYTES: u64 = 64 << 20;
/// Assembly files and headers may be under another root than C files are.
const OTHER_LANDMARKS: [&str; 5] = [
    "arch/arm64/kernel/head.S",
    "arch/arm64/kernel/entry.S",
    "arch/x86/kernel/head_64.S",
    "arch/x86/entry/entry_64.S",
    "include/linux/sched.h",
];
/// These are built into programs of their own, which the debug package does not hold.
const BUILT_APART: [&str; 10] = [
    "arch/arm64/kernel/pi/",
    "arch/arm64/kernel/vdso",
    "arch/x86/boot/",
    "arch/x86/entry/vdso/",
    "arch/x86/purgatory/",
    "arch/x86/realmode/",
    "drivers/firmware/efi/libstub/",
    "lib/",
    "scripts/",
    "tools/",
];

/// Every file below a folder, in order. Links to folders are not followed.
pub(super) fn files_below(root: &Path) -> Result<Vec<PathBuf>> {
    let (mut files, mut folders, mut entries) = (Vec::new(), vec![root.to_owned()], 0);
    while let Some(folder) = folders.pop() {
        let cannot_read = |source| FileError::Read { file: printable(&folder), source };
        for entry in fs::read_dir(&folder).map_err(cannot_read)? {
            let entry = entry.map_err(cannot_read)?;
            entries += 1;
            if entries > MAX_ENTRIES {
                return Err(MapError::TooManyFiles { folder: printable(root), limit: MAX_ENTRIES });
            }
            if entry.file_type().map_err(cannot_read)?.is_dir() {
                folders.push(entry.path());
            } else if entry.path().is_file() {
                files.push(entry.path());
            }
        }
    }
    files.sort();
    Ok(files)
}

/// The folders that stand for the top of the kernel's tree, longest first.
pub(super) struct Roots<'a>(Vec<&'a str>);

impl<'a> Roots<'a> {
    pub(super) fn find(paths: impl Iterator<Item = &'a str> + Clone) -> Self {
        // The shortest, since `arch/um/kernel/exit.c` or `tools/include/…` can end the same way.
        let root_of = |landmark: &&str| {
            let roots = paths.clone().filter_map(|path| path.strip_suffix(landmark));
            let roots = Vec::from_iter(roots.filter(|root| root.is_empty() || root.ends_with('/')));
            let is_outermost = |root: &&str| {
                roots.iter().all(|other| {
                    other == root
                        || !root.starts_with(other)
                        || other.is_empty() && root.starts_with('/')
                })
            };
            Vec::from_iter(roots.iter().copied().filter(is_outermost))
        };
        let roots: BTreeSet<_> =
            CORE_FILES.iter().chain(&OTHER_LANDMARKS).flat_map(root_of).collect();
        let mut roots = Vec::from_iter(roots);
        roots.sort_by_key(|root| std::cmp::Reverse(root.len()));
        Self(roots)
    }

    /// `None` for a file outside the tree, such as one of the compiler's headers.
    pub(crate) fn within<'p>(&self, path: &'p str) -> Option<&'p str> {
        self.0.iter().find_map(|root| path.strip_prefix(root)).filter(|rest| !rest.starts_with('/'))
    }
}

/// The C files of a source tree, or of a list of its files, that debug information would show if built.
pub(super) fn c_files(source: &Path) -> Result<BTreeSet<String>> {
    let paths: Vec<String> = match source.is_dir() {
        true => {
            files_below(source)?.iter().map(|path| path.to_string_lossy().into_owned()).collect()
        }
        false => input::read_text(source, MAX_LIST_BYTES)?
            .lines()
            .map(|it| it.trim().to_owned())
            .collect(),
    };
    let roots = Roots::find(paths.iter().map(String::as_str));
    let files = paths.iter().filter_map(|path| roots.within(path));
    let files = files
        .filter(|it| it.ends_with(".c") && !BUILT_APART.iter().any(|apart| it.starts_with(apart)));
    let files: BTreeSet<String> = files.map(str::to_owned).collect();
    if files.is_empty() { Err(MapError::NotASource(printable(source))) } else { Ok(files) }
}
