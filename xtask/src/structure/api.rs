//! Holds core's public API to observatory-core/public-api.txt, so that it never changes by accident.
//!
//! Core denies `unreachable_pub`, so whatever its source calls `pub` is part of the API.

use std::{collections::BTreeSet, env, fs};

use syn::{Attribute, Fields, ImplItem, Item, Type, parse_quote, visit_mut::VisitMut};

use super::{Module, flatten, is_pub, modules};
use crate::workspace;

const MOST_PATHS: usize = 154;

fn public_name(item: &Item) -> Option<String> {
    let (visibility, name) = match item {
        Item::Const(it) => (&it.vis, &it.ident),
        Item::Enum(it) => (&it.vis, &it.ident),
        Item::Fn(it) => (&it.vis, &it.sig.ident),
        Item::Mod(it) => (&it.vis, &it.ident),
        Item::Static(it) => (&it.vis, &it.ident),
        Item::Struct(it) => (&it.vis, &it.ident),
        Item::Trait(it) => (&it.vis, &it.ident),
        Item::Type(it) => (&it.vis, &it.ident),
        _ => return None,
    };
    is_pub(visibility).then(|| name.to_string())
}

/// The enum that a `vocabulary!` declares. Any other item is returned as it is.
fn expanded(item: Item) -> Item {
    match &item {
        Item::Macro(it) if it.mac.path.is_ident("vocabulary") => {
            let body = |input: syn::parse::ParseStream| {
                input.call(Attribute::parse_outer)?;
                let (visibility, rest): (syn::Visibility, proc_macro2::TokenStream) =
                    (input.parse()?, input.parse()?);
                Ok(parse_quote!(#visibility enum #rest))
            };
            it.mac.parse_body_with(body).unwrap()
        }
        _ => item,
    }
}

fn paths(modules: &[Module]) -> BTreeSet<String> {
    let names = |item: &Item| match item {
        Item::Use(it) if is_pub(&it.vis) => {
            flatten(&it.tree).into_iter().filter_map(|mut path| path.pop()).collect()
        }
        _ => Vec::from_iter(public_name(&expanded(item.clone()))),
    };
    let paths = modules.iter().filter(|module| module.is_public).flat_map(|module| {
        module
            .items
            .iter()
            .flat_map(names)
            .map(|name| [&module.path[..], &[name]].concat().join("::"))
    });
    paths.collect()
}

/// Takes out all that a user cannot rely on: bodies, private parts, and attributes such as comments.
struct Outline;

impl VisitMut for Outline {
    fn visit_attributes_mut(&mut self, attributes: &mut Vec<Attribute>) {
        attributes
            .retain(|it| it.path().is_ident("derive") || it.path().is_ident("non_exhaustive"));
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        block.stmts.clear();
    }

    fn visit_item_struct_mut(&mut self, item: &mut syn::ItemStruct) {
        if let Fields::Named(syn::FieldsNamed { named: fields, .. })
        | Fields::Unnamed(syn::FieldsUnnamed { unnamed: fields, .. }) = &mut item.fields
        {
            *fields = fields.iter().filter(|field| is_pub(&field.vis)).cloned().collect();
        }
        syn::visit_mut::visit_item_struct_mut(self, item);
    }

    fn visit_item_impl_mut(&mut self, item: &mut syn::ItemImpl) {
        item.items.retain(|member| match member {
            ImplItem::Fn(it) => is_pub(&it.vis),
            ImplItem::Const(it) => is_pub(&it.vis),
            _ => true,
        });
        syn::visit_mut::visit_item_impl_mut(self, item);
    }
}

/// Each public item and each `impl` of one, in an order that does not depend on their files.
fn outlines(modules: Vec<Module>) -> Vec<String> {
    let items = Vec::from_iter(modules.into_iter().flat_map(|module| module.items).map(expanded));
    let public = BTreeSet::from_iter(items.iter().filter_map(public_name));
    let outline = |mut item: Item| {
        Outline.visit_item_mut(&mut item);
        let name = match &item {
            Item::Impl(it) if it.trait_.is_some() || !it.items.is_empty() => {
                let Type::Path(own) = &*it.self_ty else { return None };
                Some(own.path.segments.last()?.ident.to_string())
                    .filter(|it| public.contains(it))?
            }
            Item::Mod(_) => return None,
            other => public_name(other)?,
        };
        let is_impl = matches!(item, Item::Impl(_));
        Some((name, is_impl, prettyplease::unparse(&parse_quote!(#item))))
    };
    let outlines = BTreeSet::from_iter(items.into_iter().filter_map(outline));
    outlines.into_iter().map(|(.., text)| text).collect()
}

#[test]
fn the_public_api_of_core_is_small_and_as_committed() {
    let core = workspace::root().join("observatory-core");
    let modules = modules(&core.join("src/lib.rs"));
    let paths = Vec::from_iter(paths(&modules));
    let text = format!("{}\n\n{}", paths.join("\n"), outlines(modules).concat());
    let file = core.join("public-api.txt");
    if env::var_os("OBSERVATORY_UPDATE_DOCS").is_some() {
        fs::write(&file, &text).unwrap();
    }
    assert!(
        fs::read_to_string(&file).unwrap() == text,
        "core's API has changed; if you meant that, run this test with OBSERVATORY_UPDATE_DOCS=1"
    );
    assert!(paths.len() <= MOST_PATHS, "core has {} public paths", paths.len());
}
