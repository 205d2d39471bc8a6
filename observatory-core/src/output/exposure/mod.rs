//! The answer of `exposure`, as a document and as JSON.

mod access;
pub(super) mod data;
mod overview;
mod wording;

use std::collections::BTreeMap;

use data::{AccessJson, ExposureJson, InterfaceJson, SandboxJson};
use observatory_common::protocol::PROBES;
use observatory_support::{
    document::{Align, Block, Cell, Document, Table, Tone},
    phrase::{duration, join, plural, some_of},
};

use crate::{
    analysis::exposure::{Change, Exposure, Interface, Reach, SandboxExposure, State},
    footprint::Footprint,
};

const CAN_UNDO: &str =
    "It has CAP_SYS_ADMIN on the host and may mount, so it can undo what closes an interface.";
const TAKEOVER: &str = "\"After takeover\": the guest's calls do not reach the host kernel, so it would \
    first have to take over the sentry or the VMM, or have it make the call.";

const NAMES_WIDTH: usize = 26;

/// The interfaces that share a row of the table.
struct Alike<'a> {
    names: Vec<&'static str>,
    first: &'a Exposure,
    why: String,
}

pub(super) fn tone(state: State) -> Option<Tone> {
    match state {
        State::Touched => Some(Tone::Alarm),
        State::Open => Some(Tone::Bad),
        State::Unknown => None,
        State::Closed => Some(Tone::Good),
    }
}

/// The risky interfaces that a launcher's helpers can reach, and the command cannot.
fn helpers(exposure: &SandboxExposure) -> Option<Block> {
    let is_wider = |it: &&Exposure| {
        it.risky && it.state > State::Open && it.helpers.is_some_and(|it| it <= State::Open)
    };
    let wider = some_of(exposure.interfaces.iter().filter(is_wider).map(|it| it.interface), 6);
    let names = some_of(&exposure.helpers, 4);
    (!wider.is_empty()).then(|| {
        Block::Remark(format!(
            "Its launcher's helpers ({names}) run beside it, and can also reach {wider}."
        ))
    })
}

/// Which interfaces each sandbox of a footprint can reach.
pub struct ExposureReport {
    /// Each with the description that JSON gives of it.
    sandboxes: Vec<(SandboxJson, SandboxExposure)>,
    /// Whether the user named the interfaces.
    is_named: bool,
}

