//! Starts the helper's known work, alone or under a tool, and gives it orders.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::net::{UnixListener, UnixStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use super::Bench;
use crate::process::{Run, command};

/// Only a hang takes this long, even in the lab.
const PATIENCE: Duration = Duration::from_secs(300);

/// A child whose output goes to files. It is killed if it is dropped before its end.
pub struct Process {
    child: Child,
    output: PathBuf,
    errors: PathBuf,
}

impl Process {
    /// `name` names its files.
    pub fn start(bench: &Bench, name: &str, command: &mut Command) -> Result<Self> {
        let [output, errors] = ["out", "err"].map(|kind| bench.path(&format!("{name}.{kind}")));
        command.stdin(Stdio::piped()).stdout(File::create(&output)?).stderr(File::create(&errors)?);
        let child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { child, output, errors })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn press(&mut self, keys: &str) -> Result<()> {
        Ok(self.child.stdin.as_mut().context("its input is closed")?.write_all(keys.as_bytes())?)
    }

    /// Returns once it has printed this.
    pub fn wait_for(&mut self, text: &str) -> Result<()> {
        let streams = [self.output.clone(), self.errors.clone()];
        self.poll(|| {
            streams.iter().flat_map(fs::read_to_string).any(|it| it.contains(text)).then_some(())
        })
    }

    /// Repeats `attempt` until it gives something, for as long as the process lives.
    pub fn poll<T>(&mut self, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
        let start = Instant::now();
        loop {
            if let Some(result) = attempt() {
                return Ok(result);
            }
            if self.child.try_wait()?.is_some() || start.elapsed() > PATIENCE {
                bail!("a tool ended or hung:\n{}", fs::read_to_string(&self.errors)?);
            }
            thread::sleep((start.elapsed() / 100).max(Duration::from_millis(1)));
        }
    }

    /// Presses Ctrl-C until it ends, since bpftrace can miss one. Then as [`finish`](Self::finish).
    pub fn interrupt(mut self) -> Result<String> {
        const TIME_TO_REPORT: Duration = Duration::from_secs(10);
        let (start, mut presses) = (Instant::now(), 0);
        while self.child.try_wait()?.is_none() {
            ensure!(start.elapsed() < PATIENCE, "a tool will not end");
            if start.elapsed() >= TIME_TO_REPORT * presses {
                command("sh").arg("-c").arg(format!("kill -INT {}", self.pid())).run()?;
                presses += 1;
            }
            thread::sleep(Duration::from_millis(10));
        }
        self.finish()
    }

    /// Waits for a successful end, and returns its standard output.
    pub fn finish(mut self) -> Result<String> {
        let status = self.child.wait()?;
        ensure!(
            status.success(),
            "a tool failed ({status}):\n{}",
            fs::read_to_string(&self.errors)?
        );
        Ok(fs::read_to_string(&self.output)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The helper, waiting for orders. They go through a socket, since tools print to its streams.
pub struct Load {
    socket: BufReader<UnixStream>,
    pub pid: u32,
    /// The helper itself, or the tool that started it.
    pub process: Process,
}

impl Load {
    pub fn alone(bench: &Bench, name: &str) -> Result<Self> {
        Self::start(bench, name, bench.command(&bench.helper, &["load", name]))
    }

    /// `tool` takes a command as its last arguments.
    pub fn under(bench: &Bench, mut tool: Command) -> Result<Self> {
        tool.arg(&bench.helper).args(["load", "watched"]);
        Self::start(bench, "watched", tool)
    }

    /// `command` must lead to a helper that connects to the socket `name`.
    pub fn start(bench: &Bench, name: &str, mut command: Command) -> Result<Self> {
        let listener = UnixListener::bind(bench.path(name))?;
        listener.set_nonblocking(true)?;
        let mut process = Process::start(bench, name, &mut command)?;
        let (socket, _) = process.poll(|| listener.accept().ok())?;
        fs::remove_file(bench.path(name))?;
        let mut load = Self { socket: BufReader::new(socket), pid: 0, process };
        load.pid = load.answer()?.parse()?;
        Ok(load)
    }

    /// The orders and their answers are in the helper's `load.rs`.
    pub fn order(&mut self, order: &str) -> Result<f64> {
        writeln!(self.socket.get_mut(), "{order}")?;
        Ok(self.answer()?.parse()?)
    }

    fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.socket.read_line(&mut line)? == 0 {
            bail!("the load failed:\n{}", fs::read_to_string(&self.process.errors)?);
        }
        Ok(line.trim().to_owned())
    }

    /// Tells the helper to end.
    pub fn dismiss(self) -> Process {
        self.process
    }
}
