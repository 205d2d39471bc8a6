//! Checks a recording of many sandboxes, which `show` would print as gigabytes of JSON.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result};
use observatory_core::{footprint::Footprint, model::Surface};
use serde_json::{Value, json};

/// The gaps, how many sandboxes ended, how many have a known confinement, and the last name. For each
/// guest: how often it made the counted call, and how many distinct items it touched.
pub fn take(recording: &Path) -> Result<Value> {
    let footprint = Footprint::open(recording)?;
    let run = footprint.runs().next().context("the recording is empty")?;
    let mut guests = BTreeMap::<_, (u64, BTreeSet<_>)>::new();
    for (row, count) in run.rows().filter(|(row, _)| &*row.role == "guest") {
        let (calls, items) = guests.entry(row.sandbox).or_default();
        if row.surface == Surface::Syscall && row.name == "getppid" {
            *calls += count;
        }
        items.insert((row.surface, &row.name, &row.detail));
    }
    let confined = run.confinement().filter(|group| &*group.role == "guest");
    Ok(json!({
        "gaps": Vec::from_iter(run.gaps()),
        "ended": run.sandboxes.values().filter(|sandbox| sandbox.ended.is_some()).count(),
        "confined": BTreeSet::from_iter(confined.map(|group| group.sandbox)).len(),
        "last_name": run.sandboxes.values().next_back().and_then(|sandbox| sandbox.name.as_ref()),
        "guests": Vec::from_iter(guests.values().map(|(calls, items)| (calls, items.len()))),
    }))
}
