//! `observatory export`: a seccomp profile or a timeline from a recording.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, IsTerminal, Write},
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use observatory_core::{
    analysis::{
        export::{Draft, Means, Options, ThreadPolicies},
        seccomp::{self, Container},
    },
    footprint::{Footprint, Run, Runs},
    model::Arch,
};
use observatory_support::{
    files::{
        input::parse_toml,
        is_standard_stream,
        output::{self, Access},
    },
    phrase::join,
};

use super::{
    args::SandboxArgs,
    print::{next_step, print, print_report_on_stderr, shell_path, shell_word},
};

const EXAMPLES: &str = "Examples:
  observatory export out/runc.obs -o profile.json
  observatory export out/runc.obs --to kubernetes --log -o profile.yaml
  observatory export logged/runc.obs --base profile.json -o mended.json
  observatory export out/runc.obs --base default.json --close unused --to docker -o closed.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Recordings, or - for standard input
    #[arg(value_name = "FILE", required_unless_present_any = ["base", "close"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// What to make of it [default: oci-seccomp]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT")]
    to: Option<Format>,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Start from this profile, and add the recorded calls that it refuses
    #[arg(long, value_name = "PROFILE", help_heading = "Profiles")]
    base: Option<PathBuf>,
    /// Make a profile that logs calls and lets them through, in place of refusing them
    #[arg(long, help_heading = "Profiles")]
    log: bool,
    /// Also refuse these kernel interfaces, as `exposure` names them, even if they were used.
    /// `unused` closes each risky one that the recordings did not use, and changes nothing else
    #[arg(long, value_name = "INTERFACE", value_delimiter = ',', help_heading = "Profiles")]
    close: Vec<String>,
    /// Only the calls of these roles
    #[arg(long, value_delimiter = ',', help_heading = "Profiles")]
    role: Vec<String>,
    /// Allow each call with any arguments
    #[arg(long, help_heading = "Profiles")]
    names_only: bool,
    /// Make a profile even from a recording that lost events
    #[arg(long, help_heading = "Profiles")]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A container's seccomp profile, for runc, Docker, Podman or a kubelet's folder
    OciSeccomp,
    /// The same as a SeccompProfile, for the Security Profiles Operator
    #[value(alias = "k8s")]
    Kubernetes,
    /// The flags of `docker run` or `podman run`, with the profile in the file of -o
    #[value(alias = "podman")]
    Docker,
    /// A container's securityContext, with the profile in the file of -o
    Pod,
    /// A drop-in for a service's unit
    Systemd,
    /// A compiled filter, for `bwrap --seccomp`
    Bpf,
    /// A policy for each kind of thread, as firecracker takes it
    Seccompiler,
    /// A timeline, for ui.perfetto.dev
    Perfetto,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let output = args.output.as_deref().filter(|path| !is_standard_stream(path));
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        output
            .and_then(identity)
            .is_none_or(|out| args.files.iter().all(|it| identity(it) != Some(out))),
        "-o names the recording itself; choose another file"
    );
    let format = args.to.unwrap_or(Format::OciSeccomp);
    let is_profile = !matches!(format, Format::Seccompiler | Format::Perfetto);
    ensure!(
        is_profile || args.base.is_none() && args.close.is_empty() && !args.log,
        "--base, --close and --log shape a profile; leave them out, or choose another --to"
    );
    ensure!(
        format != Format::Systemd || args.base.is_none(),
        "a drop-in adds to what its unit has; leave out --base"
    );
    ensure!(
        output.is_some() || !matches!(format, Format::Docker | Format::Pod),
        "this form refers to a profile's file; name that with -o, as in -o seccomp.json"
    );
    ensure!(
        output.is_some() || format != Format::Bpf || !io::stdout().is_terminal(),
        "a compiled filter is not text; name a file with -o"
    );

    let (bytes, notes, draft) = match format {
        Format::Perfetto => (timeline(&args)?.into_bytes(), Vec::new(), None),
        Format::Seccompiler => {
            let footprint = args.footprint()?;
            only_one(&architectures(&footprint), "seccompiler's policies are for")?;
            let policies = ThreadPolicies::new(&footprint, &args.options())?;
            (
                (serde_json::to_string_pretty(&policies.json())? + "\n").into_bytes(),
                policies.notes,
                None,
            )
        }
        _ => {
            let (bytes, draft) = profile(&args, format)?;
            (bytes, draft.notes.clone(), Some(draft))
        }
    };
    notes.iter().for_each(|note| log::warn!("{note}"));
    let Some(path) = output else {
        match String::from_utf8(bytes) {
            Ok(text) => print(&text)?,
            Err(binary) => io::stdout().write_all(binary.as_bytes())?,
        }
        return Ok(ExitCode::SUCCESS);
    };
    output::replace(path, Access::Private, &bytes)?;
    match (format, &draft) {
        (Format::Docker, Some(draft)) => {
            let flags = draft.docker_flags(&path::absolute(path)?.to_string_lossy());
            print(&(join(flags.iter().map(|flag| shell_word(flag)), " ") + "\n"))?;
        }
        (Format::Pod, Some(draft)) => {
            print(&draft.security_context(&path.file_name().unwrap_or_default().to_string_lossy()))?
        }
        _ => {}
    }
    if let Some(advice) = advice(format, path, draft.as_ref())
        .filter(|_| !draft.as_ref().is_some_and(Draft::is_of_a_runtime))
    {
        print_report_on_stderr(&next_step(advice));
    }
    Ok(ExitCode::SUCCESS)
}