impl ExposureReport {
    /// With no interfaces named, it is about all that the recorded architectures have, and all that
    /// have a probe.
    pub fn new(footprint: &Footprint, named: &[&'static Interface]) -> Self {
        let all = Vec::from_iter(Interface::all().iter().filter(|it| {
            PROBES.contains(&&*it.name)
                || footprint.runs().any(|run| it.exists_on(run.header.host.arch))
        }));
        let interfaces = if named.is_empty() { &all } else { named };
        let reaches = Vec::from_iter(footprint.runs().flat_map(Reach::of_run));
        let exposures = SandboxExposure::of_each(&reaches, interfaces);
        let mut sandboxes = Vec::from_iter(reaches.iter().map(SandboxJson::of).zip(exposures));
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

    /// What `exposure --format json` prints.
    pub fn json(&self) -> impl serde::Serialize {
        let all = self.sandboxes.iter().flat_map(|(sandbox, all)| {
            all.interfaces.iter().map(move |exposure| InterfaceJson { sandbox, exposure })
        });
        let access = self
            .sandboxes
            .iter()
            .map(|(sandbox, it)| AccessJson { sandbox, access: &it.access })
            .collect();
        ExposureJson { format: 1, exposure: all.collect(), access }
    }

    /// Where the document gives each sandbox only a line: a name that picks the worst, or else its id.
    pub fn worst_of_many(&self) -> Option<String> {
        let all = self.sandboxes.iter().map(|(_, it)| it);
        let worst = overview::worst(all.clone())?;
        let mut others = all.map(|it| &it.sandbox).filter(|&it| it != worst).peekable();
        others.peek().filter(|_| !self.is_named)?;
        let name = worst.name.as_ref().filter(|_| others.all(|it| it.name != worst.name));
        Some(name.map_or_else(|| worst.id.to_string(), ToString::to_string))
    }

    /// What `exposure` prints.
    pub fn document(&self) -> Document {
        if self.worst_of_many().is_some() {
            return overview::document(self.sandboxes.iter().map(|(_, it)| it));
        }
        let tables = self.groups().into_iter().map(|(title, exposure)| {
            let warning = exposure.can_undo_gates.then(|| Block::Remark(CAN_UNDO.into()));
            let risks = exposure.risks.iter().filter(|it| !self.is_named || it.gives_the_host());
            Document::from(Block::Heading(title))
                .and(risks.map(|risk| Block::Remark(format!("Risk: {risk}."))))
                .and(warning)
                .and(access::table(&exposure.access).filter(|_| !self.is_named).map(Block::Prose))
                .and([Block::Prose(self.table(exposure))])
                .and(helpers(exposure))
        });
        let lead = Document::from(Block::Lead(self.answer()));
        Document::of_parts(
            [lead].into_iter().chain(tables).chain(self.footnotes().map(Document::paragraph)),
        )
    }

    fn table(&self, exposure: &SandboxExposure) -> Table {
        let columns = [
            ("interface", Align::LeftWithin(NAMES_WIDTH)),
            ("state", Align::Left),
            ("why", Align::Left),
        ];
        let mut table = Table::new(columns).self_evident().indented(2);
        for Alike { names, first, why } in self.rows(exposure) {
            let shown =
                if self.is_named { usize::MAX } else { (first.state <= State::Open).into() };
            let leads = ["to close it:"].into_iter().chain(std::iter::repeat("or:"));
            let fixes = leads.zip(&first.close_with).take(shown);
            let more = fixes.map(|(lead, fix)| format!("{lead} {fix}")).collect();
            let is_ordinary = !first.risky && first.state <= State::Open;
            let state = Cell::toned(first.label(), tone(first.state).filter(|_| !is_ordinary));
            let why = match (is_ordinary, first.tried && first.state != State::Touched) {
                (true, _) => format!("not risky; {why}"),
                (_, true) => format!("the guest tried it; {why}"),
                _ => why,
            };
            table.row([names.join(" ").into(), state, Cell { more, ..Cell::new(why) }]);
        }
        table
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
            let reached = Vec::from_iter((0..first.interfaces.len()).filter(is_reached));
            let risky = reached.iter().filter(|&&at| first.interfaces[at].risky).count();
            let reached = reached.len();
            let all = plural(first.interfaces.len(), "kernel interface");
            return format!(
                "{reached} of {all} are within reach of {total}, {risky} of them risky."
            );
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
        for (json, it) in &self.sandboxes {
            let label = format!("{}{}", it.sandbox, json.origin());
            let is_alike = |other: &SandboxExposure| {
                (other.can_undo_gates, &other.risks, &other.interfaces)
                    == (it.can_undo_gates, &it.risks, &it.interfaces)
                    && (self.is_named || other.access == it.access)
            };
            match groups.iter_mut().find(|(_, other)| is_alike(other)) {
                Some((labels, _)) => labels.push(label),
                None => groups.push((vec![label], it)),
            }
        }
        let titled = |(mut labels, exposure): (Vec<String>, _)| {
            labels.dedup();
            let noun = if labels.len() == 1 { "Sandbox" } else { "Sandboxes" };
            (format!("{noun} {}", some_of(labels, 20)), exposure)
        };
        groups.into_iter().map(titled).collect()
    }

    /// Those that were tried first, then the risky that are within reach, and then the widest. Unless they were named, the closed and the unknown share a line for each reason.
    fn rows<'a>(&self, exposure: &'a SandboxExposure) -> Vec<Alike<'a>> {
        let mut all = Vec::from_iter(&*exposure.interfaces);
        all.sort_by_key(|it| {
            (!it.tried, !it.risky || it.state > State::Open, it.state, it.after_takeover)
        });
        let mut rows: Vec<Alike> = Vec::new();
        for it in all {
            let is_alone = self.is_named || it.tried || it.state <= State::Open;
            let why = if is_alone { it.why.to_string() } else { it.why.briefly() };
            match rows.iter_mut().find(|row| {
                !is_alone && !row.first.tried && (row.first.state, &row.why) == (it.state, &why)
            }) {
                Some(row) => row.names.push(it.interface),
                None => rows.push(Alike { names: vec![it.interface], first: it, why }),
            }
        }
        rows
    }

    fn exposures(&self) -> impl Iterator<Item = &Exposure> {
        self.sandboxes.iter().flat_map(|(_, it)| &*it.interfaces)
    }

    fn footnotes(&self) -> impl Iterator<Item = String> {
        let takeover = self.exposures().any(|it| it.after_takeover).then(|| TAKEOVER.to_owned());
        let has_unused =
            self.exposures().flat_map(|it| &it.close_with).any(|it| it.used == Some(false));
        let watched =
            self.sandboxes.iter().map(|(it, _)| it.watched_ms).min().filter(|_| has_unused);
        let watched = watched.map(|time| {
            format!(
                "\"Not seen in use\": use was watched for {}, and may come later.",
                duration(time)
            )
        });
        takeover.into_iter().chain(watched)
    }
}
