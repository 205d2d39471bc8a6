//! What the three monitors have in common.

use std::{path::Path, process::Command, time::Duration};

use observatory_core::model::text::Text;

use crate::run::runtime::run_dir::SCRATCH_PATH;

pub const VCPUS: u8 = 1;
pub const MEMORY_MIB: u32 = 512;
pub const PATIENCE: Duration = Duration::from_secs(180);

/// What a guest must do for its monitor to exit.
#[derive(Clone, Copy)]
pub enum Ending {
    Reboot,
    PowerOff,
}

impl Ending {
    /// The agent's arguments, as the first process of a guest that ends so.
    pub fn agent_arguments(self) -> [&'static str; 3] {
        let word = match self {
            Self::Reboot => "reboot",
            Self::PowerOff => "power-off",
        };
        ["vm", word, SCRATCH_PATH]
    }
}

/// All three are Rust programs, and a backtrace would push their error out of what we report.
pub fn monitor_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_remove("RUST_BACKTRACE").env_remove("RUST_LOG");
    command
}

pub fn nested_kvm_setting(offered: bool) -> Text {
    format!("nested_kvm={offered}").into()
}
