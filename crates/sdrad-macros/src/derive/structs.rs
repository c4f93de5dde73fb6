//! Compiler: a struct crosses as its fields, in order.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Fields, Member, Type};

use super::{Parts, Repr, decode_fields, least_wire, reader, transfer, writer};
use crate::syntax;

pub fn parts(fields: &Fields, repr: &Repr) -> Parts {
    let (writer, reader) = (writer(), reader());
    let members: Vec<Member> = fields.members().collect();
    let types: Vec<&Type> = fields.iter().map(|field| &field.ty).collect();
    let transfers: Vec<TokenStream> = fields.iter().map(transfer).collect();
    let (encode, built) = if repr.packed {
        // A packed field cannot be borrowed. Its copy is untyped, so that it keeps
        // the bits that C wrote and is not dropped.
        let copy = syntax::local("__copy");
        let encode = quote! {#(
            let #copy = unsafe {
                (&raw const self.#members).cast::<::core::mem::MaybeUninit<#types>>().read_unaligned()
            };
            #writer.temporary::<#types>(unsafe { #copy.assume_init_ref() })?;
        )*};
        (encode, quote!({ #(#members: #reader.temporary::<#types>()?),* }))
    } else {
        (quote!(#(#transfers::encode(&self.#members, #writer)?;)*), decode_fields(fields))
    };
    Parts {
        least_wire: least_wire(fields),
        // Plain fields with no padding: a slice of such structs crosses in one copy.
        plain: quote! {
            #(#transfers::PLAIN &&)*
            ::core::mem::size_of::<Self>() == 0 #(+ ::core::mem::size_of::<#types>())*
        },
        encode: quote!(#encode ::core::result::Result::Ok(())),
        decode: quote!(::core::result::Result::Ok(Self #built)),
    }
}
