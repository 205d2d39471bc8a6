//! The sections that look across the axes.

use std::collections::BTreeSet;

use observatory_catalog::wording;
use observatory_support::{
    document::{Block, Cell, Section, Table, Tone},
    phrase::{duration, join, plural, series},
};
use strum::VariantArray;

use crate::study::{
    SandboxResults, Study,
    answer::sentence,
    figure::Figure,
    matrix::{Question, Verdict},
};

const MATRIX: &str = "The matrix";
const NOT_OBSERVED: &str = "Not observed: the kernel code behind each syscall, work that the kernel does in \
    its own threads, and the guest's traffic. The figures are of syscalls alone, and the host kernel's own \
    CVEs are not counted.";
const ABOUT_PRODUCTS: &str = "A product's row is a profile, not the product: the installed engine ran \
    with the product's defaults, and patches are judged by the product's pin.";

/// What the evidence supports, on the two things that a workload's owner must weigh.
fn conclusion(study: &Study) -> String {
    let names = |test: &dyn Fn(&SandboxResults) -> bool| {
        Some(series(study.entries().filter(|it| test(it)).map(|it| &it.name), "and"))
            .filter(|it| !it.is_empty())
    };
    let direct = |entry: &SandboxResults| Figure::DirectPrimitives.number(entry);
    let is_open = |entry: &SandboxResults| {
        Figure::OpenEscapes.number(entry) > Some(0)
            || entry.assessment.open().any(|it| it.advisory.takes_over.is_some())
    };
    let timed = || {
        study.entries().filter_map(|it| {
            Some((
                it.workload_runs_ms.first()?,
                it.workload_runs_ms.last()?,
                it.workload_ms?,
                &it.name,
            ))
        })
    };
    let ends = timed()
        .min_by_key(|it| it.2)
        .zip(timed().max_by_key(|it| it.2))
        .filter(|(fast, slow)| fast.3 != slow.3);
    let speed = ends.map(|(fast, slow)| match fast.1 < slow.0 && fast.2.0 > 0 {
        true => format!(
            "It took {:.1} times as long in {} as in {}.",
            slow.2.0 as f64 / fast.2.0 as f64,
            slow.3,
            fast.3
        ),
        false => "Its times do not tell the sandboxes apart.".to_owned(),
    });
    let sentences = [
        names(&|it| it.heavy.is_some()).map(|it| format!("The workload runs in {it}.")),
        speed,
        names(&|it| !it.failures.is_empty()).map(|it| format!("A run failed in {it}.")),
        names(&|it| direct(it) > Some(0)).map(|it| format!("Hostile code in {it} calls the host's kernel itself, so one fault in that kernel can be enough.")),
        names(&|it| direct(it) == Some(0)).map(|it| format!("In {it}, no probe reached that kernel directly.")),
        names(&is_open).map(|it| format!("Before you rely on {it}, check for an update: by upstream's releases, an escape or a takeover is open.")),
        names(&|it| !it.unanswered.is_empty() && it.imported).map(|it| format!("The recordings of {it} cannot answer every axis; the scope says which.")),
    ];
    join(sentences.into_iter().flatten(), " ")
}

/// What a reader who stops here should know.
pub(crate) fn in_short(study: &Study) -> Section {
    let describe = |entry: &SandboxResults| {
        entry.workload.as_deref().unwrap_or("our built-in workload").to_owned()
    };
    let workloads: BTreeSet<_> = study.entries().map(describe).collect();
    let mut blocks = vec![
        Block::Lead(conclusion(study)),
        Block::Paragraph(format!(
            "This study is of {} as a sandbox for {}. The host's kernel was watched while that ran, and \
             advisories are as of {}. There is no overall score: weigh the four answers below by what you need.",
            series(study.entries().map(|entry| &entry.name), "or"),
            series(&workloads, "and"),
            study.as_of
        )),
    ];
    for sandbox in &study.sandboxes {
        let entry = &sandbox.entry;
        let work = match entry.heavy {
            Some(syscalls) => {
                let time = match (entry.workload_ms, &entry.workload_runs_ms[..]) {
                    (Some(time), all @ [least, .., most]) => {
                        format!(
                            "took {} ({} to {} in {} runs) and ",
                            duration(time),
                            duration(*least),
                            duration(*most),
                            all.len()
                        )
                    }
                    (time, _) => join(
                        time.map(|time| format!("took {} in one run and ", duration(time))),
                        "",
                    ),
                };
                format!(
                    "the workload {time}reached {} of the host.",
                    plural(syscalls.workload, "distinct syscall")
                )
            }
            None if entry.imported && entry.gaps.is_empty() => {
                "no workload was recorded.".to_owned()
            }
            None if entry.failures.is_empty() => {
                "the recording of the workload has gaps.".to_owned()
            }
            None => "a run failed; the full report says why, under its scope.".to_owned(),
        };
        let which = Some(describe(entry)).filter(|_| workloads.len() > 1);
        let figures = [Figure::DirectPrimitives, Figure::OpenEscapes];
        let facts =
            figures.map(|figure| sentence(figure, &sandbox.figures, &study.catalog.classes));
        let takeovers = entry.assessment.open().filter_map(|it| {
            Some(format!(
                " By {}, which is open, the guest can take over {}.",
                it.advisory.id,
                it.advisory.takes_over.as_ref()?
            ))
        });
        let takeovers = join(takeovers, "");
        let is_doubtful = entry.assessment.open().next().is_some()
            && entry.assessment.downstream.as_ref().is_some_and(|it| it.modified_build);
        let doubt = if is_doubtful {
            " That goes by upstream's releases; this build may have backported fixes."
        } else {
            ""
        };
        blocks.push(Block::Paragraph(format!(
            "In {} ({}), {work} {}{takeovers}{doubt}",
            entry.name,
            join([entry.assessment.isolation.to_string()].into_iter().chain(which), "; "),
            join(facts, " ")
        )));
    }
    Section { title: "In short", blocks }
}

