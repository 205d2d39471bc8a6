//! The process tree, with each process's threads under it.

use std::collections::{HashMap, HashSet};

use observatory_core::footprint::Thread;
use observatory_support::phrase::{duration, plural};

use super::{Lens, Subject, cells, rank::Rank};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Sheet, SheetRow},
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

/// One line of the tree: a thread, and how many like it the line stands for.
#[derive(Clone, Copy)]
struct Node<'a> {
    thread: &'a Thread,
    count: usize,
}

pub(crate) fn sheet(pane: &Pane, lens: Lens) -> Sheet<Subject> {
    let nodes = nodes(pane, lens);
    let folded = cells::folded(nodes.iter().map(|node| node.count - 1).sum(), "similar thread");
    let entries = branches(&nodes).into_iter().map(|(stem, node)| entry(pane, &stem, node));
    let alive = pane.run.tree.alive().count();
    let unlisted = Some(pane.run.tree.unlisted()).filter(|&threads| threads > 0).map(|threads| {
        format!("{} came too fast to be listed, but were counted", plural(threads, "thread")).into()
    });
    Sheet::new(format!("Tree · {} alive", plural(alive, "thread")), &COLUMNS, entries)
        .with_notes(folded.into_iter().chain(unlisted))
}

/// Oldest first. The runtime's threads share a line if they have no children, and the same parent,
/// role, name and state.
fn nodes(pane: &Pane, lens: Lens) -> Vec<Node<'_>> {
    let parents: HashSet<u32> = pane.run.tree.threads().map(parent).collect();
    let (mut nodes, mut lines) = (Vec::<Node>::new(), HashMap::new());
    for thread in pane.run.tree.threads() {
        let folds = !lens.unfolded
            && !parents.contains(&thread.tid)
            && Rank::of(pane, thread.sandbox, &thread.role) != Rank::Guest;
        let state = (thread.tid == thread.pid, thread.ended.is_some());
        let likeness = (parent(thread), &thread.role, &thread.name, &thread.command, state);
        let line = if folds { *lines.entry(likeness).or_insert(nodes.len()) } else { nodes.len() };
        match nodes.get_mut(line) {
            Some(node) => node.count += 1,
            None => nodes.push(Node { thread, count: 1 }),
        }
    }
    nodes
}

/// The process under which a thread is drawn.
fn parent(thread: &Thread) -> u32 {
    if thread.tid == thread.pid { thread.parent_pid } else { thread.pid }
}

/// Each node in drawing order, with the lines that lead to it. `nodes` are oldest first.
fn branches<'a>(nodes: &[Node<'a>]) -> Vec<(String, Node<'a>)> {
    let mut leaders = HashMap::new();
    let mut children = vec![Vec::new(); nodes.len()];
    let mut pending = Vec::new();
    for (index, Node { thread, .. }) in nodes.iter().enumerate() {
        let is_leader = thread.tid == thread.pid;
        // Only an older task can be a parent, which settles a reused pid and rules out a cycle.
        match leaders.get(&parent(thread)) {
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
        lines.push((format!("{stem}{twig}"), nodes[index]));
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

fn entry(pane: &Pane, stem: &str, Node { thread, count }: Node) -> SheetRow<Subject> {
    let style = match Rank::of(pane, thread.sandbox, &thread.role) {
        _ if thread.ended.is_some() && !pane.has_ended() => theme::QUIET,
        Rank::Guest if !pane.run.sandboxes.is_empty() => theme::STRONG,
        _ => theme::PLAIN,
    };
    let is_leader = thread.tid == thread.pid;
    let times = if count > 1 { format!(" ×{count}") } else { String::new() };
    let name = match is_leader {
        true => format!("{stem}{}{times}", thread.name),
        false => format!("{stem}{{{}}}{times}", thread.name),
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
    SheetRow::new(Subject::Thread(thread.tid, thread.started), cells)
}
