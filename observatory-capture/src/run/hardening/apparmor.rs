//! The trial's AppArmor layer: a profile that keeps a sandbox from the host's kernel settings.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use observatory_core::model::Text;

use crate::{
    host::ledger::Made,
    run::{
        runtime::{RunDir, find_program},
        scenario::Runtime,
    },
};

const RULES: &str = "
  file, network, capability, signal, ptrace, unix, umount,
  deny /proc/sys/kernel/** w,
  deny /proc/{kcore,kmsg,sysrq-trigger} rw,
  deny /sys/{firmware,kernel/debug,kernel/security}/** rw,
";

pub(crate) fn parser() -> Option<PathBuf> {
    find_program("apparmor_parser")
}

/// Loads the profile in enforce mode, and returns its name.
pub(crate) fn load(run_dir: &RunDir, runtime: Runtime) -> Result<&str> {
    // runsc builds its sandbox from inside the profile; the others never mount.
    let mounts = if runtime == Runtime::Runsc { "mount, pivot_root," } else { "deny mount," };
    let (name, source) = (run_dir.name(), run_dir.path("apparmor"));
    let flags = "flags=(attach_disconnected,mediate_deleted)";
    fs::write(&source, format!("profile {name} {flags} {{{RULES}  {mounts}\n}}\n"))?;
    run_dir.ledger().add(Made::AppArmorProfile(name.into()))?;
    let mut parser = Command::new(parser().context("apparmor_parser is not installed")?);
    let output = parser.args(["--add", "--skip-cache"]).arg(source).output()?;
    let complaint = Text::from_bytes(output.stderr.trim_ascii());
    ensure!(output.status.success(), "apparmor_parser refused our profile: {complaint}");
    Ok(name)
}
