//! Compiles the shims, and links the system libraries that they call.

fn main() {
    println!("cargo::rerun-if-changed=shims");

    let libxml2 = pkg_config::Config::new()
        .cargo_metadata(false)
        .probe("libxml-2.0")
        .expect("libxml2's headers are missing; `tests/run` installs them");

    strict_build()
        .includes(libxml2.include_paths)
        .files(["jpeg", "leveldb", "pcre2", "png", "xml"].map(|name| format!("shims/{name}.c")))
        .compile("shims");
    strict_build().cpp(true).std("c++17").file("shims/exceptions.cpp").compile("exceptions");
    strict_build().cpp(true).std("c++17").file("shims/streams.cpp").compile("streams");

    let object = format!("{}/glog.so", std::env::var("OUT_DIR").expect("Cargo sets it"));
    let mut compiler = cc::Build::new().cpp(true).get_compiler().to_command();
    compiler.args(["-shared", "shims/glog.cpp", "-lglog", "-o", &object]);
    assert!(compiler.status().is_ok_and(|it| it.success()), "`tests/run` installs glog");

    for library in ["jpeg", "leveldb", "pcre2-8", "png", "snappy", "xml2"] {
        println!("cargo::rustc-link-lib={library}");
    }
}

fn strict_build() -> cc::Build {
    let mut build = cc::Build::new();
    build.flags(["-Wall", "-Wextra", "-Werror"]);
    build
}
