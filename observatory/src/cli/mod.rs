//! The command line. Each subcommand has a module with its `Args` and a `run` function; this one
//! picks it, and turns its error into a message and an exit status.

mod advisories;
#[cfg(feature = "capture")]
mod agent;
mod args;
mod check;
mod comparison;
mod cves;
mod diff;
#[cfg(feature = "capture")]
mod doctor;
mod export;
mod exposure;
mod feed;
mod kernel_map;
mod manual;
mod merge;
#[cfg(feature = "capture")]
mod observe;
mod print;
#[cfg(feature = "capture")]
mod record;
#[cfg(feature = "capture")]
mod run;
mod show;
mod status;
#[cfg(feature = "capture")]
mod streams;
#[cfg(feature = "capture")]
mod study;
#[cfg(test)]
mod tests;
mod top;
#[cfg(feature = "capture")]
mod trace;
#[cfg(feature = "capture")]
mod watch;

use std::{ffi::OsString, process::ExitCode, sync::Arc};

use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use print::{complain, log_to_stderr};

const EXAMPLES: &str = "Examples:
  sudo observatory run -o out                     compare the sandboxes that are installed here
  observatory show out/runc.obs                   read what one of them did in the host kernel
  observatory exposure --from out/runc.obs        see what else it could reach

Words:
  guest      the untrusted code inside a sandbox
  footprint  all that a sandbox did in the host kernel; a recording (.obs) holds one
  role       the job of a thread, such as guest, runtime or vcpu
  phase      setup, workload or teardown
  surface    a kind of event, such as syscalls or LSM hooks
  ceiling    the syscalls that a role's seccomp filters allow, used or not";

/// Shows what a sandbox lets untrusted code touch in the host kernel
#[derive(Parser)]
#[command(name = "observatory", version, max_term_width = 100, after_help = EXAMPLES)]
pub struct Cli {
    /// Say more, such as why something was not observed; -vv adds the eBPF programs' log
    #[arg(short, long, global = true, display_order = 900, action = ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say what this host can observe and run, and how to fix what is missing
    #[cfg(feature = "capture")]
    Doctor(doctor::Args),
    /// Run a workload in one or more sandboxes, and compare what they do in the host kernel
    #[cfg(feature = "capture")]
    Run(run::Args),
    /// Record what a command, or a running sandbox, does in the host kernel
    #[cfg(feature = "capture")]
    Record(record::Args),
    /// Show sandboxes live on a full screen, or replay a recording
    Top(top::Args),
    /// Watch sandboxes all day, and report what is new
    #[cfg(feature = "capture")]
    Watch(watch::Args),
    /// Print each syscall or other event as it happens
    #[cfg(feature = "capture")]
    Trace(trace::Args),
    /// Print a report on a recording
    Show(show::Args),
    /// Say what changed between two recordings
    Diff(diff::Args),
    /// Combine several recordings into one file
    Merge(merge::Args),
    /// Fail if a recording has anything that its baseline does not accept
    Check(check::Args),
    /// Turn a recording into a seccomp profile or a timeline
    Export(export::Args),
    /// Say which kernel interfaces each sandbox can reach, and what closes them
    Exposure(exposure::Args),
    /// Say which of the kernel's open CVEs each sandbox can reach
    Cves(cves::Args),
    /// Turn a kernel's debug information into a map for `cves`
    KernelMap(kernel_map::Args),
    /// List a runtime's security advisories, and which of them affect a version
    Advisories(advisories::Args),
    /// Compare the security of the runtimes on this host, and write a report
    #[cfg(feature = "capture")]
    Study(study::Args),
    /// Test any other sandbox from the inside, with a program that you run in it
    #[cfg(feature = "capture")]
    Agent(agent::Args),
    /// Host a libkrun guest; `run` starts this
    #[command(hide = true)]
    #[cfg(feature = "capture")]
    Krun(observatory_capture::run::runtime::LibkrunGuest),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

/// Makes a write past the file size limit (`ulimit -f`) fail as on a full disk, where SIGXFSZ would
/// end us. A handler does that, and unlike "ignore" it is not passed on to a command that we start.
fn survive_the_file_size_limit() {
    let _ = signal_hook::flag::register(libc::SIGXFSZ, Arc::default());
}

pub fn main() -> ExitCode {
    survive_the_file_size_limit();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            // The message quotes arguments, which may hold anything.
            let is_plain = |word: OsString| !word.to_string_lossy().contains(char::is_control);
            if std::env::args_os().all(is_plain) {
                let _ = error.print();
            } else {
                complain(&error.to_string());
            }
            return status::of_failure();
        }
        Err(help) => help.exit(),
    };
    log_to_stderr(cli.verbose);
    let result = match cli.command {
        #[cfg(feature = "capture")]
        Command::Doctor(args) => doctor::run(args),
        #[cfg(feature = "capture")]
        Command::Run(args) => run::run(args),
        #[cfg(feature = "capture")]
        Command::Record(args) => record::run(args),
        Command::Top(args) => top::run(args),
        #[cfg(feature = "capture")]
        Command::Watch(args) => watch::run(args),
        #[cfg(feature = "capture")]
        Command::Trace(args) => trace::run(args),
        Command::Show(args) => show::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Merge(args) => merge::run(args),
        Command::Check(args) => check::run(args),
        Command::Export(args) => export::run(args),
        Command::Exposure(args) => exposure::run(args),
        Command::Cves(args) => cves::run(args),
        Command::KernelMap(args) => kernel_map::run(args),
        Command::Advisories(args) => advisories::run(args),
        #[cfg(feature = "capture")]
        Command::Study(args) => study::run(args),
        #[cfg(feature = "capture")]
        Command::Agent(args) => agent::run(args),
        Command::Manual(args) => manual::run(args, Cli::command()),
        #[cfg(feature = "capture")]
        Command::Krun(guest) => guest.boot().map(|never| match never {}),
    };
    result.unwrap_or_else(|error| {
        complain(&format!("observatory: {error:#}"));
        status::of_failure()
    })
}
