//! What this process needs to know about itself in /proc.

use std::{
    fs,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    process,
};

/// Whether /proc belongs to our pid namespace. If not, `/proc/N` is not the task that we know as N.
pub fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&process::id().to_string()))
}

/// A path to the file behind a descriptor. It works for as long as the descriptor is open.
pub fn path_of(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}
