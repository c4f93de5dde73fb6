//! Compiler: the `Transfer` bounds that a generic item needs.

use std::collections::HashSet;

use proc_macro2::Ident;
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Generics, Type, parse_quote};

use crate::syntax;

/// Collections whose keys need more bounds than `Transfer`.
const KEYED: &[&str] = &["HashMap", "HashSet", "BTreeMap", "BTreeSet", "BinaryHeap"];

/// Adds to the generics of `item` what lets each of `types` cross.
///
/// It bounds the parameters, and not the types as a whole: for a recursive type,
/// that bound would depend on itself.
pub fn with_transfer<'a>(
    item: &Ident,
    generics: &Generics,
    types: impl IntoIterator<Item = &'a Type>,
) -> Generics {
    let mut needs = Needs { item, generics, found: Vec::new() };
    types.into_iter().for_each(|ty| needs.visit_type(ty));
    // Each bound is added once, or the documentation would repeat them.
    let mut seen = HashSet::new();
    needs.found.retain(|ty| seen.insert(ty.to_token_stream().to_string()));
    let mut bounded = generics.clone();
    for ty in needs.found {
        // Clippy objects to a parameter that has bounds in two places.
        let inline = bounded.type_params_mut().find(|each| {
            !each.bounds.is_empty()
                && matches!(&ty, Type::Path(ty) if ty.path.is_ident(&each.ident))
        });
        match inline {
            Some(parameter) => parameter.bounds.push(parse_quote!(::sdrad::Transfer)),
            None => {
                bounded.make_where_clause().predicates.push(parse_quote!(#ty: ::sdrad::Transfer))
            }
        }
    }
    bounded
}

/// Adds to the generics of `item` what lets each of `types` cross through serde.
pub fn with_serde<'a>(
    item: &Ident,
    generics: &Generics,
    types: impl IntoIterator<Item = &'a Type>,
) -> Generics {
    let needs = Needs { item, generics, found: Vec::new() };
    let mut bounded = generics.clone();
    for ty in types.into_iter().filter(|ty| needs.is_generic(ty)) {
        bounded
            .make_where_clause()
            .predicates
            .push(parse_quote!(#ty: ::sdrad::__private::ViaSerde<false>));
    }
    bounded
}

struct Needs<'a> {
    item: &'a Ident,
    generics: &'a Generics,
    found: Vec<Type>,
}

impl Needs<'_> {
    /// Whether `ty` is a type parameter, or an associated type of one.
    fn is_parameter(&self, ty: &Type) -> bool {
        let Type::Path(ty) = ty else { return false };
        match &ty.qself {
            Some(qualified) => self.is_generic(&qualified.ty),
            None => self.generics.type_params().any(|each| each.ident == ty.path.segments[0].ident),
        }
    }

    fn is_generic(&self, ty: &Type) -> bool {
        syntax::find(ty, &|ty| self.is_parameter(ty)).is_some()
    }

    fn is_recursive(&self, ty: &Type) -> bool {
        let names = ["Self", &self.item.to_string()];
        syntax::find(ty, &|ty| matches!(ty, Type::Path(ty) if syntax::ends_in(&ty.path, &names)))
            .is_some()
    }
}

impl Visit<'_> for Needs<'_> {
    fn visit_type(&mut self, ty: &Type) {
        let keyed = matches!(ty, Type::Path(ty) if syntax::ends_in(&ty.path, KEYED));
        if self.is_parameter(ty) || (keyed && self.is_generic(ty) && !self.is_recursive(ty)) {
            self.found.push(ty.clone());
        } else if !syntax::holds_nothing(ty) {
            visit::visit_type(self, ty);
        }
    }
}
