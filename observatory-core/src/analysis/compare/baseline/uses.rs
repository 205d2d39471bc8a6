//! A baseline's uses, for judging a running sandbox one row at a time, and for learning more.

use std::collections::{BTreeSet, HashMap};

use observatory_support::phrase::join;

use super::{
    entry,
    rule::Rule,
    source::{Baseline, Source},
    text_file::{FORMAT, HOOKS_A_LINE, IGNORE, RECORDED},
    words,
};
use crate::{
    analysis::{
        compare::{
            growth::{covers, folded},
            inventory::Inventory,
            rare::RareList,
            setting::Setting,
            value::{Value, is_gated},
        },
        coverage::Coverage,
        item::{Item, Kind},
    },
    footprint::Run,
    model::{Header, Outcome, Phase, PhaseSource, Row, Sandbox},
};

/// The uses that a baseline accepts. Rows are judged by `check`'s rules, but only those that the
/// guest can cause: the workload of the roles that run guest code or can be reached by it, and risky
/// acts in any phase.
pub struct AcceptedUses {
    values: HashMap<Item, Vec<Value>>,
    ignored: Vec<Rule>,
    /// What the baseline watched. It cannot say that anything else is new.
    coverage: Vec<Coverage>,
}

impl AcceptedUses {
    /// Accepts nothing yet. `now` is the header of the run whose rows will be judged.
    pub fn none(now: &Header) -> Self {
        let coverage = vec![Coverage::of(&Run::new(now.clone()))];
        Self { values: HashMap::new(), ignored: Vec::new(), coverage }
    }

    /// The uses that a baseline accepts in the run that has the header `now`.
    pub fn of(baseline: &Baseline, now: &Header) -> Self {
        let setting = Setting { arches: [now.host.arch].into(), ..Setting::default() };
        let mut inventory =
            baseline.inventory(&Inventory::new(setting.clone(), Self::none(now).coverage));
        if let Some(arch) = inventory.setting.common_arch(&setting) {
            inventory.make_portable(arch);
        }
        let mut values = HashMap::<_, Vec<_>>::new();
        // `run` ends set-up later than the rules do, so its phases say nothing about ours.
        let is_marked = inventory.setting.phases.contains(&PhaseSource::Marked);
        for (item, presence) in inventory.items {
            if item.kind == Kind::Use && (is_marked || item.phase == Some(Phase::Workload)) {
                let item = Item { phase: Some(Phase::Workload), ..folded(&item) };
                values.entry(item).or_default().extend(presence.values.into_keys());
            }
        }
        // The baseline's gaps are ignored. Otherwise one gap could stop any row from counting as new.
        let without_gaps = |coverage| Coverage { gaps: Vec::new(), ..coverage };
        let ignored = match &baseline.0 {
            Source::Text(file) => file.rules.clone(),
            Source::Recording(_) => Vec::new(),
        };
        Self {
            values,
            ignored,
            coverage: inventory.coverage.into_iter().map(without_gaps).collect(),
        }
    }

    /// Whether rows of this sort are judged at all. `sandbox` is `None` outside any.
    pub fn judges(row: &Row, sandbox: Option<&Sandbox>) -> bool {
        row.phase == Phase::Workload
            && row.outcome != Outcome::Intercepted
            && sandbox.is_none_or(|sandbox| sandbox.traits(&row.role).is_exposed())
            || row.risky_act(sandbox).is_some()
    }

    /// Whether the row goes beyond the baseline.
    pub fn is_new(&self, row: &Row, sandbox: Option<&Sandbox>) -> bool {
        let (item, value) = as_judged(row);
        if row.risky_act(sandbox).is_some() {
            return !self.has(&item, &value);
        }
        let is_rare = |sandbox: &Sandbox| {
            !sandbox.traits(&row.role).untrusted && RareList::has(&sandbox.runtime, &item)
        };
        Self::judges(row, sandbox)
            && !self.has(&item, &value)
            && self.coverage.iter().any(|run| run.covers(&item, value.outcome()))
            && !sandbox.is_some_and(is_rare)
    }

    /// The line that a person would add to a text baseline to accept the row.
    pub fn accepting_line(row: &Row, sandbox: Option<&Sandbox>) -> String {
        let (item, value) = as_judged(row);
        entry::accepting_line(&item, &value, row.risky_act(sandbox).is_some())
    }

    /// The risky interfaces of which its lines accept single uses.
    pub fn risky_interfaces(baseline: &Baseline) -> BTreeSet<&'static str> {
        let items = baseline.inventory(&Inventory::default()).items.into_keys();
        let interfaces = items.filter_map(|item| item.interface());
        interfaces.filter(|it| it.risky).map(|it| it.name.as_str()).collect()
    }

    /// Accepts the row from now on, unless it is a risky act. Returns the line that says so in a text
    /// baseline, if it needs one.
    pub fn learn(&mut self, row: &Row, sandbox: Option<&Sandbox>) -> Option<String> {
        let (item, value) = as_judged(row);
        if !Self::judges(row, sandbox)
            || row.risky_act(sandbox).is_some()
            || self.has(&item, &value)
        {
            return None;
        }
        let value = entry::as_written(&item, &value);
        let line = entry::words(&item, &value);
        // A line that does not read back would spoil the whole file.
        entry::parse(&line[0], &line[1..]).ok()?;
        self.values.entry(folded(&item)).or_default().push(value);
        Some(words::join(&line))
    }

    /// The start of a text baseline for [`learn`](Self::learn)'s lines. It has `check` leave out what
    /// is not judged here.
    pub fn preamble(now: &Header, sandbox: Option<&Sandbox>) -> String {
        let coverage = Coverage::of(&Run::new(now.clone()));
        let fact = |name: &str, values: String| format!("{RECORDED} {name} {values}");
        let mut lines = vec![
            fact("format", FORMAT.to_string()),
            fact("mode", now.mode.to_string()),
            fact("surfaces", join(&coverage.surfaces, " ")),
            fact("denials", join(&coverage.denials, " ")),
        ];
        lines.extend(
            Vec::from_iter(&coverage.hooks)
                .chunks(HOOKS_A_LINE)
                .map(|it| fact("hooks", join(it, " "))),
        );
        lines.push(String::new());
        let mut ignored =
            vec!["allow".to_owned(), "privilege".into(), "use * setup,teardown".into()];
        if let Some(sandbox) = sandbox {
            let launchers = ["runtime", "init", "hook", "jailer", "helper"].into_iter();
            let launchers = launchers.filter(|&role| !sandbox.traits(&role.into()).is_exposed());
            ignored.extend(launchers.map(|role| format!("use {role}")));
        }
        lines.extend(ignored.iter().map(|start| format!("{IGNORE} {start}")));
        join(lines, "\n") + "\n\n"
    }

    fn has(&self, item: &Item, value: &Value) -> bool {
        let key = folded(item);
        let known = Vec::from_iter(self.values.get(&key).into_iter().flatten());
        !is_gated(item)
            || item.is_catch_all()
            || covers(&key, &known, value)
            || self.ignored.iter().any(|rule| rule.covers(item, value))
    }
}

/// A guest's daemon may act after the workload has ended, and a line for the workload covers that too.
fn as_judged(row: &Row) -> (Item, Value) {
    (Item { phase: Some(Phase::Workload), ..Item::of(row) }, Value::of(row))
}
