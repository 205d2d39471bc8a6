//! `observatory advisories`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use observatory_catalog::{
    Assessment, Day, Edition, Engine, Origin, Product, Subject, osv, wording,
};
use observatory_core::model::Text;
use observatory_support::document::Block;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    args::{CatalogArgs, Format},
    print::{print_json, print_report},
};

const EXAMPLES: &str = "Examples:
  observatory advisories runc                    the installed version
  observatory advisories runc --version 1.1.5
  observatory advisories --product e2b           the version that a product ships";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// runc, runsc, firecracker, cloud-hypervisor or libkrun
    #[arg(required_unless_present = "product")]
    engine: Option<String>,
    /// Check this version [default: the installed one]
    #[arg(long, value_name = "V")]
    version: Option<String>,
    /// Check the version that a product ships: e2b, arrakis, microsandbox, gvisor, daytona, or your own FILE.toml
    #[arg(long, value_name = "NAME", conflicts_with = "version")]
    product: Option<String>,
    #[command(flatten)]
    catalog: CatalogArgs,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(JsonSchema, Serialize)]
pub(super) struct Answer<'a> {
    format: u32,
    catalog: &'a Edition,
    stale: bool,
    product: Option<&'a Text>,
    #[serde(flatten)]
    assessment: &'a Assessment,
    osv: Option<&'a osv::Import>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let product = args.product.as_deref().map(Product::load).transpose()?;
    let (catalog, import) = args.catalog.load()?;
    let as_of = args.catalog.as_of.unwrap_or_else(Day::today);
    let named = args.engine.as_deref().or(product.as_ref().map(|product| &*product.engine));
    let engine = catalog.engine(named.context("name an engine or a product")?)?;
    let assessment = match (&product, &args.version) {
        (Some(product), _) => {
            let own = &catalog.engine(&product.engine)?.name;
            ensure!(*own == engine.name, "{} runs on {own}; leave the engine out", product.name);
            Assessment::of_product(product, engine, as_of)?
        }
        (None, Some(version)) => {
            Assessment::new(engine, Some(&Subject::parse(version, Origin::Given, engine)?), as_of)
        }
        (None, None) => {
            let subject = installed(engine).inspect_err(|error| {
                log::warn!("no version was checked: {error:#}; name one with --version");
            });
            Assessment::new(engine, subject.ok().as_ref(), as_of)
        }
    };
    let staleness = catalog.staleness(as_of).inspect(|warning| log::warn!("{warning}"));
    match args.format {
        Format::Text => {
            let product = product.as_ref().map(|product| product.name.as_str());
            let imported = import.map(|import| Block::Paragraph(wording::import(&import)));
            print_report(&wording::document(&assessment, product, &catalog.edition).and(imported))?;
        }
        Format::Json => {
            let answer = Answer {
                format: 1,
                catalog: &catalog.edition,
                stale: staleness.is_some(),
                product: product.as_ref().map(|product| &product.name),
                assessment: &assessment,
                osv: import.as_ref(),
            };
            print_json(&answer)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(not(feature = "capture"))]
fn installed(_: &Engine) -> Result<Subject> {
    anyhow::bail!("this build of observatory only reads files")
}

#[cfg(feature = "capture")]
fn installed(engine: &Engine) -> Result<Subject> {
    use observatory_capture::run::scenario::Settings;

    let build = crate::study::installed_build(engine.name.parse()?, &Settings::default())?;
    Ok(Subject::parse(&build, Origin::Installed, engine)?)
}
