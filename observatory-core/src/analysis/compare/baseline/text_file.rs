//! Reads a text baseline. docs/compare.md describes its lines.

use std::collections::BTreeSet;

use super::{
    entry::{self, FORMS, INTERFACE},
    error::{BaselineError, LineError, Result},
    rule::{LineStart, Rule},
    spelling, words,
};
use crate::{
    analysis::{
        compare::{inventory::Inventory, setting::Setting, value::Value},
        coverage::Coverage,
        item::{Item, Kind},
    },
    files::upgrade::LaterAddition,
    model::{Abi, Arch, Mode, Surface, Text},
};

/// The format that this release writes, and the highest that it reads.
pub(super) const FORMAT: u32 = 1;
/// Starts a line that says how the baseline was recorded.
pub(super) const RECORDED: &str = "recorded";
pub(super) const IGNORE: &str = "ignore";
/// How many names a `recorded hooks` line is written with.
pub(super) const HOOKS_A_LINE: usize = 4;
/// Every ignore rule is tried on every item, so their number is limited.
const MAX_RULES: usize = 1000;
const FACTS: [&str; 12] = [
    "format", "subject", "runtime", "settings", "scenario", "kernel", "arch", "mode", "phases",
    "surfaces", "denials", "hooks",
];

/// A line that is more than a comment, with the comments that belong to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Line {
    pub above: Vec<String>,
    pub words: Vec<String>,
    pub beside: Option<String>,
    pub accepts: Vec<(Item, Value)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct TextFile {
    pub lines: Vec<Line>,
    /// The comments after the last line.
    pub below: Vec<String>,
    pub rules: Vec<Rule>,
    setting: Setting,
    surfaces: BTreeSet<Surface>,
    denials: BTreeSet<Surface>,
    hooks: BTreeSet<Text>,
}

impl TextFile {
    pub(super) fn parse(text: &str, origin: &str) -> Result<Self, BaselineError> {
        let mut file = Self::default();
        file.setting.title = "the baseline".to_owned();
        for (index, line) in text.lines().enumerate() {
            file.add(line).map_err(|problem| BaselineError::Line {
                origin: origin.into(),
                number: index + 1,
                problem,
            })?;
        }
        Ok(file)
    }

    fn add(&mut self, line: &str) -> Result<()> {
        let (mut words, comment) = words::split(line)?;
        let comment = comment.map(String::from);
        let Some((first, rest)) = words.split_first_mut() else {
            self.below.extend(comment);
            return Ok(());
        };
        let keywords: Vec<_> =
            FORMS.iter().map(|form| form.0).chain([INTERFACE, IGNORE, RECORDED]).collect();
        let keyword = spelling::one_of(first, "how a baseline's line starts", &keywords)?;
        *first = keyword.to_owned();
        let mut accepts = Vec::new();
        match keyword {
            IGNORE => self.rules.push(Rule::Ignore(LineStart::parse(rest)?)),
            INTERFACE => self.rules.push(Rule::of_interface(rest)?),
            RECORDED => self.add_fact(rest)?,
            _ => accepts = entry::parse(keyword, rest)?,
        }
        if self.rules.len() > MAX_RULES {
            return Err(LineError::TooManyRules(MAX_RULES));
        }
        let above = std::mem::take(&mut self.below);
        self.lines.push(Line { above, words, beside: comment, accepts });
        Ok(())
    }

    fn add_fact(&mut self, words: &[String]) -> Result<()> {
        let [fact, values @ ..] = words else {
            return Err(LineError::Form { keyword: RECORDED.to_owned(), form: "FACT VALUE…" });
        };
        let fact = spelling::one_of(fact, "a fact about a recording", &FACTS)?;
        let setting = &mut self.setting;
        for value in values {
            let text = Text::from(value.as_str());
            let lower = || Text::from(value.to_lowercase());
            match fact {
                "format" if value.parse().is_ok_and(|format: u32| format <= FORMAT) => {}
                "format" => return Err(LineError::NewerFormat { found: text, highest: FORMAT }),
                "subject" => setting.title = format!("baseline of {text}"),
                "runtime" => _ = setting.runtimes.insert(lower()),
                "settings" => _ = setting.flags.insert(text),
                "scenario" => _ = setting.scenarios.insert(text),
                "kernel" => _ = setting.kernels.insert(text),
                "arch" => _ = setting.arches.insert(spelling::variant(value, "an architecture")?),
                "mode" => {
                    spelling::variant::<Mode>(value, "a mode")?;
                    setting.modes.insert(lower());
                }
                "phases" => {
                    _ = setting.phases.insert(spelling::variant(value, "a source of phases")?)
                }
                "surfaces" => _ = self.surfaces.insert(spelling::variant(value, "a surface")?),
                "denials" => _ = self.denials.insert(spelling::variant(value, "a surface")?),
                _ => _ = self.hooks.insert(lower()),
            }
        }
        Ok(())
    }

    /// Each accepted state. A plain `syscall` stands for the native ABI, which is here that of `arch`.
    pub(super) fn accepted(&self, arch: Arch) -> impl Iterator<Item = (Item, Value)> {
        self.lines.iter().flat_map(|line| line.accepts.clone()).map(move |(mut item, value)| {
            if item.kind == Kind::Use && item.abi.is_some_and(Abi::is_native) {
                item.abi = Some(arch.native_abi());
            }
            (item, value)
        })
    }

    /// What the file does not say of how it was recorded is taken from `now`.
    pub(crate) fn inventory(&self, now: &Inventory) -> Inventory {
        let modes = &self.setting.modes;
        let mut coverage = Coverage {
            gaps: Vec::new(),
            surfaces: self.surfaces.clone(),
            denials: self.denials.clone(),
            hooks: self.hooks.clone(),
            outcomes: modes.iter().any(|mode| mode.parse().ok().is_none_or(Mode::sees_outcomes)),
        };
        for other in &now.coverage {
            coverage.surfaces.extend(other.surfaces.iter().filter(|_| self.surfaces.is_empty()));
            coverage.hooks.extend(other.hooks.iter().filter(|_| self.hooks.is_empty()).cloned());
            coverage.denials.extend(other.denials.iter().filter(|_| self.denials.is_empty()));
            coverage.outcomes |= other.outcomes && modes.is_empty();
        }
        // A file that neither lists nor uses one of these may have been typed before there was any.
        let accepted = || self.lines.iter().flat_map(|line| &line.accepts);
        let listed = Coverage {
            surfaces: self.surfaces.clone(),
            hooks: self.hooks.clone(),
            ..Coverage::default()
        };
        for addition in LaterAddition::ALL {
            if !listed.watches(addition)
                && !accepted().any(|(item, _)| addition.holds(item.surface, &item.name))
            {
                coverage.forget(addition);
            }
        }
        coverage.denials.retain(|surface| coverage.surfaces.contains(surface));
        let mut setting = self.setting.clone();
        if setting.arches.is_empty() {
            // A baseline of x86 names its kernel, and no architecture.
            setting.arches = match setting.kernels.is_empty() {
                true => now.setting.arches.clone(),
                false => [Arch::X86_64].into(),
            };
        }
        let arch = setting.arches.first().copied().unwrap_or_default();
        let mut inventory = Inventory::new(setting, vec![coverage]);
        self.accepted(arch).for_each(|(item, value)| _ = inventory.add(0, item, value, 0));
        inventory
    }
}
