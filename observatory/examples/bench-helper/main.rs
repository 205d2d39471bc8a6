//! The part of `cargo xtask bench` that must be optimised, or needs the library.

mod census;
mod filters;
mod load;
mod synthesis;

use std::{
    ffi::OsString,
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Parser;
use nix::sys::resource::{UsageWho, getrusage};
use observatory_capture::Floor;
use observatory_core::{footprint::Footprint, model::Mode};

#[derive(Parser)]
enum Job {
    /// Connect to a socket, and do the work that is ordered through it
    Load { socket: PathBuf },
    /// Be a container's command: make some calls, and stay while the other containers start
    Guest { calls: u64, stay_seconds: u64 },
    /// Be a guest that loads four filters of 4,000 instructions, which no other number gives
    OwnFilters { number: u32 },
    /// Keep empty programs on the hooks of a mode, until killed
    Floor { mode: Mode },
    /// Write a long recording with the header of a real one, and print the sum of its counts
    Synthesise { template: PathBuf, output: PathBuf, minutes: u64 },
    /// Print what a recording holds of each sandbox's guest, as JSON
    Census { recording: PathBuf },
    /// Read a recording, and do nothing with it
    Read { recording: PathBuf },
    /// Analyse hostile seccomp stacks, and print how long each takes
    Filters,
    /// Run a command, and print its seconds and its peak resident bytes
    Time {
        #[arg(trailing_var_arg = true, required = true)]
        command: Vec<OsString>,
    },
}

fn main() -> Result<()> {
    match Job::parse() {
        Job::Load { socket } => load::serve(&socket)?,
        Job::Guest { calls, stay_seconds } => {
            (0..calls).for_each(|_| load::call());
            thread::sleep(Duration::from_secs(stay_seconds));
        }
        Job::OwnFilters { number } => load::load_own_filters(number)?,
        Job::Floor { mode } => {
            let _attached = Floor::attach(mode)?;
            println!("ready");
            loop {
                thread::park();
            }
        }
        Job::Synthesise { template, output, minutes } => {
            println!("{}", synthesis::write(&template, &output, minutes)?);
        }
        Job::Census { recording } => println!("{}", census::take(&recording)?),
        Job::Read { recording } => std::mem::forget(Footprint::open(&recording)?),
        Job::Filters => filters::time_each(),
        Job::Time { command } => {
            let start = Instant::now();
            let mut timed = Command::new(&command[0]);
            let output = timed.args(&command[1..]).stdout(Stdio::null()).output()?;
            let seconds = start.elapsed().as_secs_f64();
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            println!("{seconds} {}", getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() * 1024);
        }
    }
    Ok(())
}
