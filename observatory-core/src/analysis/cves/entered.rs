//! The source files whose functions a sandbox entered.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    analysis::exposure::Reach,
    files::kernel_map::{Definition, KernelMap},
    model::{Phase, Surface, Text},
};

/// For each file, a sentence that names a function of it. Set-up is left out: there the runtime
/// enters mount, BPF and netfilter code that the guest cannot.
pub(super) fn files<'a>(reach: &Reach, map: &'a KernelMap) -> BTreeMap<&'a str, Entered> {
    let rows = reach.sandbox.rows.iter().map(|&(row, _)| row).filter(|row| {
        let is_exposed =
            reach.exposed.contains(&row.role) || reach.sandbox.traits(&row.role).intercepted;
        row.surface == Surface::Kfunc && row.phase == Phase::Workload && is_exposed
    });
    let functions: BTreeSet<(&Text, Option<&Text>)> =
        rows.map(|row| (&row.name, row.detail.as_ref())).collect();
    if functions.is_empty() {
        return BTreeMap::new();
    }
    let definitions = map.definitions(&functions.iter().map(|(name, _)| name.as_str()).collect());

    let (mut files, mut shared_names) = (BTreeMap::new(), Vec::new());
    for (name, detail) in functions {
        // The detail of a module's function is the module.
        let all = definitions.get(name.as_str()).map_or(&[][..], Vec::as_slice);
        let of = |module| Vec::from_iter(all.iter().filter(|it| it.module == module));
        let candidates = Some(of(detail.map(Text::as_str))).filter(|it| !it.is_empty());
        let candidates = candidates.unwrap_or_else(|| of(None));
        match candidates.iter().all(|it| it.file == candidates[0].file) {
            true => candidates.into_iter().for_each(|it| credit(&mut files, it, name, false)),
            false => shared_names.push((name, candidates)),
        }
    }
    // A row does not say which function of a name it is. If other functions were entered in some of
    // the files, those explain it. Otherwise it may be any.
    let certain: BTreeSet<&str> = files.keys().copied().collect();
    for (name, candidates) in shared_names {
        let is_explained = candidates.iter().any(|it| certain.contains(it.file));
        for it in candidates.into_iter().filter(|it| !is_explained || certain.contains(it.file)) {
            credit(&mut files, it, name, true);
        }
    }
    files
}

fn credit<'a>(
    files: &mut BTreeMap<&'a str, Entered>,
    function: &Definition<'a>,
    name: &Text,
    is_ambiguous: bool,
) {
    let evidence = |is_inlined| Entered { function: name.clone(), is_ambiguous, is_inlined };
    files.entry(function.file).or_insert_with(|| evidence(false));
    for &file in &function.inlined {
        files.entry(file).or_insert_with(|| evidence(true));
    }
}

/// What shows that a source file's code ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entered {
    pub function: Text,
    /// Another file has a function of the same name, which may be the one that ran.
    pub is_ambiguous: bool,
    /// The function is in another file, and has this file's code inlined.
    pub is_inlined: bool,
}
