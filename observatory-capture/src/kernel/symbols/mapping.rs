//! The files that are mapped into a process, and how to open one from outside its sandbox.

use std::{
    fs::File,
    io::Read,
    ops::Range,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
};

use observatory_core::model::text::Text;

use crate::procfs;

/// A process can make its list of mappings as long as it likes.
const MAX_LIST_BYTES: u64 = 16 << 20;

/// Device, inode and the time of the last change.
pub type FileId = (u64, u64, i64, i64);

#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<u64>,
    /// Where in the file it starts.
    pub offset: u64,
    pub inode: u64,
    /// In the process's mount namespace.
    pub path: Text,
}

/// Its executable mappings of files. There are none if it has gone.
pub fn of_process(pid: u32) -> Vec<Mapping> {
    let mut list = Vec::new();
    let _ = File::open(format!("/proc/{pid}/maps"))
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

    /// The first way works even for a deleted file, but only for root. The last is for a process that
    /// has gone, and was not in a mount namespace of its own.
    pub(super) fn open(&self, pid: u32) -> Option<(FileId, File)> {
        let Range { start, end } = self.addresses;
        let by_mapping = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
        let by_path = [format!("/proc/{pid}/root{}", self.path), self.path.to_string()];
        open_regular(&by_mapping, None)
            .or_else(|| by_path.iter().find_map(|path| open_regular(path, Some(self.inode))))
    }
}

/// A sandbox chooses the path, and merely opening a device or a pipe can have an effect. So the file
/// is looked at first, through a descriptor that gives no access.
fn open_regular(path: &str, inode: Option<u64>) -> Option<(FileId, File)> {
    let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
    let found = handle
        .metadata()
        .ok()
        .filter(|it| it.is_file() && inode.is_none_or(|inode| inode == it.ino()))?;
    let file = File::open(procfs::path_of(&handle)).ok()?;
    Some(((found.dev(), found.ino(), found.ctime(), found.ctime_nsec()), file))
}
