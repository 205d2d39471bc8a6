//! `observatory krun`: the program that hosts libkrun for `run`.

use std::process::ExitCode;

pub use observatory_capture::run::runtime::vm::libkrun::Guest as Args;

pub fn run(guest: Args) -> anyhow::Result<ExitCode> {
    match guest.boot()? {}
}
