//! Runs a monitor, and reads its recording.

use std::{collections::BTreeSet, fs};

use observatory_core::{footprint::Run, model::Row};

use crate::support::{Need, Output, Scratch, needs_lab, needs_program};

pub const FIRECRACKER: &str = "firecracker";

pub const CLOUD_HYPERVISOR: &str = "cloud-hypervisor";

pub const LIBKRUN: &str = "libkrun";

/// Runs each check with each monitor, as `check::monitor`.
macro_rules! for_each_monitor {
    ($($check:ident),* $(,)?) => {
        vec![$(
            for_each_monitor!($check, "firecracker"),
            for_each_monitor!($check, "cloud-hypervisor"),
            for_each_monitor!($check, "libkrun"),
        )*]
    };
    ($check:ident, $monitor:literal) => {
        $crate::support::trial(
            concat!(module_path!(), "::", stringify!($check), "::", $monitor),
            || $check($monitor),
            || $crate::vms::monitors::needs_monitor($monitor),
        )
    };
}

pub(super) use for_each_monitor;

pub fn needs_monitor(monitor: &str) -> Need {
    needs_lab()?;
    if monitor == LIBKRUN { Ok(()) } else { needs_program(monitor) }
}

/// `observatory run SCENARIO --runtime RUNTIME -o . FLAGS…`, and its recording.
pub fn run(scratch: &Scratch, scenario: &str, runtime: &str, flags: &[&str]) -> (Output, Run) {
    let output = scratch.run(
        &[&["run", scenario, "--runtime", runtime, "--keep-arguments", "-o."], flags].concat(),
    );
    let recording = format!("{runtime}.obs");
    assert!(scratch.path(&recording).exists(), "no recording was made: {output:?}");
    (output, scratch.open(&recording))
}

/// A scenario that runs a script in a root that holds only busybox.
pub fn busybox_scenario(scratch: &Scratch, script: &str, more: &str) -> &'static str {
    fs::create_dir_all(scratch.path("root/bin")).unwrap();
    fs::copy(which::which("busybox").unwrap(), scratch.path("root/bin/busybox")).unwrap();
    let step = format!("[[step]]\ncommand = ['busybox', 'sh', '-ec', '''{script}''']");
    scratch.write("own.toml", format!("rootfs = 'root'\n{step}\n{more}"));
    "own.toml"
}

pub fn rows(run: &Run, wanted: impl Fn(&Row) -> bool) -> Vec<&Row> {
    run.rows().map(|(row, _)| row).filter(|row| wanted(row)).collect()
}

/// The roles that gave this ioctl command.
pub fn roles_that_ask<'a>(run: &'a Run, command: &str) -> BTreeSet<&'a str> {
    let asks = |row: &Row| row.name == "ioctl" && row.detail.as_deref() == Some(command);
    rows(run, asks).into_iter().map(|row| &*row.role).collect()
}

#[track_caller]
pub fn assert_complete(run: &Run) {
    assert!(run.is_complete(), "{:?}", run.gaps().collect::<Vec<_>>());
}
