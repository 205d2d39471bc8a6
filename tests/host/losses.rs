//! Whatever `watch` cannot write, it counts, and its exit status says so.

use std::{
    fs::{self, File},
    io::{self, PipeReader, PipeWriter},
    os::unix::process::CommandExt,
    process::Command,
    thread,
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::{
        resource::{Resource, setrlimit},
        signal::Signal,
    },
};
use serde_json::Value;

use super::watcher::{SmallDisk, Watcher, times, work};
use crate::support::{Scratch, wait_until};

const SANDBOXES: usize = 30;
/// While a kind is learnt, each sandbox has only `started` and `ended`.
const LINES: usize = 2 * SANDBOXES;

fn run_sandboxes<'a>(
    scratch: &'a Scratch,
    flags: &str,
    adjust: impl FnOnce(&mut Command) -> &mut Command,
) -> Watcher<'a> {
    let mut watcher =
        Watcher::start_with(scratch, &format!("--listen 127.0.0.1:0 {flags} -- sh"), adjust);
    watcher.run(&times(SANDBOXES, "bwrap --dev-bind / / true"));
    watcher
}

fn small_pipe() -> (PipeReader, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    fcntl(&writer, FcntlArg::F_SETPIPE_SZ(4096)).unwrap();
    (reader, writer)
}

#[track_caller]
fn whole_lines(text: &str) -> usize {
    assert!(text.is_empty() || text.ends_with('\n'), "the last line is torn: {text}");
    text.lines().inspect(|line| drop(serde_json::from_str::<Value>(line).unwrap())).count()
}

/// Ends `watch`. `arrived` gives what its reader got.
#[track_caller]
fn assert_counted(mut watcher: Watcher, cause: &str, arrived: impl FnOnce() -> String) {
    let (status, messages) = (watcher.finish(), watcher.messages());
    let lost = LINES - whole_lines(&arrived());
    let is_said = messages.contains(&format!("lost {lost} of the events"));
    assert!(is_said && messages.contains(cause) && status == Some(3), "{lost}: {messages}");
}

pub fn a_reader_that_pauses_at_the_end_gets_every_line() {
    let (scratch, (reader, writer)) = (Scratch::new(), small_pipe());
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let mut watcher = run_sandboxes(&scratch, "", |command| command.stdout(writer));
    let late = thread::spawn(|| {
        thread::sleep(Duration::from_millis(2500));
        io::read_to_string(reader).unwrap()
    });
    assert_eq!(watcher.finish(), Some(0), "{}", watcher.messages());
    assert_eq!(whole_lines(&late.join().unwrap()), LINES);
}

pub fn the_lines_that_a_stalled_reader_leaves_are_counted() {
    let (scratch, (reader, writer)) = (Scratch::new(), small_pipe());
    let watcher = run_sandboxes(&scratch, "", |command| command.stdout(writer));
    watcher.signal(Signal::SIGTERM);
    assert_counted(watcher, "stalled", || io::read_to_string(reader).unwrap());
}

pub fn the_lines_after_a_reader_has_gone_are_counted() {
    let (scratch, (_, writer)) = (Scratch::new(), small_pipe());
    let watcher = run_sandboxes(&scratch, "", |command| command.stdout(writer));
    assert_counted(watcher, "Broken pipe", String::new);
}

pub fn a_limit_on_file_size_tears_no_line_and_kills_nothing() {
    let scratch = Scratch::new();
    let limit = || Ok(setrlimit(Resource::RLIMIT_FSIZE, 2000, 2000)?);
    // SAFETY: `setrlimit` is one syscall, which is safe between fork and exec.
    let mut watcher =
        run_sandboxes(&scratch, "-o state", |command| unsafe { command.pre_exec(limit) });
    assert_eq!(watcher.finish(), Some(3));
    let (arrived, messages) = (fs::read_to_string(scratch.path("events")), watcher.messages());
    assert!(whole_lines(&arrived.unwrap()) > 0);
    for output in ["of the events", "of the recordings"] {
        let says = |line: &str| line.contains(output) && line.contains("File too large");
        assert!(messages.lines().any(says), "{messages}");
    }
}

pub fn lines_wait_for_a_full_disk_or_are_counted() {
    for is_freed in [true, false] {
        let scratch = Scratch::new();
        let disk = SmallDisk::mount(&scratch, "disk");
        // Its page has room for some lines, and for a piece of the next.
        let path = scratch.write("disk/events", "{}\n");
        disk.fill();
        let file = File::options().append(true).open(&path).unwrap();
        let mut watcher = run_sandboxes(&scratch, "", |command| command.stdout(file));
        let arrived = || fs::read_to_string(&path).unwrap().split_off(3);
        wait_until("lines wait", || watcher.metric("observatory_waiting_lines", "") > 20.0);
        if is_freed {
            disk.free();
            assert_eq!((watcher.finish(), whole_lines(&arrived())), (Some(0), LINES));
        } else {
            assert_counted(watcher, "No space", arrived);
        }
    }
}

pub fn baselines_wait_for_a_full_disk_or_are_counted() {
    for is_freed in [true, false] {
        let scratch = Scratch::new();
        let disk = SmallDisk::mount(&scratch, "disk");
        disk.fill();
        let mut watcher = run_sandboxes(&scratch, "-o disk", |command| command);
        let gaps = |watcher: &Watcher| watcher.gaps("not_saved");
        wait_until("it says that it cannot save", || !gaps(&watcher).is_empty());
        if is_freed {
            disk.free();
        }
        assert_eq!(watcher.finish(), Some(3));
        let saved = fs::read_to_string(scratch.path("disk/baselines/bubblewrap-true.baseline"));
        assert_eq!(saved.is_ok_and(|text| text.contains("use guest")), is_freed);
        // The shell is a kind too.
        assert_eq!(watcher.messages().contains("in 2 of the baselines: "), !is_freed);
        assert_eq!(gaps(&watcher).last().unwrap()["count"] == 2, !is_freed);
        assert!(watcher.gaps("not_recorded").last().unwrap()["to"].is_string());
    }
}

pub fn an_edit_of_a_baseline_survives_further_learning() {
    let scratch = Scratch::new();
    let mut watcher = Watcher::of_shell(&scratch, "-o state");
    watcher.run(&work(&[]));
    let started = watcher.wait_for("started", 1);
    let path = scratch.path("state/baselines").join(started[0]["baseline"].as_str().unwrap());
    let read = || fs::read_to_string(&path).unwrap_or_default();
    wait_until("it is saved", || read().contains("getppid"));
    fs::write(&path, read() + "use guest workload syscall mount\n").unwrap();
    watcher.run(&work(&["syscall 901"]));
    wait_until("it is saved again", || read().contains("syscall_901"));
    watcher.run(&work(&["syscall 902"]));
    watcher.wait_for("ended", 3);
    watcher.reload();
    assert_eq!(watcher.finish(), Some(0));
    let counts =
        ["syscall mount", "syscall_901", "syscall_902"].map(|it| read().matches(it).count());
    assert_eq!(counts, [1; 3], "{}", read());
}