fn advice(format: Format, written: &Path, draft: Option<&Draft>) -> Option<String> {
    let (name, dropped) = (shell_path(written), draft.map(Draft::dropped).unwrap_or_default());
    let drops = if dropped.is_empty() {
        String::new()
    } else {
        format!(" --cap-drop {}", join(dropped, ","))
    };
    let trial =
        format!("try it, by adding `--profile {name}{drops}` to `observatory run --runtime runc`");
    Some(match format {
        Format::OciSeccomp | Format::Kubernetes | Format::Docker => trial,
        Format::Pod => {
            format!("{trial}; then put {name} into /var/lib/kubelet/seccomp on each node")
        }
        Format::Bpf => format!("add `--add-seccomp-fd 9 9<{name}` to bwrap's arguments"),
        Format::Perfetto => format!("open {name} at https://ui.perfetto.dev"),
        Format::Systemd | Format::Seccompiler => return None,
    })
}

impl Args {
    fn footprint(&self) -> Result<Footprint> {
        ensure!(!self.files.is_empty(), "name a recording, or a profile to start from with --base");
        Ok(self.sandboxes.load_all(&self.files)?)
    }

    fn options(&self) -> Options {
        Options {
            roles: self.role.iter().map(|role| role.trim().into()).collect(),
            names_only: self.names_only,
            force: self.force,
        }
    }
}

/// Those that the profile is for: the recordings', or with none, this machine's.
fn architectures(footprint: &Footprint) -> Vec<Arch> {
    let mut arches = BTreeSet::from_iter(footprint.runs().map(|run| run.header.host.arch));
    if arches.is_empty() {
        arches.insert(std::env::consts::ARCH.parse().unwrap_or_default());
    }
    Vec::from_iter(arches)
}

fn only_one(arches: &[Arch], what: &str) -> Result<Arch> {
    let [arch] = arches else {
        bail!(
            "{what} one architecture, and these recordings are of {}; export each alone",
            join(arches, " and ")
        )
    };
    Ok(*arch)
}

/// The profile that the recorded guests ran under, where the user has named none.
fn recorded_profile(footprint: &Footprint, arches: &[Arch]) -> Result<seccomp::Profile> {
    #[derive(serde::Deserialize)]
    struct Confinement {
        seccomp: seccomp::Profile,
    }
    let mut sandboxes = footprint.runs().flat_map(|run| run.sandboxes.values()).peekable();
    if sandboxes.peek().is_some()
        && sandboxes.all(|it| it.settings.iter().any(|it| it.as_str() == "profile=default"))
    {
        let ours = include_str!("../../../scenarios/profiles/default.toml");
        return Ok(parse_toml::<Confinement>(ours, "the default profile")?
            .seccomp
            .for_architectures(arches));
    }
    ensure!(
        footprint.runs().flat_map(Run::confinement).all(|group| group.stack.is_none()),
        "the recorded sandbox has a seccomp profile, which this one would replace; name that with --base, as \
         /usr/share/containers/seccomp.json for Podman, or the default.json of Docker's source"
    );
    Ok(seccomp::Profile::allowing_all(arches))
}

