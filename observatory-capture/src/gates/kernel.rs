//! How the running kernel is built and set up.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    io::ErrorKind,
    path::PathBuf,
};

use object::{
    NativeEndian,
    elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID},
    read::elf::NoteIterator,
};
use observatory_core::{
    analysis::exposure::Interface,
    model::{Kernel, Modules, Presence, Text},
};

use crate::{
    arch::ABI_FUNCTIONS,
    bpf::Btf,
    host::{
        kernel::{
            build_version, can_load_modules, has_module_support, loaded_modules, release, sysctl,
        },
        mounts, view,
    },
};

/// BTF that lacks this function says nothing of any other.
const ALWAYS_THERE: &str = "do_exit";
/// A file in an earlier folder hides those of the same name in later ones.
const MODPROBE_FOLDERS: [&str; 5] = [
    "/etc/modprobe.d",
    "/run/modprobe.d",
    "/usr/local/lib/modprobe.d",
    "/usr/lib/modprobe.d",
    "/lib/modprobe.d",
];

/// What does not change while the kernel runs.
pub(crate) struct Build {
    version: Text,
    /// Which of the functions that we ask about are built in.
    functions: Option<BTreeSet<&'static str>>,
    /// Which of the modules that we ask about are installed. `None` if there is no list.
    installed: Option<BTreeSet<&'static str>>,
}

impl Build {
    pub(crate) fn read(btf: &Btf) -> Self {
        let marks = Interface::all().iter().flat_map(|it| &it.functions).map(String::as_str);
        let marks: HashSet<_> = marks
            .chain(ABI_FUNCTIONS.iter().map(|&(_, function)| function))
            .chain([ALWAYS_THERE])
            .collect();
        // BTF is far quicker to read than kallsyms.
        let functions: BTreeSet<_> =
            btf.functions("").filter_map(|(name, _)| marks.get(name).copied()).collect();
        let index = view::path("/lib/modules").join(release()).join("modules.dep");
        let installed = fs::read_to_string(index).ok().map(|list| {
            let list = list.replace('-', "_");
            let modules = Interface::all().iter().filter_map(|it| it.module.as_deref());
            modules.filter(|name| list.contains(&format!("/{name}.ko"))).collect()
        });
        Self {
            version: build_version().into(),
            functions: Some(functions).filter(|found| found.contains(ALWAYS_THERE)),
            installed,
        }
    }

    /// As it is set up now.
    pub(crate) fn kernel(&self) -> Kernel {
        let modules = modules();
        let code = Interface::all().iter().filter(|interface| !interface.functions.is_empty());
        let code =
            code.filter_map(|it| Some((it.name.as_str().into(), self.presence(it, &modules)?)));
        let lacks = |function| self.functions.as_ref().is_some_and(|it| !it.contains(function));
        let sysctls = Interface::sysctls().into_iter();
        let signature = fs::read_to_string("/proc/version_signature").ok();
        let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
        Kernel {
            version: self.version.clone(),
            signature: signature.map(|text| text.trim().into()),
            build_id: build_id(&notes),
            missing_abis: ABI_FUNCTIONS.iter().filter(|it| lacks(it.1)).map(|it| it.0).collect(),
            code: code.collect(),
            sysctls: sysctls.filter_map(|name| Some((name.into(), sysctl(name)?))).collect(),
            kvm: kvm_features(),
            file_systems: mounts::types(&view::mounts().unwrap_or_default()),
            modules,
        }
    }

    fn presence(&self, interface: &Interface, modules: &Modules) -> Option<Presence> {
        let functions = self.functions.as_ref()?;
        let has_modules = has_module_support();
        let is_installed =
            |name| has_modules && self.installed.as_ref().is_none_or(|it| it.contains(name));
        Some(match interface.module.as_deref() {
            _ if interface.functions.iter().any(|it| functions.contains(it.as_str())) => {
                Presence::Present
            }
            Some(name) if modules.loaded.contains(name) => Presence::Present,
            Some(name) if !is_installed(name) => Presence::Absent,
            Some(name) if modules.disabled || modules.blocked.contains(name) => Presence::Blocked,
            Some(_) => Presence::Loadable,
            None => Presence::Absent,
        })
    }
}

/// Only the module of the host's processor is loaded, and it lacks the other's parameters.
fn kvm_features() -> BTreeMap<Text, bool> {
    let mut folders = ["kvm_intel", "kvm_amd"]
        .iter()
        .map(|it| PathBuf::from(format!("/sys/module/{it}/parameters")));
    let Some(folder) = folders.find(|it| it.join("nested").exists()) else {
        return BTreeMap::new();
    };
    let is_on = |name| match fs::read(folder.join(name)) {
        Ok(value) => Some(!value.starts_with(b"0") && !value.starts_with(b"N")),
        Err(error) => (error.kind() == ErrorKind::NotFound).then_some(false),
    };
    ["nested", "sev", "tdx"]
        .into_iter()
        .filter_map(|name| Some((name.into(), is_on(name)?)))
        .collect()
}

fn modules() -> Modules {
    let (mut names, mut blocked) = (BTreeSet::new(), BTreeSet::new());
    for entry in MODPROBE_FOLDERS.iter().map(view::path).flat_map(fs::read_dir).flatten().flatten()
    {
        if entry.path().extension().is_some_and(|it| it == "conf")
            && names.insert(entry.file_name())
        {
            blocked.extend(blocked_by(&fs::read_to_string(entry.path()).unwrap_or_default()));
        }
    }
    Modules {
        loaded: loaded_modules().unwrap_or_default().into_iter().map(Text::from).collect(),
        blocked,
        disabled: !can_load_modules(),
    }
}

/// A `blacklist` line does not count: a module that is asked for by name or as a dependency still loads.
fn blocked_by(configuration: &str) -> Vec<Text> {
    let blocked = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        ["install", name, command]
            if matches!(command.rsplit('/').next(), Some("false" | "true")) =>
        {
            Some(name.replace('-', "_").into())
        }
        _ => None,
    };
    configuration.lines().filter_map(blocked).collect()
}

/// The kernel's notes are laid out as a note section of its image is.
fn build_id(notes: &[u8]) -> Option<Text> {
    let mut notes =
        NoteIterator::<FileHeader64<_>>::new(NativeEndian, 4, notes).ok()?.map_while(Result::ok);
    let note =
        notes.find(|it| it.name() == ELF_NOTE_GNU && it.n_type(NativeEndian) == NT_GNU_BUILD_ID)?;
    Some(const_hex::encode(note.desc()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_install_line_that_loads_nothing_blocks_a_module() {
        let text = "blacklist rds\ninstall af-alg /bin/false\n# install tls /bin/true\n\
                    install sctp /sbin/modprobe --ignore-install sctp\n";
        assert_eq!(blocked_by(text), ["af_alg"]);
    }

    #[test]
    fn what_is_built_in_agrees_with_the_symbol_table() {
        let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
        let symbols: BTreeSet<_> =
            symbols.lines().filter_map(|line| line.split(' ').nth(2)).collect();
        let btf = fs::read(crate::host::kernel::BTF_PATH).unwrap();
        let kernel = Build::read(&Btf::parse(&btf).unwrap()).kernel();
        for interface in Interface::all() {
            if interface.functions.iter().any(|function| symbols.contains(function.as_str())) {
                assert_eq!(
                    kernel.code[interface.name.as_str()],
                    Presence::Present,
                    "{}",
                    interface.name
                );
            }
        }
        for &(abi, function) in ABI_FUNCTIONS {
            assert_eq!(kernel.missing_abis.contains(&abi), !symbols.contains(function), "{abi}");
        }
    }
}
