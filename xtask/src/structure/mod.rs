//! Tests of the code's own shape: core's public API, its dependencies, and cycles between modules.

mod api;
mod cycles;
mod dependencies;

use std::{fs, path::Path};

use syn::{Attribute, Item, UseTree};

/// A path, without the crate's name.
type Segments = Vec<String>;

struct Module {
    path: Segments,
    items: Vec<Item>,
    /// Whether it and every module around it is `pub`.
    is_public: bool,
}

/// The modules of the crate whose root is this file, without those of its tests.
fn modules(root: &Path) -> Vec<Module> {
    let mut all = Vec::new();
    read(root, Vec::new(), true, &mut all);
    all
}

fn read(file: &Path, path: Segments, is_public: bool, all: &mut Vec<Module>) {
    let mut items = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap().items;
    items.retain(|item| !matches!(item, Item::Mod(module) if has(&module.attrs, "cfg", "test")));
    let is_folder = path.is_empty() || file.ends_with("mod.rs");
    let folder = if is_folder { file.parent().unwrap().into() } else { file.with_extension("") };
    for item in &items {
        let Item::Mod(module @ syn::ItemMod { content: None, .. }) = item else { continue };
        let name = module.ident.to_string();
        let places = [folder.join(format!("{name}.rs")), folder.join(&name).join("mod.rs")];
        // One with a `path` attribute is another crate's file.
        if let Some(file) = places.iter().find(|file| file.exists()) {
            read(file, [&path[..], &[name]].concat(), is_public && is_pub(&module.vis), all);
        }
    }
    all.push(Module { path, items, is_public });
}

fn is_pub(visibility: &syn::Visibility) -> bool {
    matches!(visibility, syn::Visibility::Public(_))
}

/// Whether one of the attributes is `#[name(argument)]`.
fn has(attributes: &[Attribute], name: &str, argument: &str) -> bool {
    let mut lists = attributes.iter().filter_map(|it| it.meta.require_list().ok());
    lists.any(|list| list.path.is_ident(name) && list.tokens.to_string() == argument)
}

/// Each path that a `use` names.
fn flatten(tree: &UseTree) -> Vec<Segments> {
    match tree {
        UseTree::Path(path) => {
            let inside = |rest: Segments| [vec![path.ident.to_string()], rest].concat();
            flatten(&path.tree).into_iter().map(inside).collect()
        }
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            vec![vec![ident.to_string()]]
        }
        UseTree::Glob(_) => vec![vec!["*".into()]],
        UseTree::Group(group) => group.items.iter().flat_map(flatten).collect(),
    }
}
