//! The lines that accept many items at once: `ignore` and `interface`.

use super::{
    entry::{self, DENIED, FORMS, INTERFACE, LIST, REFUSED},
    error::{LineError, Result},
    spelling,
};
use crate::{
    analysis::{
        compare::value::Value,
        coverage::BlindSpot,
        exposure::Interface,
        item::{Item, Kind},
    },
    files::upgrade,
    model::{Abi, Pattern, Phase},
};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Rule {
    Ignore(LineStart),
    /// Every use of the interface by these roles.
    Interface(Pattern, &'static Interface),
}

impl Rule {
    pub(super) fn of_interface(words: &[String]) -> Result<Self> {
        let [role, name] = words else {
            return Err(LineError::Form { keyword: INTERFACE.to_owned(), form: "ROLE NAME" });
        };
        Ok(Self::Interface(role.as_str().into(), Interface::named(name)?))
    }

    pub(crate) fn covers(&self, item: &Item, value: &Value) -> bool {
        match self {
            Self::Ignore(start) => start.covers(item, value),
            Self::Interface(roles, interface) => {
                roles.matches(item.role.as_deref().unwrap_or_default())
                    && item.interface() == Some(*interface)
            }
        }
    }

    pub(crate) fn covers_all(&self, spot: &BlindSpot) -> bool {
        matches!(self, Self::Ignore(start) if start.covers_all(spot))
    }
}

/// The start of any other line, with `*` for any text. For each word it holds the patterns of which
/// one must match. Words past the last are free.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct LineStart(Vec<Vec<Pattern>>);

impl LineStart {
    pub(super) fn parse(words: &[String]) -> Result<Self> {
        if words.is_empty() {
            return Err(LineError::NothingToIgnore);
        }
        let fixed = |index: usize| words.get(index).filter(|word| !word.contains('*'));
        let keywords = FORMS.map(|(keyword, _)| keyword);
        let keyword = fixed(0).map(|word| spelling::one_of(word, "a kind of line", &keywords));
        let keyword = keyword.transpose()?;
        // A misspelt rule would quietly match nothing.
        match keyword {
            Some("use" | DENIED | REFUSED) => {
                fixed(LIST).map(|list| spelling::variants::<Phase>(list, "a phase")).transpose()?;
                let surface = fixed(3).map(|word| spelling::surface(word)).transpose()?;
                if let Some(((surface, abi), name)) = surface.zip(fixed(4)) {
                    spelling::name(name, surface, abi)?;
                }
            }
            Some("allow") => {
                let abis = fixed(LIST).map(|list| spelling::variants::<Abi>(list, "an ABI"));
                if let Some((abis, name)) = abis.transpose()?.zip(fixed(3)) {
                    spelling::syscall(name, abis[0])?;
                }
            }
            Some("privilege") => drop(fixed(2).map(|name| spelling::privilege(name)).transpose()?),
            _ => {}
        }
        let patterns = |(index, word): (usize, &String)| match index {
            0 if keyword == Some("use") => vec!["use".into(), DENIED.into(), REFUSED.into()],
            LIST => word.split(',').map(Pattern::from).collect(),
            _ => vec![word.as_str().into()],
        };
        Ok(Self(words.iter().enumerate().map(patterns).collect()))
    }

    fn covers(&self, item: &Item, value: &Value) -> bool {
        let words = entry::words(item, value);
        // The rule may be older than a name, and have its number.
        let as_number = |word: &String| {
            upgrade::as_number(item.surface, item.abi, word).unwrap_or_else(|| word.clone())
        };
        self.matches(&words) || self.matches(&Vec::from_iter(words.iter().map(as_number)))
    }

    fn covers_all(&self, spot: &BlindSpot) -> bool {
        // Only a lone `*` matches the empty word that stands for "any".
        let role =
            spot.role.as_deref().filter(|_| !matches!(spot.kind, Kind::Primitive | Kind::Leak));
        let words = [
            Some(spot.kind.into()),
            role,
            spot.phase.map(Into::into),
            spot.surface.map(Into::into),
        ];
        self.matches(&words.map(|word| word.unwrap_or_default().to_owned()))
    }

    fn matches(&self, words: &[String]) -> bool {
        self.0.iter().enumerate().all(|(index, patterns)| {
            let word = words.get(index).map_or("", String::as_str);
            patterns.iter().any(|pattern| pattern.matches(word))
        })
    }
}
