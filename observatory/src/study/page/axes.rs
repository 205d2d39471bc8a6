//! A section for each axis: its figures, its charts and its evidence.

use observatory_capture::run::hardening::Layer;
use observatory_catalog::{Impact, Isolation, wording};
use observatory_common::{leaks, protocol};
use observatory_core::model::{LeakVerdict, PrimitiveVerdict};
use observatory_support::{
    document::{Block, Cell, Chart, Section, Table, Tone},
    phrase::{duration, join},
};
use strum::VariantArray;

use crate::study::{
    SandboxResults, Study,
    entry::{RoleFilter, Syscalls},
    figure::Figure,
    hardening::{LayerResult, LayerVerdict},
};

/// The core primitives are the probes up to `kvm`. See docs/primitives.md.
const CORE_PRIMITIVES: usize = 14;

/// A table with a row for each sandbox.
fn by_sandbox<const N: usize>(
    study: &Study,
    headings: [&str; N],
    cells: impl Fn(&SandboxResults) -> [Cell; N],
) -> Table {
    let row =
        |entry: &SandboxResults| [Cell::new(&entry.name)].into_iter().chain(cells(entry)).collect();
    Table::of(["sandbox"].into_iter().chain(headings), study.entries().map(row))
}

/// A table with a column for each sandbox.
fn grid<T: ToString>(
    study: &Study,
    corner: &str,
    rows: impl IntoIterator<Item = T>,
    cell: impl Fn(&SandboxResults, &T) -> Option<Cell>,
) -> Block {
    let headings = [corner].into_iter().chain(study.entries().map(|entry| &*entry.name));
    let row = |item: T| {
        let cells =
            study.entries().map(|entry| cell(entry, &item).unwrap_or(Cell::measured(None::<u8>)));
        [Cell::new(item.to_string())].into_iter().chain(cells).collect()
    };
    Block::Table(Table::of(headings, rows.into_iter().map(row)))
}

fn chart<S: ToString>(
    study: &Study,
    title: &'static str,
    series: &[(S, Tone)],
    count: impl Fn(&SandboxResults, &S) -> Option<usize>,
) -> Chart {
    let bar = |entry: &SandboxResults| {
        let counts = series.iter().map(|(kind, _)| Some(count(entry, kind)? as u64));
        (entry.name.to_string(), counts.collect())
    };
    let bars = study.entries().map(bar).collect();
    Chart {
        title,
        series: series.iter().map(|(kind, tone)| (kind.to_string(), *tone)).collect(),
        bars,
    }
}

fn names_of(figure: Figure, entry: &SandboxResults) -> Cell {
    Cell::measured(figure.of(entry).map(|value| match value.number {
        0 => "none".to_owned(),
        number => format!("{number}: {}", join(value.of, ", ")),
    }))
}

fn primitive_tone(verdict: PrimitiveVerdict) -> Tone {
    use PrimitiveVerdict::{
        Absent, Contained, Direct, Filtered, HostRefused, Relayed, Skipped, Unknown,
    };
    match verdict {
        Direct => Tone::Bad,
        Relayed => Tone::Mixed,
        HostRefused => Tone::Neutral,
        Filtered | Contained | Absent => Tone::Good,
        Unknown | Skipped => Tone::Quiet,
    }
}

