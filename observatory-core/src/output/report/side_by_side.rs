//! Several runtimes in one table. A run that failed gets no figures, since it would look leanest.

use std::collections::BTreeSet;

use strum::VariantArray;

use super::{
    Align, Table, describe,
    format::{call, join, number},
    reach::{ByPhase, heading, reached},
    shorten,
};
use crate::{
    analysis::coverage::Coverage,
    footprint::Footprint,
    model::{Outcome, Phase, Surface},
};

const WORKLOAD: Option<Phase> = Some(Phase::Workload);
const PHASES: [Option<Phase>; 4] = [Some(Phase::Setup), WORKLOAD, Some(Phase::Teardown), None];

/// A runtime's name, and its footprint or why it has none.
pub type Contender<'a> = (&'a str, Result<&'a Footprint, &'a str>);

/// What `run` prints at its end.
pub fn side_by_side(contenders: &[Contender]) -> String {
    let judged: Vec<Contender> = contenders
        .iter()
        .map(|&(name, result)| {
            let failure = result.ok().and_then(describe::failure);
            (name, failure.map_or(result, |why| Err(why)))
        })
        .collect();
    let worked: Vec<_> = judged.iter().filter_map(|&(name, run)| Some((name, run.ok()?))).collect();
    let parts = [totals(&judged), roles(&worked), workloads(&worked), caveats(&judged)];
    super::sections(parts)
}

/// A figure that says so if it is only a lower bound, or was not measured.
fn figure(footprint: &Footprint, surface: Surface, phase: Option<Phase>, value: u64) -> String {
    if !footprint.observes(surface) {
        "not observed".to_owned()
    } else if footprint.runs().any(|run| !Coverage::of(run).has_all_rows(surface, phase)) {
        format!("≥ {}", number(value))
    } else {
        number(value)
    }
}

fn totals(contenders: &[Contender]) -> String {
    let names = contenders.iter().map(|&(name, _)| (name, Align::Right));
    let mut table = Table::new([("", Align::Left)].into_iter().chain(names));
    let mut add = |label: &str, if_failed: &str, cell: &dyn Fn(&Footprint) -> String| {
        let cells = contenders.iter().map(|(_, run)| run.map_or(if_failed.to_owned(), cell));
        table.row([label.to_owned()].into_iter().chain(cells));
    };
    let footprints = || contenders.iter().filter_map(|(_, run)| run.ok());
    let distinct = |footprint: &Footprint, surface, phase| {
        figure(footprint, surface, phase, ByPhase::of(footprint, surface).distinct(phase))
    };
    add("version", "", &|footprint| {
        let sandboxes = footprint.runs().flat_map(|run| run.sandboxes.values());
        let versions: BTreeSet<_> = sandboxes.filter_map(|it| it.version.as_ref()).collect();
        if versions.is_empty() { "unknown".to_owned() } else { shorten(&join(versions, "/"), 16) }
    });
    add("recording", "FAILED", &|footprint| {
        if footprint.is_complete() { "complete" } else { "INCOMPLETE" }.to_owned()
    });
    if footprints().any(|footprint| footprint.runs().len() > 1) {
        add("runs", "", &|footprint| footprint.runs().len().to_string());
    }
    add("distinct host syscalls", "failed", &|run| distinct(run, Surface::Syscall, None));
    for &phase in Phase::VARIANTS {
        add(&format!("  in {phase}"), "failed", &|run| {
            distinct(run, Surface::Syscall, Some(phase))
        });
    }
    let ioctls = |footprint: &Footprint| {
        let rows = reached(footprint, Surface::Syscall).filter(|(row, _)| row.name == "ioctl");
        rows.map(|(row, _)| &row.detail).collect::<BTreeSet<_>>().len() as u64
    };
    if footprints().any(|footprint| ioctls(footprint) > 0) {
        add("distinct ioctl commands", "failed", &|run| {
            figure(run, Surface::Syscall, None, ioctls(run))
        });
    }
    add("calls in one workload", "failed", &|footprint| {
        let calls = ByPhase::of(footprint, Surface::Syscall).events(WORKLOAD);
        figure(footprint, Surface::Syscall, WORKLOAD, calls / footprint.runs().len().max(1) as u64)
    });
    let refused = |footprint: &Footprint| {
        let rows = footprint.rows().filter(|(row, _)| row.outcome == Outcome::Refused);
        rows.map(|(row, _)| &row.name).collect::<BTreeSet<_>>().len() as u64
    };
    if footprints().any(|footprint| refused(footprint) > 0) {
        add("syscalls refused", "failed", &|run| figure(run, Surface::Syscall, None, refused(run)));
    }
    for &surface in Surface::VARIANTS.iter().filter(|&&surface| surface != Surface::Syscall) {
        if footprints().any(|footprint| reached(footprint, surface).next().is_some()) {
            add(&heading(surface), "failed", &|run| distinct(run, surface, None));
        }
    }
    table.to_string()
}