/// A profile in its form, and its draft.
fn profile(args: &Args, format: Format) -> Result<(Vec<u8>, Draft)> {
    let options = &args.options();
    let (unused, named): (Vec<_>, Vec<_>) =
        args.close.iter().cloned().partition(|word| word.trim().eq_ignore_ascii_case("unused"));
    let base = args.base.as_deref().map(seccomp::Profile::read).transpose()?;
    // These two forms are added to what a sandbox has, and replace nothing.
    let is_added = matches!(format, Format::Systemd | Format::Bpf);
    let needs_none = unused.is_empty() && args.files.is_empty() && (base.is_some() || is_added);
    let footprint = &if needs_none { Footprint::default() } else { args.footprint()? };
    let host = footprint.runs().next().map(|run| run.header.host.clone()).unwrap_or_default();
    let arches = &architectures(footprint);
    let only_closes =
        !unused.is_empty() || needs_none || format == Format::Systemd && !named.is_empty();
    let mut draft = match base {
        base if only_closes => {
            let base = match base {
                Some(base) => base,
                None if is_added => seccomp::Profile::allowing_all(arches),
                None => recorded_profile(footprint, arches)?,
            };
            let means = match format {
                Format::Docker | Format::Pod => Means::Container,
                Format::Systemd => Means::Service,
                _ => Means::Profile,
            };
            if unused.is_empty() {
                base.into()
            } else {
                Draft::without_unused(base, footprint, options, means)?
            }
        }
        Some(base) => {
            only_one(arches, "--base adds the calls of")?;
            Draft::mending(base, footprint, options)?
        }
        None if is_added => Draft::for_service(footprint, options)?,
        None => Draft::for_container(footprint, options)?,
    };
    draft.close(&named)?;
    if args.log {
        ensure!(
            !(only_closes && format == Format::Systemd),
            "a drop-in that closes interfaces cannot log; leave out --log"
        );
        draft.log_refusals();
    }
    if matches!(format, Format::Pod | Format::Bpf) {
        let guests = footprint.runs().flat_map(|run| {
            run.confinement().filter(|it| run.traits(it.sandbox, &it.role).untrusted)
        });
        let held = BTreeSet::from_iter(guests.flat_map(|it| it.privileges.capability_names()));
        let capabilities = &Vec::from_iter(held.iter().map(ToString::to_string));
        // With no recording, the rules for the newest kernels apply.
        let kernel = Some(&*host.kernel).filter(|it| !it.is_empty()).unwrap_or("999.0");
        draft.profile = draft.profile.for_architectures(arches);
        draft.resolve(&Container { arch: arches[0], kernel, capabilities });
    }
    let text = match format {
        Format::Bpf => {
            return Ok((draft.compiled(only_one(arches, "a compiled filter is for")?)?, draft));
        }
        Format::Systemd if only_closes => draft.systemd_closing(),
        Format::Systemd => draft.systemd(),
        Format::Kubernetes => {
            let name = args.output.as_deref().and_then(Path::file_stem).unwrap_or_default();
            draft.kubernetes(&name.to_string_lossy(), arches)?
        }
        _ => serde_json::to_string_pretty(&draft.json())? + "\n",
    };
    Ok((text.into_bytes(), draft))
}

fn timeline(args: &Args) -> Result<String> {
    ensure!(
        args.role.is_empty() && !args.names_only,
        "--role and --names-only shape a profile; leave them out for a timeline"
    );
    let mut bytes = Vec::new();
    let [file] = &args.files[..] else {
        bail!("a timeline is of one recording; `merge` makes one of several")
    };
    Runs::open(file, &args.sandboxes.filter())?.write_perfetto(&mut bytes)?;
    Ok(String::from_utf8(bytes)?)
}
