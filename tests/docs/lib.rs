//! Runs the code in the README and the manual as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/production.md")]
struct Manual;
