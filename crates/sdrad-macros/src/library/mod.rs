//! Compiler: `#[library]`.

mod definitions;
mod functions;
mod includes;
mod stubs;
mod types;
mod wrapper;

use proc_macro2::{Ident, Span, TokenStream};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Item, ItemMod, Result, Token, parse_quote};

use types::Types;

syn::custom_keyword!(load);

pub fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let (name, file) = parse_arguments.parse2(arguments)?;
    match syn::parse2(item)? {
        Item::Mod(module) if module.content.is_some() => {
            expand_module(&name, file.as_ref(), module)
        }
        block @ Item::ForeignMod(_) => {
            let mut items = vec![block];
            let wrapper = wrapper::generate(&name, file.as_ref(), &items, &Types::of(&items));
            if file.is_some() {
                stubs::replace_blocks(&mut items, &quote!(#name))?;
            }
            Ok(quote!(#(#items)* #wrapper))
        }
        _ => Err(Error::new(
            Span::call_site(),
            "`library` belongs on an `extern` block, or on a module with braces\n\
             help: for bindings in a file, write `mod name { include!(\"bindings.rs\"); }`",
        )),
    }
}

/// The struct's name, and the file that its domain loads.
fn parse_arguments(input: ParseStream<'_>) -> Result<(Ident, Option<Expr>)> {
    let name = input.parse().map_err(|error| {
        Error::new(error.span(), "expected a name for the struct, as in `#[sdrad::library(Zlib)]`")
    })?;
    let mut file = None;
    if input.parse::<Option<Token![,]>>()?.is_some() && input.peek(load) {
        input.parse::<load>()?;
        input.parse::<Token![=]>()?;
        file = Some(input.parse()?);
        input.parse::<Option<Token![,]>>()?;
    }
    if !input.is_empty() {
        return Err(input.error("the only option is `load`, as in `load = \"libz.so.1\"`"));
    }
    Ok((name, file))
}

fn expand_module(name: &Ident, file: Option<&Expr>, mut module: ItemMod) -> Result<TokenStream> {
    let (_, items) = module.content.as_mut().expect("the module is inline");
    if includes::resolve(items)? {
        // The user did not write these items, and cannot mend them.
        module.attrs.push(parse_quote! {
            #[allow(
                dead_code, improper_ctypes, missing_docs, non_camel_case_types, non_snake_case,
                non_upper_case_globals, unnecessary_transmutes, unsafe_op_in_unsafe_fn,
                unpredictable_function_pointer_comparisons, unused_imports,
                clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks, rustdoc::all
            )]
        });
    }
    let types = Types::of(items);
    let wrapper = wrapper::generate(name, file, items, &types);
    types.derive_transfer(items, &[]);
    if file.is_some() {
        stubs::replace_blocks(items, &quote!(#name))?;
    }
    items.push(Item::Verbatim(wrapper));
    Ok(quote!(#module))
}