pub(crate) fn surface(study: &Study) -> Section {
    let headings = [
        "start",
        "workload",
        "syscalls, light",
        "syscalls, workload",
        "probes that succeed",
        "direct",
        "relayed",
        "ceiling of each role",
    ];
    let figures = by_sandbox(study, headings, |entry| {
        let syscalls = |of: Option<Syscalls>| {
            Cell::measured(of.map(|of| format!("{}/{}", of.workload, of.whole_run)))
        };
        let core = entry.primitives.as_ref().map(|all| all.iter().take(CORE_PRIMITIVES));
        [
            Cell::measured(entry.start_ms.map(duration)),
            Cell::measured(entry.workload_ms.map(duration)),
            syscalls(entry.light),
            syscalls(entry.heavy),
            Cell::measured(core.map(|core| core.filter(|it| it.result.works).count())),
            Cell::measured(Figure::DirectPrimitives.number(entry)),
            Cell::measured(Figure::RelayedPrimitives.number(entry)),
            Cell::measured(entry.ceilings.as_ref().map(|all| join(all.iter().map(ceiling), ", "))),
        ]
    });
    let parts = [("in the workload", Tone::Neutral), ("only in set-up or teardown", Tone::Quiet)];
    let syscalls = chart(study, "Distinct host syscalls", &parts, |entry, part| {
        entry
            .heavy
            .map(|it| if *part == parts[0].0 { it.workload } else { it.whole_run - it.workload })
    });
    let reaching =
        [PrimitiveVerdict::Direct, PrimitiveVerdict::Relayed, PrimitiveVerdict::HostRefused];
    let reaching = reaching.map(|verdict| (verdict, primitive_tone(verdict)));
    let primitives =
        chart(study, "Primitives that reach the host kernel", &reaching, |entry, verdict| {
            Figure::DirectPrimitives.of(entry)?;
            Some(entry.primitives.as_ref()?.iter().filter(|it| it.verdict == *verdict).count())
        });
    let each = grid(study, "primitive", protocol::PROBES, |entry, name| {
        let verdict = entry.primitives.as_ref()?.iter().find(|it| it.result.name == *name)?.verdict;
        Some(Cell::toned(verdict, primitive_tone(verdict)))
    });
    let key = format!(
        "Each time is the median of the runs, which were being recorded. Syscalls are the distinct ones \
         that reached the host: 12/60 is 12 during the workload, and 60 in the whole run. Probes that \
         succeed are counted of the {CORE_PRIMITIVES} core primitives, and direct and relayed ones of all \
         {}. A short list is not a small surface: one KVM_RUN enters much of KVM.",
        protocol::PROBES.len()
    );
    let swept = study.entries().flat_map(|entry| {
        let own = entry.sweep.iter().flatten().filter(|it| it.subsystem.is_none());
        Vec::from_iter(own.map(|it| {
            let allowed = it.allowed.map_or("no filter on some thread".into(), Cell::new);
            vec![
                Cell::new(&entry.name),
                Cell::new(&it.role),
                Cell::measured(
                    entry
                        .workload_syscalls_by_role
                        .as_ref()
                        .map(|all| all.get(&it.role).copied().unwrap_or(0)),
                ),
                it.reached.into(),
                allowed,
            ]
        }))
    });
    let swept = Table::of(
        ["sandbox", "role", "syscalls used by the workload", "reached by the sweep", "allowed"],
        swept,
    );
    let blocks = vec![
        Block::Charts(vec![syscalls, primitives]),
        Block::Table(swept),
        Block::Table(figures),
        Block::Paragraph(key),
        Block::detail("Each primitive", each),
    ];
    Section { title: "Attack surface", blocks }
}

fn ceiling(group: &RoleFilter) -> String {
    match (group.filtered, group.allowed) {
        (false, _) => format!("{} no filter", group.role),
        (true, None) => format!("{} unknown", group.role),
        (true, Some(allowed)) => format!("{} {allowed}", group.role),
    }
}

