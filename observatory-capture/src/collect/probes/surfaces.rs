//! Attaches each surface as far as this kernel allows, and says what it does not.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, anyhow, ensure};
use observatory_common::kernel::{
    SurfaceCode,
    surface::{Argument, HookCookie},
};
use observatory_core::{
    analysis::exposure::Interface,
    model::{Mode, Part, Surface, Text, Unobserved},
};

use super::{
    attached::Probes,
    functions::{FunctionProbe, prove},
    kvm,
    links::{Link, ProbeKind},
    tracepoints::{self, CAPABLE, KVM_EXIT, SOFT_INTERRUPTS},
};
use crate::{
    bpf::{AttachPlan, Btf, KprobeSource, Observed, Programs, Scope},
    collect::Handle,
};

const KVM_REQUEST: &str = "classic_kvm_request";

/// Attaches one surface, or says why it cannot.
type Attach<'a> = fn(&mut Attacher<'a>) -> Result<()>;

struct Attacher<'a> {
    probes: Probes,
    handle: &'a Handle,
    btf: &'a Btf<'a>,
    mode: Mode,
    scope: &'a Scope,
    observed: Observed,
    /// How attaching to each function went, until its surface asks.
    functions: Vec<(Surface, Result<()>)>,
}

impl Probes {
    pub(crate) fn attach<'a>(
        programs: Programs,
        plan: AttachPlan,
        handle: &'a Handle,
        btf: &'a Btf<'a>,
        mode: Mode,
        scope: &'a Scope,
    ) -> Result<(Self, Observed)> {
        let essential = tracepoints::essential(btf, mode, &plan);
        let ring = scope.wants(Surface::IoUring).then(|| tracepoints::io_uring(btf)).flatten();
        let observed = Observed { attach_mode: Some(plan.mode), ..Observed::default() };
        let mut probes = Self::new(programs, plan);
        // Where there are no hooks, capabilities come from their tracepoint.
        let capable = (scope.wants(Surface::Capability)
            && tracepoints::exists(btf, CAPABLE.name)
            && KprobeSource::find().is_none())
        .then_some(CAPABLE);
        let of_kvm = [(Surface::KvmExit, "classic_kvm_exit"), (Surface::KvmRequest, KVM_REQUEST)];
        let of_kvm =
            of_kvm.into_iter().filter(|it| scope.wants(it.0) && handle.decoder.events.kvm.is_ok());
        probes.verify_ahead(
            &Vec::from_iter(
                essential.iter().copied().chain(ring.into_iter().flatten()).chain(capable),
            ),
            &Vec::from_iter(of_kvm.map(|it| it.1)),
        );
        probes.attach_tracepoints(&essential)?;

        let wanted = function_probes(handle, scope);
        let results = probes.attach_functions(&wanted, &handle.shared);
        let functions = wanted.iter().map(|probe| probe.surface).zip(results).collect();
        if probes.links.has(ProbeKind::Fexit) || probes.links.has(ProbeKind::Kprobe) {
            probes.attach_tracepoints(&SOFT_INTERRUPTS)?;
        }
        let mut attacher = Attacher { probes, handle, btf, mode, scope, observed, functions };
        attacher.attach_surfaces();
        attacher.probes.watch_for_skips()?;
        if scope.traceable
            && let Err(error) = attacher.probes.watch_exec_arguments(btf)
        {
            log::info!("the arguments of an exec may show as addresses: {error:#}");
        }
        Ok((attacher.probes, attacher.observed))
    }
}

