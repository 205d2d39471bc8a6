//! What a test may need of the machine.

use std::env;

/// `Err` holds why a test cannot run here.
pub type Need = Result<(), String>;

pub fn needs_program(name: &str) -> Need {
    which::which(name).map(drop).map_err(|_| format!("{name} is not on PATH"))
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
    if in_lab() { Ok(()) } else { Err("runs in the lab".to_owned()) }
}

pub fn needs_full_speed() -> Need {
    if in_lab() { Err("takes minutes under emulation".to_owned()) } else { Ok(()) }
}
