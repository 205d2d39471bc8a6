//! The benchmark's baseline.

use anyhow::Result;
use observatory_core::model::Mode;

use super::{
    Scope,
    btf::Btf,
    programs::{Loader, Programs},
};

/// Empty programs on the hooks that a mode uses: the least that any tool on those hooks can cost.
pub struct Floor {
    _attached: Programs,
}

impl Floor {
    pub fn attach(mode: Mode) -> Result<Self> {
        let (loader, btf) = Loader::new()?;
        let mut programs = Programs::load(loader, &Btf::parse(&btf)?, mode, &Scope::default(), 0)?;
        programs.attach_to("floor_enter", "sys_enter")?;
        if mode != Mode::Lean {
            programs.attach_to("floor_exit", "sys_exit")?;
        }
        Ok(Self { _attached: programs })
    }
}