fn roles(worked: &[(&str, &Footprint)]) -> String {
    let phases = PHASES.map(|phase| (phase.map_or("all", Into::into), Align::Right));
    let labels = [("runtime", Align::Left), ("role", Align::Left)];
    let mut table = Table::new(labels.into_iter().chain(phases)).indented(2);
    for &(name, footprint) in worked {
        for (index, (role, reach)) in ByPhase::of_roles(footprint).iter().enumerate() {
            let cells = PHASES.map(|phase| {
                match figure(footprint, Surface::Syscall, phase, reach.distinct(phase)) {
                    none if none == "0" => "-".to_owned(),
                    some => some,
                }
            });
            let labels = [if index == 0 { name } else { "" }, role];
            table.row(labels.map(String::from).into_iter().chain(cells));
        }
    }
    if table.is_empty() {
        String::new()
    } else {
        format!("Distinct host syscalls by role\n{table}")
    }
}

/// The names behind the workload's figure: what all have in common, and what each adds.
fn workloads(worked: &[(&str, &Footprint)]) -> String {
    let names = |footprint| -> BTreeSet<String> {
        let rows = reached(footprint, Surface::Syscall).map(|(row, _)| row);
        let workload = rows.filter(|row| row.phase == Phase::Workload);
        workload.map(|row| call(&row.name, row.abi, None)).collect()
    };
    let sets: Vec<_> = worked.iter().map(|&(name, footprint)| (name, names(footprint))).collect();
    let mut table = Table::labelled().indented(2);
    let mut common = BTreeSet::new();
    if let [(_, first), _, ..] = &sets[..] {
        let in_all = |name: &&String| sets.iter().all(|(_, set)| set.contains(*name));
        common.extend(first.iter().filter(in_all).cloned());
    }
    if !common.is_empty() {
        table.row([if sets.len() == 2 { "both" } else { "all" }, &join(&common, " ")]);
    }
    for (name, set) in sets.iter().filter(|(_, set)| set.len() > common.len()) {
        let label = if common.is_empty() { name.to_string() } else { format!("{name} adds") };
        table.row([label, join(set.difference(&common), " ")]);
    }
    if table.is_empty() { String::new() } else { format!("Reached during the workload\n{table}") }
}

fn caveats(contenders: &[Contender]) -> String {
    let mut table = Table::labelled();
    let mut unobserved = BTreeSet::new();
    for &(name, result) in contenders {
        match result {
            Err(why) => table.row(["FAILED", &format!("{name}: {}", why.replace('\n', " "))]),
            Ok(footprint) => {
                for gap in footprint.gaps().collect::<BTreeSet<_>>() {
                    table.row(["gap", &format!("{name}: {}", describe::gap(gap))]);
                }
                unobserved.extend(footprint.unobserved());
            }
        }
    }
    for (index, line) in describe::unobserved(unobserved).iter().enumerate() {
        table.row([if index == 0 { "not observed" } else { "" }, line]);
    }
    table.to_string()
}
