//! Programs for the tests of the screens to watch, or to start the binary with.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use nix::unistd::{getppid, getsid};

use crate::support::{NOBODY, Subject};

pub const SUBJECTS: &[Subject] = &[("unruly", unruly), ("as-nobody", as_nobody)];

pub const OPENING_CALLS: u64 = 1234;

/// Takes a hostile name, writes wherever it can, and makes [`OPENING_CALLS`] calls of `getppid`. Once
/// the file `go` exists it keeps calling `getsid`. It ends when its folder is removed.
fn unruly(_: &[String]) {
    nix::sys::prctl::set_name(c"\x1b[2J\xff").unwrap();
    println!("\x1b[2Jscribble");
    eprintln!("\x1b[2Jscribble");
    let _ = fs::write("/dev/tty", "\x1b[2Jscribble");
    (0..OPENING_CALLS).for_each(|_| _ = getppid());
    while Path::new("pid").exists() {
        if Path::new("go").exists() {
            getsid(None).unwrap();
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Runs a program through a descriptor, since the folders above it may be closed to other users.
fn as_nobody(args: &[String]) {
    let program = File::open(&args[0]).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    panic!("{}", command.args(&args[1..]).uid(NOBODY).gid(NOBODY).exec());
}
