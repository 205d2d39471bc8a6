//! Asks the C compiler what the kernel's headers define.

use std::{collections::BTreeSet, fmt::Write, fs, process::Command};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::tables::{Entry, NewNames, Table, X86};
use crate::{
    arch::Arch,
    cache,
    debian::{self, Archive, Suite},
    process::{Run, command},
    tools,
};

const SYSCALL_PREFIX: &str = "__NR_";
/// The headers give these another prefix.
const ARM_PRIVATE_CALLS: [&str; 6] =
    ["breakpoint", "cacheflush", "usr26", "usr32", "set_tls", "get_tls"];

/// Parts of the names of ioctls that exist only on other processors.
const OTHER_PROCESSORS: [&str; 9] =
    ["_S390_", "_PPC_", "_ARM_", "_SPAPR_", "_EEH_", "_RMA", "_TLB", "_VCPU_INIT", "_HTAB_"];

/// VFIO gives a container and a device the same numbers. The first name wins, and every user of
/// VFIO makes the container's calls, so those are put first.
const PREFERRED: [&str; 3] = ["VFIO_IOMMU_GET_INFO", "VFIO_IOMMU_MAP_DMA", "VFIO_IOMMU_UNMAP_DMA"];

pub struct Headers {
    folder: TempDir,
    /// The kernel's, as in `7.2`. Its patch releases add no names.
    pub version: String,
}

impl Headers {
    pub fn fetch() -> Result<Self> {
        tools::require(debian::TOOLS)?;
        let folder = cache::scratch()?;
        Archive::open(Suite::Experimental, Arch::HOST)?.unpack("linux-libc-dev", folder.path())?;
        let mut headers = Self { folder, version: String::new() };
        let parts = ["LINUX_VERSION_MAJOR", "LINUX_VERSION_PATCHLEVEL"];
        let parts = headers.evaluate(X86, &includes(&["linux/version.h"]), "", &parts)?;
        headers.version = Vec::from_iter(parts.iter().map(|(_, part)| part.to_string())).join(".");
        Ok(headers)
    }

    /// Those of the `known` names that the headers have, then the names that the table may gain.
    pub fn values<'a>(
        &self,
        table: &Table,
        known: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Entry>> {
        let includes = includes(table.headers);
        let source = self.compiler(table.triplet, &includes)?.args(["-E", "-dD", "-P"]).text()?;
        let prefix =
            if matches!(table.new_names, NewNames::Syscalls) { SYSCALL_PREFIX } else { "" };
        let present: BTreeSet<_> = words(&source).collect();
        let mut names: Vec<&str> =
            known.filter(|name| present.contains(&*format!("{prefix}{name}"))).collect();
        names.extend(new_names(table.new_names, &source).with_context(|| table.name)?);
        self.evaluate(table.triplet, &includes, prefix, &names)
    }

    fn evaluate(
        &self,
        triplet: &str,
        includes: &str,
        prefix: &str,
        names: &[&str],
    ) -> Result<Vec<Entry>> {
        let mut source = format!("{includes}int printf(const char *, ...);\nint main(void) {{\n");
        for name in names {
            writeln!(source, r#"printf("%u\n", (unsigned)({prefix}{name}));"#)?;
        }
        let program = self.folder.path().join("values");
        self.compiler(triplet, &(source + "}\n"))?.arg("-o").arg(&program).run()?;
        let printed = command(program).text()?;
        let entry = |(name, value): (&&str, &str)| Ok(((*name).to_owned(), value.parse()?));
        names.iter().zip(printed.lines()).map(entry).collect()
    }

    fn compiler(&self, triplet: &str, source: &str) -> Result<Command> {
        fs::write(self.folder.path().join("values.c"), source)?;
        let mut cc = command("cc");
        cc.args([
            "-Iusr/include",
            &format!("-Iusr/include/{triplet}"),
            "values.c",
            "-D__ARM_EABI__",
        ]);
        if triplet.starts_with("arm") {
            cc.args(
                ARM_PRIVATE_CALLS.map(|name| format!("-D{SYSCALL_PREFIX}{name}=__ARM_NR_{name}")),
            );
        }
        // The tables give x32's numbers without their marker.
        cc.arg("-D__X32_SYSCALL_BIT=0").current_dir(self.folder.path());
        Ok(cc)
    }
}

fn includes(headers: &[&str]) -> String {
    headers.iter().map(|header| format!("#include <{header}>\n")).collect()
}

fn words(source: &str) -> impl Iterator<Item = &str> {
    source.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

/// `source` is preprocessed, with its macro definitions left in.
fn new_names(rule: NewNames, source: &str) -> Result<Vec<&str>> {
    let macros = source.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    Ok(match rule {
        NewNames::None => Vec::new(),
        NewNames::Syscalls => {
            let names = macros.filter_map(|(name, _)| name.strip_prefix(SYSCALL_PREFIX));
            names.filter(|name| !name.starts_with(char::is_uppercase)).collect()
        }
        NewNames::Enum { name, end } => {
            let body = source.split_once(&format!("enum {name} {{")).map(|(_, rest)| rest);
            let members = body.and_then(|body| Some(body.split_once(end)?.0));
            let members = members.with_context(|| format!("no enum {name} ends with {end}"))?;
            words(members).filter(|word| word.starts_with(char::is_uppercase)).collect()
        }
        NewNames::Ioctls(prefixes) => {
            let is_wanted = |name: &&str| {
                prefixes.iter().any(|prefix| {
                    name.starts_with(prefix)
                        && (prefix.contains("_ARM_")
                            || !OTHER_PROCESSORS.iter().any(|part| name.contains(part)))
                })
            };
            let ioctls = macros.filter(|(_, body)| body.starts_with("_IO")).map(|(name, _)| name);
            let mut names: Vec<_> = ioctls.filter(is_wanted).collect();
            names.sort_by_key(|name| !PREFERRED.contains(name));
            names
        }
    })
}
