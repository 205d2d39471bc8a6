//! Writes a text baseline from a footprint, keeping the comments and rules of the one before.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use observatory_support::{
    files::{
        is_standard_stream,
        output::{self, Access},
        printable,
    },
    phrase::join,
};

use super::{
    entry::{self, INTERFACE, LIST},
    error::BaselineError,
    source::{Baseline, Source},
    text_file::{FORMAT, HOOKS_A_LINE, IGNORE, Line, RECORDED, TextFile},
    words,
};
use crate::{
    analysis::{
        Item, Kind,
        compare::{
            Scope,
            inventory::Inventory,
            risk,
            value::{Value, is_exposure, is_gated},
        },
        sandbox::subject,
    },
    footprint::Footprint,
    model::{Arch, Surface},
};

const PREFACE: &str = "\
# What `observatory check` accepts. `check --update` rewrites it, and keeps comments and ignore rules.
# To leave something out, write `ignore` and the start of its line: ignore use * teardown";

/// How many accepted states the new file has, and how that differs from the old.
pub struct Updated {
    /// Those in the new file.
    pub entries: usize,
    /// Those that the old file lacked.
    pub added: usize,
    /// Those that only the old file had.
    pub removed: usize,
    /// The risky interfaces whose use only the new file accepts.
    pub risky: BTreeSet<&'static str>,
}

impl Baseline {
    /// With `keep`, what the old file accepts stays, even if the footprint lacks it. With `skip_risky`,
    /// nothing risky is added.
    pub fn update(
        path: &Path,
        footprint: &Footprint,
        scope: &Scope,
        keep: bool,
        skip_risky: bool,
    ) -> Result<Updated, BaselineError> {
        let exists = path.exists() && !is_standard_stream(path);
        let old = match exists.then(|| Baseline::open(path)).transpose()? {
            None => TextFile::default(),
            Some(Baseline(Source::Text(file))) => *file,
            Some(Baseline(Source::Recording(_))) => {
                return Err(BaselineError::NotText(printable(path)));
            }
        };
        let (text, updated) = rewrite(&old, footprint, scope, keep, skip_risky)?;
        output::replace(path, Access::Shared, text.as_bytes())?;
        Ok(updated)
    }
}

fn rewrite(
    old: &TextFile,
    footprint: &Footprint,
    scope: &Scope,
    keep: bool,
    skip_risky: bool,
) -> Result<(String, Updated), BaselineError> {
    let inventory = Inventory::of(footprint).within(scope);
    let mut spots = inventory.blind_spots(&Inventory::default());
    spots
        .retain(|spot| scope.overlaps(spot) && !old.rules.iter().any(|rule| rule.covers_all(spot)));
    if let Some(spot) = spots.iter().find(|spot| spot.surface != Some(Surface::Kfunc)) {
        return Err(BaselineError::Incomplete(spot.why.to_string().into()));
    }
    let was: BTreeSet<_> =
        old.accepted(inventory.setting.arches.first().copied().unwrap_or_default()).collect();
    let mut states: BTreeSet<_> =
        was.iter().filter(|(item, _)| keep || !scope.admits(item)).cloned().collect();
    let mut risky = BTreeSet::new();
    for (item, presence) in inventory.items.iter().filter(|(item, _)| is_gated(item)) {
        let values = presence.values.keys().filter(|value| is_exposure(value));
        let values = values.filter(|value| !old.rules.iter().any(|rule| rule.covers(item, value)));
        for value in values {
            let state = (item.clone(), entry::as_written(item, value));
            let (interface, is_risky) = risk::of(item, presence, &[value]);
            let is_new_risk = is_risky && !was.contains(&state);
            if !(is_new_risk && skip_risky) {
                risky.extend(interface.filter(|_| is_new_risk && item.kind == Kind::Use));
                states.insert(state);
            }
        }
    }
    // A call that is allowed outright, or used, needs no second line for less.
    let widest = |item: &Item| (item.clone(), entry::widest(item.kind));
    let implied = |state: &(Item, Value)| {
        matches!(state.0.kind, Kind::Use | Kind::Allow)
            && *state != widest(&state.0)
            && states.contains(&widest(&state.0))
    };
    let states: BTreeSet<_> = states.iter().filter(|state| !implied(state)).cloned().collect();

    let rules = old.lines.iter().filter(|line| [IGNORE, INTERFACE].contains(&&*line.words[0]));
    let blocks = [facts(&inventory, footprint), rules.map(|line| line.words.clone()).collect()];
    let text = lay_out(blocks.into_iter().chain(entry_blocks(&states)), old);
    let (added, removed) = (states.difference(&was).count(), was.difference(&states).count());
    Ok((text, Updated { entries: states.len(), added, removed, risky }))
}

