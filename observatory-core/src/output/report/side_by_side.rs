//! Several runtimes in one table. A run that failed gets no figures, since it would look leanest.

use std::{cmp::Reverse, collections::BTreeSet};

use observatory_support::{
    document::{Align, Block, Cell, Document, Table, Tone},
    phrase::{duration, join, number, shorten},
};
use strum::VariantArray;

use super::{
    describe,
    summary::unobserved_line,
    totals::{ByPhase, heading, reached},
};
use crate::{
    analysis::{
        Swept,
        coverage::Coverage,
        seccomp::{Access, Filter, RoleCeiling},
    },
    footprint::{Footprint, Run},
    model::{Abi, Millis, Outcome, Phase, Surface, names::call},
};

const WORKLOAD: Option<Phase> = Some(Phase::Workload);
const PHASES: [Option<Phase>; 4] = [Some(Phase::Setup), WORKLOAD, Some(Phase::Teardown), None];
/// More calls of other ABIs than this would bury the native ones in the list.
const MOST_FOREIGN: u64 = 100;
const LISTED_SUBSYSTEMS: usize = 12;

/// A runtime's name, and its footprint or why it has none.
type Contender<'a> = (&'a str, Result<&'a Footprint, &'a str>);

impl Footprint {
    /// What `run` prints at its end.
    pub fn side_by_side(contenders: &[(&str, Result<&Footprint, &str>)]) -> Document {
        let judged: Vec<Contender> = contenders
            .iter()
            .map(|&(name, result)| {
                let failure = result.ok().and_then(describe::failure);
                (name, failure.map_or(result, |why| Err(why)))
            })
            .collect();
        let worked: Vec<_> =
            judged.iter().filter_map(|&(name, run)| Some((name, run.ok()?))).collect();
        let parts = [
            answer(&worked),
            three_figures(&worked),
            totals(&judged),
            roles(&worked),
            workloads(&worked),
            caveats(contenders),
        ];
        Document::of_parts(parts)
    }
}

/// The main figure of each runtime that finished, in a sentence.
fn answer(worked: &[(&str, &Footprint)]) -> Document {
    let figures = worked.iter().map(|&(name, footprint)| {
        let reach = ByPhase::of(footprint, Surface::Syscall);
        let (all, foreign) = (reach.distinct(WORKLOAD), reach.foreign(WORKLOAD));
        let native = figure(footprint, Surface::Syscall, WORKLOAD, all - foreign);
        match foreign {
            0 => format!("{native} under {name}"),
            _ => format!("{native} under {name} (and {foreign} on other ABIs)"),
        }
    });
    let figures = join(figures, ", ");
    let answer = format!("Distinct host syscalls during the workload: {figures}.");
    (!worked.is_empty()).then_some(Block::Lead(answer)).into_iter().collect()
}

