//! Compiler: `#[isolate]`.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{
    Attribute, Error, Expr, FnArg, GenericParam, Item, ItemFn, Meta, MetaNameValue, Pat, Result,
    ReturnType, Signature, Token, Type, parse_quote,
};

use crate::{bounds, syntax};

/// How an argument reaches the body.
enum Passing<'a> {
    InPlace,
    /// Copied in, for the body to own.
    Moved,
    /// Copied in, and written back on success if it is `&mut`. Holds the type behind the reference.
    Lent(&'a Type),
}

/// A method of `Builder`, and its argument.
type Setting = (Ident, Expr);

pub fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let settings = settings(arguments)?;
    let item: ItemFn = syn::parse2(item).map_err(|error| {
        Error::new(error.span(), "`isolate` belongs on a function that has a body")
    })?;
    let is_associated = item.sig.receiver().is_some() || names_self(&item);
    let ItemFn { mut attrs, vis, sig, block } = item;
    check_signature(&sig)?;
    let reads_host = settings.iter().all(|(method, _)| method != "host_access");

    let mut outer = sig.clone();
    outer.inputs.clear();
    let mut values = Vec::new();
    let mut crossing = Vec::new();
    // Nested pairs, since tuples are arguments only up to some length.
    let (mut sent, mut received) = (quote!(()), quote!(()));
    for (index, input) in sig.inputs.iter().enumerate() {
        let (name, ty, declaration) = declare(input, index, &sig.ident)?;
        outer.inputs.push(declaration);
        let argument = match passing(ty, reads_host)? {
            Passing::InPlace => {
                values.push(name);
                continue;
            }
            Passing::Moved => {
                crossing.push(ty);
                quote_spanned!(ty.span()=> ::sdrad::__private::Moved(&#name))
            }
            Passing::Lent(target) => {
                crossing.push(target);
                quote!(#name)
            }
        };
        let copy = syntax::local(&format!("__copy{index}"));
        (sent, received) = (quote!((#argument, #sent)), quote!((#copy, #received)));
        values.push(copy);
    }
    if let ReturnType::Type(_, ty) = &sig.output {
        crossing.push(ty);
    }
    let success = syntax::success(&sig.output);
    outer.output = parse_quote!(-> ::core::result::Result<#success, ::sdrad::Error>);
    let is_self = |ty: &Type| matches!(ty, Type::Path(ty) if ty.path.is_ident("Self"));
    let self_crosses = crossing.iter().any(|ty| syntax::find(ty, &is_self).is_some());
    outer.generics = bounds::with_transfer(&sig.ident, &sig.generics, crossing);
    if self_crosses {
        outer.generics.make_where_clause().predicates.push(parse_quote!(Self: ::sdrad::Transfer));
    }

    let mut inner = sig.clone();
    if is_associated {
        inner.ident = format_ident!("__isolated_{}", sig.ident);
    }
    let (domain, call) = (domain(&settings), call(&inner, is_associated, &values));
    let closure = quote!(move |#received| -> #success { #call });
    let run = quote_spanned! {Span::call_site().located_at(sig.ident.span())=>
        #domain.call_using(#sent, #closure)
    };
    if !is_associated {
        // The body keeps its name, so that recursion stays in the one domain.
        return Ok(quote!(#(#attrs)* #vis #outer { #inner #block #run }));
    }
    // An item within the method could not name `Self`, so the body stands beside it.
    let shared = share(&mut attrs);
    Ok(quote! {
        #(#attrs)*
        #vis #outer { #run }

        #(#shared)*
        #[doc(hidden)]
        #[allow(non_snake_case)]
        #inner #block
    })
}

fn settings(arguments: TokenStream) -> Result<Vec<Setting>> {
    let malformed = |span| {
        let text = "expected methods of `Builder` with their arguments\n\
                    help: write `#[isolate(timeout = LIMIT, memory_limit = 64 << 20)]`";
        Error::new(span, text)
    };
    let list = Punctuated::<MetaNameValue, Token![,]>::parse_terminated
        .parse2(arguments)
        .map_err(|error| malformed(error.span()))?;
    let setting = |each: MetaNameValue| match each.path.get_ident() {
        Some(method) => Ok((method.clone(), each.value)),
        None => Err(malformed(each.path.span())),
    };
    list.into_iter().map(setting).collect()
}

fn domain(settings: &[Setting]) -> TokenStream {
    if settings.is_empty() {
        return quote!(::sdrad::Domain::new());
    }
    let calls = settings.iter().map(|(method, value)| quote!(.#method(#value)));
    quote!(::sdrad::Domain::builder() #(#calls)* .build()?)
}

/// Whether the function names the `Self` of an `impl` around it.
fn names_self(function: &ItemFn) -> bool {
    struct Search(bool);

    impl Visit<'_> for Search {
        fn visit_ident(&mut self, ident: &Ident) {
            self.0 |= ident == "Self";
        }

        fn visit_macro(&mut self, call: &syn::Macro) {
            self.0 |= has_self(call.tokens.clone());
        }

        // An item in the body has its own `Self`.
        fn visit_item(&mut self, _: &Item) {}
    }

    fn has_self(tokens: TokenStream) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Group(group) => has_self(group.stream()),
            TokenTree::Ident(ident) => ident == "Self",
            _ => false,
        })
    }

    let mut search = Search(false);
    visit::visit_item_fn(&mut search, function);
    search.0
}

/// The attributes that the body needs too. Only one of the two functions could fulfil an `expect`,
/// so that becomes an `allow`.
fn share(attributes: &mut [Attribute]) -> Vec<Attribute> {
    for attribute in attributes.iter_mut().filter(|each| each.path().is_ident("expect")) {
        if let Meta::List(list) = &mut attribute.meta {
            list.path = parse_quote!(allow);
        }
    }
    let is_shared =
        |each: &&Attribute| syntax::ends_in(each.path(), &["cfg", "allow", "warn", "deny"]);
    attributes.iter().filter(is_shared).cloned().collect()
}

fn call(sig: &Signature, is_associated: bool, values: &[Ident]) -> TokenStream {
    let (scope, function) = (is_associated.then(|| quote!(Self::)), &sig.ident);
    let generics = sig.generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(&parameter.ident),
        GenericParam::Const(parameter) => Some(&parameter.ident),
        GenericParam::Lifetime(_) => None,
    });
    let call = quote!(#scope #function::<#(#generics),*>(#(#values),*));
    if sig.unsafety.is_some() { quote!(unsafe { #call }) } else { call }
}

fn refuse<T>(place: impl ToTokens, what: &str, help: &str) -> Result<T> {
    Err(Error::new_spanned(place, format!("{what}\nhelp: {help}")))
}

fn check_signature(sig: &Signature) -> Result<()> {
    if let Some(token) = sig.asyncness {
        let help = "isolate a plain function, and call it where blocking is allowed";
        return refuse(token, "an `async fn` cannot run in a domain", help);
    }
    if let Some(token) = sig.constness {
        return refuse(token, "a domain exists only at run time", "remove `const`");
    }
    if let Some(abi) = &sig.abi {
        let help = "isolate a Rust function, and call it from this one";
        return refuse(abi, "an isolated function returns a `Result`, which C cannot take", help);
    }
    let ReturnType::Type(_, ty) = &sig.output else { return Ok(()) };
    if let Some(ty) = syntax::find_reference(ty) {
        let help = "return an owned value, such as a `String` or a `Vec`";
        return refuse(ty, "a reference cannot leave the domain", help);
    }
    match syntax::find(ty, &|ty| matches!(ty, Type::ImplTrait(_) | Type::TraitObject(_))) {
        Some(ty) => {
            let help = "name a type that implements `Transfer`; collect an iterator in a `Vec`";
            refuse(ty, "a value of a hidden type cannot leave the domain", help)
        }
        None => Ok(()),
    }
}

/// An argument's name, type and declaration in the outer function. Settings may use the name.
fn declare<'a>(
    input: &'a FnArg,
    index: usize,
    function: &Ident,
) -> Result<(Ident, &'a Type, FnArg)> {
    let input = match input {
        FnArg::Typed(input) => input,
        FnArg::Receiver(receiver) => {
            let mut outer = receiver.clone();
            outer.mutability = outer.mutability.filter(|_| receiver.reference.is_some());
            return Ok((receiver.self_token.into(), &receiver.ty, outer.into()));
        }
    };
    if let Some(cfg) = input.attrs.iter().find(|each| each.path().is_ident("cfg")) {
        return refuse(cfg, "an argument cannot be conditional", "put `cfg` on the function");
    }
    let name = match &*input.pat {
        // The body, being an item, would hide an argument of its own name.
        Pat::Ident(pattern) if pattern.ident != *function => pattern.ident.clone(),
        pattern => {
            format_ident!("__argument{index}", span = Span::mixed_site().located_at(pattern.span()))
        }
    };
    let ty = &*input.ty;
    Ok((name.clone(), ty, parse_quote!(#name: #ty)))
}

fn passing(ty: &Type, reads_host: bool) -> Result<Passing<'_>> {
    if let Some(ty) = syntax::find(ty, &|ty| matches!(ty, Type::TraitObject(_) | Type::BareFn(_))) {
        let help = "take a reference to a generic type, as in `&impl Trait` or `&impl Fn()`";
        return refuse(ty, "this would run the host's code, with the host's globals", help);
    }
    let is_shared = |ty: &Type| matches!(ty, Type::Reference(ty) if ty.mutability.is_none());
    if reads_host && (is_shared(syntax::bare(ty)) || syntax::optional(ty).is_some_and(is_shared)) {
        return Ok(Passing::InPlace);
    }
    let (passing, copied) = match syntax::bare(ty) {
        Type::Reference(reference) => (Passing::Lent(&reference.elem), &*reference.elem),
        _ => (Passing::Moved, ty),
    };
    let Some(ty) = syntax::find_reference(copied) else { return Ok(passing) };
    let help = match reads_host {
        true => "pass the whole argument by shared reference, to read it in place",
        false => "with `host_access` every argument is copied, so it must own its contents",
    };
    refuse(ty, "a reference cannot be copied into the domain", help)
}
