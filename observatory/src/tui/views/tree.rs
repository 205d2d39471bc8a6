//! The process tree, with each process's threads under it.

use std::collections::HashMap;

use observatory_core::{
    footprint::Thread,
    output::report::format::{duration, plural},
};

use super::{Subject, cells};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Entry, Sheet},
    theme,
};

/// Deeper branches are drawn at this depth, so that a chain of forks cannot push names off the screen.
const MAX_DEPTH: usize = 8;

const COLUMNS: [Column; 6] = [
    Column::prose("task"),
    Column::number("tid").spare(2),
    Column::prose("role"),
    Column::number("born").spare(4),
    Column::word("state").spare(3),
    Column::prose("command").spare(1),
];

pub fn sheet(pane: &Pane) -> Sheet<Subject> {
    let threads: Vec<&Thread> = pane.run.tree.threads().collect();
    let entries =
        branches(&threads).into_iter().map(|(stem, thread)| entry(&stem, thread, pane.has_ended()));
    let alive = pane.run.tree.alive().count();
    let unlisted = Some(pane.run.tree.unlisted()).filter(|&threads| threads > 0).map(|threads| {
        format!("{} came too fast to be listed, but were counted", plural(threads, "thread")).into()
    });
    Sheet::new(format!("Tree · {} alive", plural(alive, "thread")), &COLUMNS, entries)
        .with_notes(unlisted)
}

/// Each thread in drawing order, with the lines that lead to it. `threads` are oldest first.
fn branches<'a>(threads: &[&'a Thread]) -> Vec<(String, &'a Thread)> {
    let mut leaders = HashMap::new();
    let mut children = vec![Vec::new(); threads.len()];
    let mut pending = Vec::new();
    for (index, thread) in threads.iter().enumerate() {
        let is_leader = thread.tid == thread.pid;
        // Only an older task can be a parent, which settles a reused pid and rules out a cycle.
        match leaders.get(if is_leader { &thread.parent_pid } else { &thread.pid }) {
            Some(&parent) => Vec::push(&mut children[parent], index),
            None => pending.push((index, String::new(), "")),
        }
        if is_leader {
            leaders.insert(thread.pid, index);
        }
    }
    pending.reverse();
    let mut lines = Vec::new();
    while let Some((index, stem, twig)) = pending.pop() {
        lines.push((format!("{stem}{twig}"), threads[index]));
        let below = match twig {
            _ if twig.is_empty() || stem.chars().count() >= 2 * MAX_DEPTH => stem,
            "├ " => stem + "│ ",
            _ => stem + "  ",
        };
        for (from_last, &child) in children[index].iter().rev().enumerate() {
            pending.push((child, below.clone(), if from_last == 0 { "└ " } else { "├ " }));
        }
    }
    lines
}

fn entry(stem: &str, thread: &Thread, run_is_over: bool) -> Entry<Subject> {
    let style = if thread.ended.is_some() && !run_is_over { theme::QUIET } else { theme::PLAIN };
    let is_leader = thread.tid == thread.pid;
    let name = match is_leader {
        true => format!("{stem}{}", thread.name),
        false => format!("{stem}{{{}}}", thread.name),
    };
    let state = match thread.ended {
        Some(at) => Cell::quiet(format!("ended at {}", duration(at))),
        None => Cell::new("alive", theme::GOOD),
    };
    let cells = [
        Cell::new(name, style),
        Cell::new(thread.tid, style).valued(thread.tid.into()),
        Cell::new(&thread.role, style),
        cells::time(thread.started),
        state,
        Cell::maybe(thread.command.as_ref().filter(|_| is_leader), style),
    ];
    Entry::new(Subject::Thread(thread.tid, thread.started), cells)
}
