//! Adds colour to a finished report, for a terminal.
//!
//! Reports are laid out as plain text, and this only wraps parts of them in colour codes. So the
//! words and columns are the same with and without colour, and no code comes from a sandbox.

use std::borrow::Cow;

use anstream::{AutoStream, ColorChoice, stream::RawStream};
use anstyle::{AnsiColor, Style};

const PLAIN: Style = Style::new();
const HEADING: Style = PLAIN.bold();
const QUIET: Style = PLAIN.dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default();
const ALARM: Style = BAD.bold();
const COMMAND: Style = AnsiColor::Cyan.on_default();

/// What separates the cells of a table, and indents it.
const GUTTER: &str = "  ";

/// The report in colour, unless `stream` is no terminal or `NO_COLOR` is set.
pub fn for_stream<'a>(report: &'a str, stream: &impl RawStream) -> Cow<'a, str> {
    match AutoStream::choice(stream) {
        ColorChoice::Never => report.into(),
        _ => painted(report).into(),
    }
}

fn painted(report: &str) -> String {
    let lines = Vec::from_iter(report.split('\n'));
    let paint = |(index, line): (usize, &&str)| {
        let is_above_table = lines.get(index + 1).is_some_and(|next| next.starts_with(GUTTER));
        if let Some(advice) = line.strip_prefix("Next: ") {
            let parts = advice.split('`').zip([PLAIN, COMMAND].into_iter().cycle());
            let parts = Vec::from_iter(parts.map(|(part, style)| styled(part, style)));
            format!("{} {}", styled("Next:", HEADING), parts.join("`"))
        } else if !line.contains(GUTTER) && (index == 0 || is_above_table) {
            styled(line, HEADING)
        } else {
            Vec::from_iter(line.split(GUTTER).map(|cell| styled(cell, style_of(cell)))).join(GUTTER)
        }
    };
    Vec::from_iter(lines.iter().enumerate().map(paint)).join("\n")
}

/// Only a whole cell is taken for a verdict, so that the same word in a sentence stays plain.
fn style_of(cell: &str) -> Style {
    match cell.trim() {
        "FAILED" | "INCOMPLETE" | "SECCOMP" | "UNSEEN" | "WEAKNESS" | "MALFORMED" | "NO FILTER"
        | "touched" | "direct" | "leaked" => ALARM,
        "gap" | "no filter" | "open after takeover" | "host-refused" | "relayed" => BAD,
        "complete" | "nothing lost" | "closed" | "filtered" | "contained" | "synthetic" => GOOD,
        "not observed" | "inferred" | "note" => QUIET,
        change if change.starts_with("+ ") => BAD,
        change if change.starts_with("- ") => GOOD,
        _ => PLAIN,
    }
}

fn styled(text: &str, style: Style) -> String {
    if text.is_empty() { String::new() } else { format!("{style}{text}{style:#}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str =
        "The answer.\n\nFAILED  it FAILED\n\nA title\n  + read   5\n\nNext: `go` on.\n";

    #[test]
    fn colour_changes_no_text() {
        assert_eq!(anstream::adapter::strip_str(&painted(REPORT)).to_string(), REPORT);
    }

    #[test]
    fn headings_verdicts_and_commands_stand_out() {
        let painted = painted(REPORT);
        let parts =
            [("The answer.", HEADING), ("A title", HEADING), ("+ read", BAD), ("go", COMMAND)];
        for (text, style) in parts {
            assert!(painted.contains(&styled(text, style)), "{text} in {painted:?}");
        }
        assert!(painted.contains(&(styled("FAILED", ALARM) + "  it FAILED\n")), "{painted:?}");
    }
}
