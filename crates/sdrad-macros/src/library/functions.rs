//! Compiler: finds the foreign functions among the bindings.

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::Parse;
use syn::{Abi, Attribute, ForeignItem, ForeignItemFn, Item, Signature, Visibility};

pub struct Function {
    pub signature: Signature,
    pub visibility: Visibility,
    pub abi: Abi,
    /// All of its own attributes.
    pub attributes: Vec<Attribute>,
    /// The function's own `cfg`s, and those of the blocks around it.
    pub conditions: Vec<Attribute>,
    /// The function's documentation, and any deprecation.
    pub notes: Vec<Attribute>,
    pub declared_safe: bool,
    /// Whether the function lies in a module within the bindings.
    pub nested: bool,
}

pub fn find(items: &[Item]) -> Vec<Function> {
    let mut functions = Vec::new();
    for item in items {
        let (attributes, found): (&[Attribute], Vec<Function>) = match item {
            Item::ForeignMod(block) => (
                &block.attrs,
                block.items.iter().filter_map(|item| read(item, &block.abi)).collect(),
            ),
            Item::Mod(module) => {
                let inner = module.content.iter().flat_map(|(_, items)| find(items));
                (&module.attrs, inner.map(|each| Function { nested: true, ..each }).collect())
            }
            _ => continue,
        };
        for mut function in found {
            function.conditions.extend(select(attributes, &["cfg"]));
            functions.push(function);
        }
    }
    functions
}

pub fn read(item: &ForeignItem, abi: &Abi) -> Option<Function> {
    let (item, declared_safe) = match item {
        ForeignItem::Fn(item) => (item.clone(), false),
        ForeignItem::Verbatim(tokens) => (without::<ForeignItemFn>("safe", tokens)?, true),
        _ => return None,
    };
    Some(Function {
        conditions: select(&item.attrs, &["cfg"]),
        notes: select(&item.attrs, &["doc", "deprecated"]),
        signature: item.sig,
        visibility: item.vis,
        abi: abi.clone(),
        attributes: item.attrs,
        declared_safe,
        nested: false,
    })
}

/// syn leaves a `safe fn` unparsed, and a `static` that is `safe` or `unsafe`.
pub fn without<T: Parse>(keyword: &str, tokens: &TokenStream) -> Option<T> {
    let mut trees: Vec<TokenTree> = tokens.clone().into_iter().collect();
    let is_keyword = |tree: &TokenTree| matches!(tree, TokenTree::Ident(word) if word == keyword);
    trees.remove(trees.iter().position(is_keyword)?);
    syn::parse2(trees.into_iter().collect()).ok()
}

/// The attributes with these names, in the form that goes before an item.
pub fn select(attributes: &[Attribute], names: &[&str]) -> Vec<Attribute> {
    attributes
        .iter()
        .filter(|each| names.iter().any(|name| each.path().is_ident(name)))
        .map(|each| Attribute { style: syn::AttrStyle::Outer, ..each.clone() })
        .collect()
}
