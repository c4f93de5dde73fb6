//! Compiles the C and assembly core.

use std::env;

const SOURCES: [&str; 13] = [
    "csrc/actions.c",
    "csrc/child.c",
    "csrc/child_entry.S",
    "csrc/gate.S",
    "csrc/instance.S",
    "csrc/interpose.c",
    "csrc/loader.S",
    "csrc/probe.S",
    "csrc/redirect.c",
    "csrc/signal.c",
    "csrc/signal_entry.S",
    "csrc/streams.c",
    "csrc/threads.c",
];

fn main() {
    println!("cargo::rerun-if-changed=csrc");
    let target: [String; 4] = ["ARCH", "OS", "ENV", "POINTER_WIDTH"]
        .map(|part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default());
    if target != ["x86_64", "linux", "gnu", "64"] {
        println!("cargo::error=sdrad runs only on x86_64-unknown-linux-gnu");
        return;
    }
    cc::Build::new()
        .files(SOURCES)
        .opt_level(2)
        .flag("-std=gnu11")
        .flag("-Wall")
        .flag("-Wextra")
        .flag("-Werror")
        // The canary is read through FS, which changes under the signal code.
        .flag("-fno-stack-protector")
        .flag("-fno-lto")
        .compile("sdrad_core");
}
