//! What the three monitors have in common.

use std::{path::Path, process::Command, time::Duration};

use observatory_core::model::Text;

use crate::run::runtime::run_dir::SCRATCH_PATH;

pub(crate) const VCPUS: u8 = 1;
pub(crate) const MEMORY_MIB: u32 = 512;
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// What a guest must do for its monitor to exit.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Reboot,
    PowerOff,
}

impl Ending {
    /// The agent's arguments, as the first process of a guest that ends so.
    pub(crate) fn agent_arguments(self) -> [&'static str; 3] {
        let word = match self {
            Self::Reboot => "reboot",
            Self::PowerOff => "power-off",
        };
        ["vm", word, SCRATCH_PATH]
    }
}

/// All three are Rust programs, and a backtrace would push their error out of what we report.
pub(crate) fn monitor_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_remove("RUST_BACKTRACE").env_remove("RUST_LOG");
    command
}

pub(crate) fn nested_kvm_setting(offered: bool) -> Text {
    format!("nested_kvm={offered}").into()
}
