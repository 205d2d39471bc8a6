//! The answer of `exposure`, as text, Markdown and JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::report::{
    Align, Table,
    escape::{markdown as escaped, markdown_table},
    paragraph, sections, wrap,
};
use crate::{
    analysis::exposure::{Change, Exposure, Fix, Interface, Reach, SandboxExposure, State},
    footprint::Footprint,
    model::{
        phrase::{join, plural, some_of},
        text::Text,
    },
};

const CAN_UNDO: &str =
    "It has CAP_SYS_ADMIN on the host and may mount, so it can undo what closes an interface.";
const TAKEOVER: &str = "\"After takeover\": the guest's calls do not reach the host kernel, so it would \
    first have to take over the sentry or the VMM, or have it make the call.";

const NAMES_WIDTH: usize = 26;

struct Line<'a> {
    names: String,
    state: &'static str,
    why: String,
    fixes: &'a [Fix],
}

pub struct Report {
    /// Each with the description that JSON gives of it.
    sandboxes: Vec<(Value, SandboxExposure)>,
    /// Whether the user named the interfaces.
    is_named: bool,
}

/// How the JSON of `exposure` and `cves` describes a sandbox.
pub(super) fn describe(reach: &Reach) -> Value {
    let (label, sandbox) = (reach.sandbox.label(), reach.sandbox.sandbox());
    json!({
        "id": label.id,
        "run": reach.sandbox.run.header.run,
        "runtime": label.runtime,
        "name": label.name,
        "container_id": sandbox.and_then(|it| it.container_id.as_ref()),
        "image": sandbox.and_then(|it| it.image.as_ref()),
        "labels": sandbox.map_or(&BTreeMap::<Text, Text>::new(), |it| &it.labels),
    })
}

impl Report {
    /// With no interfaces named, it is about all.
    pub fn new(footprint: &Footprint, named: &[&'static Interface]) -> Self {
        let all = Vec::from_iter(Interface::all());
        let interfaces = if named.is_empty() { &all } else { named };
        let mut sandboxes = Vec::from_iter(
            footprint
                .runs()
                .flat_map(Reach::of_run)
                .map(|reach| (describe(&reach), SandboxExposure::new(&reach, interfaces))),
        );
        sandboxes.sort_by(|(_, a), (_, b)| a.sandbox.cmp(&b.sandbox));
        Self { sandboxes, is_named: !named.is_empty() }
    }

    /// The widest state of any interface in any sandbox. `None` if there is no sandbox.
    pub fn widest(&self) -> Option<State> {
        self.exposures().map(|it| it.state).min()
    }

    /// The first interface that is within reach, and that a seccomp rule would help to close.
    pub fn closable_by_seccomp(&self) -> Option<&'static str> {
        let mut changes =
            self.exposures().flat_map(|it| &it.close_with).flat_map(|fix| &fix.changes);
        changes.find_map(|change| match change {
            Change::Refuse(interface) => Some(interface.name.as_str()),
            _ => None,
        })
    }

    pub fn json(&self) -> Value {
        let mut all = Vec::new();
        for (sandbox, exposure) in &self.sandboxes {
            for interface in &exposure.interfaces {
                let mut entry = json!(interface);
                entry["sandbox"] = sandbox.clone();
                all.push(entry);
            }
        }
        json!({"format": 1, "exposure": all})
    }

    pub fn text(&self) -> String {
        let mut parts = vec![paragraph("", &self.answer())];
        for (title, exposure) in self.groups() {
            let mut table = Table::new([("", Align::Left); 3]).indented(2);
            for Line { names, state, why, fixes } in self.lines(exposure) {
                // A long list of names wraps here, so that it does not squeeze the reasons.
                let names = wrap(&names, NAMES_WIDTH);
                table.row([&names[0], state, &why]);
                names[1..].iter().for_each(|more| table.row([more]));
                for (at, fix) in fixes.iter().enumerate() {
                    let lead = if at == 0 { "to close it:" } else { "or:" };
                    table.row(["", "", &format!("{lead} {fix}")]);
                }
            }
            let warning = exposure.can_undo_gates.then(|| paragraph("  ", CAN_UNDO));
            parts.push(format!("{}{}{table}", paragraph("", &title), warning.unwrap_or_default()));
        }
        parts.extend(self.footnote().map(|note| paragraph("", note)));
        sections(parts)
    }

