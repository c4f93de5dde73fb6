//! Compiler: gives the shared library its name.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libsdrad.so.0");
}