/// Lines that stand together, each as its words.
type Block = Vec<Vec<String>>;

fn facts(inventory: &Inventory, footprint: &Footprint) -> Block {
    fn fact<T: ToString>(name: &str, values: impl IntoIterator<Item = T>) -> Vec<String> {
        let values = values.into_iter().map(|value| value.to_string());
        [RECORDED, name].map(String::from).into_iter().chain(values).collect()
    }
    let (setting, runs) = (&inventory.setting, inventory.coverage.iter());
    let surfaces: BTreeSet<_> = runs.clone().flat_map(|run| &run.surfaces).collect();
    let denials: BTreeSet<_> = runs.clone().flat_map(|run| &run.denials).collect();
    let hooks = Vec::from_iter(runs.flat_map(|run| &run.hooks).collect::<BTreeSet<_>>());
    let mut lines = vec![
        fact("format", [FORMAT]),
        // A plain command's line may hold secrets, and this file goes into version control.
        fact("subject", setting.runtimes.first().map(|_| subject(footprint))),
        fact("runtime", &setting.runtimes),
        fact("settings", &setting.flags),
        fact("scenario", &setting.scenarios),
        fact("kernel", &setting.kernels),
        fact("arch", setting.arches.iter().filter(|_| setting.arches != [Arch::X86_64].into())),
        fact("mode", &setting.modes),
        fact("phases", &setting.phases),
        fact("surfaces", surfaces),
        fact("denials", denials),
    ];
    lines.extend(hooks.chunks(HOOKS_A_LINE).map(|hooks| fact("hooks", hooks)));
    lines.retain(|words| words.len() > 2);
    lines
}

/// A block for each kind and role. States that differ only in phase or ABI share a line.
fn entry_blocks(states: &BTreeSet<(Item, Value)>) -> Vec<Block> {
    let mut blocks = BTreeMap::<_, BTreeMap<_, Vec<String>>>::new();
    for (item, value) in states {
        let words = entry::words(item, value);
        let lines = blocks.entry((item.kind, &item.role)).or_default();
        let order = (item.surface, &item.name, identity(&words));
        lines
            .entry(order)
            .and_modify(|line| {
                // The native calls of two architectures have one line.
                if !line[LIST].split(',').any(|it| it == words[LIST]) {
                    line[LIST] += &format!(",{}", words[LIST]);
                }
            })
            .or_insert(words);
    }
    blocks.into_values().map(|lines| lines.into_values().collect()).collect()
}

/// What stays the same about a line from one update to the next.
fn identity(words: &[String]) -> Vec<String> {
    let mut words = words.to_vec();
    match words[0].as_str() {
        "use" | entry::DENIED | entry::REFUSED | "allow" => words[LIST].clear(),
        RECORDED if words[1] != "hooks" => words.truncate(2),
        _ => {}
    }
    words
}

fn lay_out(blocks: impl Iterator<Item = Block>, old: &TextFile) -> String {
    let mut commented = BTreeMap::<_, Vec<&Line>>::new();
    for line in old.lines.iter().filter(|line| !line.above.is_empty() || line.beside.is_some()) {
        let words = line.accepts.first().map(|(item, value)| entry::words(item, value));
        commented.entry(identity(words.as_ref().unwrap_or(&line.words))).or_default().push(line);
    }
    let with_comments = |text: String, lines: &[&Line]| {
        let above = lines.iter().flat_map(|line| line.above.iter().cloned());
        let beside = lines.iter().filter_map(|line| line.beside.clone());
        join(above.chain([join([text].into_iter().chain(beside), "  ")]), "\n")
    };
    let mut parts = Vec::new();
    for block in blocks.filter(|block| !block.is_empty()) {
        let lines = block.iter().map(|line| {
            with_comments(words::join(line), &commented.remove(&identity(line)).unwrap_or_default())
        });
        parts.push(join(lines, "\n"));
    }
    if old.lines.is_empty() {
        parts[0].insert_str(0, &format!("{PREFACE}\n"));
    }
    // What someone wrote about a line outlives the line.
    let gone = commented.into_values().flatten();
    let gone =
        gone.map(|line| with_comments(format!("# gone: {}", words::join(&line.words)), &[line]));
    parts.push(join(gone.chain(old.below.iter().cloned()), "\n"));
    join(parts.iter().filter(|part| !part.is_empty()), "\n\n") + "\n"
}
