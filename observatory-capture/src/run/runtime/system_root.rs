//! The root that `--rootfs /` gives: this host's programs and libraries, and nothing of its users or
//! services. It lists what is shown, since a secret can be anywhere else.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
};

use anyhow::{Context, Result};
use observatory_core::model::Pattern;

use super::layers::{Access, Layers};
use crate::run::{
    root_path::{create_folder, name_the_guest, resolve},
    scenario::{Activity, Step},
};

/// Each folder, and the names in it that are shown. A `*` stands for any text.
const SHOWN: [(&str, &[&str]); 7] = [
    ("", &["bin", "lib", "lib32", "lib64", "libx32", "sbin", "usr"]),
    (
        "etc",
        &[
            "*-release",
            "R",
            "alternatives",
            "ca-certificates",
            "crypto-policies",
            "debian_version",
            "fonts",
            "gai.conf",
            "group",
            "host.conf",
            "java*",
            "ld-musl-*",
            "ld.so.cache",
            "ld.so.conf*",
            "locale.alias",
            "localtime",
            "magic",
            "mime.types",
            "mtab",
            "nsswitch.conf",
            "passwd",
            "perl",
            "protocols",
            "python*",
            "services",
            "shells",
            "terminfo",
            "timezone",
        ],
    ),
    ("etc/pki", &["ca-trust"]),
    ("etc/pki/tls", &["cert.pem", "openssl.cnf"]),
    ("etc/ssl", &["cert.pem", "certs", "openssl.cnf"]),
    ("gnu", &["store"]),
    ("nix", &["store"]),
];
/// Programs expect these folders, with these modes.
const EMPTY: [(&str, u32); 10] = [
    ("etc", 0o755),
    ("home", 0o755),
    ("mnt", 0o755),
    ("opt", 0o755),
    ("root", 0o700),
    ("run", 0o755),
    ("srv", 0o755),
    ("tmp", 0o1777),
    ("var", 0o755),
    ("var/tmp", 0o1777),
];
/// Software that was built by hand keeps its settings and data in these.
const HIDDEN: [&str; 2] = ["usr/local/etc", "usr/local/var"];

/// Whether the folder is this host's root, under any name.
pub(super) fn is_host_root(folder: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    inode(folder) == inode("/".as_ref())
}

pub(super) fn fill(root: &Path, steps: &[Step], layers: &Layers) -> Result<()> {
    for (folder, mode) in EMPTY {
        fs::set_permissions(create_folder(root, folder.as_ref())?, Permissions::from_mode(mode))?;
    }
    for (folder, names) in SHOWN {
        let Ok(entries) = fs::read_dir(Path::new("/").join(folder)) else { continue };
        create_folder(root, folder.as_ref())?;
        for entry in entries {
            let (source, name) = entry.map(|it| (it.path(), it.file_name()))?;
            if names.iter().any(|&it| Pattern::from(it).matches(&name.to_string_lossy())) {
                show(&source, &root.join(folder).join(name), layers)
                    .with_context(|| format!("cannot show {} to the guest", source.display()))?;
            }
        }
    }
    for place in HIDDEN.map(|folder| root.join(folder)) {
        if let Some(facts) = place.symlink_metadata().ok().filter(|it| it.is_dir()) {
            layers.cover(&place, &facts, Access::CopyOnWrite)?;
        }
    }
    for step in steps {
        if let Activity::Command(words) = &step.activity {
            words.iter().take(1).try_for_each(|it| show_program(it.as_ref(), root, layers))?;
        }
    }
    Ok(name_the_guest(root)?)
}

/// A program that a command names by its whole path is meant to be seen, wherever it is.
fn show_program(program: &Path, root: &Path, layers: &Layers) -> Result<()> {
    let is_program = program.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    let target = resolve(root, program)?.path;
    if !program.is_absolute() || !is_program || target.exists() {
        return Ok(());
    }
    create_folder(root, target.strip_prefix(root)?.parent().unwrap_or("/".as_ref()))?;
    fs::File::create_new(&target)?;
    layers.show(&program.canonicalize()?, &target, Access::ReadOnly)
}

fn show(source: &Path, target: &Path, layers: &Layers) -> Result<()> {
    let kind = source.symlink_metadata()?.file_type();
    if kind.is_symlink() {
        symlink(fs::read_link(source)?, target)?;
    } else if kind.is_dir() {
        fs::create_dir(target)?;
        layers.show(&source.canonicalize()?, target, Access::CopyOnWrite)?;
    } else if kind.is_file() {
        fs::copy(source, target)?;
    }
    Ok(())
}
