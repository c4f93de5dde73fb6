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
        found = matches!(&attribute.meta, Meta::List(list)
            if list.tokens.to_string().replace(char::is_whitespace, "") == "unsafe(no_invariants)");
        if !found {
            let message = "expected `#[transfer(unsafe(no_invariants))]`";
            return Err(Error::new_spanned(attribute, message));
        }
    }
    Ok(found)
}

/// Whether the field has `#[transfer(serde)]`.
pub fn is_serde(field: &Field) -> bool {
    field.attrs.iter().any(says_serde)
}

/// Refuses any other `#[transfer]` on a field.
pub fn check_on_field(field: &Field) -> Result<()> {
    let message =
        "a field takes only `#[transfer(serde)]`; any other `#[transfer]` belongs on the type";
    let other =
        field.attrs.iter().find(|each| each.path().is_ident("transfer") && !says_serde(each));
    other.map_or(Ok(()), |attribute| Err(Error::new_spanned(attribute, message)))
}

fn says_serde(attribute: &Attribute) -> bool {
    attribute.path().is_ident("transfer")
        && attribute.parse_args::<Ident>().is_ok_and(|word| word == "serde")
}
