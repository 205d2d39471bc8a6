//! What a process uses, read from /proc while it lives or from the helper once it has ended.

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::{Context, Result};

use super::Bench;
use crate::process::Run;

/// `USER_HZ`, which is fixed on x86.
const TICKS_PER_SECOND: f64 = 100.0;

/// The number after `key` in a file of /proc.
fn field(text: &str, key: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

fn status(pid: u32, key: &str) -> Result<f64> {
    field(&fs::read_to_string(format!("/proc/{pid}/status"))?, key).context("/proc has changed")
}

pub fn parent(pid: u32) -> Result<u32> {
    Ok(status(pid, "PPid:")?.to_string().parse()?)
}

pub fn resident_bytes(pid: u32) -> Result<f64> {
    Ok(status(pid, "VmRSS:")? * 1024.0)
}

pub fn peak_resident_bytes(pid: u32) -> Result<f64> {
    Ok(status(pid, "VmHWM:")? * 1024.0)
}

/// In user and kernel mode, of all its threads and none of its children.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("/proc has changed")?;
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// The memory of the BPF maps that it holds, as the kernel accounts it.
pub fn map_bytes(pid: u32) -> Result<f64> {
    let mut maps = BTreeMap::new();
    for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
        if let Some((id, bytes)) = field(&info, "map_id:").zip(field(&info, "memlock:")) {
            maps.insert(id.to_bits(), bytes);
        }
    }
    Ok(maps.values().sum())
}

/// One whole run of a command.
#[derive(Clone, Copy)]
pub struct Timed {
    pub seconds: f64,
    pub peak_bytes: f64,
}

impl Timed {
    pub const WORST: Self = Self { seconds: f64::INFINITY, peak_bytes: f64::INFINITY };

    pub fn run(bench: &Bench, command: &Command) -> Result<Self> {
        let mut timer = bench.command(&bench.helper, &["time"]);
        let answer = timer.arg(command.get_program()).args(command.get_args()).text()?;
        let (seconds, bytes) =
            answer.trim().split_once(' ').context("the helper is out of date")?;
        Ok(Self { seconds: seconds.parse()?, peak_bytes: bytes.parse()? })
    }

    pub fn best(self, other: Self) -> Self {
        if other.seconds < self.seconds { other } else { self }
    }
}