fn function_probes(handle: &Handle, scope: &Scope) -> Vec<FunctionProbe> {
    let hooks = (0..).zip(&handle.decoder.events.hooks).map(|(index, hook)| FunctionProbe {
        surface: Surface::Lsm,
        code: SurfaceCode::LSM,
        function: hook.function.clone(),
        fexit_program: "lsm_hook",
        cookie: hook.cookie(index),
    });
    let others = [
        (Surface::Capability, SurfaceCode::CAPABILITY, "security_capable", 2),
        (Surface::Path, SurfaceCode::PATH, "security_file_open", 0),
        (Surface::Netlink, SurfaceCode::NETLINK, "security_netlink_send", 1),
    ];
    let others = others.map(|(surface, code, function, argument)| FunctionProbe {
        surface,
        code,
        function: function.to_owned(),
        fexit_program: function,
        cookie: HookCookie::new(0, true, Argument::NONE, argument),
    });
    let ioctls =
        handle.decoder.events.hooks.iter().filter(|hook| hook.name.starts_with("file_ioctl"));
    let ioctls = ioctls.map(|hook| FunctionProbe {
        surface: Surface::IoctlTarget,
        code: SurfaceCode::IOCTL_TARGET,
        function: hook.function.clone(),
        fexit_program: "ioctl_target",
        cookie: HookCookie::new(0, true, Argument::NONE, 0),
    });
    hooks.chain(others).chain(ioctls).filter(|probe| scope.wants(probe.surface)).collect()
}

