//! A misuse fails to compile, at the user's line and with the cure. No domain runs here.
//!
//! After a change to a message, rerun with `TRYBUILD=overwrite` and read the difference.

#[test]
fn misuse_is_reported_with_its_cure() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
