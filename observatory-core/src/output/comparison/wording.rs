//! The sentences and headings of a comparison, which its document and the TUI share.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use observatory_support::phrase::{join, plural, some_of};

use crate::{
    analysis::{
        Item, Kind,
        compare::{Certainty, Change, Comparison, RareGroup, Sign, Verdict, is_listed_as, place},
    },
    model::{Surface, names::call},
};

/// One change, in words.
pub struct ChangeLine {
    /// What it has in common with the lines around it.
    pub heading: String,
    /// Whether the item came, went or changed.
    pub sign: Sign,
    /// What changed.
    pub item: String,
    /// How it changed.
    pub note: String,
    /// How sure it is that this is no chance.
    pub certainty: Certainty,
}

impl Comparison {
    /// The verdict in a sentence.
    pub fn conclusion(&self) -> String {
        let risky = match self.risky().count() {
            0 => "none of them risky".to_owned(),
            count => format!("{count} of them risky"),
        };
        let mut signs = BTreeMap::<Sign, usize>::new();
        self.with(Certainty::Stable)
            .for_each(|change| *signs.entry(change.change).or_default() += 1);
        match self.verdict {
            Verdict::Same if self.changes.is_empty() => "No difference.".to_owned(),
            Verdict::Same => "No stable difference.".to_owned(),
            Verdict::Differs => {
                let signs = signs.iter().map(|(sign, count)| format!("{count} {sign}"));
                let mut text = match signs.len() {
                    0 => "They differ.".to_owned(),
                    _ => format!("They differ: {}; {risky}.", join(signs, ", ")),
                };
                for (state, names) in [("open", &self.opened), ("closed", &self.closed)] {
                    if !names.is_empty() {
                        text += &format!(" Now {state}: {}.", join(names, ", "));
                    }
                }
                text
            }
            Verdict::Within => "Within the baseline.".to_owned(),
            Verdict::Grew => {
                let items = plural(self.count(Certainty::Stable), "item");
                format!("The footprint grew: {items} beyond the baseline, {risky}.")
            }
            Verdict::Inconclusive => {
                "Inconclusive: no certain change was found, but part of the run was not observed."
                    .to_owned()
            }
        }
    }

    /// The stable changes, and after them, if `all`, the rest. The risky ones
    /// come first.
    pub fn lines(&self, all: bool) -> Vec<ChangeLine> {
        let shown = self.changes.iter().filter(|it| all || it.certainty == Certainty::Stable);
        let mut changes = Vec::from_iter(shown);
        changes.sort_by_cached_key(|change| (change.certainty, !change.risky, place(change)));
        let line = |change: &Change| ChangeLine {
            heading: self.heading(change),
            sign: change.change,
            item: change.item.to_string(),
            note: note(change),
            certainty: change.certainty,
        };
        changes.into_iter().map(line).collect()
    }

    fn heading(&self, Change { item, certainty, risky, .. }: &Change) -> String {
        let role = item.role.as_deref().unwrap_or("any role");
        let heading = match (item.kind, item.phase) {
            (Kind::Use, Some(phase)) if item.role.is_none() => phase.to_string(),
            (Kind::Use, Some(phase)) => format!("{role}, {phase}"),
            (Kind::Use, None) => format!("{role}, any phase"),
            (Kind::Allow, _) => {
                let size = |size: Option<usize>| size.map_or("no filter".into(), |n| n.to_string());
                let sizes = self.ceilings.iter().find(|sizes| sizes.role == item.role);
                let sizes = sizes.map(|s| format!(": {} → {}", size(s.before), size(s.after)));
                format!("ceiling of {role}{}", sizes.unwrap_or_default())
            }
            (Kind::Privilege, _) => format!("privileges of {role}"),
            (Kind::Primitive, _) => "primitives".to_owned(),
            (Kind::Leak, _) => "leaks".to_owned(),
            (Kind::Role, _) => "roles".to_owned(),
        };
        let heading = if *risky { format!("RISKY: {heading}") } else { heading };
        match certainty {
            Certainty::Stable => heading,
            other => format!("{heading} ({other})"),
        }
    }

    /// What is folded away, unless `all` is shown; and each list of rare calls that was applied.
    /// `switch` names the flag or the key that shows all.
    pub fn footer(&self, all: bool, switch: &str) -> Vec<String> {
        [if all { Vec::new() } else { self.hidden(switch) }, self.rare_calls()].concat()
    }

    pub(super) fn hidden(&self, switch: &str) -> Vec<String> {
        let mut lines = Vec::new();
        let folded = [
            (
                Certainty::Uncertain,
                "change",
                "that may only be due to something that was not observed",
            ),
            (Certainty::Unstable, "unstable item", "that may come and go between identical runs"),
        ];
        for (certainty, noun, why) in folded {
            if let count @ 1.. = self.count(certainty) {
                lines.push(format!("Hidden: {} {why} ({switch} shows them).", plural(count, noun)));
            }
        }
        lines
    }

    pub(super) fn rare_calls(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.rare_lists.is_empty() {
            let excused = self.with(Certainty::Rare).map(|change| change.item.to_string());
            let excused = join(excused.collect::<BTreeSet<_>>(), ", ");
            lines.push(format!(
                "Ignored, since the runtime makes these calls only now and then (--all says where, \
                 --strict counts them): {excused}."
            ));
        }
        for list in &self.rare_lists {
            lines.push(format!("The rare calls of {}:", list.runtime));
            lines.extend(list.groups.iter().map(|group| format!("  {group}")));
            let is_excused =
                |call| self.with(Certainty::Rare).any(|it| is_listed_as(&it.item, call));
            for (call, echoes) in list.echoes.iter().filter(|(call, _)| is_excused(call.as_str())) {
                lines.push(format!("  ignored only together with {call}: {}", join(echoes, ", ")));
            }
        }
        lines
    }
}

fn note(Change { note, sandboxes, interface, risky, item, .. }: &Change) -> String {
    let sandboxes = match sandboxes.len() {
        0 => String::new(),
        1 => format!("in sandbox {}", join(sandboxes, "")),
        _ => format!("in sandboxes {}", some_of(sandboxes, 3)),
    };
    let interface =
        interface.filter(|_| *risky && item.kind != Kind::Primitive).unwrap_or_default();
    join([interface, note, &sandboxes].into_iter().filter(|part| !part.is_empty()), "; ")
}

/// Without its role and phase, which a heading gives.
impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let call = call(&self.name, self.abi, self.detail.as_deref());
        match self.surface {
            None | Some(Surface::Syscall) => f.write_str(&call),
            Some(surface) => write!(f, "{surface} {call}"),
        }
    }
}

impl fmt::Display for RareGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}", self.why, join(&self.roles, ", "))?;
        if !self.phases.is_empty() {
            write!(f, "; in {}", join(&self.phases, ", "))?;
        }
        write!(f, "): {}", join(&self.calls, ", "))
    }
}