pub(crate) fn leakage(study: &Study) -> Section {
    let verdicts = [
        (LeakVerdict::Leaked, Tone::Bad),
        (LeakVerdict::Synthetic, Tone::Neutral),
        (LeakVerdict::Absent, Tone::Good),
        (LeakVerdict::Unknown, Tone::Quiet),
    ];
    let count = |entry: &SandboxResults, verdict: &LeakVerdict| {
        Some(entry.leaks.as_ref()?.iter().filter(|leak| leak.verdict == *verdict).count())
    };
    let figures = by_sandbox(study, ["leaked", "unknown"], |entry| {
        [names_of(Figure::Leaks, entry), Cell::measured(count(entry, &LeakVerdict::Unknown))]
    });
    let each = grid(study, "read", leaks::PROBES.iter().map(|probe| probe.name), |entry, name| {
        let leak = entry.leaks.as_ref()?.iter().find(|leak| leak.name == *name)?;
        let (verdict, tone) = verdicts.iter().find(|(verdict, _)| *verdict == leak.verdict)?;
        Some(Cell::toned(verdict, *tone))
    });
    let key = format!(
        "Each of {} reads in the guest is compared with the host's. It is unknown if the host has \
         no such value, or a guest's own kernel could read the same by itself. No value is kept.",
        leaks::PROBES.len()
    );
    let blocks = vec![
        Block::Charts(vec![chart(study, "Reads in the guest", &verdicts, count)]),
        Block::Prose(figures),
        Block::Paragraph(key),
        Block::detail("Each read", each),
    ];
    Section { title: "Leakage", blocks }
}

pub(crate) fn hardening(study: &Study) -> Section {
    let verdicts = [
        (LayerVerdict::Default, Tone::Good),
        (LayerVerdict::Stacks, Tone::Neutral),
        (LayerVerdict::Breaks, Tone::Bad),
        (LayerVerdict::Untestable, Tone::Quiet),
    ];
    let words = |verdict| match verdict {
        LayerVerdict::Default => "on by default",
        LayerVerdict::Stacks => "can be added",
        LayerVerdict::Breaks => "breaks it",
        LayerVerdict::Untestable => "untestable",
    };
    let toned = |result: &LayerResult| {
        let (verdict, tone) = verdicts.iter().find(|(verdict, _)| *verdict == result.verdict)?;
        Some(Cell::toned(words(*verdict), *tone))
    };
    let series = verdicts.map(|(verdict, tone)| (words(verdict), tone));
    let bars = chart(study, "The seven layers", &series, |entry, verdict| {
        Some(entry.layers.as_ref()?.iter().filter(|it| words(it.verdict) == *verdict).count())
    });
    let headings =
        ["seccomp", "AppArmor", "SELinux", "user ns", "dropped caps", "no_new_privs", "pids.max"];
    let figures = by_sandbox(study, headings, |entry| {
        let cell = |index: usize| toned(entry.layers.as_ref()?.get(index)?);
        std::array::from_fn(|index| cell(index).unwrap_or(Cell::measured(None::<u8>)))
    });
    let mut notes: Vec<(Layer, String, Vec<&str>)> = Vec::new();
    for entry in study.entries() {
        for (layer, note) in entry.layers.iter().flatten().filter_map(layer_note) {
            match notes.iter_mut().find(|known| known.0 == layer && known.1 == note) {
                Some((.., names)) => names.push(&entry.name),
                None => notes.push((layer, note, vec![&entry.name])),
            }
        }
    }
    notes.sort();
    let notes = notes.iter().map(|(layer, note, names)| {
        vec![Cell::new(layer), Cell::new(join(names, ", ")), Cell::new(note)]
    });
    let key = "A layer is on by default if it holds every thread that runs or serves the guest. It can \
               be added if we added it, confirmed that from the host, and the workload passed again.";
    let blocks = vec![
        Block::Charts(vec![bars]),
        Block::Table(figures),
        Block::Paragraph(key.into()),
        Block::Prose(Table::of(["layer", "sandbox", "note"], notes)),
    ];
    Section { title: "Hardening", blocks }
}

fn layer_note(result: &LayerResult) -> Option<(Layer, String)> {
    let roles = |wanted| {
        join(result.by_default.iter().filter(|(_, on)| **on == wanted).map(|(role, _)| role), ", ")
    };
    let (on, off) = (roles(true), roles(false));
    let partly = (!on.is_empty() && !off.is_empty())
        .then(|| format!("by default it holds {on}, but not every thread of {off}"));
    let note = join(result.why.iter().map(ToString::to_string).chain(partly), "; ");
    (!note.is_empty()).then_some((result.layer, note))
}

