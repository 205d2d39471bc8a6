//! `observatory trace`.

mod chosen;
mod denied;

use std::{
    collections::BTreeSet,
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use observatory_capture::{TraceFilter, Tracer, interrupt, session::Options, targets::Watch};
use observatory_core::{
    footprint::Run,
    model::{Abi, Arch, Header, Mode, Occurrence, Outcome, Surface, Text},
};
use observatory_support::phrase::{self as text, plural};
use strum::VariantArray;

use self::chosen::Chosen;
use super::{
    args::SandboxArgs,
    observe::{self, TargetArgs, TimeLimit, WatchArgs},
};

/// How long to sleep when no event is waiting. The ring buffer holds some 100,000 events, so this
/// keeps up with millions a second.
const IDLE: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// One object a line
    Json,
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo observatory trace --syscall connect --user-stack -- ./app"
)]
pub(crate) struct Args {
    /// Only these syscalls; with no filter at all, every syscall is printed
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    syscall: Vec<String>,
    /// These LSM hooks
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    hook: Vec<String>,
    /// Each entry to these kernel functions, with the role, the call and the kernel stack
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    function: Vec<String>,
    /// All events of these surfaces: syscall, lsm, capability, io_uring, kvm_exit, kvm_request, netlink, ioctl_target, path
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = observe::parse_surface)]
    surface: Vec<Surface>,
    /// Only these roles
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    role: Vec<String>,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// Only these outcomes: ok, error, refused, intercepted, unfinished
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_outcome)]
    outcome: Vec<Outcome>,
    /// Only calls that seccomp refused
    #[arg(long, conflicts_with = "lean")]
    refused: bool,
    /// In place of events: each kind of denial once, with the layer that refused and what would allow it
    #[arg(long, conflicts_with_all = ["lean", "syscall", "hook", "function", "surface", "outcome", "refused", "stack", "user_stack"])]
    denied: bool,
    /// Add each event's kernel stack
    #[arg(long)]
    stack: bool,
    /// Add the functions of the program that led to each event
    #[arg(long)]
    user_stack: bool,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// Also record the footprint, to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    limit: TimeLimit,
    #[command(flatten)]
    watch: WatchArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    observe::exit_status(trace(&args).map(|run| run.trailer))
}

