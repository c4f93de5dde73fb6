//! Compiler: `#[derive(Transfer)]`.
//!
//! The sender's value may have been overwritten by C, so `encode` looks at the bits
//! before it believes the type. `decode` builds its value in safe code alone.

mod attributes;
mod enums;
mod structs;

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Field, Fields, Result, Visibility};

use crate::{bounds, syntax};
use attributes::{Repr, Serde};

const OPT_IN: &str = "if any values of its fields make a sound value, \
                      add `#[transfer(unsafe(no_invariants))]` to the type";

/// What differs between the implementations for structs and for enums.
struct Parts {
    least_wire: TokenStream,
    plain: TokenStream,
    encode: TokenStream,
    decode: TokenStream,
}

pub fn expand(input: DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let repr = Repr::of(&input.attrs)?;
    let vouched = attributes::has_no_invariants(&input.attrs)?;
    let (fields, parts): (Vec<&Field>, Parts) = match &input.data {
        Data::Struct(data) => {
            if !vouched {
                check_public(&input, &data.fields)?;
            }
            (data.fields.iter().collect(), structs::parts(&data.fields, &repr))
        }
        Data::Enum(data) => {
            let fields = data.variants.iter().flat_map(|variant| &variant.fields);
            (fields.collect(), enums::parts(name, data, &repr)?)
        }
        Data::Union(data) => {
            let message = "a union cannot cross, because nothing says which field to check\n\
                           help: read the right field inside the domain, and return an enum";
            return Err(Error::new(data.union_token.span, message));
        }
    };
    fields.iter().try_for_each(|field| check_field(field, &repr))?;

    let types = |is_serde| {
        fields.iter().filter(move |it| attributes::is_serde(it) == is_serde).map(|it| &it.ty)
    };
    let generics = bounds::with_transfer(name, &input.generics, types(false));
    let generics = bounds::with_serde(name, &generics, types(true));
    let transfers = fields.iter().copied().map(transfer);
    let (parameters, arguments, conditions) = generics.split_for_impl();
    let drop_check = (!vouched).then(|| drop_check(name));
    let Parts { least_wire, plain, encode, decode } = parts;
    let (writer, reader) = (writer(), reader());
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #parameters ::sdrad::Transfer for #name #arguments #conditions {
            const LEAST_WIRE: ::core::primitive::usize = #least_wire;
            const PLAIN: ::core::primitive::bool = #plain;
            const DROP_STACK: ::core::primitive::usize =
                ::sdrad::__private::drop_stack(&[#(#transfers::DROP_STACK),*]);
            ::sdrad::__transfer_sized!();

            #[inline]
            fn encode(
                &self,
                #writer: &mut ::sdrad::__private::Writer,
            ) -> ::core::result::Result<(), ::sdrad::__private::Invalid> {
                #drop_check
                #encode
            }

            #[inline]
            fn decode(
                #reader: &mut ::sdrad::__private::Reader<'_>,
            ) -> ::core::result::Result<Self, ::sdrad::__private::Invalid> {
                #decode
            }
        }
    })
}

/// A domain can build any value, so safe code anywhere must be able to as well.
fn check_public(input: &DeriveInput, fields: &Fields) -> Result<()> {
    let name = &input.ident;
    if let Some(field) = fields.iter().find(|field| !matches!(field.vis, Visibility::Public(_))) {
        let message = format!(
            "`{name}` has a private field, so a domain could forge its invariants\n\
             help: make every field `pub`; or, {OPT_IN}"
        );
        return Err(match &field.ident {
            Some(ident) => Error::new_spanned(ident, message),
            None => Error::new_spanned(&field.ty, message),
        });
    }
    if fields.is_empty() && input.attrs.iter().any(|each| each.path().is_ident("non_exhaustive")) {
        let message = format!(
            "only this crate can make a `{name}`, but a domain could forge one\nhelp: {OPT_IN}"
        );
        return Err(Error::new_spanned(name, message));
    }
    Ok(())
}

fn check_field(field: &Field, repr: &Repr) -> Result<()> {
    attributes::check_on_field(field)?;
    if repr.packed && attributes::is_serde(field) {
        let message = "serde borrows a field, which a packed struct does not allow\n\
                       help: give the field the type `sdrad::Serde<_>`";
        return Err(Error::new_spanned(&field.ty, message));
    }
    let message = "a reference cannot cross between the host and a domain\n\
                   help: hold an owned value, such as a `String`, a `Vec` or a `Box`";
    syntax::find_reference(&field.ty).map_or(Ok(()), |ty| Err(Error::new_spanned(ty, message)))
}

/// Fails to compile, at the type's name, if the type implements `Drop`.
fn drop_check(name: &Ident) -> TokenStream {
    let check = quote_spanned! {name.span()=>
        ::sdrad::__private::refuse_drop(::sdrad::__private::Probe::<Self>::NEW.destructor());
    };
    quote! {
        use ::sdrad::__private::Otherwise as _;
        #check
    }
}

// Hygiene does not keep a constant of the same name from turning these locals into patterns.
fn writer() -> Ident {
    syntax::local("__writer")
}

fn reader() -> Ident {
    syntax::local("__reader")
}

/// `<Type as Transfer>`, placed so that a missing implementation is reported at the field.
fn transfer(field: &Field) -> TokenStream {
    let ty = &field.ty;
    match attributes::serde(field) {
        Some(Serde { is_whole }) => {
            quote_spanned!(ty.span()=> <#ty as ::sdrad::__private::ViaSerde<#is_whole>>)
        }
        None => quote_spanned!(ty.span()=> <#ty as ::sdrad::Transfer>),
    }
}

fn least_wire(fields: &Fields) -> TokenStream {
    let types = fields.iter().map(transfer);
    quote!(0 #(+ #types::LEAST_WIRE)*)
}

/// The braces that build a struct or variant from the wire.
fn decode_fields(fields: &Fields) -> TokenStream {
    let reader = reader();
    let members = fields.members();
    let types = fields.iter().map(transfer);
    quote!({ #(#members: #types::decode(#reader)?),* })
}
