//! Many sandboxes on one page: the worst first, and a line for all that are alike.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use observatory_support::{
    document::{Align, Block, Cell, Document, Table, Tone},
    phrase::{join, plural, shorten, some_of},
};

use crate::analysis::{
    SandboxLabel,
    exposure::{Risk, SandboxExposure, State},
};

/// The lines for sandboxes that cannot take over the host. Those that can are all listed.
const MOST_LINES: usize = 8;
const NAME_WIDTH: usize = 40;

/// All that the page says of a sandbox.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Standing<'a> {
    risks: &'a [Risk],
    /// These hold risky interfaces that the guest itself could reach, or has tried to.
    in_use: Vec<&'static str>,
    tried: Vec<&'static str>,
    open: Vec<&'static str>,
    unknown: Vec<&'static str>,
}

impl<'a> Standing<'a> {
    fn of(sandbox: &'a SandboxExposure) -> Self {
        let with = |state| {
            let risky = sandbox.interfaces.iter().filter(|it| it.risky && !it.after_takeover);
            Vec::from_iter(risky.filter(|it| it.state == state).map(|it| it.interface))
        };
        let (in_use, open) = (with(State::Touched), with(State::Open));
        let tried = sandbox.interfaces.iter().filter(|it| it.tried && it.state != State::Touched);
        let tried = tried.map(|it| it.interface).collect();
        Self { risks: &sandbox.risks, in_use, tried, open, unknown: with(State::Unknown) }
    }

    fn gives_the_host(&self) -> bool {
        self.risks.iter().any(Risk::gives_the_host)
    }

    fn reaches_any(&self) -> bool {
        !self.in_use.is_empty() || !self.open.is_empty()
    }

    /// The greater, the worse.
    fn gravity(&self) -> impl Ord + use<> {
        let takeovers = self.risks.iter().filter(|it| it.gives_the_host()).count();
        let is_privileged = self.risks.iter().any(|it| matches!(it, Risk::Privileged { .. }));
        let lengths = [&self.in_use, &self.tried, &self.open, &self.unknown].map(Vec::len);
        (is_privileged, takeovers, self.risks.len(), lengths)
    }

    fn cell(&self) -> Cell {
        if let Some(worst) = self.risks.first().filter(|it| it.gives_the_host()) {
            return Cell::toned(format!("{}: {worst}", worst.name()), Tone::Alarm);
        }
        let lists = [
            ("in use", &self.in_use),
            ("tried", &self.tried),
            ("open", &self.open),
            ("unknown", &self.unknown),
        ];
        let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
        let lists = lists.map(|(state, names)| format!("{state}: {}", some_of(names, 6)));
        match join(self.risks.iter().map(Risk::to_string).chain(lists), "; ") {
            nothing if nothing.is_empty() => Cell::toned("nothing risky is open", Tone::Good),
            words => Cell::new(words),
        }
    }
}

pub(super) fn document<'a>(sandboxes: impl Iterator<Item = &'a SandboxExposure>) -> Document {
    let groups = worst_first(sandboxes);
    let count = |test: &dyn Fn(&Standing) -> bool| {
        let labels = groups.iter().filter(|(it, _)| test(it)).flat_map(|(_, labels)| labels);
        BTreeSet::from_iter(labels).len()
    };
    let (all, takeovers) = (count(&|_| true), count(&|it| it.gives_the_host()));
    let reaching = count(&|it| !it.gives_the_host() && it.reaches_any());
    let mut lead = match takeovers {
        0 => format!("{reaching} of {all} sandboxes can reach a risky interface."),
        _ => format!(
            "{takeovers} of {all} sandboxes can take over this host. {reaching} more can reach a risky interface."
        ),
    };
    if let unsure @ 1.. = count(&|it| !it.gives_the_host() && !it.unknown.is_empty()) {
        lead += &format!(" For {unsure}, some gates are unknown.");
    }

    let mut table =
        Table::new([("sandbox", Align::Left), ("risk", Align::Left)]).self_evident().indented(2);
    let shown = groups.iter().filter(|(it, _)| it.gives_the_host()).count() + MOST_LINES;
    for (standing, labels) in groups.iter().take(shown) {
        let names = labels.iter().map(|label| shorten(label.name(), NAME_WIDTH));
        table.row([Cell::new(some_of(names, 1)), standing.cell()]);
    }
    let rest = groups.iter().skip(shown).map(|(_, labels)| labels.len()).sum::<usize>();
    let rest = (rest > 0).then(|| {
        Block::Remark(format!("and {}; --format json has them all", plural(rest, "milder one")))
    });
    Document::of_parts([Block::Lead(lead).into(), Document::from(Block::Prose(table)).and(rest)])
}

/// The sandbox on the page's first line.
pub(super) fn worst<'a>(
    sandboxes: impl Iterator<Item = &'a SandboxExposure>,
) -> Option<&'a SandboxLabel> {
    worst_first(sandboxes).into_iter().next()?.1.pop_first()
}

fn worst_first<'a>(
    sandboxes: impl Iterator<Item = &'a SandboxExposure>,
) -> Vec<(Standing<'a>, BTreeSet<&'a SandboxLabel>)> {
    let mut alike = BTreeMap::<_, BTreeSet<_>>::new();
    for sandbox in sandboxes {
        alike.entry(Standing::of(sandbox)).or_default().insert(&sandbox.sandbox);
    }
    let mut groups = Vec::from_iter(alike);
    groups.sort_by_key(|(standing, _)| Reverse(standing.gravity()));
    groups
}
