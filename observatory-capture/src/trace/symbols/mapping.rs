//! The files that are mapped into a process, and how to open one from outside its sandbox.

use std::{
    fs::File,
    io::Read,
    ops::Range,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use observatory_core::model::Text;

use crate::host::process;

/// A process can make its list of mappings as long as it likes.
const MAX_LIST_BYTES: u64 = 16 << 20;

/// Device, inode and the time of the last change.
pub(crate) type FileId = (u64, u64, i64, i64);

#[derive(Clone)]
pub(crate) struct Mapping {
    pub addresses: Range<u64>,
    /// Where in the file it starts.
    pub offset: u64,
    pub inode: u64,
    /// In the process's mount namespace.
    pub path: Text,
}

/// Its executable mappings of files. There are none if it has gone.
pub(crate) fn of_process(pid: u32) -> Vec<Mapping> {
    let mut list = Vec::new();
    let _ = File::open(process::path(pid, "maps"))
        .and_then(|it| it.take(MAX_LIST_BYTES).read_to_end(&mut list));
    String::from_utf8_lossy(&list).lines().filter_map(parse).collect()
}

/// A line such as `7f12-7f34 r-xp 00026000 fe:00 1234   /usr/lib/libc.so.6`.
fn parse(line: &str) -> Option<Mapping> {
    let [addresses, access, offset, _, inode, path] = Vec::from_iter(line.splitn(6, ' '))[..]
    else {
        return None;
    };
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = addresses.split_once('-').filter(|_| access.contains('x'))?;
    Some(Mapping {
        addresses: hex(start)?..hex(end)?,
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        path: Some(path.trim_start()).filter(|path| !path.is_empty())?.into(),
    })
}

impl Mapping {
    pub(super) fn is_same(&self, other: &Self) -> bool {
        (self.addresses.start, self.offset, self.file_name())
            == (other.addresses.start, other.offset, other.file_name())
    }

    pub(super) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default().trim_end_matches(" (deleted)")
    }

    /// Tries map_files (needs root, works for deleted files), then the process's root. Last it tries
    /// our own root, for a process that has gone and had no mount namespace of its own.
    pub(super) fn open(&self, pid: u32) -> Option<(FileId, File)> {
        let Range { start, end } = self.addresses;
        let by_mapping = process::path(pid, format_args!("map_files/{start:x}-{end:x}"));
        let by_path = [
            process::path(pid, format_args!("root{}", self.path.as_str())),
            self.path.as_str().into(),
        ];
        open_regular(&by_mapping, None)
            .or_else(|| by_path.iter().find_map(|path| open_regular(path, Some(self.inode))))
    }
}

/// A sandbox chooses the path, and merely opening a device or a pipe can have an effect. So the file
/// is looked at first, through a descriptor that gives no access.
fn open_regular(path: &Path, inode: Option<u64>) -> Option<(FileId, File)> {
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let found = handle
        .metadata()
        .ok()
        .filter(|it| it.is_file() && inode.is_none_or(|inode| inode == it.ino()))?;
    let file = File::open(process::path_of(&handle)).ok()?;
    Some(((found.dev(), found.ino(), found.ctime(), found.ctime_nsec()), file))
}
