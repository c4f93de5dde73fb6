//! Compiler: sets `cfg(has_back_end)` where `sdrad-sys` has built the core.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("DEP_SDRAD_CORE_BUILT").is_some() {
        println!("cargo::rustc-cfg=has_back_end");
    }
}
