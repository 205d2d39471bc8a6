//! The message for a misspelt word in a scenario.

use observatory_core::model::text::{Text, nearest};

/// Says that a word is none of the choices, and which was probably meant.
pub fn unknown(kind: &str, word: &str, choices: &[&str]) -> String {
    let word = Text::from(word);
    match nearest(&word, choices.iter().copied()) {
        Some(near) => format!("there is no {kind} `{word}`; try `{near}`"),
        None => format!("there is no {kind} `{word}`; choose from {}", choices.join(", ")),
    }
}
