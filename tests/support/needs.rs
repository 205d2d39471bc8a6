//! What a test may need of the machine.

use std::{env, path::Path};

use super::{arch::IS_ARM, plan::Lack};

pub type Need = Result<(), Lack>;

/// No package registry has these programs.
const UNPACKAGED: [&str; 4] = ["firecracker", "jailer", "seccompiler-bin", "cloud-hypervisor"];

pub fn needs_program(name: &str) -> Need {
    let lack = if UNPACKAGED.contains(&name) { Lack::Unpackaged } else { Lack::Other };
    which::which(name).map(drop).map_err(|_| lack(format!("{name} is not on PATH")))
}

pub fn needs_runc() -> Need {
    needs_program("runc")
}

pub fn needs_runsc() -> Need {
    needs_program("runsc")
}

pub fn needs_bwrap() -> Need {
    needs_program("bwrap")
}

pub fn in_lab() -> bool {
    env::var_os("OBSERVATORY_LAB").is_some()
}

/// The lab VM has KVM, and takes fexit programs.
pub fn needs_lab() -> Need {
    if in_lab() { Ok(()) } else { Err(Lack::Lab) }
}

pub fn needs_systemd() -> Need {
    if in_lab() && Path::new("/run/systemd/system").exists() { Ok(()) } else { Err(Lack::Systemd) }
}

pub fn needs_full_speed() -> Need {
    if in_lab() { Err(Lack::FullSpeed) } else { Ok(()) }
}

pub fn needs_x86() -> Need {
    if IS_ARM { Err(Lack::X86) } else { Ok(()) }
}
