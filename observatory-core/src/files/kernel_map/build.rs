//! Makes a map from a kernel's image and modules with debug information.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Write,
    path::{Path, PathBuf},
};

use observatory_support::{files::printable, phrase::some_of};

use super::{
    CORE_FILES, FORMAT, KernelMap, Summary,
    dwarf::{self, Contents, Paths},
    error::{MapError, Result},
    source::{self, Roots},
};
use crate::model::Text;

impl KernelMap {
    /// `debug_info` is an unpacked debug package, a build folder, or the image alone. Also returns what
    /// its user should know.
    pub fn build(debug_info: &Path, source: Option<&Path>) -> Result<(Self, Vec<String>)> {
        let source = source.map(source::c_files).transpose()?;
        let files = if debug_info.is_dir() {
            source::files_below(debug_info)?
        } else {
            vec![debug_info.into()]
        };
        let image = if debug_info.is_dir() { image(debug_info, &files)? } else { debug_info };
        let (mut paths, mut notes) = (Paths::default(), Vec::new());
        let contents = dwarf::read(image, &mut paths)
            .map_err(|source| MapError::NoDebugInfo { image: printable(image), source })?;
        let build_id = contents.build_id.clone();
        let has_modules = contents.functions.iter().any(|function| function.name == "load_module");
        let mut parts = vec![(None, contents)];
        let mut unread = Vec::new();
        for (name, path) in files.iter().filter_map(|path| Some((module_name(path)?, path))) {
            match dwarf::read(path, &mut paths) {
                Ok(contents) => parts.push((Some(name), contents)),
                Err(error) => unread.push(format!("{name} ({error})")),
            }
        }

        let roots = Roots::find(paths.0.keys().map(String::as_str));
        let names: HashMap<usize, &str> = paths
            .0
            .iter()
            .filter_map(|(path, &number)| Some((number, roots.within(path)?)))
            .collect();
        let files = built_files(&parts, &names);
        if !CORE_FILES.iter().any(|file| files.contains_key(*file)) {
            return Err(MapError::NotAKernel(printable(image)));
        }
        for (module, contents) in &parts {
            if !contents.units.iter().any(|unit| names.contains_key(unit)) {
                unread.push(format!(
                    "{} (built in another folder)",
                    module.as_deref().unwrap_or_default()
                ));
            }
        }
        if !unread.is_empty() {
            notes.push(format!("these modules could not be used: {}", some_of(&unread, 5)));
        } else if has_modules && parts.len() == 1 {
            notes.push("this kernel can load modules, and the folder holds none".to_owned());
        }
        let not_built =
            source.into_iter().flatten().filter(|file| !files.contains_key(file.as_str()));
        let release = image.file_name().and_then(|name| name.to_str()?.strip_prefix("vmlinux-"));
        let summary = Summary {
            kernel_map: FORMAT,
            build_id,
            release: release.map(Text::from),
            is_whole: notes.is_empty(),
            modules: parts.len() - 1,
            not_built: not_built.map(Text::from).collect(),
            files,
        };
        Ok((Self { functions: functions(&parts, &names, &summary), summary }, notes))
    }
}

/// The image and each module, which has a name.
type Parts = [(Option<Text>, Contents)];

fn image<'a>(folder: &Path, files: &'a [PathBuf]) -> Result<&'a Path> {
    let is_image = |path: &&PathBuf| {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        (name == "vmlinux"
            || name == "vmlinux.debug"
            || name.starts_with("vmlinux-") && !name.ends_with(".py"))
            && !path.parent().is_some_and(|folder| folder.ends_with("boot/compressed"))
    };
    // A package also has links to its image.
    let mut images = Vec::from_iter(files.iter().filter(is_image));
    images.sort_by_key(|path| (path.canonicalize().ok(), path.is_symlink()));
    images.dedup_by_key(|path| path.canonicalize().ok());
    match images[..] {
        [image] => Ok(image),
        [] => Err(MapError::NoImage(printable(folder))),
        _ => Err(MapError::SeveralImages {
            folder: printable(folder),
            images: images.iter().map(|path| printable(path)).collect(),
        }),
    }
}

fn module_name(path: &Path) -> Option<Text> {
    let (name, ending) = path.file_name()?.to_str()?.rsplit_once(".ko")?;
    // A compressed module cannot be read, and saying so keeps the map from being taken as whole.
    let is_module = ["", ".debug", ".xz", ".zst", ".gz"].contains(&ending);
    is_module.then(|| name.replace(['-', ' '], "_").into())
}

fn built_files(parts: &Parts, names: &HashMap<usize, &str>) -> BTreeMap<Text, Vec<Text>> {
    let named = |contents: &Contents| {
        Vec::from_iter(contents.files.iter().filter_map(|it| names.get(it).copied()))
    };
    let in_image: BTreeSet<&str> = named(&parts[0].1).into_iter().collect();
    let mut files: BTreeMap<&str, BTreeSet<&Text>> =
        in_image.iter().map(|&it| (it, BTreeSet::new())).collect();
    for (module, contents) in &parts[1..] {
        for file in named(contents)
            .into_iter()
            .filter(|it| !in_image.contains(it) && !it.ends_with(".mod.c"))
        {
            files.entry(file).or_default().extend(module);
        }
    }
    files
        .into_iter()
        .map(|(file, modules)| (file.into(), modules.into_iter().cloned().collect()))
        .collect()
}

fn functions(parts: &Parts, names: &HashMap<usize, &str>, summary: &Summary) -> String {
    let places: HashMap<&str, usize> = summary.files.keys().map(Text::as_str).zip(0..).collect();
    let place = |number| places.get(Text::from(*names.get(number)?).as_str()).copied();
    let places: HashMap<usize, usize> =
        names.keys().filter_map(|it| Some((*it, place(it)?))).collect();
    let mut lines = String::new();
    for (module, contents) in parts {
        // The compiler splits some functions into several, which a recording counts as one.
        let mut functions = BTreeMap::<_, BTreeSet<usize>>::new();
        for function in
            contents.functions.iter().filter(|it| !it.name.contains(char::is_whitespace))
        {
            let Some(&file) = places.get(&function.file) else { continue };
            let inlined = function
                .inlined
                .iter()
                .filter(|it| names.get(it).is_some_and(|it| it.ends_with(".c")));
            let inlined = inlined.filter_map(|it| places.get(it).copied()).filter(|&it| it != file);
            functions.entry((file, &function.name)).or_default().extend(inlined);
        }
        for ((file, name), inlined) in functions {
            let _ = write!(lines, "{name} {} {file}", module.as_deref().unwrap_or_default());
            inlined.iter().for_each(|file| _ = write!(lines, " {file}"));
            lines.push('\n');
        }
    }
    lines
}
