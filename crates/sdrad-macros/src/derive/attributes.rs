//! Compiler: reads `#[repr]` and `#[transfer]`.

use proc_macro2::Ident;
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, Field, Meta, Result, Token};

const INTEGERS: &[&str] =
    &["u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize"];

#[derive(Default)]
pub struct Repr {
    pub c: bool,
    pub packed: bool,
    pub aligned: bool,
    pub integer: Option<Ident>,
}

impl Repr {
    pub fn of(attributes: &[Attribute]) -> Result<Repr> {
        let mut repr = Repr::default();
        for attribute in attributes.iter().filter(|each| each.path().is_ident("repr")) {
            for hint in
                attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?
            {
                let name = hint.path().require_ident()?;
                match name.to_string().as_str() {
                    "C" => repr.c = true,
                    "packed" => repr.packed = true,
                    "align" => repr.aligned = true,
                    other if INTEGERS.contains(&other) => repr.integer = Some(name.clone()),
                    _ => {}
                }
            }
        }
        Ok(repr)
    }
}

/// Whether the type has `#[transfer(unsafe(no_invariants))]`.
pub fn has_no_invariants(attributes: &[Attribute]) -> Result<bool> {
    let mut found = false;
    for attribute in attributes.iter().filter(|each| each.path().is_ident("transfer")) {
        found = says(attribute, "unsafe(no_invariants)");
        if !found {
            let message = "expected `#[transfer(unsafe(no_invariants))]`";
            return Err(Error::new_spanned(attribute, message));
        }
    }
    Ok(found)
}

/// `#[transfer(serde)]` or `#[transfer(serde(whole))]`.
pub struct Serde {
    pub is_whole: bool,
}

impl Serde {
    fn of(attribute: &Attribute) -> Option<Serde> {
        let is_whole = says(attribute, "serde(whole)");
        (is_whole || says(attribute, "serde")).then_some(Serde { is_whole })
    }
}

pub fn serde(field: &Field) -> Option<Serde> {
    field.attrs.iter().find_map(Serde::of)
}

pub fn is_serde(field: &Field) -> bool {
    serde(field).is_some()
}

/// Refuses any other `#[transfer]` on a field.
pub fn check_on_field(field: &Field) -> Result<()> {
    let message = "a field takes only `#[transfer(serde)]` or `#[transfer(serde(whole))]`; \
                   any other `#[transfer]` belongs on the type";
    let other =
        field.attrs.iter().find(|it| it.path().is_ident("transfer") && Serde::of(it).is_none());
    other.map_or(Ok(()), |attribute| Err(Error::new_spanned(attribute, message)))
}

fn says(attribute: &Attribute, words: &str) -> bool {
    matches!(&attribute.meta, Meta::List(list) if list.path.is_ident("transfer")
        && list.tokens.to_string().replace(char::is_whitespace, "") == words)
}