/// For runs with a sweep: what ordinary work used, what hostile code could reach, and what is allowed.
fn three_figures(worked: &[(&str, &Footprint)]) -> Document {
    let table = |labels: &[&str], last: (&str, Align)| {
        let figures = ["used by the work", "reached by the sweep"].map(|it| (it, Align::Right));
        Table::new(labels.iter().map(|&it| (it, Align::Left)).chain(figures).chain([last]))
            .indented(2)
    };
    let mut syscalls = table(&["runtime", "role"], ("allowed", Align::Right));
    let mut functions = table(&["runtime", "role", "subsystem"], ("gate", Align::Left));
    let mut exceeds = false;
    for &(name, footprint) in worked {
        let (all, groups) =
            (Swept::of_runs(footprint.runs()), RoleCeiling::of_runs(footprint.runs()));
        for (index, of_role) in all.chunk_by(|a, b| a.role == b.role).enumerate() {
            let (runtime, role) = (if index == 0 { name } else { "" }, &*of_role[0].role);
            let counts = |surface, of: &[&Swept]| {
                let sums: [usize; 2] =
                    [of.iter().map(|it| it.used).sum(), of.iter().map(|it| it.reached).sum()];
                sums.map(|sum| Cell::new(figure(footprint, surface, WORKLOAD, sum as u64)))
            };
            let (mut subsystems, own): (Vec<_>, Vec<_>) =
                of_role.iter().partition(|it| it.subsystem.is_some());
            exceeds |= own.iter().any(|it| it.allowed.is_some_and(|allowed| it.reached > allowed));
            syscalls.row(
                [runtime, role]
                    .map(Cell::new)
                    .into_iter()
                    .chain(counts(Surface::Syscall, &own))
                    .chain([ceiling(&groups, role)]),
            );
            if subsystems.is_empty() {
                continue;
            }
            functions.row(
                [runtime, role, "all"]
                    .map(Cell::new)
                    .into_iter()
                    .chain(counts(Surface::Kfunc, &subsystems)),
            );
            subsystems.sort_by_key(|it| Reverse(it.reached));
            for it in subsystems.into_iter().take(LISTED_SUBSYSTEMS) {
                let labels = ["", "", it.subsystem.as_deref().unwrap_or_default()].map(Cell::new);
                let gate = Cell::new(it.gate.map_or("none", Into::into));
                functions
                    .row(labels.into_iter().chain(counts(Surface::Kfunc, &[it])).chain([gate]));
            }
        }
    }
    let note = "The sweep can exceed what is allowed, since recent kernels let `uprobe` past every filter.";
    Document::of_parts([
        Document::of_table("Host syscalls of the native ABI, by role", syscalls)
            .and(exceeds.then(|| Block::Remark(note.into()))),
        Document::of_table("Host kernel functions, by role and its largest subsystems", functions),
    ])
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

fn totals(contenders: &[Contender]) -> Document {
    let names = contenders.iter().map(|&(name, _)| (name, Align::Right));
    let mut table = Table::new([("", Align::Left)].into_iter().chain(names));
    let cells = |if_failed: Cell, cell: &dyn Fn(&Footprint) -> Cell| {
        Vec::from_iter(contenders.iter().map(|(_, run)| run.map_or(if_failed.clone(), cell)))
    };
    let footprints = || contenders.iter().filter_map(|(_, run)| run.ok());
    let distinct = |footprint: &Footprint, surface, phase| {
        figure(footprint, surface, phase, ByPhase::of(footprint, surface).distinct(phase))
    };
    let versions = cells(Cell::default(), &|footprint| {
        let sandboxes = footprint.runs().flat_map(|run| run.sandboxes.values());
        let versions: BTreeSet<_> = sandboxes.filter_map(|it| it.version.as_ref()).collect();
        if versions.is_empty() {
            "unknown".into()
        } else {
            shorten(&join(versions, "/"), 16).into()
        }
    });
    table.row([Cell::new("version")].into_iter().chain(versions));
    let states =
        cells(Cell::toned("FAILED", Tone::Alarm), &|footprint| match footprint.is_complete() {
            true => Cell::toned("complete", Tone::Good),
            false => Cell::toned("INCOMPLETE", Tone::Alarm),
        });
    table.row([Cell::new("recording")].into_iter().chain(states));
    let mut add = |label: &str, if_failed: &str, figure: &dyn Fn(&Footprint) -> String| {
        let figures = cells(if_failed.into(), &|footprint| figure(footprint).into());
        table.row([Cell::new(label)].into_iter().chain(figures));
    };
    if footprints().any(|footprint| footprint.runs().len() > 1) {
        add("runs", "", &|footprint| footprint.runs().len().to_string());
    }
    if footprints().any(|footprint| footprint.runs().any(|run| !run.steps.is_empty())) {
        add("time to start", "failed", &|footprint| median(footprint, Run::time_to_start));
        add("time of the workload", "failed", &|footprint| median(footprint, Run::time_of_steps));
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
    add("calls in the workload, per run", "failed", &|footprint| {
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
    table.into()
}

fn median(footprint: &Footprint, time: fn(&Run) -> Option<Millis>) -> String {
    let mut times: Vec<_> = footprint.runs().filter_map(time).collect();
    times.sort();
    times.get(times.len() / 2).map_or("unknown".to_owned(), |&time| duration(time))
}

/// The most that the filters of any of the role's threads allow.
fn ceiling(groups: &[RoleCeiling], role: &str) -> Cell {
    let groups = || groups.iter().filter(|group| *group.role == *role);
    let count = |wanted: fn(&Filter) -> bool| groups().filter(|it| wanted(&it.filter)).count();
    let open = groups().filter_map(RoleCeiling::used_of_open).map(|(_, open)| open).max();
    let (unfiltered, lost) =
        (count(|it| matches!(it, Filter::None)), count(|it| matches!(it, Filter::Lost)));
    let refuses_nothing = |group: &RoleCeiling| {
        let calls = group.ceiling().map(|ceiling| ceiling.calls(group.native));
        calls.is_some_and(|calls| calls.values().all(|rule| rule.access == Access::Allowed))
    };
    match open {
        _ if lost > 0 => "unknown".into(),
        Some(open) if groups().any(refuses_nothing) => format!("all {open}").into(),
        Some(open) if unfiltered > 0 => format!("{open}; some threads have no filter").into(),
        Some(open) => open.into(),
        None if unfiltered > 0 => Cell::toned("no filter", Tone::Bad),
        None => "-".into(),
    }
}

fn roles(worked: &[(&str, &Footprint)]) -> Document {
    let phases = PHASES.map(|phase| (phase.map_or("all", Into::into), Align::Right));
    let labels = [("runtime", Align::Left), ("role", Align::Left)];
    let columns = labels.into_iter().chain(phases).chain([("ceiling", Align::Left)]);
    let (mut table, mut has_foreign) = (Table::new(columns).indented(2), false);
    for &(name, footprint) in worked {
        let groups = RoleCeiling::of_runs(footprint.runs());
        for (index, (role, reach)) in ByPhase::of_roles(footprint).iter().enumerate() {
            let cells = PHASES.map(|phase| {
                let is_exact = |run| Coverage::of(run).has_all_rows(Surface::Syscall, phase);
                match reach.distinct(phase) {
                    0 if footprint.runs().all(is_exact) => Cell::new("-"),
                    all => {
                        let foreign = reach.foreign(phase);
                        let native = figure(footprint, Surface::Syscall, phase, all - foreign);
                        has_foreign |= foreign > 0;
                        if foreign == 0 { native } else { format!("{native} +{foreign}") }.into()
                    }
                }
            });
            let labels = [if index == 0 { name } else { "" }, role];
            table.row(
                labels.map(Cell::new).into_iter().chain(cells).chain([ceiling(&groups, role)]),
            );
        }
    }
    let title = "Distinct host syscalls by role; the ceiling is how many its seccomp filters allow";
    let note = "A count can exceed its ceiling, since set-up begins before the filter is loaded.";
    let foreign = "After a + are the calls of other ABIs, which the ceiling does not count.";
    let foreign = has_foreign.then(|| Block::Remark(foreign.into()));
    let note = (!table.is_empty()).then(|| Block::Remark(note.into()));
    Document::of_table(title, table).and(note).and(foreign)
}

/// The names behind the workload's figure: what all have in common, and what each adds.
fn workloads(worked: &[(&str, &Footprint)]) -> Document {
    let names = |footprint| -> BTreeSet<String> {
        let rows = reached(footprint, Surface::Syscall).map(|(row, _)| row);
        let workload = rows.filter(|row| row.phase == Phase::Workload);
        let is_listed = ByPhase::of(footprint, Surface::Syscall).foreign(WORKLOAD) <= MOST_FOREIGN;
        let listed = workload.filter(|row| is_listed || row.abi.is_none_or(Abi::is_native));
        listed.map(|row| call(&row.name, row.abi, None)).collect()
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
    let is_cut = |(_, it): &(&str, &Footprint)| {
        ByPhase::of(it, Surface::Syscall).foreign(WORKLOAD) > MOST_FOREIGN
    };
    let note = "`show` also lists the calls of other ABIs.";
    let note = worked.iter().any(is_cut).then(|| Block::Remark(note.into()));
    Document::of_table("Host syscalls made during the workload", table).and(note)
}

fn caveats(contenders: &[Contender]) -> Document {
    let mut table = Table::labelled();
    let (mut unobserved, failed) = (BTreeSet::new(), || Cell::toned("FAILED", Tone::Alarm));
    for &(name, result) in contenders {
        match result {
            Err(why) => table.line(failed(), format!("{name}: {}", why.replace('\n', " "))),
            Ok(footprint) => {
                if let Some(lines) = footprint.runs().find_map(Run::explain_failure) {
                    table.line(failed(), format!("{name}: {}", lines[0]));
                    lines[1..].iter().for_each(|line| table.row(["", &format!("  {line}")]));
                    continue;
                }
                for gap in footprint.gaps().collect::<BTreeSet<_>>() {
                    table.line(Cell::toned("gap", Tone::Bad), format!("{name}: {gap}"));
                }
                unobserved.extend(footprint.unobserved());
            }
        }
    }
    if let Some(surfaces) = unobserved_line(unobserved) {
        table.line(Cell::toned("not observed", Tone::Quiet), surfaces);
    }
    table.into()
}
