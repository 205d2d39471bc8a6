//! `cargo xtask`: everything that a developer runs besides `cargo build`.

mod cache;
mod debian;
mod lab;
mod process;
mod tools;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run a command as root in an emulated VM that has KVM and LSM hooks
    Lab(lab::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Lab(args) => lab::run(&args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::from(2)
    })
}
