//! `observatory run`: a scenario in each runtime, and their footprints side by side.

mod args;
mod progress;
pub(super) mod runtimes;
pub(super) mod workload;

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    path::Path,
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use observatory_capture::{
    interrupt,
    run::{
        runtime::{self, Plan},
        scenario::{Profile, Runtime, Scenario},
    },
    session::Options,
};
use observatory_core::{
    files::Trailer,
    footprint::{Footprint, Run},
    model::{Leak, Primitive},
};
use observatory_support::{
    document::Document,
    files::{output::create_private_dir, printable},
    phrase::join,
};
use progress::Progress;
use strum::VariantArray;

use super::{
    print::{next_step, print_closing_report, print_report, shell_path, verbose_part},
    status::USAGE_OR_ENVIRONMENT,
    streams,
};
use crate::tui;

pub(crate) use args::Args;

const SANDBOX_FAILED: u8 = 1;

/// What came of all the runs of one runtime.
struct Attempt {
    runtime: Runtime,
    /// An error means that nothing could be recorded. If the sandbox itself failed, this is a
    /// footprint with a gap.
    result: Result<Footprint, String>,
    /// The status of a job's command that failed, as a shell gives it.
    job_status: Option<u8>,
    /// About the user's seccomp profile and the sweep, and what a command printed before it failed.
    warnings: Vec<String>,
}

impl Attempt {
    /// Its first line says why, and the others are the sandbox's last output.
    fn failure(&self) -> Option<String> {
        match &self.result {
            Ok(footprint) => {
                footprint.runs().find_map(Run::explain_failure).map(|it| it.join("\n    "))
            }
            Err(why) => Some(why.clone()),
        }
    }

    fn made(&self, runs: u16) -> bool {
        let made = self.result.as_ref().map_or(0, |footprint| footprint.runs().len());
        made == usize::from(runs) && self.failure().is_none()
    }
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let mut scenario = args.workload.scenario(args.scenario.as_ref(), "light")?;
    args.runtimes()?;
    runtime::isolate_mounts()?;
    interrupt::catch()?;
    streams::supervise()?;
    let _image = match (workload::unpack(&mut scenario), interrupt::received()) {
        (_, Some(signal)) => return Ok(ExitCode::from(128 + signal as u8)),
        (image, None) => image?,
    };
    let plans = plans(&args, &scenario)?;
    if let Some(folder) = &args.output {
        plans.iter().try_for_each(|plan| plan.ensure_out_of_reach(folder))?;
        create_private_dir(folder)?;
    }

    let attempt_all = |progress: &mut Progress| -> Vec<Attempt> {
        let wanted = plans.iter().take_while(|_| interrupt::received().is_none());
        wanted.map(|plan| attempt(plan, &args, progress)).collect()
    };
    let attempts = match args.tui {
        true => tui::beside(|live_runs| attempt_all(&mut Progress::on_screen(live_runs)))?,
        false => attempt_all(&mut Progress::on_stderr()),
    };
    // With nothing recorded, a table would only repeat the errors.
    let recorded = attempts.iter().any(|attempt| attempt.result.is_ok());
    let cut_short = attempts.len() < plans.len() || !attempts.iter().all(|it| it.made(args.runs));
    if recorded && let Err(error) = print(&attempts, &plans) {
        if !cut_short {
            return Err(error);
        }
        // The run's own failure gives the exit status.
        log::error!("{error:#}");
    }
    // The table names each failure, which is enough for someone who sees it.
    if !recorded || !io::stdout().is_terminal() {
        for attempt in &attempts {
            attempt.failure().inspect(|why| log::error!("{}: {why}", attempt.runtime));
        }
    }
    for attempt in &attempts {
        attempt.warnings.iter().for_each(|it| log::warn!("{}: {it}", attempt.runtime));
    }
    let mend = plans.iter().zip(&attempts).find_map(|(plan, attempt)| how_to_mend(plan, attempt));
    let first = attempts.iter().find(|attempt| attempt.result.is_ok());
    if let Some(advice) = mend.or(first.map(|it| how_to_read(args.output.as_deref(), it.runtime))) {
        print_closing_report(&next_step(advice));
    }
    Ok(ExitCode::from(match interrupt::received() {
        Some(signal) if cut_short => 128 + signal as u8,
        _ if attempts.iter().any(|attempt| attempt.result.is_err()) => USAGE_OR_ENVIRONMENT,
        _ if cut_short => attempts.iter().find_map(|it| it.job_status).unwrap_or(SANDBOX_FAILED),
        _ => 0,
    }))
}

