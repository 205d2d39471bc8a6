//! `observatory agent`.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use observatory_capture::run::{leak::Survey, runtime::AGENT};
use observatory_core::model::Leak;
use observatory_support::{
    document::{Align, Block, Document, Table},
    files::output::create_private,
    phrase::join,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    args::Format,
    print::{print_json, print_report},
};

const EXAMPLES: &str = "Examples:
  observatory agent write probe       then run ./probe > results.txt inside your sandbox
  observatory agent read results.txt";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the agent, a static program; run it in your sandbox and save what it prints
    #[command(after_help = "Example:\n  observatory agent write probe")]
    Write {
        /// Where to write it
        file: PathBuf,
    },
    /// Report on what the agent printed; do it on the host that ran the sandbox
    #[command(after_help = "Example:\n  observatory agent read results.txt")]
    Read {
        /// The agent's output, or - for standard input
        file: PathBuf,
        /// Also show what the guest read, though it may be the host's value
        #[arg(long)]
        keep_leaked_values: bool,
        /// How to print the result
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Format,
    },
}

#[derive(JsonSchema, Serialize)]
pub(super) struct Answer<'a> {
    format: u32,
    #[serde(flatten)]
    survey: &'a Survey,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    match args.action {
        Action::Write { file } => write(&file).map(|()| ExitCode::SUCCESS),
        Action::Read { file, keep_leaked_values, format } => {
            let survey = read(&file, keep_leaked_values)
                .with_context(|| format!("cannot read {}", file.display()))?;
            match format {
                Format::Text => print_report(&document(&survey))?,
                Format::Json => print_json(&Answer { format: 1, survey: &survey })?,
            }
            if !survey.complete {
                log::warn!("the agent's output is cut or damaged, so some results are missing");
            }
            Ok(if survey.complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
    }
}

fn write(path: &Path) -> Result<()> {
    let mut file = create_private(path)?;
    let mut write = || -> io::Result<()> {
        file.write_all(AGENT)?;
        // It holds no secret, and the sandbox's user is seldom ours. A device keeps its mode.
        if file.metadata()?.is_file() {
            file.set_permissions(Permissions::from_mode(0o755))?;
        }
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn read(path: &Path, keep_values: bool) -> Result<Survey> {
    if path == Path::new("-") {
        Survey::read(io::stdin().lock(), keep_values)
    } else {
        Survey::read(File::open(path)?, keep_values)
    }
}

fn document(survey: &Survey) -> Document {
    let columns = ["primitive", "open", "result", "note"].map(|heading| (heading, Align::Left));
    let mut table = Table::new(columns).indented(2);
    for result in &survey.primitives {
        let open = match (result.is_inconclusive(), result.works) {
            (true, _) => "unknown",
            (_, true) => "yes",
            _ => "no",
        };
        table.row([&result.name, open, &result.guest, &join(&result.note, "")]);
    }
    let working = survey.primitives.iter().filter(|result| result.works).count();
    let heading = format!(
        "Primitives: {working} of {} work in the guest. Whether they reach the host was not observed.",
        survey.primitives.len(),
    );
    let primitives = Document::from_iter([Block::Heading(heading), Block::Table(table)]);
    Document::of_parts([primitives, Leak::listing(&survey.leaks)])
}
