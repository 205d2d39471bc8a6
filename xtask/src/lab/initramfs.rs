//! Packs what the lab needs to reach the host's files and start the command.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::{BufWriter, Cursor, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use anyhow::Result;
use cpio::NewcBuilder;

use super::parts::{Lab, Share};
use crate::{arch::Arch, cache, process::search_path};

const BOOT_MODULES: &[&str] = &["virtio_pci", "9pnet_virtio", "9p", "overlay"];

/// The variables that the command inherits, besides those that start with `OBSERVATORY_`.
const INHERITED: &[&str] = &["HOME", "LANG", "NO_COLOR", "RUST_BACKTRACE", "TERM"];

/// Makes syscalls without a pause, so that it is often preempted inside a BPF program.
const BYSTANDER: &[u8] = b"(dd if=/dev/zero of=/dev/null bs=1 >/dev/null 2>&1 &)\n";

const EXECUTABLE_FILE: u32 = 0o100_755;

pub fn write(
    path: &Path,
    lab: &Lab,
    shares: &[Share],
    command: &[impl AsRef<OsStr>],
) -> Result<()> {
    let mut files = vec![
        ("busybox".to_owned(), fs::read(&lab.busybox)?),
        ("init".to_owned(), include_bytes!("init.sh").to_vec()),
        ("main.sh".to_owned(), include_bytes!("main.sh").to_vec()),
        ("systemd.sh".to_owned(), include_bytes!("systemd.sh").to_vec()),
        ("settings".to_owned(), settings(lab, shares)?),
        ("command.sh".to_owned(), command_script(lab, command)?),
    ];
    // On Arm, KVM is built in.
    let kvm: &[_] = if lab.boot.arch == Arch::X86_64 { &["kvm_amd"] } else { &[] };
    let modules = lab.kernel.modules(&[BOOT_MODULES, kvm].concat())?.into_iter().enumerate();
    files.extend(modules.map(|(order, module)| (format!("module-{order:02}"), module)));

    let entry = |(name, contents): (String, _)| {
        (NewcBuilder::new(&name).mode(EXECUTABLE_FILE), Cursor::new(contents))
    };
    let output = BufWriter::new(File::create(path)?);
    Ok(cpio::write_cpio(files.into_iter().map(entry), output)?.flush()?)
}

fn settings(lab: &Lab, shares: &[Share]) -> Result<Vec<u8>> {
    let mut script = line("export kernel=", [&lab.kernel.root]);
    script.extend(line("userland=", [&lab.userland]));
    script.extend(line("cache=", [cache::root()?]));
    script.extend(line("systemd=", [lab.boot.systemd.to_string()]));
    script.extend(line("libraries() { printf '%s\\n' ", &lab.runtimes.libraries));
    script.extend(line("}; shares() { printf '%s %s\\n' ", shares.iter().flat_map(Share::words)));
    script.extend(b"}\n");
    Ok(script)
}

fn command_script(lab: &Lab, command: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
    let host_path = search_path();
    let folders = lab.runtimes.programs.iter().cloned().chain(env::split_paths(&host_path));
    let mut script = line("export PATH=", [env::join_paths(folders)?]);
    // Temporary files go to a plain tmpfs: on the overlay, each open is two to the kernel.
    script.extend(b"set -e\nexport OBSERVATORY_LAB=1 TMPDIR=/var/tmp\n");
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if INHERITED.contains(&&*name) || name.starts_with("OBSERVATORY_") {
            script.extend(line(&format!("export {name}="), [value]));
        }
    }
    if lab.boot.bystander {
        script.extend(BYSTANDER);
    }
    script.extend(line("cd ", [env::current_dir()?]));
    script.extend(line("exec ", command));
    Ok(script)
}

/// A line of shell: `start`, then the words, quoted.
fn line(start: &str, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let mut line = start.as_bytes().to_vec();
    for word in words {
        let pieces: Vec<_> = word.as_ref().as_bytes().split(|&byte| byte == b'\'').collect();
        line.push(b'\'');
        line.extend(pieces.join(&b"'\\''"[..]));
        line.extend(b"' ");
    }
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::process::Run;

    #[test]
    fn a_shell_reads_quoted_words_back_unchanged() {
        let words = ["it's", "", "$HOME `id` \"x\"", "a\nb\\", "*"];
        let script = line("printf '%s|' ", words);
        let printed = Command::new("sh").arg("-c").arg(OsStr::from_bytes(&script)).text().unwrap();
        assert_eq!(printed, words.join("|") + "|");
    }
}
