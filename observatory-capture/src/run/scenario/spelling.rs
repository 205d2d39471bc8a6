//! The message for a misspelt word in a scenario.

use observatory_core::model::Text;
use observatory_support::phrase::suggest;

/// Says that a word is none of the choices, and which was probably meant.
pub(crate) fn unknown(kind: &str, word: &str, choices: &[&str]) -> String {
    let word = Text::from(word);
    format!("there is no {kind} `{word}`; {}", suggest(&word, choices.iter().copied()))
}
