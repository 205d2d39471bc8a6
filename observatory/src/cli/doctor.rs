//! `observatory doctor`: what this host can observe and run, found by trying.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use observatory_capture::{
    describe_host, exactness_warning,
    run::scenario::{Runtime, Settings},
    session::{Options, Session},
};
use observatory_core::model::{AttachMode, Header, Host, Surface, Text, Unobserved};
use observatory_support::{
    document::{Block, Document, Table},
    phrase as format,
};
use schemars::JsonSchema;
use serde::Serialize;
use strum::VariantArray;

use super::{
    args::Format,
    print::{next_step, print_json, print_report},
    status::USAGE_OR_ENVIRONMENT,
};

const PRIVILEGES: &str = "record, top and trace need CAP_BPF and CAP_PERFMON. Beyond those, kvm_exit \
    needs a readable tracefs, a running target CAP_SYS_PTRACE, --stack CAP_SYSLOG, and --user \
    CAP_SETUID, CAP_SETGID and CAP_KILL. run, study and --kfuncs need root. Reading a recording needs nothing.";

const EXAMPLES: &str = "Examples:
  sudo observatory doctor
  sudo observatory doctor --format json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
}

#[derive(JsonSchema, Serialize)]
pub(super) struct Findings {
    #[serde(flatten)]
    host: Host,
    can_observe: bool,
    /// Why not, and the fix.
    why: Option<Text>,
    attach_mode: Option<AttachMode>,
    /// Why counts may be inexact here.
    warning: Option<&'static str>,
    observed: Vec<Surface>,
    unobserved: Vec<Unobserved>,
    hooks: Vec<Text>,
    runtimes: Vec<RuntimeFinding>,
}

#[derive(Default, JsonSchema, Serialize)]
struct RuntimeFinding {
    name: String,
    usable: bool,
    program: Option<PathBuf>,
    version: Option<Text>,
    why: Option<Text>,
    fix: Option<Text>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    // The report says what is missing, so warnings would only repeat it.
    if log::max_level() == log::LevelFilter::Warn {
        log::set_max_level(log::LevelFilter::Error);
    }
    let findings = examine();
    match args.format {
        Format::Text => print_report(&document(&findings)),
        Format::Json => print_json(&findings),
    }?;
    Ok(if findings.can_observe { ExitCode::SUCCESS } else { USAGE_OR_ENVIRONMENT.into() })
}

fn examine() -> Findings {
    let tried = Session::start(Options { kfuncs: true, ..Options::default() })
        .and_then(|session| session.finish(None));
    let why = tried.as_ref().err().map(|error| Text::from(format!("{error:#}")));
    let (observed, unobserved, hooks, attach_mode) = match tried.map(|run| run.header) {
        Ok(Header { observed, unobserved, hooks, attach_mode, .. }) => {
            (Vec::from_iter(observed), unobserved, Vec::from_iter(hooks), attach_mode)
        }
        Err(_) => Default::default(),
    };
    let runtimes = Runtime::VARIANTS.iter().map(|&runtime| examine_runtime(runtime)).collect();
    Findings {
        host: describe_host(),
        can_observe: why.is_none(),
        why,
        attach_mode,
        warning: exactness_warning(),
        observed,
        unobserved,
        hooks,
        runtimes,
    }
}

fn examine_runtime(runtime: Runtime) -> RuntimeFinding {
    let named = RuntimeFinding { name: runtime.to_string(), ..RuntimeFinding::default() };
    match runtime.find(&Settings::default()) {
        Ok(engine) => RuntimeFinding {
            usable: true,
            program: Some(engine.program),
            version: engine.version,
            ..named
        },
        Err(lack) => {
            RuntimeFinding { why: Some(lack.why.into()), fix: Some(lack.fix.into()), ..named }
        }
    }
}

fn document(findings: &Findings) -> Document {
    let lsms = findings
        .host
        .lsms
        .as_ref()
        .map_or("not shown (securityfs is not mounted)".to_owned(), |lsms| {
            format::join(lsms, ", ")
        });
    let mut host = Table::labelled();
    host.row(["kernel", &findings.host.kernel]);
    host.row(["LSMs", &lsms]);
    if let Some(mode) = findings.attach_mode {
        let meaning = match mode {
            AttachMode::Fast => "exact as long as the kernel does not preempt",
            AttachMode::PreemptSafe => "exact even if the kernel preempts an eBPF program",
        };
        host.row(["attach mode", &format!("{mode}: {meaning}")]);
    }
    if let Some(warning) = findings.warning {
        host.row(["warning", warning]);
    }
    if !findings.can_observe || log::log_enabled!(log::Level::Info) {
        host.row(["privileges", PRIVILEGES]);
    }

    let mut surfaces = Table::labelled().indented(2);
    for &surface in Surface::VARIANTS {
        let lacks =
            findings.unobserved.iter().filter(|lack| lack.surface == surface).map(
                |lack| match &lack.part {
                    Some(part) => format!(", but not {part}: {}", lack.why),
                    None => format!(": {}", lack.why),
                },
            );
        let answer = if findings.observed.contains(&surface) { "yes" } else { "no" };
        surfaces.row([surface.to_string(), format!("{answer}{}", String::from_iter(lacks))]);
    }

    let mut runtimes = Table::labelled().indented(2);
    for runtime in &findings.runtimes {
        let answer = match (&runtime.program, runtime.why.as_ref().zip(runtime.fix.as_ref())) {
            (Some(program), _) => format!(
                "yes: {}, {}",
                runtime.version.as_deref().unwrap_or("version unknown"),
                program.display()
            ),
            (None, lack) => lack.map(|(why, fix)| format!("no: {why}; {fix}")).unwrap_or_default(),
        };
        runtimes.row([&runtime.name, &answer]);
    }
    let usable = Vec::from_iter(findings.runtimes.iter().filter(|it| it.usable).map(|it| &it.name));
    let (answer, next) = match (&findings.why, format::join(usable, ", ").as_str()) {
        (Some(why), _) => (format!("Nothing can be observed here: {why}."), None),
        (None, "") => (
            "This host can be observed, but no runtime works here.".to_owned(),
            Some("`sudo observatory record -- COMMAND` records any command"),
        ),
        (None, names) => (
            format!("This host can be observed, and can run {names}."),
            Some("`sudo observatory run` runs a small workload in each runtime"),
        ),
    };
    let surfaces = findings
        .can_observe
        .then(|| Document::of_table("Kinds of event (surfaces) that can be observed", surfaces));
    Document::of_parts([
        Block::Lead(answer).into(),
        host.into(),
        surfaces.unwrap_or_default(),
        Document::of_table("Runtimes that can be run", runtimes),
        next_step(next.map(String::from)),
    ])
}
