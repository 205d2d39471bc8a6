//! Attaches the surfaces below the syscall, as far as this kernel allows, and says what it does not.

mod hooks;
mod kvm;
mod lexicon;
mod links;

use std::{
    collections::BTreeSet,
    fs::File,
    sync::{MutexGuard, atomic::Ordering::SeqCst},
};

use anyhow::{Context, Result, anyhow, ensure};
use observatory_common::kernel::{Shared, SurfaceCode};
use observatory_core::model::{Mode, Surface, Unobserved, text::Text};

use self::links::Link;
pub use self::{lexicon::Lexicon, links::Links};
use super::{btf::Btf, control::Control, host::Refused, programs::Programs};

/// What to observe.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The surfaces below the syscall to watch. `None` is all that this kernel allows.
    pub surfaces: Option<BTreeSet<Surface>>,
    /// Every LSM hook, rather than the default set.
    pub all_hooks: bool,
    /// Hooks to watch beside the default set.
    pub more_hooks: BTreeSet<Text>,
    /// Single events may be streamed. It costs memory, and a little on each call.
    pub traceable: bool,
    /// The target is not a command of ours.
    pub attaches: bool,
}

impl Scope {
    fn wants(&self, surface: Surface) -> bool {
        self.surfaces.as_ref().is_none_or(|surfaces| surfaces.contains(&surface))
    }
}

/// What was attached, for the recording's header.
#[derive(Default)]
pub struct Coverage {
    pub observed: BTreeSet<Surface>,
    pub unobserved: Vec<Unobserved>,
    pub hooks: BTreeSet<Text>,
}

impl Coverage {
    fn lacks(&mut self, surface: Surface, part: &str, why: impl Into<Text>) {
        self.unobserved.push(Unobserved { surface, part: Some(part.into()), why: why.into() });
    }
}

/// Attaches one surface, or says why it cannot.
type Attach<'a> = fn(&mut Attacher<'a>) -> Result<()>;

struct Attacher<'a> {
    programs: &'a mut Programs,
    shared: &'a Shared,
    btf: &'a Btf<'a>,
    mode: Mode,
    scope: &'a Scope,
    links: Links,
    lexicon: MutexGuard<'a, Lexicon>,
    coverage: Coverage,
    /// Why fexit programs do not work here, once that is known.
    no_fexit: Option<String>,
}

/// The programs that [`attach`] is sure to need, each with its tracepoint.
pub(super) fn tracepoints(btf: &Btf, scope: &Scope) -> Vec<(&'static str, &'static str)> {
    let wanted = scope.wants(Surface::IoUring).then(|| ring_tracepoints(btf));
    wanted.flatten().into_iter().flatten().collect()
}

fn ring_tracepoints(btf: &Btf) -> Option<[(&'static str, &'static str); 2]> {
    btf.offset("io_kiocb.opcode")?;
    let exists = |name: &&str| btf.functions(&format!("__bpf_trace_{name}")).next().is_some();
    let submit = ["io_uring_submit_req", "io_uring_submit_sqe"].into_iter().find(exists)?;
    Some([("io_uring_submit", submit), ("io_uring_req_failed", "io_uring_req_failed")])
}

pub(super) fn attach<'a>(
    programs: &'a mut Programs,
    control: &'a Control,
    btf: &'a Btf<'a>,
    mode: Mode,
    scope: &'a Scope,
) -> (Links, Coverage) {
    let (shared, lexicon) = (control.shared(), control.lexicon());
    let (links, coverage) = Default::default();
    let mut attacher =
        Attacher { programs, shared, btf, mode, scope, links, lexicon, coverage, no_fexit: None };
    attacher.coverage.observed.insert(Surface::Syscall);
    if mode == Mode::Lean {
        let why = "--lean sees only the entry of a call, and a refused call never enters";
        attacher.coverage.lacks(Surface::Syscall, "outcomes and refusals", why);
    }
    let surfaces: [(Surface, Attach); 5] = [
        (Surface::Lsm, Attacher::lsm),
        (Surface::Capability, Attacher::capability),
        (Surface::IoUring, Attacher::io_uring),
        (Surface::KvmExit, Attacher::kvm_exit),
        (Surface::Path, Attacher::path),
    ];
    for (surface, attach) in surfaces {
        let attached = if scope.wants(surface) {
            attach(&mut attacher)
        } else {
            Err(anyhow!("--surfaces leaves it out"))
        };
        match attached {
            Ok(()) => drop(attacher.coverage.observed.insert(surface)),
            Err(error) => {
                attacher.links.0.retain(|link| link.surface != surface);
                attacher.coverage.unobserved.push(Unobserved {
                    surface,
                    part: None,
                    why: format!("{error:#}").into(),
                });
            }
        }
    }
    (attacher.links, attacher.coverage)
}