impl Attacher<'_> {
    fn attach_surfaces(&mut self) {
        if self.mode == Mode::Lean {
            let why = "--lean sees only the entry of a call, and a refused call never enters";
            let part = Part::Other("outcomes and refusals".into());
            self.observed.except(Surface::Syscall, part, why);
        }
        let surfaces: [(Surface, Attach); 8] = [
            (Surface::Lsm, Self::lsm),
            (Surface::Capability, Self::capability),
            (Surface::IoUring, Self::io_uring),
            (Surface::KvmExit, Self::kvm_exit),
            (Surface::Path, Self::path),
            (Surface::Netlink, Self::netlink),
            (Surface::KvmRequest, Self::kvm_request),
            (Surface::IoctlTarget, Self::ioctl_target),
        ];
        for (surface, attach) in surfaces {
            let attached = match self.scope.wants(surface) {
                true => attach(self),
                false => Err(anyhow!("--surfaces leaves it out")),
            };
            match attached {
                Ok(()) => drop(self.observed.observed.insert(surface)),
                Err(error) => {
                    self.probes.links.0.retain(|link| link.surface != Some(surface));
                    let why = format!("{error:#}").into();
                    self.observed.unobserved.push(Unobserved { surface, part: None, why });
                }
            }
        }
        if self.mode == Mode::WithoutSyscalls {
            let why = self.what_syscalls_would_show().into();
            self.observed
                .unobserved
                .insert(0, Unobserved { surface: Surface::Syscall, part: None, why });
        } else {
            self.observed.observed.insert(Surface::Syscall);
        }
    }

    fn what_syscalls_would_show(&self) -> String {
        let Observed { observed, hooks, .. } = &self.observed;
        let mut why =
            "--without-syscalls sees no count, outcome or denial of a syscall, and no try that \
            seccomp refuses or a runtime intercepts"
                .to_owned();
        let unseen = Interface::unseen_without_syscalls(observed, hooks);
        if !unseen.is_empty() {
            why += &format!("; here it may also miss any use of {}", unseen.join(", "));
        }
        if !observed.contains(&Surface::Lsm) {
            why += "; without LSM hooks, it finds no sandbox by Landlock or KVM alone";
        }
        why
    }

    /// In the order of [`function_probes`].
    fn functions_of(&mut self, surface: Surface) -> Vec<Result<()>> {
        self.functions.extract_if(.., |(of, _)| *of == surface).map(|(_, result)| result).collect()
    }

    fn function_of(&mut self, surface: Surface) -> Result<()> {
        self.functions_of(surface).into_iter().collect()
    }

    fn lsm(&mut self) -> Result<()> {
        let (hooks, results) = (&self.handle.decoder.events.hooks, self.functions_of(Surface::Lsm));
        ensure!(
            !hooks.is_empty(),
            "this kernel has no security hooks; boot one with CONFIG_SECURITY=y"
        );
        if results.iter().all(Result::is_err) {
            return results.into_iter().collect();
        }
        prove(&self.handle.shared, SurfaceCode::LSM)?;
        let mut failed = Vec::new();
        for (hook, result) in hooks.iter().zip(results) {
            if let Err(error) = result {
                log::info!("{error:#}");
                failed.push(hook.name.as_str());
            }
        }
        let names = hooks.iter().map(|hook| hook.name.clone());
        self.observed.hooks =
            names.filter(|name: &Text| !failed.contains(&name.as_str())).collect();
        if !failed.is_empty() {
            let why = "the kernel would not attach to these hooks";
            self.observed.except(Surface::Lsm, Part::Other(failed.join(", ").into()), why);
        }
        if !self.scope.all_hooks {
            let watched = self.observed.hooks.len();
            let why = format!("{watched} hooks were watched; --all-hooks watches them all");
            let part = Part::Other("hooks outside the default set".into());
            self.observed.except(Surface::Lsm, part, why);
        }
        Ok(())
    }

    fn capability(&mut self) -> Result<()> {
        let Err(no_hook) = self.function_of(Surface::Capability) else {
            return prove(&self.handle.shared, SurfaceCode::CAPABILITY);
        };
        self.probes
            .attach_tracepoints(&[CAPABLE])
            .map_err(|_| no_hook.context("this kernel has no cap_capable tracepoint"))?;
        prove(&self.handle.shared, SurfaceCode::CAPABILITY)?;
        let why = "without fexit, only the verdict of a task's capability sets is seen";
        self.observed.except(Surface::Capability, Part::DenialsByLsms, why);
        Ok(())
    }

    fn io_uring(&mut self) -> Result<()> {
        let tracepoints = tracepoints::io_uring(self.btf).context("this kernel has no io_uring")?;
        self.probes.attach_tracepoints(&tracepoints)
    }

    fn kvm_exit(&mut self) -> Result<()> {
        self.handle.decoder.events.kvm.as_ref().map_err(|why| anyhow!("{why}"))?;
        let link = KVM_EXIT.attach_classic(&mut self.probes.programs, &self.probes.plan)?;
        self.probes.links.0.push(link);
        Ok(())
    }

    fn kvm_request(&mut self) -> Result<()> {
        self.handle.decoder.events.kvm.as_ref().map_err(|why| anyhow!("{why}"))?;
        let Probes { programs, plan, links, .. } = &mut self.probes;
        for (name, id, source) in
            kvm::sources(plan.tracefs.as_ref().context("tracefs is out of reach")?)?
        {
            let attached = programs.attach_classic(KVM_REQUEST, id, source.to_bits())?;
            let surface = Some(Surface::KvmRequest);
            links.0.push(Link::new(ProbeKind::ClassicTracepoint, name, surface, attached));
        }
        Ok(())
    }

    fn netlink(&mut self) -> Result<()> {
        self.function_of(Surface::Netlink)?;
        prove(&self.handle.shared, SurfaceCode::NETLINK)
    }

    fn ioctl_target(&mut self) -> Result<()> {
        self.function_of(Surface::IoctlTarget)?;
        prove(&self.handle.shared, SurfaceCode::IOCTL_TARGET)
    }

    fn path(&mut self) -> Result<()> {
        let Err(no_hook) = self.function_of(Surface::Path) else {
            return prove(&self.handle.shared, SurfaceCode::PATH);
        };
        ensure!(
            self.mode.sees_outcomes(),
            "this mode does not see what a call opened, and {no_hook}"
        );
        self.handle.shared.paths_from_syscalls.store(1, SeqCst);
        let why = "without fexit, paths are read from the descriptors that open calls return";
        self.observed.except(Surface::Path, Part::FailedOpens, why);
        Ok(())
    }
}