/// A missing runtime is an error if the user asked for it, and otherwise only a warning.
fn plans(args: &Args, scenario: &Scenario) -> Result<Vec<Plan>> {
    let asked = args.runtimes()?;
    let (mut plans, mut left_out) = (Vec::new(), Vec::new());
    for &runtime in if asked.is_empty() { Runtime::VARIANTS } else { &asked } {
        let mut plan = Plan::new(runtime, scenario.clone());
        args.adjust(&mut plan);
        match runtime.find(&plan.settings) {
            Ok(_) => plans.push(plan),
            Err(lack) if asked.is_empty() && plan.settings.binary.is_none() => {
                left_out.push(format!("leaving out {runtime}: {lack}"));
            }
            Err(lack) => bail!("cannot run {runtime}: {lack}"),
        }
    }
    // A mistake in the workload is the same in every runtime, and is said once.
    plans.iter().try_for_each(Plan::check)?;
    left_out.iter().for_each(|line| log::warn!("{line}"));
    ensure!(!plans.is_empty(), "no runtime works here; install one, as with `apt install runc`");
    Ok(plans)
}

/// Stops at the first run that fails, and starts none after Ctrl-C.
fn attempt(plan: &Plan, args: &Args, progress: &mut Progress) -> Attempt {
    let runtime = plan.runtime;
    let output = args.output.as_ref().map(|folder| folder.join(format!("{runtime}.obs")));
    let (mut footprint, mut warnings) = (Footprint::default(), Vec::new());
    for number in 1..=args.runs {
        progress.begin(plan, number, args.runs);
        let mut options =
            Options { output: output.clone(), append: number > 1, ..args.watch.options() };
        options.scope.traceable = args.tui;
        let finished = runtime::run(plan, options, progress);
        progress.end(&finished);
        match finished {
            Ok(finished) => {
                if number == 1 {
                    warnings = plan.profile_warnings(&finished.run);
                    warnings.extend_from_slice(&finished.warnings);
                }
                warnings.extend(finished.quote_last_output());
                footprint.extend([finished.run]);
                if finished.failure.is_some() || interrupt::received().is_some() {
                    break;
                }
            }
            Err(error) => {
                let result = Err(format!("{error:#}"));
                return Attempt { runtime, result, job_status: None, warnings };
            }
        }
    }
    let job_status =
        progress.job_status.filter(|status| !status.success()).map(Trailer::shell_status);
    Attempt { runtime, result: Ok(footprint), job_status, warnings }
}

fn print(attempts: &[Attempt], plans: &[Plan]) -> Result<()> {
    let contenders: Vec<_> = attempts
        .iter()
        .map(|attempt| (attempt.runtime.into(), attempt.result.as_ref().map_err(String::as_str)))
        .collect();
    let recorded: Vec<_> =
        contenders.iter().filter_map(|&(name, result)| Some((name, result.ok()?))).collect();
    let openings = BTreeSet::from_iter(plans.iter().flat_map(Plan::openings));
    let openings = (!openings.is_empty()).then(|| {
        format!(
            "This run had {}. Compare it only with runs that had the same.",
            join(openings, ", ")
        )
    });
    let parts = [
        Footprint::side_by_side(&contenders),
        openings.map(Document::paragraph).unwrap_or_default(),
        Primitive::side_by_side(&recorded),
        Leak::side_by_side(&recorded),
        verbose_part(recorded.iter().map(|&(_, footprint)| footprint)),
    ];
    print_report(&Document::of_parts(parts))
}

/// For a job that failed under the user's own profile, after that had refused it a call.
fn how_to_mend(plan: &Plan, attempt: &Attempt) -> Option<String> {
    let Profile::Seccomp(profile) = &plan.settings.profile else { return None };
    attempt.result.as_ref().ok()?.runs().find_map(Run::refusals_before_failure)?;
    Some(format!(
        "run it again with `--log -o logged`; then `observatory export logged/{}.obs --base {}` \
         adds what the profile lacks",
        plan.runtime,
        shell_path(profile)
    ))
}

fn how_to_read(output: Option<&Path>, runtime: Runtime) -> String {
    let Some(folder) = output else {
        return "add -o DIR to keep the recordings, for `show`, `diff` and `check`".to_owned();
    };
    let file = shell_path(&folder.join(format!("{runtime}.obs")));
    format!("the recordings are in {}; `observatory show {file}` opens one", printable(folder))
}