pub(crate) fn advisories(study: &Study) -> Section {
    let classes = [("Escape", Tone::Bad), ("all other classes", Tone::Neutral)];
    let history = chart(study, "Advisories in 24 months", &classes, |entry, class| {
        let history = Some(&entry.assessment.history).filter(|_| !entry.assessment.unmeasured)?;
        let escapes = *history.by_class.get(&Impact::Escape)?;
        Some(if *class == classes[0].0 { escapes } else { history.total - escapes })
    });
    let waiting = chart(
        study,
        "Days that the oldest advisory has been open",
        &[("days", Tone::Mixed)],
        |entry, _| Figure::LongestOpenDays.number(entry)?.try_into().ok(),
    );
    let figures = by_sandbox(study, ["history", "upstream", "version judged", "open"], |entry| {
        let assessment = &entry.assessment;
        let version = format!("{}: {}", wording::subject(assessment), wording::age(assessment));
        [
            wording::history(assessment),
            wording::upstream(assessment),
            version,
            wording::open(assessment),
        ]
        .map(Cell::new)
    });
    let open = study.entries().flat_map(|entry| {
        entry.assessment.open().map(|standing| {
            let advisory = &standing.advisory;
            let needs = advisory.needs.as_ref().map(|needs| format!(" It needs {needs}."));
            let what = format!("{}{}", advisory.summary, join(needs, ""));
            let class = advisory
                .takes_over
                .as_ref()
                .map_or(advisory.class.to_string(), |part| format!("takeover of {part}"));
            let id = format!("{} ({class}, {})", advisory.id, wording::status(standing));
            let id =
                Cell { source: advisory.sources.first().map(ToString::to_string), ..Cell::new(id) };
            vec![Cell::new(&entry.name), id, Cell::new(wording::fix(standing)), Cell::new(what)]
        })
    });
    let open = Block::Prose(Table::of(["sandbox", "advisory", "fix", "what"], open));
    let blocks = vec![
        Block::Charts(vec![history, waiting]),
        Block::Notes(figures),
        Block::Paragraph(format!(
            "Each advisory's class, such as Escape, is {}. Many advisories can mean that many people \
             look for faults, and none that nobody does. The host kernel's own are not counted. A \
             negative lag is a fix that shipped before its disclosure.",
            study.catalog.classes
        )),
        Block::folded("Each open advisory".into(), open.into(), true, Vec::new()),
    ];
    Section { title: "CVE history and patch cadence", blocks }
}

pub(crate) fn fuzzing(study: &Study) -> Section {
    let rows = Isolation::VARIANTS.iter().map(|class| {
        let engines = |is_fuzzed| {
            let chosen = study.engines.iter().filter(|engine| {
                engine.isolation == *class && engine.continuous_fuzzer.is_some() == is_fuzzed
            });
            let named = chosen.map(|engine| match (&engine.continuous_fuzzer, engine.unmeasured) {
                (Some(fuzzer), _) => format!("{} ({fuzzer})", engine.engine),
                (None, true) => format!("{} (unmeasured: no advisories either)", engine.engine),
                (None, false) => engine.engine.to_string(),
            });
            Cell::new(
                Some(join(named, ", ")).filter(|names| !names.is_empty()).unwrap_or("none".into()),
            )
        };
        vec![Cell::new(class), engines(true), engines(false)]
    });
    let postures = by_sandbox(study, ["posture", "source"], |entry| {
        let fuzzing = &entry.assessment.fuzzing;
        let posture = wording::fuzzing(&entry.assessment);
        [
            Cell::new(posture),
            Cell { source: Some(fuzzing.source.to_string()), ..Cell::new(&fuzzing.source) },
        ]
    });
    let blocks = vec![
        Block::Prose(Table::of(["class", "fuzzed continuously in public", "not"], rows)),
        Block::detail("Each sandbox's engine", Block::Prose(postures)),
    ];
    Section { title: "Isolation class against fuzzing", blocks }
}
