//! Builds the kernel programs and the guest agent, which the binary embeds.

use std::{error::Error, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let manifest = std::env::var("CARGO_MANIFEST_DIR")?;
    let workspace = Path::new(&manifest).join("..");
    observatory_build::kernel_programs(&workspace)?;
    observatory_build::guest_agent(&workspace)?;
    Ok(())
}
