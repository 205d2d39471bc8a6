//! Attaches to the kernel's `security_*` functions: with fexit programs, or where the kernel preempts
//! those, with kprobes.

use std::{collections::BTreeMap, fs::File, io::IsTerminal, sync::atomic::Ordering::SeqCst};

use anyhow::{Result, anyhow, ensure};
use observatory_common::kernel::{Shared, SurfaceCode, surface::HookCookie};
use observatory_core::model::Surface;

use super::links::{Link, Links, ProbeKind};
use crate::{
    bpf::{KprobeSource, Programs, Refused},
    collect::names::ask_for_family,
};

/// One function, as one surface needs it.
#[derive(Clone)]
pub(crate) struct FunctionProbe {
    pub surface: Surface,
    pub code: SurfaceCode,
    pub function: String,
    pub fexit_program: &'static str,
    pub cookie: HookCookie,
}

/// Attaches function probes, and says for each whether that worked.
pub(crate) fn attach(
    probes: &[FunctionProbe],
    kprobes: Option<KprobeSource>,
    programs: &mut Programs,
    shared: &Shared,
    links: &mut Links,
) -> Vec<Result<()>> {
    // A kprobe runs the same code as the fexit program, so it needs the same fields.
    let checks = Vec::from_iter(probes.iter().map(|it| programs.check_fields(it.fexit_program)));
    let usable = probes.iter().zip(&checks).filter(|(_, check)| check.is_ok());
    let usable = Vec::from_iter(usable.map(|(probe, _)| probe.clone()));
    let mut results = match kprobes {
        Some(source) => attach_kprobes(&usable, source, programs, shared, links),
        None => attach_fexit(&usable, programs, links),
    }
    .into_iter();
    let result =
        |check: Result<()>| check.and_then(|()| results.next().expect("each has a result"));
    checks.into_iter().map(result).collect()
}

fn attach_fexit(
    probes: &[FunctionProbe],
    programs: &mut Programs,
    links: &mut Links,
) -> Vec<Result<()>> {
    let mut is_forbidden = false;
    let attach = |probe: &FunctionProbe| {
        if !is_forbidden {
            match programs.attach_fexit(probe.fexit_program, &probe.function, probe.cookie.0) {
                Ok(it) => {
                    links.0.push(Link::new(
                        ProbeKind::Fexit,
                        &probe.function,
                        Some(probe.surface),
                        it,
                    ));
                    return Ok(());
                }
                Err(error) if is_policy(&error) && !links.has(ProbeKind::Fexit) => {
                    is_forbidden = true
                }
                Err(error) => return Err(error),
            }
        }
        Err(anyhow!("this kernel's policy refuses fexit programs; use a distribution's own kernel"))
    };
    probes.iter().map(attach).collect()
}

fn is_policy(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.is_forbidden)
}

fn attach_kprobes(
    probes: &[FunctionProbe],
    source: KprobeSource,
    programs: &mut Programs,
    shared: &Shared,
    links: &mut Links,
) -> Vec<Result<()>> {
    // The LSM surface's probe comes first, and its cookie has all that the others need.
    let mut cookies: BTreeMap<&str, HookCookie> = BTreeMap::new();
    for probe in probes {
        let cookie = cookies.entry(&probe.function).or_insert(probe.cookie);
        *cookie = cookie.serving(probe.code);
    }
    let mut failures = BTreeMap::new();
    for (function, cookie) in cookies {
        match programs.attach_kprobes(source, function, cookie.0) {
            Ok(pair) => {
                links.0.extend(pair.map(|it| Link::new(ProbeKind::Kprobe, function, None, it)))
            }
            Err(error) => drop(failures.insert(function, format!("{error:#}"))),
        }
    }
    shared.hooks_by_kprobe.store(1, SeqCst);
    let result = |probe: &FunctionProbe| {
        failures.get(probe.function.as_str()).map_or(Ok(()), |why| Err(anyhow!("{why}")))
    };
    probes.iter().map(result).collect()
}

/// A program can attach without error and never run. So open a file, make an ioctl, ask for a
/// capability and send a netlink message, and see that it did.
pub(crate) fn prove(shared: &Shared, surface: SurfaceCode) -> Result<()> {
    const NO_SUCH_CAPABILITY: u64 = 999;
    /// The kernel may skip the program once or twice, for the same reasons as in a recording.
    const TRIES: usize = 20;
    shared.unproven.store(1 << surface.0, SeqCst);
    let has_run = (0..TRIES).any(|_| {
        let _ = File::open("/proc/version").map(|file| file.is_terminal());
        // SAFETY: it takes no pointer. It checks CAP_SETPCAP and then fails, having changed nothing.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, NO_SUCH_CAPABILITY, 0, 0, 0) };
        ask_for_family(0);
        std::thread::yield_now();
        shared.unproven.load(SeqCst) == 0
    });
    shared.unproven.store(0, SeqCst);
    ensure!(
        has_run,
        "its program attached, but did not run in a self-test; check that kernel.ftrace_enabled is 1"
    );
    Ok(())
}
