//! An empty call from C and from a shared library, against one in this executable.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use sdrad::Domain;
use sdrad_bench::{Side, Suite, launch};

const BUILD: &str = r#"
    make --silent -C "$1/../../crates/sdrad-capi" install PREFIX="$PWD/hosts" FROM="$PWD/release"
    for kind in sdrad sdrad-static; do
        cc -O2 "$1/../plugin/host.c" -o hosts/$kind $(PKG_CONFIG_PATH=hosts/lib/pkgconfig pkg-config --cflags --libs $kind) -ldl
    done"#;

/// The program times itself, and ends when its input does.
fn program(command: &mut Command) -> Side<'static> {
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let (mut input, mut output) =
        started.ok().and_then(|it| it.stdin.zip(it.stdout)).expect("it has been built");
    Side::timed("another host", move |rounds| {
        let mut spent = [0; 8];
        input
            .write_all(&rounds.to_ne_bytes())
            .and_then(|()| output.read_exact(&mut spent))
            .expect("it runs");
        Duration::from_nanos(u64::from_ne_bytes(spent))
    })
}

fn main() {
    if !sdrad_bench::has_keys("calls from other hosts")
        || !launch::build("hosts", &[launch::LIBRARIES])
    {
        return;
    }
    let target = sdrad_measure::target_folder();
    launch::run(
        Command::new("sh")
            .args(["-ec", BUILD, "-", env!("CARGO_MANIFEST_DIR")])
            .current_dir(&target),
    );
    sdrad_bench::pin();
    let (suite, plugin) = (&mut Suite::new("modes"), target.join("release/libempty_calls.so"));
    for (name, kind, library) in [
        ("Empty call from C, static library", "sdrad-static", None),
        ("Empty call from C, shared library", "sdrad", None),
        ("Empty call from Rust in a `cdylib`", "sdrad", Some(&plugin)),
    ] {
        let subject = program(Command::new(target.join("hosts").join(kind)).args(library));
        suite.compare(name, Side::empty_call(Domain::new()), subject);
    }
}
