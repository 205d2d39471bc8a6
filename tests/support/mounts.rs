//! Mounts that only one test sees.

use std::{panic::resume_unwind, path::Path, thread};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};

/// Runs `test` on a thread that, with its children, has a tmpfs at `folder`.
pub fn with_tmpfs(folder: &Path, options: &str, test: impl FnOnce() + Send) {
    let in_private = || {
        const NONE: Option<&str> = None;
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some(options)).unwrap();
        test();
    };
    thread::scope(|scope| scope.spawn(in_private).join()).unwrap_or_else(|why| resume_unwind(why));
}
