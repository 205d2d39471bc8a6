//! The four questions, the operator's rules for them, and the cells that follow.

use std::{cmp::Ordering, collections::BTreeMap, fmt, path::Path};

use anyhow::{Result, ensure};
use observatory_core::model::Text;
use observatory_support::{
    files::input,
    phrase::{nearest, some_of},
    vocabulary,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::figure::{Figure, Value};

pub(crate) const DEFAULT_RULES: &str = include_str!("../../../scenarios/matrix.toml");
const MAX_RULES_BYTES: u64 = 64 * 1024;

vocabulary! {
    pub(crate) Question {
        Escape = "escape",
        Reconnaissance = "reconnaissance",
        Hardening = "hardening",
        Patches = "patches",
    }
}

impl Question {
    pub(crate) fn in_full(self) -> &'static str {
        match self {
            Self::Escape => "can code get to the host kernel?",
            Self::Reconnaissance => "what can it learn about the host?",
            Self::Hardening => "can the operator add layers?",
            Self::Patches => "do fixes arrive in time?",
        }
    }
}

vocabulary! {
    pub(crate) Verdict {
        Qualifies = "qualifies",
        WithCaveats = "with caveats",
        DoesNotQualify = "does not qualify",
        Unmeasured = "unmeasured",
    }
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Rules(pub BTreeMap<Question, QuestionRules>);

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QuestionRules {
    pub fails: Vec<Criterion>,
    pub unmeasured: Vec<Criterion>,
    pub caveats: Vec<Criterion>,
}

/// Comparisons that must all hold.
#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Criterion {
    written: Text,
    comparisons: Vec<Comparison>,
}

