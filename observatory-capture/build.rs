//! Builds the kernel programs and the guest agent, which the binary embeds.

use std::{error::Error, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let arch = std::env::var("CARGO_CFG_TARGET_ARCH")?;
    if !["x86_64", "aarch64"].contains(&&*arch)
        || std::env::var("CARGO_CFG_TARGET_ENDIAN")? != "little"
    {
        println!(
            "cargo::error=observatory records only on x86-64 and little-endian aarch64, and this is {arch}; \
             build with --no-default-features to read recordings here"
        );
        return Ok(());
    }
    let manifest = std::env::var("CARGO_MANIFEST_DIR")?;
    let workspace = Path::new(&manifest).join("..");
    observatory_build::kernel_programs(&workspace)?;
    observatory_build::guest_agent(&workspace)?;
    Ok(())
}
