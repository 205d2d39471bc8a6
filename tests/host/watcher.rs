//! A running `observatory watch`, and what it has said.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use crate::support::{Scratch, subject, wait_until};

pub const IO_URING_SETUP: &str = "syscall 425";

pub struct Watcher<'a> {
    scratch: &'a Scratch,
    child: Child,
    commands: usize,
}

/// A shell's words that run a subject under bubblewrap.
pub fn in_bwrap(name: &str, args: &[&str]) -> String {
    let quoted = subject(name, args).into_iter().map(|word| format!(" '{word}'"));
    format!("bwrap --unshare-all --dev-bind / /{}", String::from_iter(quoted))
}

/// A shell's words that run a command so often, with `$i` counting from 1.
pub fn times(count: usize, command: &str) -> String {
    format!("for i in $(seq {count}); do {command}; done")
}

pub fn work(orders: &[&str]) -> String {
    in_bwrap("work", &[&["getppid 1"], orders].concat())
}

pub fn files_in(scratch: &Scratch, folder: &str, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(scratch.path(folder)).unwrap().map(Result::unwrap);
    let wanted = entries.filter(|entry| entry.file_name().to_str().unwrap().starts_with(start));
    let mut paths = Vec::from_iter(wanted.map(|entry| entry.path()));
    paths.sort();
    paths
}

/// Has `watch` learn what [`work`] does with no orders, and returns the baseline that it wrote.
pub fn learn(scratch: &Scratch) -> PathBuf {
    let mut watcher = Watcher::of_shell(scratch, "-o state --learn 1h");
    watcher.run(&work(&[]));
    assert_eq!(watcher.finish(), Some(0));
    assert_eq!(watcher.events("started")[0]["learning"], true);
    assert_eq!(watcher.new_names(), [""; 0]);
    let path = scratch
        .path("state/baselines")
        .join(watcher.events("started")[0]["baseline"].as_str().unwrap());
    // As if the hour were over.
    let text = fs::read_to_string(&path).unwrap();
    fs::write(&path, text.replace("# learning until 2", "# learning until 1")).unwrap();
    path
}

pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub fn mount(scratch: &Scratch, name: &str) -> Self {
        let path = scratch.path(name);
        fs::create_dir(&path).unwrap();
        mount(Some("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), Some("size=1m")).unwrap();
        Self(path)
    }

    pub fn fill(&self) {
        fs::write(self.0.join("filler"), vec![0; 2 << 20]).unwrap_err();
    }

    pub fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}

impl<'a> Watcher<'a> {
    /// Watches a shell of its own, which is in no baseline's way.
    pub fn of_shell(scratch: &'a Scratch, flags: &str) -> Self {
        Self::start(scratch, &format!("{flags} -- sh"))
    }

    pub fn start(scratch: &'a Scratch, flags: &str) -> Self {
        Self::start_with(scratch, flags, |command| command)
    }

    /// `adjust` may give it variables, or another standard output.
    pub fn start_with(
        scratch: &'a Scratch,
        flags: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let mut command = scratch.command(&["watch", "--surfaces=syscall"]);
        let file = |name| File::create(scratch.path(name)).unwrap();
        command.args(flags.split_whitespace()).stdout(file("events")).stderr(file("messages"));
        let child = adjust(&mut command).stdin(Stdio::piped()).spawn().unwrap();
        let mut watcher = Self { scratch, child, commands: 0 };
        wait_until("it watches", || {
            watcher.assert_running();
            watcher.messages().contains("Ctrl-C stops")
        });
        watcher
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert!(self.child.try_wait().unwrap().is_none(), "{}", self.messages());
    }

    pub fn messages(&self) -> String {
        fs::read_to_string(self.scratch.path("messages")).unwrap()
    }

    /// Has the shell run a command, and waits for its end.
    pub fn run(&mut self, command: &str) {
        self.commands += 1;
        let done = format!("done with {}.", self.commands);
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}; echo {done}").unwrap();
        wait_until("the command has ended", || self.messages().contains(&done));
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub fn reload(&self) {
        let reloads = || self.messages().matches("read the baselines again").count();
        let before = reloads();
        self.signal(Signal::SIGHUP);
        wait_until("it has reloaded", || reloads() > before);
    }

    /// The events of this kind so far, but for those of the shell.
    pub fn events(&self, event: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.scratch.path("events")).unwrap();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let all = whole.map(|line| serde_json::from_str::<Value>(line).unwrap());
        all.filter(|it| it["event"] == event && it["sandbox"]["id"] != 0).collect()
    }

    pub fn gaps(&self, kind: &str) -> Vec<Value> {
        self.events("gap").into_iter().filter(|gap| gap["kind"] == kind).collect()
    }

    pub fn wait_for(&self, event: &str, count: usize) -> Vec<Value> {
        wait_until(&format!("{count} of `{event}`"), || self.events(event).len() >= count);
        self.events(event)
    }

    /// The `name` of each `new` event.
    pub fn new_names(&self) -> Vec<String> {
        self.events("new").iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn connect(&self) -> TcpStream {
        let messages = self.messages();
        let address = messages.split_once("http://").unwrap().1.split('/').next().unwrap();
        TcpStream::connect(address).unwrap()
    }

    pub fn request(&self, request: &str) -> String {
        let (mut stream, mut answer) = (self.connect(), Vec::new());
        // The server may hang up on a request that it will not read to its end.
        let _ = stream.write_all(request.as_bytes());
        let _ = stream.read_to_end(&mut answer);
        String::from_utf8(answer).unwrap()
    }

    /// The sum of the series that start with `start`, and hold `label`.
    pub fn metric(&self, start: &str, label: &str) -> f64 {
        let text = self.request("GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n");
        let lines = text.lines().filter(|line| line.starts_with(start) && line.contains(label));
        let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {start} in {text}"))
    }

    /// Ends the shell, if there is one, and returns the exit status.
    pub fn finish(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
