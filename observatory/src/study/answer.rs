//! Puts a cell of the matrix into words: a short answer to its question, and the facts behind it.

use observatory_support::phrase::{join, plural, some_of};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    figure::{Figure, Value},
    matrix::{Cell, Figures, Question, Verdict},
};

const MOST_NAMED: usize = 7;

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct AnsweredCell {
    #[serde(flatten)]
    pub cell: Cell,
    /// It follows from the figures, so it stays true under any rules.
    pub answer: &'static str,
    pub reason: String,
}

impl AnsweredCell {
    /// `classes` says who gave the advisories their classes.
    pub(crate) fn new(question: Question, cell: Cell, figures: &Figures, classes: &str) -> Self {
        let mut cited = vec![leading_figure(question)];
        for &figure in cell.because.iter().flat_map(|reason| reason.evidence.keys()) {
            cited.extend((!cited.contains(&figure)).then_some(figure));
        }
        let sentences = cited.into_iter().map(|figure| sentence(figure, figures, classes));
        let answer = answer(question, figures).filter(|_| cell.verdict != Verdict::Unmeasured);
        Self { answer: answer.unwrap_or("not known"), reason: join(sentences, " "), cell }
    }
}

/// The one that a reader wants first, whichever rules held.
fn leading_figure(question: Question) -> Figure {
    match question {
        Question::Escape => Figure::DirectPrimitives,
        Question::Reconnaissance => Figure::Leaks,
        Question::Hardening => Figure::StackingLayers,
        Question::Patches => Figure::OpenAdvisories,
    }
}

fn answer(question: Question, figures: &Figures) -> Option<&'static str> {
    let number = |figure| Some(figures.get(&figure)?.as_ref()?.number);
    let any = |figure| number(figure).is_some_and(|number| number > 0);
    let leading = number(leading_figure(question))?;
    Some(match question {
        Question::Escape if leading > 0 && any(Figure::UnfilteredRoles) => "yes, with no filter",
        Question::Escape if leading > 0 && any(Figure::OpenEscapes) => "yes, and escapes are open",
        Question::Escape if leading > 0 => "yes, through a filter",
        Question::Escape if any(Figure::OpenEscapes) => "not directly; escapes are open",
        Question::Escape if any(Figure::RelayedPrimitives) => "only through the runtime",
        Question::Escape => "not directly",
        Question::Reconnaissance => match (any(Figure::KernelLeaks), any(Figure::IdentityLeaks)) {
            (true, true) => "its kernel and its identity",
            (true, false) => "its kernel",
            (false, true) => "its identity",
            (false, false) if leading > 0 => "a few details",
            (false, false) => "nothing that we read",
        },
        Question::Hardening if any(Figure::BreakingLayers) => "not all of them",
        Question::Hardening if any(Figure::UntestableLayers) => "yes, all that were tried",
        Question::Hardening => "yes",
        Question::Patches if leading > 0 => "no, advisories are open",
        Question::Patches => "yes, none is open",
    })
}

/// One figure as a sentence that needs no key.
pub(crate) fn sentence(figure: Figure, figures: &Figures, classes: &str) -> String {
    let Some(Value { number, of }) = figures.get(&figure).and_then(Option::as_ref) else {
        return format!("Not measured: {}.", figure.words());
    };
    let count = |noun: &str| match (number, noun) {
        (0, _) => format!("no {noun}"),
        (2.., "advisory") => format!("{number} advisories"),
        _ => plural(*number, noun),
    };
    let fact = match figure {
        Figure::DirectPrimitives => format!(
            "The guest's own calls reach {} of the host kernel that we probe",
            if *number == 0 {
                "none of the interfaces".to_owned()
            } else {
                format!("{number} of the interfaces")
            }
        ),
        Figure::RelayedPrimitives => {
            format!("The runtime uses {} for the guest", count("probed interface"))
        }
        Figure::SkippedPrimitives => {
            format!("We skipped {} that could load a host module", count("probe"))
        }
        Figure::UnfilteredRoles => format!("Seccomp leaves {} unfiltered", count("role")),
        Figure::Leaks => format!("The guest can read {} about the host", count("fact")),
        Figure::KernelLeaks => format!("It learns {} about the kernel", count("fact")),
        Figure::IdentityLeaks => {
            format!("It can tell this machine from others by {}", count("fact"))
        }
        Figure::DefaultLayers => format!("By default it has {}", count("hardening layer")),
        Figure::StackingLayers => {
            format!("Trying one at a time, we could add {}", count("layer"))
        }
        Figure::BreakingLayers => format!("It fails with {}", count("layer")),
        Figure::UntestableLayers => format!("We could not try {} on this host", count("layer")),
        Figure::AdvisoriesEver => format!("The catalog has {} for the engine", count("advisory")),
        Figure::RecentAdvisories => format!("In 24 months the engine had {}", count("advisory")),
        Figure::RecentEscapes => {
            return format!(
                "In 24 months the engine had {} (classes are {classes}).",
                count("possible escape")
            );
        }
        Figure::OpenAdvisories => return format!("This version is open to {}.", count("advisory")),
        Figure::OpenEscapes => {
            format!("This version is open to {} (classes are {classes})", count("possible escape"))
        }
        Figure::LongestOpenDays => {
            format!("The oldest has been open for {}", plural(*number, "day"))
        }
        Figure::VersionAgeDays => format!("This version is {} old", plural(*number, "day")),
        Figure::ContinuousFuzzer if *number == 0 => {
            "Nobody is known to fuzz the engine continuously".into()
        }
        _ => format!("The figure for {} is {number}", figure.words()),
    };
    if of.is_empty() { format!("{fact}.") } else { format!("{fact}: {}.", some_of(of, MOST_NAMED)) }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::study::matrix::Rules;

    #[test]
    fn a_shared_kernel_with_open_escapes_is_told_from_a_contained_guest() {
        let escape = |direct, open| {
            let number = |figure| match figure {
                Figure::DirectPrimitives => direct,
                Figure::OpenEscapes => open,
                Figure::AdvisoriesEver | Figure::RecentEscapes | Figure::ContinuousFuzzer => 1,
                _ => 0,
            };
            let value = |&figure| (figure, Some(Value { number: number(figure), of: Vec::new() }));
            let figures = Figure::VARIANTS.iter().map(value).collect();
            let cell =
                Rules::load(None).unwrap().cells(&figures).remove(&Question::Escape).unwrap();
            let answered = AnsweredCell::new(Question::Escape, cell, &figures, "model-labelled");
            (answered.cell.verdict, answered.answer)
        };
        assert_eq!(escape(7, 2), (Verdict::DoesNotQualify, "yes, and escapes are open"));
        assert_eq!(escape(7, 0), (Verdict::WithCaveats, "yes, through a filter"));
        assert_eq!(escape(0, 2), (Verdict::WithCaveats, "not directly; escapes are open"));
        assert_eq!(escape(0, 0), (Verdict::WithCaveats, "not directly"));
    }
}