impl Attacher<'_> {
    fn lsm(&mut self) -> Result<()> {
        let (hooks, mut failed) = (hooks::choose(self.btf, self.scope), Vec::new());
        ensure!(
            !hooks.is_empty(),
            "this kernel has no security hooks; boot one with CONFIG_SECURITY=y"
        );
        for (index, hook) in (0..).zip(&hooks) {
            match self.fexit(Surface::Lsm, "lsm_hook", &hook.function, hook.cookie(index).0) {
                Ok(()) => {}
                Err(error) if self.no_fexit.is_some() => return Err(error),
                Err(error) => {
                    log::info!("{error:#}");
                    failed.push(hook.name.clone());
                }
            }
        }
        ensure!(failed.len() < hooks.len(), "the kernel would attach to no hook; -v says why");
        self.prove(SurfaceCode::LSM)?;
        self.programs.attach("softirq_exit")?;
        self.programs.attach("softirq_entry")?;
        self.coverage.hooks = hooks
            .iter()
            .map(|hook| hook.name.clone())
            .filter(|name| !failed.contains(name))
            .collect();
        if !failed.is_empty() {
            let names: Vec<&str> = failed.iter().map(Text::as_str).collect();
            self.coverage.lacks(
                Surface::Lsm,
                &names.join(", "),
                "the kernel would not attach to these hooks",
            );
        }
        if !self.scope.all_hooks {
            let why = format!(
                "{} hooks were watched; --all-hooks watches them all",
                self.coverage.hooks.len()
            );
            self.coverage.lacks(Surface::Lsm, "hooks outside the default set", why);
        }
        self.lexicon.hooks = hooks;
        Ok(())
    }

    fn capability(&mut self) -> Result<()> {
        let Err(no_hook) =
            self.fexit(Surface::Capability, "security_capable", "security_capable", 0)
        else {
            return self.prove(SurfaceCode::CAPABILITY);
        };
        self.programs
            .attach("cap_capable")
            .map_err(|_| no_hook.context("this kernel has no cap_capable tracepoint"))?;
        self.prove(SurfaceCode::CAPABILITY)?;
        let why = "without fexit, only the verdict of a task's capability sets is seen";
        self.coverage.lacks(Surface::Capability, "denials by LSMs", why);
        Ok(())
    }

    fn io_uring(&mut self) -> Result<()> {
        let tracepoints = ring_tracepoints(self.btf).context("this kernel has no io_uring")?;
        tracepoints.iter().try_for_each(|(name, point)| self.programs.attach_to(name, point))
    }

    fn kvm_exit(&mut self) -> Result<()> {
        let tracepoint = kvm::Tracepoint::find()?;
        let attached = self.programs.link_tracepoint("kvm_exit", tracepoint.id)?;
        self.links.0.push(Link {
            surface: Surface::KvmExit,
            target: "kvm_exit".to_owned(),
            attached,
        });
        self.lexicon.kvm = tracepoint;
        Ok(())
    }

    fn path(&mut self) -> Result<()> {
        let Err(no_hook) = self.fexit(Surface::Path, "security_file_open", "security_file_open", 0)
        else {
            return self.prove(SurfaceCode::PATH);
        };
        ensure!(self.mode != Mode::Lean, "--lean does not see what a call opened, and {no_hook}");
        self.shared.paths_from_syscalls.store(1, SeqCst);
        let why = "without fexit, paths are read from the descriptors that open calls return";
        self.coverage.lacks(Surface::Path, "failed opens, and opens through io_uring", why);
        Ok(())
    }

    fn fexit(&mut self, surface: Surface, name: &str, function: &str, cookie: u64) -> Result<()> {
        if let Some(why) = &self.no_fexit {
            return Err(anyhow!("{why}"));
        }
        let attached = self.programs.link_fexit(name, function, cookie).map_err(|error| {
            let is_forbidden =
                error.downcast_ref::<Refused>().is_some_and(|refused| refused.is_forbidden);
            if !is_forbidden || self.links.0.iter().any(|link| link.surface != Surface::KvmExit) {
                return error;
            }
            let why =
                "this kernel's policy refuses fexit programs; use a distribution's own kernel";
            anyhow!("{}", self.no_fexit.insert(why.to_owned()))
        })?;
        self.links.0.push(Link { surface, target: function.to_owned(), attached });
        Ok(())
    }

    /// A program can attach without error and never run. So open a file and ask for a capability,
    /// and see that it did.
    fn prove(&self, surface: SurfaceCode) -> Result<()> {
        const NO_SUCH_CAPABILITY: u64 = 999;
        self.shared.unproven.store(1 << surface.0, SeqCst);
        let _ = File::open("/proc/version");
        // SAFETY: it takes no pointer. It checks CAP_SETPCAP and then fails, having changed nothing.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, NO_SUCH_CAPABILITY, 0, 0, 0) };
        ensure!(
            self.shared.unproven.swap(0, SeqCst) == 0,
            "its program attached, but did not run in a self-test; check that kernel.ftrace_enabled is 1"
        );
        Ok(())
    }
}
