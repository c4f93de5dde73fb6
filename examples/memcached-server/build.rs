//! Compiles the parser.

fn main() {
    println!("cargo::rerun-if-changed=csrc");
    cc::Build::new()
        .files(["csrc/batch.c", "csrc/binary.c", "csrc/text.c"])
        .opt_level(2)
        .flags(["-std=gnu11", "-Wall", "-Wextra", "-Werror"])
        .compile("memcached_parser");
}
