//! No module may depend on a sibling that depends on it, directly or through others.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use syn::visit::Visit;

use super::{Module, Segments, flatten, modules};
use crate::workspace;

/// The siblings that each module names, or that a module inside it names.
type Graph = BTreeMap<Segments, BTreeSet<Segments>>;

/// Every path in a module, be it in a `use` or in the code.
#[derive(Default)]
struct Paths(Vec<Segments>);

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.0.extend(flatten(&item.tree));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

/// `None` for a path that does not start outside the module.
fn absolute(module: &[String], path: &[String]) -> Option<Segments> {
    let (start, rest) = match path.iter().take_while(|segment| *segment == "super").count() {
        0 if path[0] == "crate" => (&[][..], &path[1..]),
        0 => return None,
        up => (&module[..module.len().checked_sub(up)?], &path[up..]),
    };
    Some([start, rest].concat())
}

fn graph(modules: &[Module]) -> Graph {
    let mut graph = Graph::new();
    for Module { path: from, items, .. } in modules {
        let mut paths = Paths::default();
        items.iter().for_each(|item| paths.visit_item(item));
        for to in paths.0.iter().filter_map(|path| absolute(from, path)) {
            if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
                graph.entry(from[..=fork].into()).or_default().insert(to[..=fork].into());
            }
        }
    }
    graph
}

/// Takes away the modules that depend on none that is left, and those that none depends on.
fn in_cycles(mut graph: Graph) -> Vec<String> {
    loop {
        let known = graph.clone();
        graph.retain(|module, needs| {
            needs.iter().any(|it| known.contains_key(it))
                && known.values().any(|needs| needs.contains(module))
        });
        if graph.len() == known.len() {
            return graph.into_keys().map(|path| path.join("::")).collect();
        }
    }
}

#[test]
fn no_crate_has_a_cycle_of_modules() {
    let folders = fs::read_dir(workspace::root()).unwrap().map(|entry| entry.unwrap().path());
    let roots = folders.filter_map(|folder| {
        ["src/lib.rs", "src/main.rs"].map(|it| folder.join(it)).into_iter().find(|it| it.exists())
    });
    let found =
        BTreeMap::from_iter(roots.map(|root| (root.clone(), in_cycles(graph(&modules(&root))))));
    assert!(found.len() > 1 && found.values().all(Vec::is_empty), "{found:#?}");
}

#[test]
fn a_cycle_through_inner_modules_is_found() {
    let module = |path: &str, code: &str| Module {
        path: path.split("::").map(String::from).collect(),
        items: syn::parse_file(code).unwrap().items,
        is_public: false,
    };
    let modules = [
        module("a::inner", "use crate::{b::Thing, d};"),
        module("b", "fn f() { super::c::g() }"),
        module("c", "use super::a::inner;"),
        module("e", "use super::a;"),
    ];
    assert_eq!(in_cycles(graph(&modules)), ["a", "b", "c"]);
}
