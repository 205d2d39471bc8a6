//! All that is attached, and what to do when the kernel skips a program or begins to preempt.

use anyhow::{Context, Result};
use observatory_common::kernel::Shared;
use observatory_core::{
    files::Record,
    model::{Gap, GapKind},
};

use super::{
    functions::{self, FunctionProbe},
    links::{Link, Links, ProbeKind},
    tracepoints::{self, CLASSIC_SWITCH, PREPARE_EXEC, SWITCH, Tracepoint, WAKEUP_NEW},
};
use crate::{arch::HAS_FEXIT_SINCE, host::kernel};
use crate::{
    bpf::{AttachPlan, Btf, KprobeSource, Programs},
    collect::records::output::Output,
};

pub(crate) struct Probes {
    pub programs: Programs,
    pub(super) plan: AttachPlan,
    pub(super) links: Links,
    tracepoints: Vec<Tracepoint>,
    functions: Vec<FunctionProbe>,
}

impl Probes {
    pub(super) fn new(programs: Programs, plan: AttachPlan) -> Self {
        let links = Links::new(&plan);
        Self { programs, plan, links, tracepoints: vec![], functions: vec![] }
    }

    /// Has the kernel verify the programs of these tracepoints side by side, as that is most of our
    /// start.
    pub(super) fn verify_ahead(&mut self, tracepoints: &[Tracepoint], classic: &[&str]) {
        let program = |it: &Tracepoint| match it.is_classic(&self.plan) {
            true => (format!("classic_{}", it.program), it.name),
            false => (it.program.to_owned(), it.name),
        };
        let classic = classic.iter().map(|&name| (name.to_owned(), ""));
        let wanted: Vec<_> = tracepoints.iter().map(program).chain(classic).collect();
        self.programs.verify_ahead(&wanted);
    }

    pub(super) fn attach_tracepoints(&mut self, tracepoints: &[Tracepoint]) -> Result<()> {
        for tracepoint in tracepoints {
            self.links.0.push(tracepoint.attach(&mut self.programs, &self.plan)?);
            self.tracepoints.push(*tracepoint);
        }
        Ok(())
    }

    /// Says for each probe whether it was attached.
    pub(super) fn attach_functions(
        &mut self,
        probes: &[FunctionProbe],
        shared: &Shared,
    ) -> Vec<Result<()>> {
        let lacks_fexit = kernel::release_numbers() < HAS_FEXIT_SINCE;
        let kprobes = (self.plan.is_safe() || lacks_fexit).then(KprobeSource::find).flatten();
        let results =
            functions::attach(probes, kprobes, &mut self.programs, shared, &mut self.links);
        let attached = probes.iter().zip(&results).filter(|(_, result)| result.is_ok());
        self.functions = attached.map(|(probe, _)| probe.clone()).collect();
        results
    }

    /// The kernel does not say for whom it skips a kprobe or a classic tracepoint, and an old one not
    /// even that it does. A pair of programs on each task switch finds out.
    pub(super) fn watch_for_skips(&mut self) -> Result<()> {
        if self.plan.is_safe()
            && (self.links.has(ProbeKind::Kprobe) || self.links.has(ProbeKind::ClassicTracepoint))
        {
            self.links.0.push(CLASSIC_SWITCH.attach_classic(&mut self.programs, &self.plan)?);
            self.links.0.push(SWITCH.attach(&mut self.programs, &self.plan)?);
        }
        Ok(())
    }

    /// Has a stream read the arguments of an `execve` once the kernel has brought them into memory.
    pub(super) fn watch_exec_arguments(&mut self, btf: &Btf) -> Result<()> {
        const FUNCTION: &str = "begin_new_exec";
        if tracepoints::exists(btf, PREPARE_EXEC.name) {
            return self.attach_tracepoints(&[PREPARE_EXEC]);
        }
        let source = KprobeSource::find().context("this kernel has no kprobes")?;
        let attached = self.programs.attach_kprobe(FUNCTION, source, FUNCTION, false, 0)?;
        self.links.0.push(Link::new(ProbeKind::Kprobe, FUNCTION, None, attached));
        Ok(())
    }

    /// Whether the kernel could preempt a program of ours while it counts.
    pub(crate) fn may_be_preempted(&self) -> bool {
        !self.plan.is_safe() || self.plan.warning.is_some() || self.links.has(ProbeKind::Fexit)
    }

    /// Call it each tick.
    pub(crate) fn check(&mut self, shared: &Shared, out: &mut Output) -> Result<()> {
        let skips_are_watched = self.plan.is_safe();
        for link in &mut self.links.0 {
            if !(skips_are_watched && link.kind == ProbeKind::ClassicTracepoint) {
                link.report_misses(out);
            }
        }
        if self.plan.follow_kernel() {
            log::warn!(
                "the kernel has begun to preempt; attaching again, in the preempt-safe mode"
            );
            self.replace_raw_tracepoints(out)?;
            self.replace_fexit(shared, out);
            self.watch_for_skips()?;
            out.push(Record::AttachMode(self.plan.mode));
        }
        Ok(())
    }

    fn replace_raw_tracepoints(&mut self, out: &mut Output) -> Result<()> {
        if !self.plan.needs_classic_tracepoints() {
            return Ok(());
        }
        self.links.0.push(WAKEUP_NEW.attach(&mut self.programs, &self.plan)?);
        let tracepoints = self.tracepoints.clone();
        self.verify_ahead(&tracepoints, &[]);
        for tracepoint in tracepoints.iter().filter(|it| it.is_classic(&self.plan)) {
            // With both attached, an event would be counted twice.
            self.links.0.retain(|link| link.target != tracepoint.name);
            self.links.0.push(tracepoint.attach(&mut self.programs, &self.plan)?);
        }
        let why = "the kernel began to preempt, and events were missed while we attached again";
        out.lose(Gap::new(GapKind::MissedRuns, why), 1);
        Ok(())
    }

    /// The fexit programs stay until all kprobes are in place, and then leave each hook to them.
    fn replace_fexit(&mut self, shared: &Shared, out: &mut Output) {
        if KprobeSource::find().is_none() {
            return;
        }
        let probes = self.functions.clone();
        let results = self.attach_functions(&probes, shared);
        let mut replaced = self.links.take(ProbeKind::Fexit, &self.plan);
        replaced.0.iter_mut().for_each(|link| link.report_misses(out));
        for (probe, result) in probes.iter().zip(results) {
            if let Err(error) = result {
                let gap = Gap::new(GapKind::LostCounts, format!("{error:#}"));
                out.lose(Gap { surface: Some(probe.surface), ..gap }, 1);
            }
        }
    }
}
