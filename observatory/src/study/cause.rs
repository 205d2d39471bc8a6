//! Says where the isolation class explains a result, and where the engine, a default or a pin does.

use std::collections::BTreeMap;

use observatory_support::{phrase::join, vocabulary};
use schemars::JsonSchema;
use serde::Serialize;

use super::{SandboxResults, figure::Figure};

vocabulary! {
    pub(crate) Cause {
        Class = "class",
        Engine = "engine",
        Defaults = "defaults",
        Pin = "pin",
    }
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct Explanation {
    pub cause: Cause,
    pub text: String,
}

const MEASURED: [Figure; 6] = [
    Figure::DirectPrimitives,
    Figure::UnfilteredRoles,
    Figure::NestedKvm,
    Figure::Leaks,
    Figure::KernelLeaks,
    Figure::DefaultLayers,
];
const OF_THE_VERSION: [Figure; 3] =
    [Figure::OpenAdvisories, Figure::OpenEscapes, Figure::ReleasesBehind];

pub(crate) fn explain(entries: &[SandboxResults]) -> Vec<Explanation> {
    let engines: Vec<_> = entries.iter().filter(|entry| entry.product.is_none()).collect();
    let mut all: Vec<_> = MEASURED.iter().flat_map(|&it| across_engines(it, &engines)).collect();
    for product in entries.iter().filter(|entry| entry.product.is_some()) {
        if let Some(engine) = engines.iter().find(|engine| engine.runtime == product.runtime) {
            all.extend(against_its_engine(product, engine));
        }
    }
    all.sort_by_key(|explanation| explanation.cause);
    all
}

/// A class explains a figure if its engines' values lie wholly apart from every other engine's.
fn across_engines(figure: Figure, engines: &[&SandboxResults]) -> Vec<Explanation> {
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for engine in engines {
        let measured = figure.number(engine).map(|number| (number, &engine.name));
        classes.entry(engine.assessment.isolation).or_default().extend(measured);
    }
    let spans: Vec<_> = classes
        .iter()
        .filter_map(|(class, of)| Some((class, of.iter().min()?.0, of.iter().max()?.0)))
        .collect();
    let is_apart = |(class, low, high): &&(_, i64, i64)| {
        spans.iter().all(|other| other.0 == *class || other.2 < *low || other.1 > *high)
    };
    let mut found = Vec::new();
    let apart: Vec<_> = spans.iter().filter(is_apart).map(|(class, ..)| class).collect();
    if spans.len() > 1 && !apart.is_empty() {
        let values = spans.iter().map(|(class, low, high)| match low == high {
            true => format!("{class} {low}"),
            false => format!("{class} {low} to {high}"),
        });
        let which = match apart.len() == spans.len() {
            true => "the classes separate".to_owned(),
            false => format!("the {} stands apart", join(apart, " and ")),
        };
        let text = format!("On {}, {which}: {}.", figure.words(), join(values, ", "));
        found.push(Explanation { cause: Cause::Class, text });
    }
    for (class, ..) in spans.iter().filter(|(_, low, high)| low != high) {
        let values = classes[class].iter().map(|(number, name)| format!("{name} {number}"));
        let text = format!("On {}, {class}s differ: {}.", figure.words(), join(values, ", "));
        found.push(Explanation { cause: Cause::Engine, text });
    }
    found
}

fn against_its_engine(
    product: &SandboxResults,
    engine: &SandboxResults,
) -> impl Iterator<Item = Explanation> {
    let differences = |cause, figures: &[Figure], against: String| {
        let changed = figures.iter().filter_map(|figure| {
            let (own, plain) = (figure.number(product)?, figure.number(engine)?);
            (own != plain).then(|| format!("{} {own}, not {plain}", figure.words()))
        });
        let changed = join(changed, "; ");
        let text = format!("{} against {against}: {changed}.", product.name);
        (!changed.is_empty()).then_some(Explanation { cause, text })
    };
    let name = &engine.name;
    differences(Cause::Defaults, &MEASURED, format!("the same {name} with plain settings"))
        .into_iter()
        .chain(differences(Cause::Pin, &OF_THE_VERSION, format!("the installed {name}")))
}
