//! A random tree of forks, execs, threads, signals and filters. The seed decides all that the tree
//! does, so the test can add up the right counts without running it.

use std::{
    env,
    io::Read,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use fastrand::Rng;
use libc::*;
use observatory_core::{
    footprint::Run,
    model::{GapKind, Mode},
};

use crate::support::{
    Scratch, Trial,
    attached::Attached,
    expect::{assert_gaps, ending, flags, syscalls, total},
    in_lab, raw,
    raw::{address, call},
    subject, subject_command,
};

/// Set this to a number to try that many seeds.
const SEEDS: &str = "OBSERVATORY_STRESS_SEEDS";
/// How many children the first process has, and how many generations may follow each.
const BRANCHES: usize = 4;
const DEPTH: u8 = 3;

pub fn tests() -> Vec<Trial> {
    trials![
        #[always(Newest)]
        #[full(NoBpfLsm)]
        a_random_tree_is_counted_exactly,
        a_random_tree_is_followed_whole_from_any_moment,
    ]
}

fn seeds() -> impl Iterator<Item = u64> {
    let usual = if in_lab() { 1 } else { 2 };
    1..=env::var(SEEDS).map_or(usual, |count| count.parse().expect(SEEDS))
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    getppid: u64,
    allowed_getpriority: u64,
    refused_getpriority: u64,
    signals: u64,
}

impl Counts {
    fn recorded(run: &Run) -> Self {
        let getpriority = |wanted: &str| {
            let rows = syscalls(run).filter(|(row, _)| row.name == "getpriority");
            rows.filter(|(row, _)| ending(row) == wanted).map(|(_, count)| count).sum()
        };
        Self {
            getppid: total(run, "getppid"),
            allowed_getpriority: getpriority("ok"),
            refused_getpriority: getpriority("refused errno EPERM"),
            signals: total(run, "rt_sigreturn"),
        }
    }

    fn expected(seed: u64) -> Self {
        let mut counts = Self::default();
        for Branch { seed, filtered } in branches(seed) {
            Process::new(seed, DEPTH).add_to(&mut counts, filtered);
        }
        counts
    }
}

fn refuse_getpriority() {
    raw::confine(&[(SYS_getpriority, raw::errno(EPERM))]);
}

/// What one thread does.
struct Work {
    adds_filter: bool,
    calls: u64,
    signals: u64,
}

impl Work {
    fn new(random: &mut Rng) -> Self {
        Self {
            adds_filter: random.u8(..5) == 0,
            calls: random.u64(..200),
            signals: random.u64(..8),
        }
    }

    fn run(&self) {
        if self.adds_filter {
            refuse_getpriority();
        }
        for _ in 0..self.calls {
            raw::getppid(1);
            call(SYS_getpriority, &[]);
        }
        let (pid, tid) = (call(SYS_getpid, &[]), call(SYS_gettid, &[]));
        (0..self.signals)
            .for_each(|_| assert_eq!(call(SYS_tgkill, &[pid, tid, SIGUSR1.into()]), 0));
    }

    /// Returns whether the thread has a filter afterwards.
    fn add_to(&self, counts: &mut Counts, filtered: bool) -> bool {
        let filtered = filtered || self.adds_filter;
        counts.getppid += self.calls;
        counts.signals += self.signals;
        *if filtered {
            &mut counts.refused_getpriority
        } else {
            &mut counts.allowed_getpriority
        } += self.calls;
        filtered
    }
}

/// What one program does, in this order. It leaves its children as orphans.
struct Process {
    depth: u8,
    own: Work,
    /// The seed of each.
    children: Vec<u64>,
    threads: Vec<Work>,
    /// The seed of the program that it executes last.
    successor: Option<u64>,
    execs_from_a_thread: bool,
}

impl Process {
    fn new(seed: u64, depth: u8) -> Self {
        let random = &mut Rng::with_seed(seed);
        let children = if depth == 0 { 0 } else { random.u8(..3) };
        Self {
            depth,
            own: Work::new(random),
            children: (0..children).map(|_| random.u64(..)).collect(),
            threads: (0..random.u8(..4)).map(|_| Work::new(random)).collect(),
            successor: (depth > 0 && random.bool()).then(|| random.u64(..)),
            execs_from_a_thread: random.bool(),
        }
    }

    fn run(&self) {
        raw::handle(SIGUSR1);
        self.own.run();
        for &seed in &self.children {
            raw::child(|| Self::new(seed, self.depth - 1).run());
        }
        thread::scope(|scope| {
            self.threads.iter().for_each(|work| drop(scope.spawn(|| work.run())))
        });
        if let Some(seed) = self.successor {
            exec("stress-process", seed, self.depth - 1, self.execs_from_a_thread);
        }
    }

    fn add_to(&self, counts: &mut Counts, filtered: bool) {
        let filtered = self.own.add_to(counts, filtered);
        self.threads.iter().for_each(|work| _ = work.add_to(counts, filtered));
        for &seed in self.children.iter().chain(&self.successor) {
            Self::new(seed, self.depth - 1).add_to(counts, filtered);
        }
    }
}

/// A child of the first process.
struct Branch {
    seed: u64,
    filtered: bool,
}

fn branches(seed: u64) -> [Branch; BRANCHES] {
    let mut random = Rng::with_seed(seed);
    std::array::from_fn(|_| Branch { seed: random.u64(..), filtered: random.u8(..3) == 0 })
}

fn command(name: &str, seed: u64, depth: u8) -> Command {
    subject_command(name, &[&seed.to_string(), &depth.to_string()])
}

fn exec(name: &str, seed: u64, depth: u8, from_a_thread: bool) {
    let mut command = command(name, seed, depth);
    let mut exec = move || panic!("{}", command.exec());
    if from_a_thread { thread::spawn(exec).join().unwrap() } else { exec() }
}

pub fn be_the_first_process(args: &[String]) {
    nix::sys::prctl::set_child_subreaper(true).unwrap();
    for Branch { seed, filtered } in branches(args[0].parse().unwrap()) {
        raw::child(|| {
            filtered.then(refuse_getpriority);
            churn(seed);
        });
    }
    println!("ready");
    while nix::sys::wait::wait().is_ok() {}
}

pub fn go_on_churning(args: &[String]) {
    churn(args[0].parse().unwrap());
}

pub fn be_a_process(args: &[String]) {
    Process::new(args[0].parse().unwrap(), args[1].parse().unwrap()).run();
}

/// Keeps moving to a new task, with no call that is counted, until standard input ends.
fn churn(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut input = pollfd { fd: 0, events: POLLIN, revents: 0 };
    while call(
        SYS_ppoll,
        &[address(&raw mut input), 1, address(&[0, random.i64(0..2) * 1_000_000])],
    ) == 0
    {
        match random.u8(..16) {
            0 => exec("stress-churn", seed, DEPTH, random.bool()),
            1..4 => thread::spawn(|| ()).join().unwrap(),
            _ if raw::bare_fork() > 0 => _ = call(SYS_exit_group, &[0]),
            _ => {}
        }
    }
    Process::new(seed, DEPTH).run();
}

fn a_random_tree_is_counted_exactly() {
    for seed in seeds() {
        let command = subject("stress", &[&seed.to_string()]);
        let (output, run) = Scratch::new().record(flags(Mode::Default), &command);
        output.exits(0);
        assert_eq!(Counts::recorded(&run), Counts::expected(seed), "seed {seed}");
        assert_gaps(&run, &[]);
    }
}

fn a_random_tree_is_followed_whole_from_any_moment() {
    for seed in seeds() {
        let scratch = Scratch::new();
        let mut tree = command("stress", seed, DEPTH);
        let mut tree = tree.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        tree.stdout.as_mut().unwrap().read_exact(&mut [0; "ready\n".len()]).unwrap();
        thread::sleep(Duration::from_micros(Rng::with_seed(seed).u64(..20_000)));
        let recorder = Attached::attach(&scratch, "out.obs", &["--pid", &tree.id().to_string()]);
        // Waiting closes its input, upon which the counted work starts.
        assert!(tree.wait().unwrap().success());
        let run = recorder.wait(&scratch);
        assert_eq!(Counts::recorded(&run), Counts::expected(seed), "seed {seed}");
        assert_gaps(&run, &[GapKind::LateAttach]);
    }
}