pub(crate) fn scope(study: &Study) -> Section {
    let hosts = study.entries().filter_map(|entry| entry.host.as_ref());
    let kernels: BTreeSet<_> =
        hosts.map(|host| format!(", on Linux {} for {}", host.kernel, host.arch)).collect();
    let mut blocks = vec![
        Block::Paragraph(format!(
            "As of {}{}. {}",
            study.as_of,
            join(kernels, ""),
            study.threat_model
        )),
        Block::Prose(Table::of(["sandbox", "class", "what ran"], study.entries().map(introduce))),
    ];
    if study.entries().any(|entry| entry.product.is_some()) {
        blocks.push(Block::Paragraph(ABOUT_PRODUCTS.into()));
        let defaults =
            study.entries().filter_map(|entry| entry.product.as_ref()).flat_map(|product| {
                product.defaults.iter().map(|default| {
                    let source = join(product.source.iter().chain(&default.file), ": ");
                    vec![Cell::new(&product.name), Cell::new(&default.what), Cell::new(source)]
                })
            });
        let defaults = Block::Prose(Table::of(["product", "default", "source"], defaults));
        blocks.push(Block::detail("What each profile rests on", defaults));
    }
    let troubles = study.entries().flat_map(|entry| {
        let failures = entry.failures.iter().map(|why| (Cell::toned("failed", Tone::Bad), why));
        let gaps = entry.gaps.iter().map(|why| (Cell::toned("gap", Tone::Mixed), why));
        let unanswered =
            entry.unanswered.iter().map(|why| (Cell::toned("not answered", Tone::Quiet), why));
        failures
            .chain(gaps)
            .chain(unanswered)
            .map(|(kind, why)| vec![Cell::new(&entry.name), kind, Cell::new(why)])
    });
    blocks.push(Block::Prose(Table::of(["sandbox", "trouble", "what is missing"], troubles)));
    blocks.push(Block::Paragraph(NOT_OBSERVED.into()));
    let ran = |name: &str| study.entries().any(|entry| entry.assessment.engine == name);
    let absent = join(study.engines.iter().map(|it| &it.engine).filter(|name| !ran(name)), ", ");
    blocks.extend((!absent.is_empty()).then(|| Block::Paragraph(format!("Not run: {absent}."))));
    blocks
        .extend(study.stale.iter().map(|warning| Block::Paragraph(format!("Warning: {warning}."))));
    Section { title: "Scope and threat model", blocks }
}

fn introduce(entry: &SandboxResults) -> Vec<Cell> {
    let runtime = entry.runtime.to_string();
    let words = [Some(runtime.as_str()), entry.version.as_deref()].into_iter().flatten();
    let ran = match (&entry.host, &entry.settings[..]) {
        (None, _) => format!("nothing: {runtime} did not start"),
        (_, []) => join(words, " "),
        (_, settings) => format!("{} ({})", join(words, " "), join(settings, ", ")),
    };
    let more = [
        entry.platform.as_ref().map(|it| format!("platform {it}")),
        entry.image_digest.as_ref().map(|it| format!("image {it}")),
    ];
    let profile = if entry.product.is_some() { "profile: " } else { "" };
    vec![
        Cell::new(&entry.name),
        Cell::new(entry.assessment.isolation),
        Cell { more: more.into_iter().flatten().collect(), ..Cell::new(format!("{profile}{ran}")) },
    ]
}

fn verdict(verdict: Verdict) -> Cell {
    let tone = match verdict {
        Verdict::Qualifies => Tone::Good,
        Verdict::WithCaveats => Tone::Mixed,
        Verdict::DoesNotQualify => Tone::Bad,
        Verdict::Unmeasured => Tone::Quiet,
    };
    Cell::toned(verdict, tone)
}

fn evidence_id(row: usize, question: Question) -> Option<String> {
    Some(format!("{question}-{row}"))
}