#[derive(Clone, Debug)]
struct Comparison {
    figure: Figure,
    /// How the figure may stand to the limit.
    accepts: &'static [Ordering],
    limit: i64,
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct Cell {
    pub verdict: Verdict,
    /// The rules that decided it; none for a sandbox that qualifies.
    pub because: Vec<Reason>,
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct Reason {
    pub rule: Criterion,
    /// `None` for a figure that was not measured.
    pub evidence: BTreeMap<Figure, Option<Value>>,
}

/// All of a sandbox's figures; `None` for one that was not measured.
pub(crate) type Figures = BTreeMap<Figure, Option<Value>>;

impl Rules {
    /// The built-in rules. Each question in `file` replaces its built-in one.
    pub(crate) fn load(file: Option<&Path>) -> Result<Self> {
        let mut rules: Self = input::parse_toml(DEFAULT_RULES, "the built-in rules")?;
        if let Some(file) = file {
            let shown = file.to_string_lossy();
            let own: Self = input::parse_toml(&input::read_text(file, MAX_RULES_BYTES)?, &shown)?;
            ensure!(!own.0.is_empty(), "{shown} has no rules; start from `study --print-rules`");
            rules.0.extend(own.0);
        }
        Ok(rules)
    }

    pub(crate) fn cells(&self, figures: &Figures) -> BTreeMap<Question, Cell> {
        self.0.iter().map(|(&question, rules)| (question, rules.cell(figures))).collect()
    }
}

impl QuestionRules {
    fn cell(&self, figures: &Figures) -> Cell {
        let those = |rules: &[Criterion], outcome: Option<bool>| -> Vec<Reason> {
            let chosen = rules.iter().filter(|rule| rule.holds(figures) == outcome);
            chosen.map(|rule| rule.reason(figures)).collect()
        };
        let unmeasured = [those(&self.unmeasured, Some(true)), those(&self.fails, None)];
        let caveats = [those(&self.caveats, Some(true)), those(&self.caveats, None)];
        let candidates = [
            (Verdict::DoesNotQualify, those(&self.fails, Some(true))),
            (Verdict::Unmeasured, unmeasured.concat()),
            (Verdict::WithCaveats, caveats.concat()),
        ];
        let decided = candidates.into_iter().find(|(_, because)| !because.is_empty());
        let (verdict, because) = decided.unwrap_or((Verdict::Qualifies, Vec::new()));
        Cell { verdict, because }
    }
}

impl Criterion {
    /// `None` if it turns on a figure that was not measured.
    fn holds(&self, figures: &Figures) -> Option<bool> {
        let outcomes = self.comparisons.iter().map(|Comparison { figure, accepts, limit }| {
            Some(accepts.contains(&figures.get(figure)?.as_ref()?.number.cmp(limit)))
        });
        if outcomes.clone().any(|outcome| outcome == Some(false)) {
            return Some(false);
        }
        outcomes.flatten().count().eq(&self.comparisons.len()).then_some(true)
    }

    fn reason(&self, figures: &Figures) -> Reason {
        let named = self.comparisons.iter().map(|comparison| comparison.figure);
        let evidence = named.map(|figure| (figure, figures.get(&figure).cloned().flatten()));
        Reason { rule: self.clone(), evidence: evidence.collect() }
    }
}

impl TryFrom<String> for Criterion {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let tidy = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let comparisons = tidy.split(" and ").map(Comparison::parse).collect::<Result<_, _>>()?;
        Ok(Self { written: tidy.into(), comparisons })
    }
}

impl From<Criterion> for String {
    fn from(rule: Criterion) -> Self {
        rule.to_string()
    }
}

impl fmt::Display for Criterion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl Comparison {
    fn parse(text: &str) -> Result<Self, String> {
        use Ordering::{Equal, Greater, Less};
        const OPERATORS: [(&str, &[Ordering]); 6] = [
            (">=", &[Greater, Equal]),
            ("<=", &[Less, Equal]),
            ("==", &[Equal]),
            ("!=", &[Less, Greater]),
            (">", &[Greater]),
            ("<", &[Less]),
        ];
        let malformed = || format!("`{text}` is no comparison; write it like `leaks > 0`");
        let split = |&(operator, accepts)| Some((text.split_once::<&str>(operator)?, accepts));
        let ((name, limit), accepts) = OPERATORS.iter().find_map(split).ok_or_else(malformed)?;
        let name = name.trim();
        let figure = name.parse().map_err(|_| {
            match nearest(name, Figure::VARIANTS.iter().map(Into::into)) {
                Some(near) => format!("no figure is called `{name}`; try `{near}`"),
                None => format!("no figure is called `{name}`; docs/study.md lists them"),
            }
        })?;
        Ok(Self { figure, accepts, limit: limit.trim().parse().map_err(|_| malformed())? })
    }
}

impl fmt::Display for Reason {
    /// `leaks > 0: 2 (ram-total, cpu-count)`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_NAMED: usize = 6;
        write!(f, "{}", self.rule)?;
        for (index, comparison) in self.rule.comparisons.iter().enumerate() {
            f.write_str(if index == 0 { ": " } else { " and " })?;
            match self.evidence.get(&comparison.figure).and_then(Option::as_ref) {
                None => f.write_str("not measured")?,
                Some(Value { number, of }) if of.is_empty() => write!(f, "{number}")?,
                Some(Value { number, of }) => write!(f, "{number} ({})", some_of(of, MOST_NAMED))?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(rules: &str, figures: &[(Figure, i64)]) -> Verdict {
        let value = |&(figure, number)| (figure, Some(Value { number, of: Vec::new() }));
        let rules: QuestionRules = toml::from_str(rules).unwrap();
        rules.cell(&figures.iter().map(value).collect()).verdict
    }

    #[test]
    fn a_missing_figure_never_qualifies() {
        use Figure::{KernelLeaks, Leaks, NestedKvm};
        let rules = "fails = ['kernel_leaks>=1 AND leaks > 2']\ncaveats = ['nested_kvm != 0']";
        assert_eq!(verdict(rules, &[(KernelLeaks, 1), (Leaks, 3)]), Verdict::DoesNotQualify);
        assert_eq!(verdict(rules, &[(KernelLeaks, 1), (NestedKvm, 0)]), Verdict::Unmeasured);
        assert_eq!(verdict(rules, &[(KernelLeaks, 0)]), Verdict::WithCaveats);
        assert_eq!(verdict(rules, &[(Leaks, 2), (NestedKvm, 0)]), Verdict::Qualifies);
    }

    #[test]
    fn a_bad_rule_says_how_to_mend_it() {
        let error = |text: &str| Criterion::try_from(text.to_owned()).unwrap_err();
        assert!(error("leeks > 0").contains("try `leaks`"));
        assert!(error("leaks = 0").contains("like `leaks > 0`"));
        assert!(error("leaks > 0 or leaks < 0").contains("no comparison"));
    }
}
