//! Compiler: gives the shared library its name, and an alignment at which the monitor can place it.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libsdrad.so.0,-z,max-page-size=4096");
}