pub(crate) fn matrix(study: &Study) -> Section {
    let key = "The rules give each answer a verdict, which is the cell's colour on the HTML page. “Rules \
               and evidence” lists the verdicts with what decided them.";
    Section { title: MATRIX, blocks: vec![matrix_table(study), Block::Paragraph(key.into())] }
}

/// The matrix, for a reader who is not shown the sections that follow it.
pub(crate) fn matrix_alone(study: &Study) -> Section {
    let mut blocks = vec![matrix_table(study)];
    if study.entries().any(|entry| entry.product.is_some()) {
        blocks.push(Block::Paragraph(ABOUT_PRODUCTS.into()));
    }
    Section { title: MATRIX, blocks }
}

fn matrix_table(study: &Study) -> Block {
    let rows = study.sandboxes.iter().enumerate().map(|(row, sandbox)| {
        let cells = sandbox.matrix.iter().map(|(&question, it)| Cell {
            text: it.answer.to_owned(),
            note: Some(format!("By the rules: {}. {}", it.cell.verdict, it.reason)),
            link: evidence_id(row, question),
            ..verdict(it.cell.verdict)
        });
        [Cell::new(&sandbox.entry.name)].into_iter().chain(cells).collect()
    });
    let questions = Question::VARIANTS.iter().map(|it| format!("{it}: {}", it.in_full()));
    let headings = ["sandbox".to_owned()].into_iter().chain(questions);
    Block::Prose(Table::of(headings, rows))
}

pub(crate) fn findings(study: &Study) -> Section {
    let rows = study.findings.iter().map(|it| {
        vec![Cell::new(join(&it.sandboxes, ", ")), Cell::new(&it.what), Cell::new(&it.remedy)]
    });
    let blocks = vec![Block::Notes(Table::of(["sandbox", "finding", "remedy"], rows))];
    Section { title: "Findings", blocks }
}

pub(crate) fn orders(study: &Study) -> Section {
    let rows = study.orders.iter().map(|order| {
        let places = join(order.places.iter().map(|tied| join(tied, " = ")), " → ");
        let unmeasured = Some(join(&order.unmeasured, ", ")).filter(|names| !names.is_empty());
        let parts = [
            Some(places).filter(|it| !it.is_empty()),
            unmeasured.map(|it| format!("unmeasured: {it}")),
        ];
        let order_cell = Cell::new(join(parts.into_iter().flatten(), "; "));
        vec![Cell::new(order.axis), order_cell, Cell::new(order.axis.criteria())]
    });
    let classes = format!("Which advisories are escapes is {}.", study.catalog.classes);
    let table = Table::of(["axis", "best first", "ordered by"], rows);
    let blocks = vec![Block::Prose(table), Block::Paragraph(classes)];
    Section { title: "Order on each axis", blocks }
}

pub(crate) fn causes(study: &Study) -> Section {
    let rows = study.explanations.iter().map(|it| vec![Cell::new(it.cause), Cell::new(&it.text)]);
    let caution = if study.explanations.is_empty() {
        "There is no difference to explain: run more engines, or a product beside its engine."
    } else {
        "We put a difference down to the isolation class only if every engine in that class does \
         better, or worse, than all the others. A class of one engine cannot be told from that engine."
    };
    let table = Block::Prose(Table::of(["cause", "result"], rows));
    Section {
        title: "Class, defaults or pin",
        blocks: vec![table, Block::Paragraph(caution.into())],
    }
}

pub(crate) fn reasons(study: &Study) -> Section {
    let cells = study.sandboxes.iter().enumerate().flat_map(|(row, sandbox)| {
        sandbox.matrix.iter().map(move |(&question, cell)| {
            let cell = &cell.cell;
            let because = match &cell.because[..] {
                [] => "no rule holds".to_owned(),
                reasons => join(reasons, "; "),
            };
            let name = Cell { id: evidence_id(row, question), ..Cell::new(&sandbox.entry.name) };
            vec![name, Cell::new(question), verdict(cell.verdict), Cell::new(because)]
        })
    });
    let rules = study.rules.0.iter().flat_map(|(question, rules)| {
        let kinds = [
            (Verdict::DoesNotQualify, &rules.fails),
            (Verdict::Unmeasured, &rules.unmeasured),
            (Verdict::WithCaveats, &rules.caveats),
        ];
        let stated = kinds.into_iter().filter(|(_, rules)| !rules.is_empty());
        stated.map(move |(kind, rules)| {
            vec![Cell::new(question), verdict(kind), Cell::new(join(rules, "; "))]
        })
    });
    let blocks = vec![
        Block::Prose(Table::of(["sandbox", "question", "verdict", "rule and evidence"], cells)),
        Block::Paragraph(
            "The first verdict whose rule holds is given. A rule that lacks its figure makes the \
             cell unmeasured if it could fail it, and is otherwise a caveat. Change them with --rules."
                .into(),
        ),
        Block::Prose(Table::of(["question", "verdict", "if any of"], rules)),
        Block::Paragraph(wording::edition(&study.catalog)),
    ];
    Section { title: "Rules and evidence", blocks }
}