    pub fn markdown(&self) -> String {
        let mut parts = vec![escaped(&self.answer()) + "\n"];
        for (title, exposure) in self.groups() {
            let row =
                |it: Line| vec![it.names, it.state.to_owned(), it.why, join(it.fixes, "; or ")];
            let rows = Vec::from_iter(self.lines(exposure).into_iter().map(row));
            let headings = ["interface", "state", "why", "to close it"].map(String::from);
            parts.push(format!("### {}\n", escaped(&title)));
            parts.extend(exposure.can_undo_gates.then(|| escaped(CAN_UNDO) + "\n"));
            parts.push(markdown_table(&headings, &rows));
        }
        parts.extend(self.footnote().map(|note| escaped(note) + "\n"));
        sections(parts)
    }

    fn fixes_shown(&self) -> usize {
        if self.is_named { usize::MAX } else { 1 }
    }

    /// The first sentence.
    fn answer(&self) -> String {
        let total = match self.sandboxes.len() {
            1 => "1 sandbox".to_owned(),
            n => format!("{n} sandboxes"),
        };
        let Some((_, first)) = self.sandboxes.first() else {
            return "No sandbox with a guest was found, so there is nothing to report.".to_owned();
        };
        if !self.is_named {
            let is_reached = |at: &usize| {
                self.sandboxes.iter().any(|(_, it)| it.interfaces[*at].state <= State::Open)
            };
            let reached = (0..first.interfaces.len()).filter(is_reached).count();
            let all = plural(first.interfaces.len(), "kernel interface");
            return format!("{reached} of {all} are within reach of {total}.");
        }
        let sentence = |(at, named): (usize, &Exposure)| {
            let mut counts = BTreeMap::<_, usize>::new();
            for it in self.sandboxes.iter().map(|(_, it)| &it.interfaces[at]) {
                *counts.entry((it.state, it.label())).or_default() += 1;
            }
            let states = counts.iter().map(|((_, label), count)| format!("{label} in {count}"));
            format!("{} is {} of {total}.", named.interface, join(states, ", "))
        };
        join(first.interfaces.iter().enumerate().map(sentence), " ")
    }

    /// Sandboxes with the same answers share a table.
    fn groups(&self) -> Vec<(String, &SandboxExposure)> {
        let mut groups: Vec<(Vec<String>, &SandboxExposure)> = Vec::new();
        for (_, it) in &self.sandboxes {
            let is_alike = |other: &SandboxExposure| {
                (other.can_undo_gates, &other.interfaces) == (it.can_undo_gates, &it.interfaces)
            };
            match groups.iter_mut().find(|(_, other)| is_alike(other)) {
                Some((labels, _)) => labels.push(it.sandbox.to_string()),
                None => groups.push((vec![it.sandbox.to_string()], it)),
            }
        }
        let titled = |(mut labels, exposure): (Vec<String>, _)| {
            labels.dedup();
            let noun = if labels.len() == 1 { "Sandbox" } else { "Sandboxes" };
            (format!("{noun} {}", some_of(labels, 20)), exposure)
        };
        groups.into_iter().map(titled).collect()
    }

    /// Widest first. Unless they were named, the closed and the unknown share a line for each reason.
    fn lines<'a>(&self, exposure: &'a SandboxExposure) -> Vec<Line<'a>> {
        let mut all = Vec::from_iter(&exposure.interfaces);
        all.sort_by_key(|it| (it.state, it.after_takeover));
        let mut lines: Vec<Line> = Vec::new();
        for it in all {
            if self.is_named || it.state <= State::Open {
                let fixes = &it.close_with[..it.close_with.len().min(self.fixes_shown())];
                let (names, why) = (it.interface.to_owned(), it.why.clone());
                lines.push(Line { names, state: it.label(), why, fixes });
                continue;
            }
            let why = match it.why.split("; ").next().unwrap_or_default() {
                first if first.starts_with("seccomp refuses") => "seccomp refuses the calls",
                first if first.starts_with("it has no node") => "it has no node that it can open",
                first if first.starts_with("the module") => "the module cannot be loaded",
                first => first,
            };
            match lines.iter_mut().find(|line| line.state == it.label() && line.why == why) {
                Some(line) => line.names = format!("{} {}", line.names, it.interface),
                None => {
                    let (names, why) = (it.interface.to_owned(), why.to_owned());
                    lines.push(Line { names, state: it.label(), why, fixes: &[] });
                }
            }
        }
        lines
    }

    fn exposures(&self) -> impl Iterator<Item = &Exposure> {
        self.sandboxes.iter().flat_map(|(_, it)| &it.interfaces)
    }

    fn footnote(&self) -> Option<&'static str> {
        self.exposures().any(|it| it.after_takeover).then_some(TAKEOVER)
    }
}
