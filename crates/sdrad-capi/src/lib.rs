//! Host or parent domain: the C API. `include/sdrad.h` is generated from it, and `docs/c.md` is its manual.
//!
//! Each function checks for null, and for handles that are closed or in use. Any other pointer must
//! be valid for the size that comes with it, as is usual in C.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod advice;
mod call;
mod callback;
mod data;
mod domain;
mod function;
mod handles;
mod library;
mod memory;
mod options;
mod pointers;
mod status;
