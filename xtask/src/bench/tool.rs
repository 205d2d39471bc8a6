//! The tools that are compared: how each is started on a load, and how its count is read.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    Bench,
    load::{Load, Process},
};
use crate::process::Run;

pub const RECORDING: &str = "out.obs";
const SUMMARY: &str = "summary.txt";

/// A syscall's name and number.
#[derive(Clone, Copy)]
pub struct Call(pub &'static str, pub u32);

/// What the load calls.
pub const GETPPID: Call = Call("getppid", 110);

/// What a bpftrace script counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Script {
    Calls,
    /// The cheapest way to see outcomes. It misses calls that never return.
    Outcomes,
    Both,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Nothing,
    /// Empty programs on the hooks of this mode.
    Floor(&'static str),
    /// `observatory record`, with these flags.
    Record(&'static [&'static str]),
    /// `observatory watch --without-syscalls`.
    WithoutSyscalls,
    /// One of the three above, forced to attach as on a kernel that preempts.
    PreemptSafe(&'static Tool),
    /// `record` of the build that `--against` names, with these flags.
    OtherBuild(&'static [&'static str]),
    Syscount(&'static [&'static str]),
    Bpftrace(Script),
    Perf,
    Strace,
}

/// Whom a tool that does not follow a tree by itself must watch.
#[derive(Clone, Copy)]
pub enum Reach {
    Load,
    /// What the load starts on a `shell` order. Only bpftrace can be told so.
    Descendants,
}

impl Tool {
    pub fn name(self) -> String {
        let command = |name, flags: &[&str]| format!("`{}`", [&[name], flags].concat().join(" "));
        match self {
            Self::Nothing => "nothing".to_owned(),
            Self::Floor(mode) => format!("empty programs (the floor for {mode} mode)"),
            Self::Record(flags) => command("observatory record", flags),
            Self::WithoutSyscalls => command("observatory watch", &["--without-syscalls"]),
            Self::PreemptSafe(tool) => format!("{}, preempt-safe", tool.name()),
            Self::OtherBuild(flags) => format!("{} of the other build", command("record", flags)),
            Self::Syscount(flags) => command("syscount", flags),
            Self::Bpftrace(Script::Calls) => "bpftrace, calls".to_owned(),
            Self::Bpftrace(Script::Outcomes) => "bpftrace, outcomes at exit only".to_owned(),
            Self::Bpftrace(Script::Both) => "bpftrace, calls and outcomes".to_owned(),
            Self::Perf => command("perf trace", &["-s"]),
            Self::Strace => command("strace", &["-f", "-c"]),
        }
    }

