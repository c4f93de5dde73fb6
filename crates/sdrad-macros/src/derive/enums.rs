//! Compiler: an enum crosses as the index of its variant, and then that variant's fields.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{ToTokens, quote};
use syn::{DataEnum, Error, Result, Variant};

use super::{Parts, Repr, decode_fields, least_wire, reader, transfer, writer};
use crate::syntax;

pub fn parts(name: &Ident, data: &DataEnum, repr: &Repr) -> Result<Parts> {
    let (writer, reader) = (writer(), reader());
    let complaint = format!("a `{name}` is none of its variants");
    let invalid = quote!(::core::result::Result::Err(::sdrad::__private::Invalid(#complaint)));
    if data.variants.is_empty() {
        let (least_wire, plain) = (quote!(0), quote!(false));
        return Ok(Parts { least_wire, plain, encode: invalid.clone(), decode: invalid });
    }

    // The index is no wider than the tag in memory, so the wire is not much larger than the value.
    let count = data.variants.len();
    let index_type = match count {
        1 => quote!(()),
        2..=0x100 => quote!(::core::primitive::u8),
        0x101..=0x10000 => quote!(::core::primitive::u16),
        _ => quote!(::core::primitive::u32),
    };
    let index_transfer = quote!(<#index_type as ::sdrad::Transfer>);
    let (mut encoders, mut decoders): (Vec<TokenStream>, Vec<TokenStream>) = Default::default();
    for (index, Variant { ident, fields, .. }) in data.variants.iter().enumerate() {
        let index = if count == 1 {
            quote!(())
        } else {
            Literal::usize_unsuffixed(index).to_token_stream()
        };
        let members = fields.members();
        let transfers = fields.iter().map(transfer);
        let values: Vec<Ident> =
            (0..fields.len()).map(|index| syntax::local(&format!("__field{index}"))).collect();
        encoders.push(quote! {
            Self::#ident { #(#members: #values),* } => {
                #index_transfer::encode(&#index, #writer)?;
                #(#transfers::encode(#values, #writer)?;)*
            }
        });
        let built = decode_fields(fields);
        decoders.push(quote!(#index => ::core::result::Result::Ok(Self::#ident #built),));
    }

    let check = check_tag(name, data, repr, &invalid)?;
    Ok(Parts {
        least_wire: match count {
            1 => least_wire(&data.variants[0].fields),
            _ => quote!(#index_transfer::LEAST_WIRE),
        },
        plain: quote!(false),
        encode: quote! {
            #check
            match self { #(#encoders)* }
            ::core::result::Result::Ok(())
        },
        decode: quote!(match #index_transfer::decode(#reader)? { #(#decoders)* _ => #invalid }),
    })
}

/// Refuses a tag that is no variant's. A `match` would take it for one of them.
fn check_tag(
    name: &Ident,
    data: &DataEnum,
    repr: &Repr,
    invalid: &TokenStream,
) -> Result<TokenStream> {
    let fieldless = data.variants.iter().all(|variant| variant.fields.is_empty());
    let integer = match &repr.integer {
        Some(integer) => quote!(::core::primitive::#integer),
        None => quote!(::core::primitive::isize),
    };
    // The tag is at the start, and has the size of this type.
    let sized_as = match repr {
        Repr { integer: Some(_), .. } => integer.clone(),
        Repr { aligned: false, .. } if fieldless => quote!(Self),
        Repr { c: true, .. } => quote!(::core::ffi::c_int),
        _ if fieldless => {
            let message = "the size of this enum's tag is unknown, so it cannot be checked\n\
                           help: name it, as in `#[repr(u8)]`";
            return Err(Error::new_spanned(name, message));
        }
        // The compiler alone knows where the tag is, or whether there is one.
        _ => return Ok(TokenStream::new()),
    };

    let (mut base, mut steps) = (quote!(0), 0_u128);
    let mut discriminants = Vec::new();
    for variant in &data.variants {
        if let Some((_, explicit)) = &variant.discriminant {
            (base, steps) = (explicit.to_token_stream(), 0);
        }
        discriminants.push(quote!(#integer::wrapping_add(#base, #steps as _)));
        steps += 1;
    }
    let tag = syntax::local("__tag");
    Ok(quote! {
        let #tag = unsafe { ::sdrad::__private::Tag::<#sized_as>::of(self) };
        match () {
            #(() if #tag.is(const { #discriminants as _ }) => {})*
            () => return #invalid,
        }
    })
}
