//! The tracepoints that our programs run on, and how each is attached.

use anyhow::{Context, Result};
use observatory_core::model::{Mode, Surface};

use super::links::{Link, ProbeKind};
use crate::{
    bpf::{AttachPlan, Btf, Programs, refused},
    host::kernel,
};

#[derive(Clone, Copy)]
pub(crate) struct Tracepoint {
    pub name: &'static str,
    /// The program for the raw tracepoint. Its classic twin has `classic_` before this name.
    pub program: &'static str,
    /// The group in tracefs, if it fires where the kernel can preempt, and so has a classic twin.
    group: Option<&'static str>,
    surface: Option<Surface>,
}

impl Tracepoint {
    /// A tracepoint that fires with interrupts off, or in a soft interrupt.
    const fn atomic(name: &'static str) -> Self {
        Self { name, program: name, group: None, surface: None }
    }

    const fn preemptible(group: &'static str, name: &'static str) -> Self {
        Self { group: Some(group), ..Self::atomic(name) }
    }

    const fn of(self, surface: Surface) -> Self {
        Self { surface: Some(surface), ..self }
    }

    pub(crate) fn is_classic(&self, plan: &AttachPlan) -> bool {
        self.group.is_some() && plan.needs_classic_tracepoints()
    }

    pub(crate) fn attach(&self, programs: &mut Programs, plan: &AttachPlan) -> Result<Link> {
        if self.is_classic(plan) {
            return self.attach_classic(programs, plan);
        }
        let attached = programs.attach_raw(self.program, self.name)?;
        Ok(Link::new(ProbeKind::RawTracepoint, self.name, self.surface, attached))
    }

    pub(crate) fn attach_classic(
        &self,
        programs: &mut Programs,
        plan: &AttachPlan,
    ) -> Result<Link> {
        let tracefs =
            plan.tracefs.as_ref().context("tracefs is out of reach; mount it, or run as root")?;
        let event = format!("{}/{}", self.group.unwrap_or_default(), self.name);
        let id = tracefs.id(&event).map_err(|error| refused(&format!("find {event}"), &error))?;
        let attached = programs.attach_classic(&format!("classic_{}", self.program), id, 0)?;
        Ok(Link::new(ProbeKind::ClassicTracepoint, self.name, self.surface, attached))
    }
}

/// Takes over following new tasks from `task_newtask`, whose classic twin does not get the task.
pub(crate) const WAKEUP_NEW: Tracepoint = Tracepoint::atomic("sched_wakeup_new");
/// Both of its programs are attached, so that the one notices when the other is skipped.
pub(crate) const SWITCH: Tracepoint = Tracepoint::atomic("sched_switch");
pub(crate) const CLASSIC_SWITCH: Tracepoint = Tracepoint::preemptible("sched", "sched_switch");
pub(crate) const SOFT_INTERRUPTS: [Tracepoint; 2] =
    [Tracepoint::atomic("softirq_exit"), Tracepoint::atomic("softirq_entry")];
pub(crate) const CAPABLE: Tracepoint =
    Tracepoint::preemptible("capability", "cap_capable").of(Surface::Capability);
/// Since Linux 6.10.
pub(crate) const PREPARE_EXEC: Tracepoint = Tracepoint::preemptible("sched", "sched_prepare_exec");
pub(crate) const KVM_EXIT: Tracepoint =
    Tracepoint::preemptible("kvm", "kvm_exit").of(Surface::KvmExit);

/// The tracepoints that follow tasks and count syscalls. Exits come first, so that we see the end of
/// every task whose birth we see.
pub(crate) fn essential(btf: &Btf, mode: Mode, plan: &AttachPlan) -> Vec<Tracepoint> {
    let mut rename = Tracepoint::preemptible("task", "task_rename");
    // The classic program finds the task by its id, and then only the hash map can take it.
    if !plan.tasks_in_hash_map || btf.offset("trace_event_raw_task_rename.pid").is_none() {
        rename.group = None;
    }
    let vsyscall = Tracepoint::preemptible("vsyscall", "emulate_vsyscall").of(Surface::Syscall);
    let has_syscalls = mode != Mode::WithoutSyscalls;
    let wanted = [
        (plan.tasks_in_hash_map, Tracepoint::atomic("sched_process_free")),
        (true, Tracepoint::preemptible("sched", "sched_process_exit")),
        (plan.needs_classic_tracepoints(), WAKEUP_NEW),
        (true, Tracepoint::preemptible("task", "task_newtask")),
        (true, Tracepoint::preemptible("sched", "sched_process_exec")),
        (true, rename),
        (true, Tracepoint::atomic("signal_deliver")),
        (has_syscalls, Tracepoint::preemptible("raw_syscalls", "sys_enter")),
        (mode.sees_outcomes(), Tracepoint::preemptible("raw_syscalls", "sys_exit")),
        (has_syscalls && kernel::has_vsyscall_page(), vsyscall),
    ];
    wanted.into_iter().filter_map(|(is_wanted, it)| is_wanted.then_some(it)).collect()
}

pub(crate) fn exists(btf: &Btf, tracepoint: &str) -> bool {
    btf.functions(&format!("__bpf_trace_{tracepoint}")).next().is_some()
}

/// `None` if the kernel has no io_uring.
pub(crate) fn io_uring(btf: &Btf) -> Option<[Tracepoint; 2]> {
    btf.offset("io_kiocb.opcode")?;
    let submit = ["io_uring_submit_req", "io_uring_submit_sqe"]
        .into_iter()
        .find(|name| exists(btf, name))?;
    let named = |name| Tracepoint::preemptible("io_uring", name).of(Surface::IoUring);
    Some([Tracepoint { program: "io_uring_submit", ..named(submit) }, named("io_uring_req_failed")])
}
