//! Single happenings, latest first: refusals, denials, phases, steps and changes to the tree.

use std::cmp::Reverse;

use observatory_core::{
    files::Trailer,
    model::{Millis, Refusal, Role, StepResult, TaskChange, TaskEvent},
};
use observatory_support::phrase::plural;
use ratatui::style::Style;

use super::{Lens, Subject, cells, rank::Rank};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Sheet, SheetRow},
    theme,
};

const COLUMNS: [Column; 4] = [
    Column::number("time").spare(2),
    Column::word("event"),
    Column::prose("role").spare(1),
    Column::prose("what"),
];

pub(crate) fn sheet(pane: &Pane, lens: Lens) -> Sheet<Subject> {
    let run = &pane.run;
    let phases = run.phases.iter().map(|mark| {
        event(mark.at, ("phase", theme::ACCENT), None, cells::stage(mark.phase, mark.step.as_ref()))
    });
    let (folded, tasks): (Vec<_>, Vec<_>) =
        run.task_events.iter().partition(|task| !lens.unfolded && is_routine(pane, task));
    let mut entries: Vec<_> = (phases.chain(tasks.into_iter().map(task)))
        .chain(run.steps.iter().filter_map(failed_step))
        .chain(run.refusals.iter().enumerate().map(refusal))
        .chain(run.trailer.iter().map(end))
        .collect();
    entries.reverse();
    // Kills go first, or the exits that follow one would push it off the screen.
    let is_kill = |entry: &SheetRow<Subject>| matches!(entry.subject, Subject::Refusal(index) if run.refusals[index].action.kills());
    entries.sort_by_key(|entry| (!is_kill(entry), Reverse(entry.cells[0].value)));
    let title = match run.refusals.len() {
        0 => "Events".to_owned(),
        refusals => format!("Events · {}", plural(refusals, "refusal")),
    };
    // Seccomp's are among the refusals. The rest have no one time, since their repeats are folded.
    let denials = run.explain_denials().filter(|it| it.denial.action.is_none()).map(|it| {
        let cells = [
            Cell::quiet(format!("{}×", it.count)),
            Cell::new("DENIED", theme::BAD),
            Cell::plain(&it.denial.role),
            Cell::plain(&it),
        ];
        SheetRow::new(Subject::Words(it.to_string()), cells)
    });
    let kills = entries.iter().take_while(|it| is_kill(it)).count();
    entries.splice(kills..kills, denials);
    Sheet::new(title, &COLUMNS, entries).with_notes(cells::folded(folded.len(), "thread event"))
}

/// A runtime starts, renames and ends dozens of threads, which would bury what the guest does.
fn is_routine(pane: &Pane, task: &TaskEvent) -> bool {
    let changes_process =
        task.tid == task.pid && matches!(task.change, TaskChange::Exec | TaskChange::Filter);
    Rank::of(pane, task.sandbox, &task.role) != Rank::Guest && !changes_process
}

fn event(
    at: Millis,
    (kind, style): (&str, Style),
    role: Option<&Role>,
    what: String,
) -> SheetRow<Subject> {
    let time = cells::time(at);
    let subject = Subject::Words(format!("{} {kind}: {what}", time.text));
    SheetRow::new(
        subject,
        [time, Cell::new(kind, style), Cell::maybe(role, theme::PLAIN), Cell::plain(what)],
    )
}

fn task(task: &TaskEvent) -> SheetRow<Subject> {
    let style = if task.change == TaskChange::Filter { theme::GOOD } else { theme::QUIET };
    let what = match &task.command {
        Some(command) => format!("{} ({}): {command}", task.name, task.tid),
        None => format!("{} ({})", task.name, task.tid),
    };
    event(task.at, (task.change.into(), style), Some(&task.role), what)
}

fn failed_step(step: &StepResult) -> Option<SheetRow<Subject>> {
    let what = format!("step {}: {}", step.name, step.error.as_ref()?);
    Some(event(step.at, ("FAILED", theme::ALARM), None, what))
}

fn refusal((index, refusal): (usize, &Refusal)) -> SheetRow<Subject> {
    let Refusal { at, role, thread, action, .. } = refusal;
    let kind = if action.kills() { "KILLED" } else { "REFUSED" };
    let what = format!("{} by \"{thread}\": {action}", refusal.call_on_abi());
    SheetRow {
        subject: Subject::Refusal(index),
        ..event(*at, (kind, theme::ALARM), Some(role), what)
    }
}

fn end(trailer: &Trailer) -> SheetRow<Subject> {
    let what = match trailer.status {
        Some(status) => format!("exit status {status}"),
        None => "the recording ended".to_owned(),
    };
    event(trailer.at, ("end", theme::ACCENT), None, what)
}
