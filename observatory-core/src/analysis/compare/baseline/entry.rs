//! The lines of a baseline that accept something, to and from their words.

use anyhow::{Result, bail};

use super::spelling;
use crate::{
    analysis::compare::item::{Item, Kind, Value},
    model::{Abi, LeakVerdict, Outcome, Role, Surface, text::Text},
};

/// A use that seccomp always stopped.
pub const REFUSED: &str = "refused";
const UNDECIDED: &str = "undecided";
/// The place of the word that may be a list: the phases of a use, the ABIs of an allowance.
pub const LIST: usize = 2;

/// Each line's first word, and what follows it.
pub const FORMS: [(&str, &str); 6] = [
    ("use", "ROLE PHASES SURFACE NAME [DETAIL]"),
    (REFUSED, "ROLE PHASES SURFACE NAME [DETAIL]"),
    ("allow", "ROLE ABIS SYSCALL [CONDITION]"),
    ("privilege", "ROLE NAME [SETTING]"),
    ("primitive", "NAME VERDICT"),
    ("leak", "NAME"),
];

/// The words that accept one state of an item.
pub fn words(item: &Item, value: &Value) -> Vec<String> {
    let keyword = if value.is_refusal() { REFUSED } else { item.kind.into() };
    let place = match (item.surface, item.abi) {
        (Some(surface), None | Some(Abi::X86_64)) => Some(surface.to_string()),
        (Some(surface), Some(abi)) => Some(format!("{surface}:{abi}")),
        (None, abi) => abi.map(|abi| abi.to_string()),
    };
    let last = match value {
        Value::Ended(..) => item.detail.as_ref().map(Text::to_string),
        Value::Term(_) | Value::Undecided | Value::Primitive(_) => Some(value.to_string()),
        Value::Outright | Value::Leak(_) => None,
    };
    let role = item.role.as_ref().map(Role::to_string);
    let phase = item.phase.map(|phase| phase.to_string());
    let all = [Some(keyword.to_owned()), role, phase, place, Some(item.name.to_string()), last];
    all.into_iter().flatten().collect()
}

/// What a line accepts. `keyword` is one of [`FORMS`].
pub fn parse(keyword: &str, words: &[String]) -> Result<Vec<(Item, Value)>> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let term = |word: Option<&&str>| word.map_or(Value::Outright, |&term| Value::Term(term.into()));
    let item = |kind, role: &str, name: Text| Item::new(kind, Some(&role.into()), name);
    Ok(match (keyword, &words[..]) {
        ("use" | REFUSED, &[role, phases, surface, name, ref detail @ ..]) if detail.len() < 2 => {
            let phases = spelling::variants(phases, "a phase")?;
            let (surface, abi) = spelling::surface(surface)?;
            let name = spelling::name(name, surface, abi)?;
            if let (Surface::Syscall, [detail]) = (surface, detail) {
                spelling::detail(detail, &name)?;
            }
            let detail = detail.first().map(|&detail| detail.into());
            let item = Item { surface: Some(surface), abi, detail, ..item(Kind::Use, role, name) };
            let outcome = if keyword == REFUSED { Outcome::Refused } else { Outcome::Ok };
            let in_phase = |phase| Item { phase: Some(phase), ..item.clone() };
            phases.into_iter().map(|phase| (in_phase(phase), Value::Ended(outcome, None))).collect()
        }
        ("allow", &[role, abis, name, ref condition @ ..]) if condition.len() < 2 => {
            let value = match condition {
                [word] if word.eq_ignore_ascii_case(UNDECIDED) => Value::Undecided,
                _ => term(condition.first()),
            };
            let on = |abi| {
                let item = item(Kind::Allow, role, spelling::syscall(name, abi)?);
                Ok((Item { abi: Some(abi), ..item }, value.clone()))
            };
            spelling::variants(abis, "an ABI")?.into_iter().map(on).collect::<Result<_>>()?
        }
        ("privilege", &[role, name, ref setting @ ..]) if setting.len() < 2 => {
            vec![(item(Kind::Privilege, role, spelling::privilege(name)?), term(setting.first()))]
        }
        ("primitive", &[name, verdict]) => {
            let verdict = spelling::variant(verdict, "a verdict")?;
            vec![(Item::new(Kind::Primitive, None, name), Value::Primitive(verdict))]
        }
        ("leak", &[name]) => {
            vec![(Item::new(Kind::Leak, None, name), Value::Leak(LeakVerdict::Leaked))]
        }
        _ => {
            let form = FORMS.iter().find(|(known, _)| *known == keyword).map_or("", |(_, f)| f);
            bail!("write this line as `{keyword} {form}`, and quote a word that has a space")
        }
    })
}

/// A state as it reads back from its line, which holds no errno and no outcome but a refusal.
pub fn as_written(value: &Value) -> Value {
    match value {
        Value::Ended(..) if !value.is_refusal() => widest(Kind::Use),
        other => other.clone(),
    }
}

/// The state that covers all others of a use or an allowance.
pub fn widest(kind: Kind) -> Value {
    if kind == Kind::Use { Value::Ended(Outcome::Ok, None) } else { Value::Outright }
}