fn trace(args: &Args) -> Result<Run> {
    let (filter, target) = (args.filter()?, args.target.required()?);
    observe::ensure_named_file(args.output.as_deref(), "the events")?;
    let sandboxes = args.sandboxes.filter();
    let mut options = Options { output: args.output.clone(), ..args.watch.options() };
    if args.denied {
        let printer =
            denied::Printer::new(matches!(args.format, Format::Json), &args.role, sandboxes);
        return printer.follow(target, options, args.limit);
    }
    if options.mode == Mode::Lean && !filter.outcomes.is_empty() {
        bail!("--lean does not record how calls end; leave out one of --lean and --outcome");
    }
    options.scope.traceable = true;
    if args.output.is_none() {
        options.scope.surfaces =
            Some(filter.surfaces.iter().map(|(surface, _)| *surface).collect());
    }
    options.scope.more_hooks = args.hook.iter().map(|hook| clean(hook)).collect();
    interrupt::catch()?;
    let (mut watch, (mut tracer, mut chosen)) = Watch::start_with(target, options, |session| {
        session.live().read(|run| check_observed(&filter, &run.header))?;
        let records = (!sandboxes.is_all()).then(|| session.subscribe()).transpose()?;
        let chosen = records.map(|records| Chosen::new(sandboxes.clone(), records));
        Ok((session.trace(filter.clone())?, chosen))
    })?;

    let ended = AtomicBool::new(false);
    let (run, printed) = thread::scope(|scope| {
        let printer = scope.spawn(|| print_all(&mut tracer, chosen.as_mut(), args.format, &ended));
        observe::follow(&mut watch, args.limit, || !printer.is_finished());
        let run = watch.finish();
        ended.store(true, SeqCst);
        (run, printer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let printed = match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return run,
        other => other.map_err(|error| anyhow!("cannot write to standard output: {error}"))?,
    };
    let run = run?;
    run.gaps().for_each(|gap| log::warn!("gap: {}", gap.why));
    if chosen.as_ref().is_some_and(|chosen| !chosen.has_matched) {
        log::warn!("no sandbox had the number or name that --sandbox gives; check its spelling");
    }
    match tracer.lost() + chosen.map_or(0, |chosen| chosen.lost) {
        0 => log::warn!("{}, none lost", plural(printed, "event")),
        lost => log::warn!(
            "{}, and {lost} LOST; filter more narrowly, or use `record`",
            plural(printed, "event")
        ),
    }
    Ok(run)
}

/// Prints until `ended` is set and the stream is empty. Returns how many events that was.
fn print_all(
    tracer: &mut Tracer,
    mut chosen: Option<&mut Chosen>,
    format: Format,
    ended: &AtomicBool,
) -> io::Result<u64> {
    let (mut out, mut printed) = (BufWriter::with_capacity(1 << 16, io::stdout().lock()), 0);
    loop {
        let is_last = ended.load(SeqCst);
        while let Some(event) = next_event(tracer, chosen.as_deref_mut(), is_last) {
            print(&mut out, &event, format)?;
            printed += 1;
        }
        out.flush()?;
        if is_last {
            return Ok(printed);
        }
        thread::sleep(IDLE);
    }
}

fn next_event(
    tracer: &mut Tracer,
    chosen: Option<&mut Chosen>,
    is_last: bool,
) -> Option<Occurrence> {
    let Some(chosen) = chosen else { return tracer.next_event() };
    loop {
        chosen.catch_up();
        if let Some(event) = chosen.pop(is_last) {
            return Some(event);
        }
        chosen.push(tracer.next_event()?);
    }
}

fn print(out: &mut impl Write, event: &Occurrence, format: Format) -> io::Result<()> {
    match format {
        Format::Json => serde_json::to_writer(&mut *out, event)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(out)),
        Format::Text => {
            writeln!(out, "{}", event.line())?;
            event
                .stack
                .iter()
                .chain(&event.user_stack)
                .try_for_each(|frame| writeln!(out, "        {frame}"))
        }
    }
}

impl Args {
    fn filter(&self) -> Result<TraceFilter> {
        let syscalls: BTreeSet<Text> =
            self.syscall.iter().map(|name| syscall(name)).collect::<Result<_>>()?;
        let hooks: BTreeSet<Text> = self.hook.iter().map(|hook| clean(hook)).collect();
        let functions: BTreeSet<Text> =
            self.function.iter().map(|name| name.trim().into()).collect();
        let mut surfaces: Vec<_> =
            self.surface.iter().map(|&surface| (surface, BTreeSet::new())).collect();
        surfaces.extend(
            [(Surface::Syscall, syscalls), (Surface::Lsm, hooks), (Surface::Kfunc, functions)]
                .into_iter()
                .filter(|(_, names)| !names.is_empty()),
        );
        if surfaces.is_empty() {
            surfaces.push((Surface::Syscall, BTreeSet::new()));
        }
        Ok(TraceFilter {
            surfaces,
            roles: self.role.iter().map(|role| role.trim().into()).collect(),
            outcomes: self
                .outcome
                .iter()
                .copied()
                .chain(self.refused.then_some(Outcome::Refused))
                .collect(),
            detail: None,
            with_stacks: self.stack || !self.function.is_empty(),
            with_user_stacks: self.user_stack,
        })
    }
}

fn clean(name: &str) -> Text {
    name.trim().to_lowercase().into()
}

fn syscall(typed: &str) -> Result<Text> {
    let name = clean(typed);
    if Abi::VARIANTS.iter().any(|&abi| abi.syscall_number(&name).is_some()) {
        return Ok(name);
    }
    match text::nearest(&name, Arch::default().native_abi().syscalls().map(|(_, name)| name)) {
        Some(near) => bail!("there is no syscall `{name}`; did you mean `{near}`?"),
        None => bail!("there is no syscall `{name}`; for a number, write syscall_N"),
    }
}

fn parse_outcome(text: &str) -> Result<Outcome, &'static str> {
    text.trim().parse().map_err(|_| "choose from ok, error, refused, intercepted and unfinished")
}

/// Refuses to trace what cannot be observed here, since no output would read as "nothing happened".
fn check_observed(filter: &TraceFilter, header: &Header) -> Result<()> {
    // A kernel function gets a probe of its own, which fails by itself if it cannot be had.
    for (surface, names) in filter.surfaces.iter().filter(|(surface, _)| *surface != Surface::Kfunc)
    {
        if let Some(lack) =
            header.unobserved.iter().find(|lack| lack.surface == *surface && lack.part.is_none())
        {
            bail!("{surface} cannot be traced here: {}", lack.why);
        }
        if let Some(hook) =
            names.difference(&header.hooks).next().filter(|_| *surface == Surface::Lsm)
        {
            let near = text::nearest(hook, header.hooks.iter().map(Text::as_str));
            let fix = near
                .map_or("check its spelling".to_owned(), |near| format!("did you mean `{near}`?"));
            bail!("this kernel has no LSM hook `{hook}` that can be watched; {fix}");
        }
    }
    Ok(())
}
