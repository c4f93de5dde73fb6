//! Compiles the parser.

fn main() {
    println!("cargo::rerun-if-changed=csrc");
    cc::Build::new()
        .file("csrc/http.c")
        .opt_level(2)
        .flags(["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-fstack-protector-strong"])
        .compile("http_parser");
}
