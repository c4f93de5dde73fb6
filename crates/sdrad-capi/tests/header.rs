//! `include/sdrad.h` is what the source says. `SDRAD_UPDATE_DOCS=1` rewrites it.

use std::{env, fs};

#[test]
fn header_is_up_to_date() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut text = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/lib.rs")
        .generate()
        .unwrap()
        .write(&mut text);
    if env::var_os("SDRAD_UPDATE_DOCS").is_some() {
        fs::write("include/sdrad.h", &text).unwrap();
    }
    assert!(fs::read("include/sdrad.h").unwrap() == text, "run this test with SDRAD_UPDATE_DOCS=1");
}
