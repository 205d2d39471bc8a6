//! Programs for the tests of the screens to watch, or to run in place of the binary.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::Path,
    process::Command,
    thread,
    time::Duration,
};

use nix::unistd::{getpgrp, getppid};
use observatory::{
    footprint::Run,
    session::Options,
    target::{Target, Watch},
    text::Text,
    tui::{self, Feed},
};

use crate::support::{NOBODY, Subject};

pub const SUBJECTS: &[Subject] =
    &[("unruly", unruly), ("as-nobody", as_nobody), ("panicking-screen", panicking_screen)];

pub const OPENING_CALLS: u64 = 1234;

/// Takes a hostile name, writes wherever it can, and makes [`OPENING_CALLS`] calls of `getppid`. Once
/// the file `go` exists it keeps calling `getpgrp`. It ends when its folder is removed.
fn unruly(_: &[String]) {
    nix::sys::prctl::set_name(c"\x1b[2J\xff").unwrap();
    println!("\x1b[2Jscribble");
    eprintln!("\x1b[2Jscribble");
    let _ = fs::write("/dev/tty", "\x1b[2Jscribble");
    (0..OPENING_CALLS).for_each(|_| _ = getppid());
    while Path::new("pid").exists() {
        if Path::new("go").exists() {
            getpgrp();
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

/// The real screen on a real recording, with a fault behind the key `r`.
fn panicking_screen(_: &[String]) {
    struct Faulty(Watch);
    impl Feed for Faulty {
        fn poll(&mut self) -> anyhow::Result<Text> {
            Ok(Text::default())
        }

        fn read(&self, visit: &mut dyn FnMut(&Run)) {
            self.0.session().live().read(visit);
        }

        fn toggle_recording(&mut self) -> anyhow::Result<Text> {
            eprintln!("an earlier warning");
            panic!("a planted fault")
        }
    }
    let options = Options { output: Some("out.obs".into()), ..Options::default() };
    let watch = Watch::start(Target::Command(Command::new("/bin/true")), options).unwrap();
    crate::support::wait_until("a tick", || {
        watch.session().live().read(|run| run.rows().count() > 0)
    });
    tui::watch(&mut Faulty(watch)).unwrap();
}
