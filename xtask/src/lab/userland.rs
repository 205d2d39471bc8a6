//! The root of a lab whose architecture is not this machine's, and which so cannot run its programs.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use anyhow::Result;

use crate::{
    arch::Arch,
    cache,
    debian::{Archives, Suite},
    process::{Run, command},
};

/// A shell with the usual programs, and the tools of the tests that run there.
const PACKAGES: &str = "base-files base-passwd bash coreutils dash diffutils findutils grep gzip hostname \
    kmod libc-bin mount ncurses-base procps sed tar util-linux \
    apparmor bubblewrap busybox-static crun e2fsprogs gcc iproute2 libc6-dev nftables runc strace tmux";

/// Debian 12, only unpacked. What its packages' scripts would do for us is done here.
pub fn fetch(arch: Arch, archives: &mut Archives) -> Result<PathBuf> {
    cache::entry(&arch.cached("userland"), |root| {
        let packages = Vec::from_iter(PACKAGES.split_whitespace());
        archives.of(Suite::Bookworm, arch)?.unpack_with_dependencies(&packages, root)?;
        for folder in ["bin", "lib", "sbin"] {
            command("cp")
                .args(["--archive", "--link", "--force", folder, "usr"])
                .current_dir(root)
                .run()?;
            fs::remove_dir_all(root.join(folder))?;
            symlink(format!("usr/{folder}"), root.join(folder))?;
        }
        for folder in ["mnt", "opt"] {
            fs::create_dir_all(root.join(folder))?;
        }
        symlink("gcc", root.join("usr/bin/cc"))?;
        for file in ["passwd", "group"] {
            fs::copy(
                root.join(format!("usr/share/base-passwd/{file}.master")),
                root.join("etc").join(file),
            )?;
        }
        Ok(())
    })
}
