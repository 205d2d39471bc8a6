//! This crate must build anywhere, with no LLVM, and give the same answers on every host.

use std::path::Path;

/// They talk to the kernel, take numbers from the host, or belong to a view.
const FORBIDDEN: [&str; 7] =
    ["aya", "clap", "libc", "nix", "observatory-build", "observatory-capture", "ratatui"];

fn manifest() -> toml::Table {
    include_str!("../Cargo.toml").parse().unwrap()
}

#[test]
fn there_is_no_forbidden_dependency() {
    let manifest = manifest();
    assert!(!manifest.contains_key("target"), "no dependency may vary with the host");
    for (name, source) in manifest["dependencies"].as_table().unwrap() {
        let name = source.get("package").and_then(toml::Value::as_str).unwrap_or(name);
        assert!(!FORBIDDEN.iter().any(|forbidden| name.starts_with(forbidden)), "{name}");
    }
}

#[test]
fn there_is_no_build_script() {
    assert!(manifest()["package"].get("build").is_none());
    assert!(!Path::new(env!("CARGO_MANIFEST_DIR")).join("build.rs").exists());
}
