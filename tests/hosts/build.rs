//! Builds the host in each shape, and a library that the plug-in finds beside itself.

use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=c");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets it"));
    let host = "c/host.c -rdynamic -pthread -ldl -Wl,-z,relro";
    for (name, arguments) in [
        ("libneighbour.so", "c/neighbour.c -shared".to_owned()),
        ("libeager.so", "c/eager.c -shared".to_owned()),
        ("liblate.so", "c/late.c -shared".to_owned()),
        ("libstranger.so", "c/stranger.c -shared".to_owned()),
        ("host", format!("{host} -pie -Wl,-z,now")),
        ("fixed-host", format!("{host} -fno-pic -no-pie -Wl,-z,lazy")),
    ] {
        let mut command = cc::Build::new().warnings_into_errors(true).get_compiler().to_command();
        command.args(arguments.split(' ')).arg("-o").arg(out.join(name));
        assert!(command.status().is_ok_and(|it| it.success()), "{command:?} failed");
    }
    for argument in [&format!("-L{}", out.display()), "-lneighbour", "-Wl,-rpath,$ORIGIN"] {
        println!("cargo::rustc-link-arg-cdylib={argument}");
    }
}
