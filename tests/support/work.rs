//! A subject that does as it is told, and a recording of it that a test leads step by step.

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
};

use libc::{SECCOMP_RET_ALLOW, SYS_ioctl};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{
    command::{Output, Scratch, subject, wait_until},
    raw,
};

/// Carries out each argument, such as `getppid 1000`. With none, it takes its orders from standard
/// input, and answers each with a line when it is done.
pub fn obey(orders: &[String]) {
    let mut last = 0;
    orders.iter().for_each(|order| carry_out(order, &mut last));
    if orders.is_empty() {
        for order in io::stdin().lines() {
            carry_out(&order.unwrap(), &mut last);
            println!("done");
        }
    }
}

/// No two items of a flood are alike: each takes the number after `last`.
fn carry_out(order: &str, last: &mut i64) {
    let (what, amount) = order.split_once(' ').unwrap();
    let amount: u64 = amount.parse().unwrap();
    let mut flood = |item: fn(i64)| {
        for _ in 0..amount {
            *last += 1;
            item(*last);
        }
    };
    match what {
        "getppid" => raw::getppid(amount),
        "busy" => keep_busy(amount),
        "long-filter" => flood(install_a_long_filter),
        "syscall" => drop(raw::call(amount.cast_signed(), &[])),
        "four-threads" => thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| raw::getppid(amount))));
        }),
        "refuse" => raw::confine(&[(amount.cast_signed(), raw::errno(libc::EPERM))]),
        "ioctls" => flood(|n| _ = raw::call(SYS_ioctl, &[-1, 0x1100_0000 + n])),
        "numbers" => flood(|n| _ = raw::call(10_000 + n, &[])),
        "renames" => flood(|n| raw::rename(format!("name-{n}").as_bytes())),
        "forks" => flood(|_| _ = raw::wait(raw::child(|| raw::getppid(1)))),
        "filters" => flood(|n| _ = raw::wait(raw::child(|| install_a_long_filter(n)))),
        _ => panic!("there is no order {order}"),
    }
}

/// Four processes, each with this many rounds of ten calls and one open.
fn keep_busy(rounds: u64) {
    let work = || {
        for _ in 0..rounds {
            raw::getppid(10);
            fs::File::open("/dev/null").unwrap();
        }
    };
    for child in [(); 4].map(|()| raw::child(work)) {
        assert_eq!(raw::wait(child), 0);
    }
}

pub fn install_a_long_filter(unique: i64) {
    let mut program = raw::filter(&[(10_000 + unique, SECCOMP_RET_ALLOW)]);
    program.resize(4000, *program.last().unwrap());
    raw::install(&program, 0);
}

/// `observatory record` of [`obey`], still running, in a process group of its own.
pub struct Recorder {
    child: Option<Child>,
    answers: BufReader<ChildStdout>,
    file: PathBuf,
    /// What [`Self::settle`] last called: an unused number, low enough to keep its name in a flood.
    marker: u32,
}

impl Recorder {
    pub fn start(scratch: &Scratch, file: &str) -> Self {
        Self::start_with(scratch, file, |command| command)
    }

    /// `adjust` may add flags and variables.
    pub fn start_with(
        scratch: &Scratch,
        file: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let mut command = scratch.command(&["record", "--surfaces=syscall", "-o", file]);
        adjust(&mut command).arg("--").args(subject("work", &[])).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut recorder =
            Self { child: Some(child), answers, file: scratch.path(file), marker: 576 };
        recorder.order("getppid 0");
        recorder
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.as_ref().unwrap().id().cast_signed())
    }

    /// Returns once the subject has carried the order out.
    #[track_caller]
    pub fn order(&mut self, order: &str) {
        // One write, so that the subject always makes one read.
        let line = format!("{order}\n");
        let _ = self.child.as_mut().unwrap().stdin.as_mut().unwrap().write_all(line.as_bytes());
        if self.answers.read_line(&mut String::new()).unwrap() == 0 {
            let output = self.child.take().unwrap().wait_with_output().unwrap();
            panic!("the subject did not answer `{order}`: {:?}", Output::from(output));
        }
    }

    /// Returns once all that the subject has done so far is in the file, which must be a plain one.
    pub fn settle(&mut self) {
        self.marker -= 1;
        let name = format!("\"syscall_{}\"", self.marker);
        self.order(&format!("syscall {}", self.marker));
        wait_until("a tick follows the marker", || {
            let text = fs::read_to_string(&self.file).unwrap_or_default();
            let after = text.rsplit_once(&name).map_or("", |(_, after)| after);
            after.contains("{\"tick\"") && after.ends_with('\n')
        });
    }

    /// Signals the recorder alone.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Stops the recorder, and returns once all of its threads stand still.
    pub fn stop(&self) {
        self.signal(Signal::SIGSTOP);
        let flags = Some(nix::sys::wait::WaitPidFlag::WUNTRACED);
        nix::sys::wait::waitpid(self.pid(), flags).unwrap();
    }

    /// Waits for the recorder to end by itself.
    pub fn wait(mut self) -> Output {
        let orders = self.child.as_mut().unwrap().stdin.take();
        let child = self.child.as_mut().unwrap();
        wait_until("the recorder ends", || child.try_wait().unwrap().is_some());
        drop(orders);
        self.finish()
    }

    /// Lets the subject end, and waits for the recorder.
    pub fn finish(mut self) -> Output {
        self.child.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Recorder {
    /// A failed test must not leave a stopped recorder behind.
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
