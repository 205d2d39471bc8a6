//! `cargo xtask`: everything that a developer runs besides `cargo build`.

mod arch;
mod bench;
mod cache;
mod cross;
mod debian;
mod demo;
mod dist;
mod lab;
mod licences;
mod names;
mod process;
#[cfg(test)]
mod structure;
mod test;
mod tools;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Install what is missing, build, and print the footprints of runc and runsc
    Demo,
    /// Install what is missing, and run every check
    Test(test::Args),
    /// Run a command as root in an emulated VM that has KVM and LSM hooks
    Lab(lab::Args),
    /// Measure what observatory costs, beside other tools
    Bench(bench::Args),
    /// Build a tarball and a .deb in target/dist
    Dist(dist::Args),
    /// Regenerate the tables of syscall and command names from the newest kernel's headers
    Names,
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test(args) => Ok(test::run(&args)),
        Task::Lab(args) => lab::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Names => names::run(),
        Task::Dist(args) => dist::run(&args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::from(2)
    })
}
