//! The six-axis study. See docs/study.md.
//!
//! A [`Bench`] runs the sandboxes and gives a [`Measurement`] of each. All the rest needs no root:
//! a [`Study`] is worked out from measurements, the catalog and the rules, and [`page`] prints it.

mod answer;
mod axis;
mod cause;
mod entry;
mod figure;
mod finding;
mod hardening;
mod import;
mod leak;
mod matrix;
mod measure;
mod measurement;
pub(crate) mod page;
mod remedy;
mod scenarios;

use std::collections::BTreeMap;

use anyhow::Result;
use entry::SandboxResults;
use observatory_catalog::{Assessment, Catalog, Day, Edition, Isolation};
use observatory_core::model::Text;
use scenarios::{HEAVY, LEAKS, LIGHT, PRIMITIVES, REPEATS, SWEEP, WORKLOAD};
use schemars::JsonSchema;
use serde::Serialize;
use strum::VariantArray;

pub(crate) use matrix::{DEFAULT_RULES, Rules};
pub(crate) use measure::{Bench, Subject, installed_build};
pub(crate) use measurement::Measurement;

const THREAT_MODEL: &str = "One operator runs code that they do not trust, on machines that they \
    trust. The code may be root in its sandbox and wants to reach or learn about the host. Other \
    tenants, hardware side channels and the network are out of scope.";

/// The whole report, as data. It has no score and no overall rank.
#[derive(Debug, JsonSchema, Serialize)]
pub(crate) struct Study {
    format: u32,
    threat_model: &'static str,
    as_of: Day,
    catalog: Edition,
    /// A warning, if the catalog is too old for `as_of`.
    stale: Option<Text>,
    rules: Rules,
    sandboxes: Vec<Sandbox>,
    orders: Vec<axis::Order>,
    explanations: Vec<cause::Explanation>,
    /// Every engine of the catalog, whether or not it ran.
    engines: Vec<EngineClass>,
    findings: Vec<finding::Finding>,
}

/// A row of the matrix.
#[derive(Debug, JsonSchema, Serialize)]
struct Sandbox {
    matrix: BTreeMap<matrix::Question, answer::AnsweredCell>,
    figures: matrix::Figures,
    #[serde(flatten)]
    entry: SandboxResults,
}

#[derive(Debug, JsonSchema, Serialize)]
struct EngineClass {
    engine: Text,
    isolation: Isolation,
    continuous_fuzzer: Option<Text>,
    unmeasured: bool,
}

impl Study {
    pub(crate) fn new(
        measured: &[Measurement],
        catalog: &Catalog,
        rules: Rules,
        as_of: Day,
    ) -> Result<Self> {
        let entries =
            measured.iter().map(|measurement| SandboxResults::new(measurement, catalog, as_of));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        entries.sort_by_key(|entry| (entry.runtime, entry.product.is_some(), entry.name.clone()));
        let engines = catalog.engines.iter().map(|engine| EngineClass {
            engine: engine.name.clone(),
            isolation: engine.isolation,
            continuous_fuzzer: engine.fuzzing.continuous.clone(),
            unmeasured: Assessment::new(engine, None, as_of).unmeasured,
        });
        let row = |entry: SandboxResults| {
            let figures = figure::Figure::VARIANTS.iter().map(|&it| (it, it.of(&entry))).collect();
            let answered = rules.cells(&figures).into_iter().map(|(question, cell)| {
                (
                    question,
                    answer::AnsweredCell::new(question, cell, &figures, &catalog.edition.classes),
                )
            });
            Sandbox { matrix: answered.collect(), figures, entry }
        };
        Ok(Self {
            format: measurement::FORMAT,
            threat_model: THREAT_MODEL,
            as_of,
            catalog: catalog.edition.clone(),
            stale: catalog.staleness(as_of),
            orders: axis::Axis::VARIANTS.iter().map(|axis| axis.order(&entries)).collect(),
            explanations: cause::explain(&entries),
            engines: engines.collect(),
            findings: finding::findings(&entries),
            sandboxes: entries.into_iter().map(row).collect(),
            rules,
        })
    }

    /// Each sandbox that did not do all its work, with why.
    pub(crate) fn failures(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.entries().flat_map(|entry| entry.failures.iter().map(move |why| (&entry.name, why)))
    }

    fn entries(&self) -> impl Iterator<Item = &SandboxResults> + Clone {
        self.sandboxes.iter().map(|sandbox| &sandbox.entry)
    }
}
