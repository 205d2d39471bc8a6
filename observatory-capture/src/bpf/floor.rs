//! Attaches programs that do nothing, so that the benchmark can measure what the hooks alone cost.

use anyhow::{Context, Result};
use observatory_core::model::Mode;

use super::{
    btf::Btf,
    preemption::AttachPlan,
    programs::{Attached, Programs},
    scope::Scope,
};
use crate::host::kernel;

/// Empty programs on the hooks that a mode uses: the least that any tool on those hooks can cost.
pub struct Floor {
    _attached: Vec<Attached>,
}

impl Floor {
    pub fn attach(mode: Mode) -> Result<Self> {
        let (btf, plan) = (kernel::check()?, AttachPlan::choose()?);
        let mut programs = Programs::load(&Btf::parse(&btf)?, mode, &Scope::default(), 0, &plan)?;
        let attach = |end: &&str| {
            if !plan.needs_classic_tracepoints() {
                return programs.attach_raw(&format!("floor_{end}"), &format!("sys_{end}"));
            }
            let tracefs = plan.tracefs.as_ref().context("tracefs is out of reach")?;
            let id = tracefs.id(&format!("raw_syscalls/sys_{end}"))?;
            programs.attach_classic(&format!("classic_floor_{end}"), id, 0)
        };
        let ends: &[&str] = if mode == Mode::Lean { &["enter"] } else { &["enter", "exit"] };
        Ok(Self { _attached: ends.iter().map(attach).collect::<Result<_>>()? })
    }
}
