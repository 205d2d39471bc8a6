//! Reads scenarios/sweep.txt, whose head describes its form.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

pub(super) static TABLE: LazyLock<Table> =
    LazyLock::new(|| Table::parse(include_str!("../../../../scenarios/sweep.txt")));

#[derive(Default)]
pub(super) struct Table {
    pub resources: HashMap<&'static str, Recipe>,
    pub recipes: Vec<Recipe>,
    pub never: HashSet<&'static str>,
    constants: HashMap<&'static str, i64>,
}

/// How to make one call.
pub(super) struct Recipe {
    pub call: &'static str,
    pub arguments: Vec<Word>,
    /// Resources that are made first, for their effect.
    pub after: Vec<&'static str>,
    /// Whether its tries may share a process.
    pub is_together: bool,
}

pub(super) enum Word {
    Number(i64),
    Text(&'static str),
    Resource(&'static str),
    /// Each named value that starts so.
    Each(&'static str),
    MachineWords(Vec<Word>),
    Ints(Vec<Word>),
}

impl Word {
    /// The start of the names that it stands for, at any depth.
    pub(super) fn prefix(&self) -> Option<&'static str> {
        match self {
            Self::Each(prefix) => Some(prefix),
            Self::MachineWords(words) | Self::Ints(words) => words.iter().find_map(Self::prefix),
            _ => None,
        }
    }
}

impl Table {
    fn parse(text: &'static str) -> Self {
        let mut table = Self::default();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some((name, value)) = line.split_once(" = ") {
                let (call, rest) = value.split_once(' ').unwrap_or((value, ""));
                match number(value) {
                    Some(number) => _ = table.constants.insert(name, number),
                    None => _ = table.resources.insert(name, table.recipe(call, rest)),
                }
                continue;
            }
            match line.split_once(':').expect("a test parses the table") {
                ("never", names) => table.never.extend(names.split_whitespace()),
                (calls, rest) => {
                    let recipes = Vec::from_iter(calls.split(' ').map(|it| table.recipe(it, rest)));
                    table.recipes.extend(recipes);
                }
            }
        }
        table
    }

    fn recipe(&self, call: &'static str, text: &'static str) -> Recipe {
        let together = text.strip_suffix(" together");
        let text = together.unwrap_or(text);
        let (mut arguments, after) = text.split_once(" after ").unwrap_or((text, ""));
        Recipe {
            call,
            arguments: self.words(&mut arguments),
            after: after.split_whitespace().collect(),
            is_together: together.is_some(),
        }
    }

    /// Takes words up to the end of the text, or through the bracket that closes them.
    fn words(&self, text: &mut &'static str) -> Vec<Word> {
        let mut words = Vec::new();
        loop {
            let rest: &'static str = text.trim_start();
            let length = rest.find([' ', '[', ']', '{', '}']).map_or(rest.len(), |end| end.max(1));
            let token = &rest[..length];
            *text = &rest[length..];
            words.push(match token {
                "" | "]" | "}" => return words,
                "[" => Word::Ints(self.words(text)),
                "{" => Word::MachineWords(self.words(text)),
                _ if token.starts_with('"') => Word::Text(token.trim_matches('"')),
                _ if token.ends_with('*') => Word::Each(token.trim_end_matches('*')),
                _ => number(token)
                    .or(self.constants.get(token).copied())
                    .map_or(Word::Resource(token), Word::Number),
            });
        }
    }
}

fn number(text: &str) -> Option<i64> {
    match text.split_at_checked(2) {
        Some(("0x", digits)) => i64::from_str_radix(digits, 16).ok(),
        Some(("0o", digits)) => i64::from_str_radix(digits, 8).ok(),
        _ => text.parse().ok(),
    }
}
