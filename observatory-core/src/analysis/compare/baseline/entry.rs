//! The lines of a baseline that accept something, to and from their words.

use super::{
    error::{LineError, Result},
    spelling, words,
};
use crate::{
    analysis::{
        compare::value::Value,
        item::{Item, Kind},
    },
    files::upgrade,
    model::{Condition, LeakVerdict, Outcome, Phase, Role, Surface, Text},
};

/// A use that seccomp always stopped.
pub(super) const REFUSED: &str = "refused";
/// A use that the kernel's own checks never permitted.
pub(super) const DENIED: &str = "denied";
/// Every use of an interface, on any surface.
pub(super) const INTERFACE: &str = "interface";
const UNDECIDED: &str = "undecided";
/// The place of the word that may be a list: the phases of a use, the ABIs of an allowance.
pub(super) const LIST: usize = 2;

/// Each line's first word, and what follows it.
pub(super) const FORMS: [(&str, &str); 7] = [
    ("use", "ROLE PHASES SURFACE NAME [DETAIL]"),
    (DENIED, "ROLE PHASES SURFACE NAME [DETAIL]"),
    (REFUSED, "ROLE PHASES SURFACE NAME [DETAIL]"),
    ("allow", "ROLE ABIS SYSCALL [CONDITION]"),
    ("privilege", "ROLE NAME [SETTING]"),
    ("primitive", "NAME VERDICT"),
    ("leak", "NAME"),
];

/// The words that accept one state of an item.
pub(super) fn words(item: &Item, value: &Value) -> Vec<String> {
    let keyword = match value {
        _ if value.is_refusal() => REFUSED,
        _ if value.is_denial(item) => DENIED,
        _ => item.kind.into(),
    };
    let place = match (item.surface, item.abi) {
        (Some(surface), Some(abi)) if !abi.is_native() => Some(format!("{surface}:{abi}")),
        (Some(surface), _) => Some(surface.to_string()),
        (None, abi) => abi.map(|abi| abi.to_string()),
    };
    let last = match value {
        Value::Ended(..) => item.detail.as_ref().map(Text::to_string),
        Value::When(_) | Value::Term(_) | Value::Undecided | Value::Primitive(_) => {
            Some(value.to_string())
        }
        Value::Outright | Value::Leak(_) => None,
    };
    let role = item.role.as_ref().map(Role::to_string);
    let phase = item.phase.map(|phase| phase.to_string());
    let all = [Some(keyword.to_owned()), role, phase, place, Some(item.name.to_string()), last];
    all.into_iter().flatten().collect()
}

/// The line that a person would add to accept this state. A risky act that got through is accepted
/// with its whole interface, since one call of it shows on several surfaces, and leads to others. A
/// mere attempt is accepted only while it stays one.
pub(crate) fn accepting_line(item: &Item, value: &Value, is_risky: bool) -> String {
    let got_through = is_risky && !value.is_refusal() && !value.is_denial(item);
    let role = item.role.as_deref().unwrap_or("*");
    if let Some(interface) = item.interface().filter(|_| got_through) {
        return words::join(&[INTERFACE, role, &interface.name].map(String::from));
    }
    let phase = item.phase.or((item.kind == Kind::Use).then_some(Phase::Workload));
    words::join(&words(&Item { phase, ..item.clone() }, value))
}

/// What a line accepts. `keyword` is one of [`FORMS`].
pub(super) fn parse(keyword: &str, words: &[String]) -> Result<Vec<(Item, Value)>> {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let term = |word: Option<&&str>| word.map_or(Value::Outright, |&term| Value::Term(term.into()));
    let item = |kind, role: &str, name: Text| Item::new(kind, Some(&role.into()), name);
    Ok(match (keyword, &words[..]) {
        ("use" | DENIED | REFUSED, &[role, phases, surface, name, ref detail @ ..])
            if detail.len() < 2 =>
        {
            let phases = spelling::variants(phases, "a phase")?;
            let (surface, abi) = spelling::surface(surface)?;
            let name = upgrade::name(surface, abi, &spelling::name(name, surface, abi)?);
            if let (Surface::Syscall, [detail]) = (surface, detail) {
                spelling::detail(detail, &name)?;
            }
            let detail = detail.first().map(|&detail| match surface {
                Surface::Syscall => upgrade::detail(&name, &detail.into()),
                _ => detail.into(),
            });
            let item = Item { surface: Some(surface), abi, detail, ..item(Kind::Use, role, name) };
            let value = match keyword {
                REFUSED => Value::Ended(Outcome::Refused, None),
                DENIED => denial(),
                _ => widest(Kind::Use),
            };
            let in_phase = |phase| Item { phase: Some(phase), ..item.clone() };
            phases.into_iter().map(|phase| (in_phase(phase), value.clone())).collect()
        }
        ("allow", &[role, abis, name, ref condition @ ..]) if condition.len() < 2 => {
            let value = match condition {
                [word] if word.eq_ignore_ascii_case(UNDECIDED) => Value::Undecided,
                [word] => Value::When(upgrade::condition(
                    &name.to_ascii_lowercase(),
                    Condition::parse(word),
                )),
                _ => Value::Outright,
            };
            let on = |abi| {
                let name =
                    upgrade::name(Surface::Syscall, Some(abi), &spelling::syscall(name, abi)?);
                let item = item(Kind::Allow, role, name);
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
            return Err(LineError::Form { keyword: keyword.to_owned(), form });
        }
    })
}

/// A state as it reads back from its line, which holds no errno and no outcome but a refusal
/// or a denial.
pub(super) fn as_written(item: &Item, value: &Value) -> Value {
    match value {
        _ if value.is_denial(item) => denial(),
        _ if value.is_refusal() => Value::Ended(Outcome::Refused, None),
        Value::Ended(..) => widest(Kind::Use),
        other => other.clone(),
    }
}

fn denial() -> Value {
    Value::Ended(Outcome::Error, Some("EPERM".into()))
}

/// The state that covers all others of a use or an allowance.
pub(super) fn widest(kind: Kind) -> Value {
    if kind == Kind::Use { Value::Ended(Outcome::Ok, None) } else { Value::Outright }
}
