//! Links the BPF linker against the LLVM that ships inside rustc, so that nothing else need be installed.

use std::{env, fs, io, os::unix::fs::symlink, path::PathBuf, process::Command};

/// The LLVM major version that `bpf-linker` is compiled for (its feature in Cargo.toml).
const LLVM_MAJOR: &str = "22";

fn rustc(args: &[&str]) -> io::Result<String> {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let output = Command::new(rustc).args(args).output()?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let has_right_llvm = rustc(&["-vV"])?.contains(&format!("LLVM version: {LLVM_MAJOR}."));
    let library = fs::read_dir(PathBuf::from(rustc(&["--print", "sysroot"])?).join("lib"))?
        .flatten()
        .find(|file| file.file_name().to_string_lossy().starts_with("libLLVM.so."));
    let (true, Some(library)) = (has_right_llvm, library) else {
        println!(
            "cargo::error=observatory needs a rustup toolchain with LLVM {LLVM_MAJOR}: \
             run `rustup toolchain install 1.95.0`, then build with `cargo +1.95.0`"
        );
        return Ok(());
    };

    // One name for the linker, and the soname for the loader: cargo puts link-search folders
    // inside target/ on the library path of the build scripts that use this crate.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for link in [out.join("libLLVM-of-rustc.so"), out.join(library.file_name())] {
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        symlink(library.path(), link)?;
    }
    println!("cargo::rustc-link-search=native={}", out.display());
    println!("cargo::rustc-link-lib=dylib=LLVM-of-rustc");
    Ok(())
}
