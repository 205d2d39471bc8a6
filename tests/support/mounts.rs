//! Mounts that only one test sees.

use std::{fs, panic::resume_unwind, path::Path, thread};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};

const NONE: Option<&str> = None;

/// Runs `test` on a thread that, with its children, has a tmpfs at `folder`.
pub fn with_tmpfs(folder: &Path, options: &str, test: impl FnOnce() + Send) {
    in_private(|| {
        mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some(options)).unwrap();
        test();
    });
}

/// Runs `test` on a thread to which the kernel's BTF seems to have two names exchanged. The second need
/// not exist, but both must have one length.
pub fn with_names_swapped_in_btf([one, other]: [&str; 2], test: impl FnOnce() + Send) {
    const BTF: &str = "/sys/kernel/btf/vmlinux";
    let (mut btf, copy) = (fs::read(BTF).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let find = |name| memchr::memmem::find(&btf, format!("\0{name}\0").as_bytes()).map(|at| at + 1);
    for (place, name) in [(Some(find(one).expect(one)), other), (find(other), one)] {
        if let Some(place) = place {
            btf[place..][..one.len()].copy_from_slice(name.as_bytes());
        }
    }
    fs::write(&copy, btf).unwrap();
    in_private(|| {
        mount(Some(copy.path()), BTF, NONE, MsFlags::MS_BIND, NONE).unwrap();
        test();
    });
}

fn in_private(test: impl FnOnce() + Send) {
    let unshared = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
        test();
    };
    thread::scope(|scope| scope.spawn(unshared).join()).unwrap_or_else(|why| resume_unwind(why));
}
