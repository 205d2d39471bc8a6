//! `observatory study`.

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use observatory_capture::{
    interrupt,
    run::{
        runtime,
        scenario::{Runtime, Scenario},
    },
};
use observatory_catalog::{Catalog, Day, Product};
use observatory_support::files::output::{self, Access, create_private_dir};
use strum::VariantArray;

use super::{
    args::{CatalogArgs, ReportFormat},
    print::{complain, print, print_report},
    run::{
        runtimes::RuntimeArgs,
        workload::{self, WorkloadArgs},
    },
};
use crate::study::{Bench, DEFAULT_RULES, Measurement, Rules, Study, Subject, page};

const BUILT_IN_WORKLOAD: &str = "heavy";
const EXAMPLES: &str = "Examples:
  sudo observatory study -o out
  sudo observatory study --runtime runc,runsc --image job.tar -o out -- python3 /job.py
  observatory study --from out --format markdown";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The workload to measure and to try each hardening layer with, as for `run` [default: heavy]
    scenario: Option<PathBuf>,
    /// The runtimes to measure [default: all that work here]
    #[arg(long, value_name = "R,…", value_delimiter = ',', value_parser = Runtime::named)]
    runtime: Vec<Runtime>,
    /// Measure an engine with a product's defaults, beside its own: e2b, arrakis, microsandbox,
    /// gvisor, daytona, or your own FILE.toml
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    product: Vec<String>,
    /// A folder for the recordings, and the report as JSON, Markdown and HTML
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Run nothing, and report on a study's folder, or on your own recordings; needs no root
    #[arg(long, value_name = "DIR|FILE", num_args = 1.., conflicts_with_all = ["runtime", "product", "scenario", "RuntimeArgs", "WorkloadArgs"])]
    from: Vec<PathBuf>,
    /// Keep each program's arguments, which may hold secrets
    #[arg(long, conflicts_with = "from")]
    keep_arguments: bool,
    /// Your own rules for rating each sandbox
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Print the built-in rules, to start your own from
    #[arg(long, exclusive = true)]
    print_rules: bool,
    #[command(flatten)]
    catalog: CatalogArgs,
    /// Print the full report in this format [default: text, or with -o only its summary]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<ReportFormat>,
    #[command(flatten)]
    setup: RuntimeArgs,
    #[command(flatten)]
    workload: WorkloadArgs,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    if args.print_rules {
        return print(DEFAULT_RULES).map(|()| ExitCode::SUCCESS);
    }
    // All that the user typed is checked before the slow part.
    let rules = Rules::load(args.rules.as_deref())?;
    let (catalog, _) = args.catalog.load()?;
    let measured = match &args.from[..] {
        [] => measure(&args, &subjects(&args, &catalog)?)?,
        [folder] if !folder.is_file() => Measurement::load_all(folder)?,
        files => Measurement::import(files)?,
    };
    let measured_on = measured.iter().map(|measurement| measurement.manifest.as_of).max();
    let as_of = args.catalog.as_of.or(measured_on).unwrap_or_else(Day::today);
    catalog.staleness(as_of).inspect(|warning| log::warn!("{warning}"));
    let study = Study::new(&measured, &catalog, rules, as_of)?;
    match args.format {
        None if args.output.is_some() => print_report(&page::summary(&study))?,
        format => format.unwrap_or_default().print(
            || page::document(&study),
            || print(&json(&study)?),
            None,
        )?,
    }
    if let Some(folder) = &args.output {
        write_reports(&study, folder)?;
    }
    let failures = study.failures().inspect(|(name, why)| log::warn!("{name} failed: {why}"));
    Ok(if failures.count() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Engines first. A product brings its engine along, so that its defaults have a baseline.
fn subjects(args: &Args, catalog: &Catalog) -> Result<Vec<Subject>> {
    let mut products: Vec<Subject> = Vec::new();
    for name in &args.product {
        let product = Subject::of_product(Product::load(name)?, catalog)?;
        let is_new = products.iter().all(|other| other.name() != product.name());
        ensure!(is_new, "two products are called {}; name each once", product.name());
        products.push(product);
    }
    let takes_all = args.runtime.is_empty() && products.is_empty();
    let is_wanted = |runtime: &Runtime| {
        let works = || {
            let warn = |lack: &_| log::warn!("{runtime} is left out: {lack}");
            runtime.find(&args.setup.settings(*runtime)).inspect_err(warn).is_ok()
        };
        let takes_all = takes_all && !(runtime.is_microvm() && args.workload.has_bundle());
        let is_implied = takes_all || products.iter().any(|product| product.runtime == *runtime);
        args.runtime.contains(runtime) || (is_implied && works())
    };
    let engines = Runtime::VARIANTS.iter().copied().filter(is_wanted);
    let mut all: Vec<_> = engines.map(|runtime| Subject { runtime, product: None }).collect();
    all.extend(products);
    ensure!(!all.is_empty(), "no runtime works here; `observatory doctor` says what is missing");
    args.setup.ensure_used(|runtime| all.iter().any(|subject| subject.runtime == runtime))?;
    Ok(all)
}

fn measure(args: &Args, subjects: &[Subject]) -> Result<Vec<Measurement>> {
    let mut scenario = args.workload.scenario(args.scenario.as_ref(), BUILT_IN_WORKLOAD)?;
    runtime::isolate_mounts()?;
    interrupt::catch()?;
    super::streams::supervise()?;
    let _image = workload::unpack(&mut scenario)?;
    let own = (scenario != Scenario::load(BUILT_IN_WORKLOAD)?).then_some(&scenario);
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(120));
    let progress = |sandbox: &str, run: &str| {
        let place = subjects.iter().position(|subject| subject.name() == sandbox).unwrap_or(0);
        let line = format!("[{}/{}] {sandbox}: {run}", place + 1, subjects.len());
        if io::stderr().is_terminal() {
            spinner.set_message(line);
        } else {
            complain(&line);
        }
    };
    let bench = Bench {
        folder: args.output.as_deref(),
        as_of: args.catalog.as_of.unwrap_or_else(Day::today),
        settings: &|runtime| args.setup.settings(runtime),
        keep_arguments: args.keep_arguments,
        progress: &progress,
    };
    let measured = bench.check(subjects, own).and_then(|()| bench.measure(subjects, own));
    spinner.finish_and_clear();
    measured
}

fn json(study: &Study) -> Result<String> {
    Ok(serde_json::to_string_pretty(study)? + "\n")
}

fn write_reports(study: &Study, folder: &Path) -> Result<()> {
    create_private_dir(folder)?;
    let page = page::document(study);
    for (name, text) in
        [("study.json", json(study)?), ("study.md", page.markdown()), ("study.html", page.html())]
    {
        output::replace(&folder.join(name), Access::Private, text.as_bytes())?;
    }
    let _ =
        writeln!(io::stderr(), "\nThe full report is in {}", folder.join("study.html").display());
    Ok(())
}
