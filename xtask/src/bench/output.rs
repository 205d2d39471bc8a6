//! Prints results as Markdown.

pub const MB: f64 = 1e6;

/// Starts a section's table. All columns but the first hold figures.
pub fn table(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |", columns.join(" | "));
    println!("|---|{}", "--:|".repeat(columns.len() - 1));
}

pub fn row(name: &str, figures: &[String]) {
    println!("| {name} | {} |", figures.join(" | "));
}

/// Starts the table of a section's targets.
pub fn targets() {
    println!("\n| target | limit | measured | |\n|---|--:|--:|---|");
}

pub fn at_most(what: &str, measured: f64, limit: f64, unit: &str) {
    target(what, "≤", measured, limit, unit, measured <= limit);
}

pub fn at_least(what: &str, measured: f64, limit: f64, unit: &str) {
    target(what, "≥", measured, limit, unit, measured >= limit);
}

/// Compares two costs, each the difference from a run with nothing attached.
pub fn added_at_most(what: &str, ours: f64, theirs: f64, limit: f64) {
    match ratio_of_added(ours, theirs) {
        Some(ratio) => at_most(what, ratio, limit, "×"),
        None => too_noisy(what),
    }
}

pub fn too_noisy(what: &str) {
    println!("| {what} | | | **too noisy**: run more rounds, on an idle machine |");
}

/// No tool speeds the work up. Where one seems to, noise has swamped it, and any limit would be met.
fn ratio_of_added(ours: f64, theirs: f64) -> Option<f64> {
    (ours > 0.0 && theirs > 0.0).then(|| ours / theirs)
}

fn target(what: &str, sign: &str, measured: f64, limit: f64, unit: &str, is_met: bool) {
    let verdict = if is_met { "met" } else { "**missed**" };
    let limit = (limit * 100.0).round() / 100.0;
    println!("| {what} | {sign} {limit}{unit} | {measured:.2}{unit} | {verdict} |");
}

/// With thousands apart: `1,000,000`.
pub fn number(value: impl Into<u64>) -> String {
    let mut digits = value.into().to_string();
    for at in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// How the counts of a tool compare with the calls that were made, over all of its turns.
#[derive(Clone, Copy, Default)]
pub struct Accuracy {
    made: u64,
    wrong: u64,
}

impl Accuracy {
    /// `counted` is `None` for what is no counting tool.
    pub fn add(&mut self, counted: Option<u64>, made: u64) {
        if let Some(counted) = counted {
            self.made += made;
            self.wrong += counted.abs_diff(made);
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self { made: 0, .. } => String::new(),
            Self { wrong: 0, .. } => "exact".to_owned(),
            Self { made, wrong } => format!("**off by {} of {}**", number(wrong), number(made)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cost_that_noise_has_swamped_gives_no_ratio() {
        assert_eq!(ratio_of_added(120.0, 240.0), Some(0.5));
        for (ours, theirs) in [(120.0, -28.0), (-5.0, 240.0), (-5.0, -28.0), (120.0, 0.0)] {
            assert_eq!(ratio_of_added(ours, theirs), None);
        }
    }

    #[test]
    fn errors_in_both_directions_do_not_cancel() {
        let mut accuracy = Accuracy::default();
        accuracy.add(Some(50_600), 50_000);
        accuracy.add(Some(49_400), 50_000);
        assert_eq!(accuracy.describe(), "**off by 1,200 of 100,000**");
    }
}
