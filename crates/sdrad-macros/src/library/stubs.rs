//! Compiler: for `load`, replaces each foreign item by one that finds its symbol at run time.

use std::mem;

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{
    Attribute, Error, FnArg, ForeignItem, ForeignItemStatic, Item, ItemForeignMod, Meta, Result,
    Signature, Token, Type,
};

use super::functions::{self, Function};

/// The attributes that mean the same on a definition as on a declaration.
const KEPT: &[&str] = &["cfg", "doc", "deprecated", "allow"];

/// `wrapper` is the path from `items` to the struct.
pub fn replace_blocks(items: &mut Vec<Item>, wrapper: &TokenStream) -> Result<()> {
    for mut item in mem::take(items) {
        match &mut item {
            Item::ForeignMod(block) => item = Item::Verbatim(stubs(block, wrapper)?),
            Item::Mod(module) => {
                if let Some((_, inner)) = &mut module.content {
                    replace_blocks(inner, &quote!(super::#wrapper))?;
                }
            }
            _ => {}
        }
        items.push(item);
    }
    Ok(())
}

fn stubs(block: &ItemForeignMod, wrapper: &TokenStream) -> Result<TokenStream> {
    let inherited = functions::select(&block.attrs, &["cfg", "allow"]);
    let stub = |item: &ForeignItem| {
        let definition = match (functions::read(item, &block.abi), read_variable(item)) {
            (Some(function), _) => function_stub(&function, wrapper),
            (_, Some(variable)) => variable_stub(&variable, wrapper),
            _ => {
                let text = "`load` can replace only functions and statics\n\
                            help: write out what this item declares";
                return Err(Error::new_spanned(item, text));
            }
        };
        Ok(quote! {
            #(#inherited)*
            #[allow(
                dead_code, improper_ctypes_definitions, non_snake_case, non_upper_case_globals,
                clippy::all, clippy::undocumented_unsafe_blocks
            )]
            #definition
        })
    };
    block.items.iter().map(stub).collect()
}

fn read_variable(item: &ForeignItem) -> Option<ForeignItemStatic> {
    match item {
        ForeignItem::Static(item) => Some(item.clone()),
        ForeignItem::Verbatim(tokens) => {
            functions::without("safe", tokens).or_else(|| functions::without("unsafe", tokens))
        }
        _ => None,
    }
}

fn argument_types(signature: &Signature) -> Vec<&Type> {
    let types = signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(input) => Some(&*input.ty),
        FnArg::Receiver(_) => None,
    });
    types.collect()
}

/// The type of a pointer to the function, where its lifetimes are in scope.
pub fn pointer_type(Function { signature, abi, .. }: &Function) -> TokenStream {
    let (types, output) = (argument_types(signature), &signature.output);
    let rest = signature.variadic.as_ref().map(|_| quote!(...));
    quote!(unsafe #abi fn(#(#types,)* #rest) #output)
}

/// It keeps the ABI, so that it can be passed to C as the real function can.
fn function_stub(function: &Function, wrapper: &TokenStream) -> TokenStream {
    let Function { signature, visibility, abi, attributes, .. } = function;
    let Signature { ident, generics, output, .. } = signature;
    let (symbol, pointer) = (symbol(wrapper, ident, attributes), pointer_type(function));
    let kept = functions::select(attributes, KEPT);
    if signature.variadic.is_some() {
        let lifetimes = generics.lifetimes().map(|each| &each.lifetime);
        return quote! {
            #(#kept)*
            #visibility static #ident: ::sdrad::__private::Variadic<for<#(#lifetimes),*> #pointer> =
                unsafe { ::sdrad::__private::Variadic::new(#symbol) };
        };
    }
    let types = argument_types(signature);
    let names: Vec<Ident> = (1..=types.len()).map(|index| format_ident!("__{index}")).collect();
    let unsafety = (!function.declared_safe).then(|| quote!(unsafe));
    let (must_use, bounds) = (functions::select(attributes, &["must_use"]), &generics.where_clause);
    quote! {
        #(#kept)*
        #(#must_use)*
        #[inline]
        #visibility #unsafety #abi fn #ident #generics(#(#names: #types),*) #output #bounds {
            static __SYMBOL: ::sdrad::__private::Symbol = #symbol;
            unsafe { ::core::mem::transmute::<*mut _, #pointer>(__SYMBOL.get())(#(#names),*) }
        }
    }
}

/// It is a constant, so that `&raw const NAME`, which would miss the variable, does not compile.
fn variable_stub(variable: &ForeignItemStatic, wrapper: &TokenStream) -> TokenStream {
    let ForeignItemStatic { attrs, vis, ident, ty, .. } = variable;
    let (kept, symbol) = (functions::select(attrs, KEPT), symbol(wrapper, ident, attrs));
    quote! {
        #(#kept)*
        #vis const #ident: ::sdrad::__private::Variable<#ty> = {
            static __SYMBOL: ::sdrad::__private::Symbol = #symbol;
            ::sdrad::__private::Variable::new(&__SYMBOL)
        };
    }
}

/// The `Symbol` of the item that has this name and these attributes.
pub fn symbol(wrapper: &TokenStream, ident: &Ident, attributes: &[Attribute]) -> TokenStream {
    let own = ident.unraw().to_string();
    let name = attributes.iter().rfold(quote!(#own), |name, each| link_name(&each.meta, name));
    quote!(::sdrad::__private::Symbol::new(#wrapper::__FILE, #name))
}

/// An expression for the name that `attribute` gives the symbol, if it gives one.
fn link_name(attribute: &Meta, otherwise: TokenStream) -> TokenStream {
    match attribute {
        Meta::NameValue(pair) if pair.path.is_ident("link_name") => {
            let name = &pair.value;
            quote!(#name)
        }
        Meta::List(list) if list.path.is_ident("cfg_attr") => {
            let parts = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
            let mut parts = parts.unwrap_or_default().into_iter();
            let Some(condition) = parts.next() else { return otherwise };
            let name = parts.rfold(otherwise.clone(), |name, each| link_name(&each, name));
            quote!(if ::core::cfg!(#condition) { #name } else { #otherwise })
        }
        _ => otherwise,
    }
}
