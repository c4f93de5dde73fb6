//! Compiler: the struct that owns the domain, and its methods.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Expr, Fields, FnArg, ForeignItem, Item, Pat, ReturnType, Type, parse_quote};

use super::functions::{self, Function};
use super::stubs;
use super::types::{Crossing, Facts, Types};
use crate::syntax;

/// The names of the struct's own items, which no method may take.
const RESERVED: &[&str] = &["new", "OMITTED"];

/// What all methods are made from.
struct Wrapper<'a> {
    name: &'a Ident,
    types: &'a Types,
    /// Whether the domain loads the library by name.
    is_loaded: bool,
    /// The names of the functions at the root.
    functions: HashSet<String>,
    /// Names that a foreign function's argument may have, and a method's may not.
    values: HashSet<String>,
}

/// `file` is the argument of `load`.
pub fn generate(name: &Ident, file: Option<&Expr>, items: &[Item], types: &Types) -> TokenStream {
    let functions = functions::find(items);
    let at_root = functions.iter().filter(|each| !each.nested);
    // With `load`, a variadic function becomes a static.
    let variadic = functions.iter().map(|each| &each.signature);
    let statics = variadic.filter(|each| file.is_some() && each.variadic.is_some());
    let values = items.iter().flat_map(value_names).chain(statics.map(|each| &each.ident));
    let wrapper = Wrapper {
        name,
        types,
        is_loaded: file.is_some(),
        functions: at_root.map(|each| each.signature.ident.to_string()).collect(),
        values: values.map(Ident::to_string).collect(),
    };
    let [mut methods, mut refusals, mut omitted, mut listing]: [TokenStream; 4] =
        Default::default();
    for function in &functions {
        let Some(reason) = wrapper.obstacle(function) else {
            methods.extend(wrapper.method(function));
            continue;
        };
        let conditions = &function.conditions;
        let left_out = function.signature.ident.unraw().to_string();
        let line = format!("- `{left_out}`: {reason}");
        let predicates = conditions.iter().filter_map(|each| each.meta.require_list().ok());
        let predicates = predicates.map(|list| &list.tokens);
        listing.extend(quote!(#[cfg_attr(all(#(#predicates),*), doc = #line)]));
        omitted.extend(quote!(#(#conditions)* (#left_out, #reason),));
        if !function.nested {
            refusals.extend(wrapper.refusal(function, &reason));
        }
    }
    let heading = (!listing.is_empty()).then(|| quote!(#[doc = "\n# Left out"]));
    let constant = file.map(|file| quote!(const __FILE: &'static ::core::primitive::str = #file;));
    let load = file.map(|_| {
        quote! {
            let mut __domain = __domain;
            ::sdrad::__private::load_in(&mut __domain, || ::sdrad::__private::load(Self::__FILE));
        }
    });
    quote! {
        #[doc = "The library in a domain of its own, with a method for each function."]
        #[doc = ""]
        #[doc = "It dereferences to its `Domain`."]
        #heading
        #listing
        #[derive(::core::fmt::Debug)]
        pub struct #name {
            domain: ::sdrad::Domain,
        }

        #[allow(dead_code, deprecated, non_snake_case, private_bounds, private_interfaces, clippy::all)]
        impl #name {
            #[doc = "The functions that have no method, each with the reason."]
            pub const OMITTED: &'static [(&'static ::core::primitive::str, &'static ::core::primitive::str)] =
                &[#omitted];

            #[doc = "The library in a new domain with no limits. For limits, convert from a `Domain`."]
            pub fn new() -> Self {
                <Self as ::core::convert::From<::sdrad::Domain>>::from(::sdrad::Domain::new())
            }

            #constant

            #methods
        }

        #refusals

        impl ::core::default::Default for #name {
            fn default() -> Self {
                Self::new()
            }
        }

        impl ::core::convert::From<::sdrad::Domain> for #name {
            fn from(__domain: ::sdrad::Domain) -> Self {
                #load
                Self { domain: __domain }
            }
        }

        impl ::core::ops::Deref for #name {
            type Target = ::sdrad::Domain;

            #[inline]
            fn deref(&self) -> &::sdrad::Domain {
                &self.domain
            }
        }

        impl ::core::ops::DerefMut for #name {
            #[inline]
            fn deref_mut(&mut self) -> &mut ::sdrad::Domain {
                &mut self.domain
            }
        }
    }
}

impl Wrapper<'_> {
    fn result(&self, function: &Function) -> Facts {
        match &function.signature.output {
            ReturnType::Default => Facts::default(),
            ReturnType::Type(_, ty) => self.types.facts(ty),
        }
    }

    /// Why the function can have no method.
    fn obstacle(&self, function: &Function) -> Option<String> {
        if function.nested {
            return Some("it is in a nested module".into());
        }
        if function.signature.variadic.is_some() {
            return Some("it is variadic".into());
        }
        match self.result(function) {
            Facts { is_function: true, .. } => {
                Some("it returns a function pointer, which the host must not call".into())
            }
            Facts { crossing: Crossing::No(what), .. } => {
                Some(format!("its result cannot cross, because it is or holds {what}"))
            }
            _ => None,
        }
    }

    fn method_name(&self, function: &Function) -> Ident {
        let ident = &function.signature.ident;
        if !RESERVED.iter().any(|reserved| ident == reserved) {
            return ident.clone();
        }
        let mut name = format!("{ident}_");
        while self.functions.contains(&name) {
            name.push('_');
        }
        Ident::new(&name, ident.span())
    }

    fn arguments<'a>(&self, function: &'a Function) -> (Vec<Ident>, Vec<&'a Type>) {
        let (mut names, mut types): (Vec<Ident>, Vec<&Type>) = Default::default();
        for (index, input) in function.signature.inputs.iter().enumerate() {
            let FnArg::Typed(input) = input else { continue };
            let mut name = match &*input.pat {
                Pat::Ident(pattern) => pattern.ident.to_string(),
                _ => format!("arg{}", index + 1),
            };
            while self.values.contains(&name) || names.iter().any(|taken| *taken == name) {
                name.push('_');
            }
            names.push(syntax::local(&name));
            types.push(&input.ty);
        }
        (names, types)
    }

    fn method(&self, function: &Function) -> TokenStream {
        let Function { signature, conditions, notes, .. } = function;
        let (raw, method) = (&signature.ident, self.method_name(function));
        let (names, types) = self.arguments(function);
        let facts: Vec<Facts> = types.iter().map(|ty| self.types.facts(ty)).collect();
        // The closure is `Fn`, and an argument need not be `Copy`. It runs once.
        let values = names.iter().zip(&facts).map(|(name, facts)| match facts.is_function {
            true => quote!(::sdrad::__private::translated(::core::ptr::read(&*#name))),
            false => quote!(::core::ptr::read(&*#name)),
        });

        let success = syntax::success(&signature.output);
        let mut generics = signature.generics.clone();
        if self.result(function).crossing == Crossing::Unknown {
            // With `for`, the compiler checks the bound at each call, and not here.
            let bound = parse_quote!(for<'__call> #success: ::sdrad::Transfer);
            generics.make_where_clause().predicates.push(bound);
        }
        let bounds = &generics.where_clause;

        let mut summary = format!("\nCalls `{}` inside the domain.", raw.unraw());
        let is_unsafe = !function.declared_safe && facts.iter().any(|each| each.holds_pointer);
        if is_unsafe {
            summary += "\n\n# Safety\nThe function's own rules for its pointers apply. \
                        It can read whatever they lead to, in the host too.";
        }
        let unsafety = is_unsafe.then(|| quote!(unsafe));
        let call = if self.is_loaded {
            let symbol = stubs::symbol(&self.name.to_token_stream(), raw, &function.attributes);
            let (pointer, address) = (stubs::pointer_type(function), syntax::local("__address"));
            quote! {
                ::sdrad::__private::flatten(self.domain.call(move || {
                    static __SYMBOL: ::sdrad::__private::Symbol = #symbol;
                    __SYMBOL.find().map(|#address| -> #success {
                        unsafe { ::core::mem::transmute::<*mut _, #pointer>(#address)(#(#values),*) }
                    })
                }))
            }
        } else {
            quote!(self.domain.call(move || -> #success { unsafe { #raw(#(#values),*) } }))
        };
        quote! {
            #(#conditions)*
            #(#notes)*
            #[doc = ""]
            #[doc = #summary]
            #[inline]
            pub #unsafety fn #method #generics(&mut self, #(#names: #types),*)
                -> ::core::result::Result<#success, ::sdrad::Error> #bounds
            {
                #(let #names = ::core::mem::ManuallyDrop::new(#names);)*
                #call
            }
        }
    }

    /// A hidden method, any call of which fails to compile and gives the reason.
    fn refusal(&self, function: &Function, reason: &str) -> TokenStream {
        let Function { signature, conditions, .. } = function;
        let (name, method) = (self.name, self.method_name(function));
        let message = format!("`{}` has no method: {reason}", signature.ident.unraw());
        let (_, types) = self.arguments(function);
        let generics = &signature.generics;
        let success = syntax::success(&signature.output);
        quote! {
            #(#conditions)*
            #[allow(dead_code, deprecated, non_snake_case, private_interfaces, clippy::all)]
            const _: () = {
                #[diagnostic::on_unimplemented(
                    message = #message,
                    label = "left out of the wrapper",
                    note = "call the function itself inside `Domain::call`, and return what can cross"
                )]
                pub trait Wrapped {}

                impl #name {
                    #[doc(hidden)]
                    pub fn #method #generics(&mut self, #(_: #types),*)
                        -> ::core::result::Result<#success, ::sdrad::Error>
                    where
                        for<'__call> Self: Wrapped,
                    {
                        ::core::unreachable!()
                    }
                }
            };
        }
    }
}

/// The names that an item defines and a pattern cannot bind.
fn value_names(item: &Item) -> Vec<&Ident> {
    match item {
        Item::Const(item) => vec![&item.ident],
        Item::Static(item) => vec![&item.ident],
        Item::Struct(item) if !matches!(item.fields, Fields::Named(_)) => vec![&item.ident],
        Item::ForeignMod(block) => {
            let statics = block.items.iter().filter_map(|item| match item {
                ForeignItem::Static(item) => Some(&item.ident),
                _ => None,
            });
            statics.collect()
        }
        _ => Vec::new(),
    }
}