    /// Returns once the tool watches a new load.
    pub fn watch(self, bench: &Bench, reach: Reach) -> Result<Watched> {
        let record =
            |flags: &[&'static str]| [&["record", "-o", RECORDING], flags, &["--"]].concat();
        let wrapper = match self {
            Self::Record(flags) | Self::PreemptSafe(&Self::Record(flags)) => {
                self.ours(bench, &bench.observatory, &record(flags))
            }
            Self::WithoutSyscalls | Self::PreemptSafe(Self::WithoutSyscalls) => {
                self.ours(bench, &bench.observatory, &["watch", "--without-syscalls", "--"])
            }
            Self::OtherBuild(flags) => self.ours(
                bench,
                bench.against.as_deref().context("there is no other build")?,
                &record(flags),
            ),
            Self::Perf => bench.command("perf", &["trace", "-s", "-o", SUMMARY, "--"]),
            Self::Strace => {
                bench.command("strace", &["-f", "-c", "-U", "name,calls", "-o", SUMMARY])
            }
            _ => {
                let load = Load::alone(bench, "watched")?;
                let attached = self.attach(bench, load.pid, reach)?;
                return Ok(Watched { tool: self, load, attached });
            }
        };
        Ok(Watched { tool: self, load: Load::under(bench, wrapper)?, attached: None })
    }

    /// The mode is named either way, so that every host measures both.
    fn ours(self, bench: &Bench, program: &Path, args: &[&str]) -> Command {
        let mode = if matches!(self, Self::PreemptSafe(_)) { "preempt-safe" } else { "fast" };
        let mut command = bench.command(program, args);
        command.env("OBSERVATORY_ATTACH", mode);
        command
    }

    /// Returns once the tool watches this process.
    pub fn attach(self, bench: &Bench, pid: u32, reach: Reach) -> Result<Option<Process>> {
        let ours = |args: &[&str]| {
            (
                self.ours(
                    bench,
                    &bench.observatory,
                    &[args, &["--pid", &pid.to_string()]].concat(),
                ),
                "Ctrl-C stops",
            )
        };
        let (mut command, ready) = match self {
            Self::Record(flags) | Self::PreemptSafe(&Self::Record(flags)) => {
                ours(&[&["record", "-o", RECORDING], flags].concat())
            }
            Self::WithoutSyscalls | Self::PreemptSafe(Self::WithoutSyscalls) => {
                ours(&["watch", "--without-syscalls"])
            }
            Self::Floor(mode) | Self::PreemptSafe(&Self::Floor(mode)) => {
                (self.ours(bench, &bench.helper, &["floor", mode]), "ready")
            }
            Self::Syscount(flags) => {
                let pid = pid.to_string();
                let args = [&["-oL", "syscount", "-p", &pid], flags].concat();
                (bench.command("stdbuf", &args), "Tracing")
            }
            Self::Bpftrace(script) => {
                return bpftrace(bench, &script.text(pid, reach), &[]).map(Some);
            }
            _ => return Ok(None),
        };
        let mut process = Process::start(bench, "tool", &mut command)?;
        process.wait_for(ready)?;
        Ok(Some(process))
    }
}

impl Script {
    fn text(self, pid: u32, reach: Reach) -> String {
        let ours = match reach {
            Reach::Load => format!("/pid == {pid}/"),
            Reach::Descendants => format!("/gid == {pid}/"),
        };
        let calls =
            format!("tracepoint:raw_syscalls:sys_enter {ours} {{ @calls[args->id] = count(); }}");
        let outcomes = format!(
            "tracepoint:raw_syscalls:sys_exit {ours} \
             {{ @outcomes[args->id, args->ret < 0 ? args->ret : 0] = count(); }}"
        );
        match self {
            Self::Calls => calls,
            Self::Outcomes => outcomes,
            Self::Both => format!("{calls} {outcomes}"),
        }
    }
}

/// Returns once the script is attached: bpftrace prints nothing of `BEGIN` before that.
pub fn bpftrace(bench: &Bench, script: &str, variables: &[(&str, &str)]) -> Result<Process> {
    let script = format!(r#"BEGIN {{ printf("ready\n"); }} {script}"#);
    let mut command = bench.command("bpftrace", &["-e", &script]);
    let mut process = Process::start(bench, "tool", command.envs(variables.iter().copied()))?;
    process.wait_for("ready")?;
    Ok(process)
}

/// A load, and the tool that watches it.
pub struct Watched {
    tool: Tool,
    pub load: Load,
    /// The tool, unless it started the load itself.
    attached: Option<Process>,
}

impl Watched {
    /// Ends both, and leaves what the tool wrote unread.
    pub fn end(self) -> Result<()> {
        self.load.dismiss().finish().map(drop)
    }

    /// Ends both, and returns how many such calls the tool counted, if it is one that counts.
    pub fn finish(self, bench: &Bench, Call(name, number): Call) -> Result<Option<u64>> {
        self.load.dismiss().finish()?;
        let (report, label) = match (self.tool, self.attached) {
            (Tool::Record(_) | Tool::PreemptSafe(Tool::Record(_)) | Tool::OtherBuild(_), _) => {
                return Ok(Some(total(&rows(bench, RECORDING)?, name)));
            }
            (Tool::Perf | Tool::Strace, _) => {
                (fs::read_to_string(bench.path(SUMMARY))?, name.into())
            }
            (Tool::Nothing | Tool::Floor(_) | Tool::PreemptSafe(_), _) | (_, None) => {
                return Ok(None);
            }
            (tool, Some(process)) => {
                let label = match tool {
                    Tool::Bpftrace(Script::Calls) => format!("@calls[{number}]:"),
                    Tool::Bpftrace(_) => format!("@outcomes[{number}, 0]:"),
                    _ => name.to_owned(),
                };
                (process.interrupt()?, label + " ")
            }
        };
        let after_label = report.lines().filter_map(|line| line.trim().strip_prefix(&label));
        let counts =
            after_label.filter_map(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
        Ok(Some(counts.sum()))
    }
}

/// The rows of a recording in which no count may be missing.
pub fn rows(bench: &Bench, file: &str) -> Result<Vec<Value>> {
    let shown = bench.command(&bench.observatory, &["show", file, "--format=json"]).read()?;
    let shown: Value = serde_json::from_slice(&shown)?;
    ensure!(shown["complete"] == true, "the recording has gaps: {}", shown["gaps"]);
    shown["rows"].as_array().cloned().context("`show` printed no rows")
}

pub fn total(rows: &[Value], name: &str) -> u64 {
    rows.iter().filter(|row| row["name"] == name).filter_map(|row| row["count"].as_u64()).sum()
}
