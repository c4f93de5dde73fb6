//! Compiler: builds the C and assembly core, and turns `layout.h` into Rust constants. For a
//! target that has no back end it does nothing.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// These flags come after the user's `CFLAGS`, and so win. The core runs where the thread pointer
/// is not the host's and, in a domain's process, where there is no libc.
const NEEDED: [&str; 7] = [
    "-O2",
    "-std=gnu11",
    "-fPIC",
    "-fasynchronous-unwind-tables",
    "-fno-stack-protector",
    "-fno-lto",
    "-U_FORTIFY_SOURCE",
];

/// The CPUs that the core is written for, each with further such flags.
const CPUS: [(&str, &[&str]); 2] = [
    ("x86_64", &["-masm=att"]),
    // The outlined atomics read a writable global, which a domain's process does not have.
    ("aarch64", &["-mno-outline-atomics", "-mbranch-protection=standard"]),
];

/// The starts of the user's flags that would add calls to the core, or stop its build.
const DROPPED: [&str; 11] = [
    "-pg",
    "--coverage",
    "-fcoverage",
    "-ftest-coverage",
    "-fprofile",
    "-fsanitize",
    "-finstrument",
    "-fsplit-stack",
    "-ftrivial-auto-var-init",
    "-Werror",
    "-pedantic",
];

fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("Cargo sets it").into()
}

/// A Rust constant for each `#define` of `header` that has a value. `csrc/layout.h` gives the
/// rules.
fn constants(header: &Path) -> String {
    let text = fs::read_to_string(header).expect("the package has its headers");
    let (mut rust, mut doc) = (String::new(), String::new());
    for line in text.lines() {
        if let Some((name, rest)) = line.strip_prefix("#define ").and_then(|it| it.split_once(' '))
        {
            let (value, kind) = rest.split_once(" /* ").unwrap_or((rest, "usize"));
            let kind = kind.trim_end_matches(" */");
            rust += &format!("#[doc = {doc:?}]\n#[allow(unused_parens)]\n");
            rust += &format!("pub const {name}: {kind} = {value};\n");
        } else if let Some(first) = line.strip_prefix("/*") {
            doc = first.trim_end_matches("*/").to_owned();
        } else if let Some(more) = line.strip_prefix(" * ") {
            doc = format!("{doc} {more}");
        }
    }
    rust
}

fn compile(compiler: &cc::Tool, flags: &[&str], source: &Path) -> PathBuf {
    let object = out_dir().join(source.with_extension("o").file_name().expect("it is a file"));
    // This form includes a wrapper such as ccache.
    let given = compiler.to_command();
    let is_kept = |flag: &&std::ffi::OsStr| {
        !DROPPED.iter().any(|start| flag.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let mut command = Command::new(given.get_program());
    command.args(given.get_args().filter(is_kept)).args(NEEDED).args(flags);
    command.args(env::var_os("SDRAD_DENY_WARNINGS").map(|_| "-Werror"));
    if env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| all.contains("crt-static")) {
        command.arg("-DSDRAD_STATIC");
    }
    match command.arg("-c").arg(source).arg("-o").arg(&object).status() {
        Ok(status) if status.success() => object,
        failure => panic!("{command:?} failed: {failure:?}"),
    }
}

fn main() {
    println!("cargo::rerun-if-changed=csrc");
    println!("cargo::rerun-if-env-changed=SDRAD_DENY_WARNINGS");
    let target = ["ARCH", "OS", "ENV", "POINTER_WIDTH", "ENDIAN"]
        .map(|part| env::var(format!("CARGO_CFG_TARGET_{part}")).unwrap_or_default());
    let is_glibc = target[1..] == ["linux", "gnu", "64", "little"];
    let Some((_, flags)) = CPUS.iter().find(|(cpu, _)| is_glibc && *cpu == target[0]) else {
        return;
    };
    // The crates above have the same condition on their dependencies.
    println!("cargo::rustc-cfg=has_back_end\ncargo::metadata=built=1");
    let folders = [PathBuf::from("csrc"), Path::new("csrc/arch").join(&target[0])];
    let layout = folders.each_ref().map(|folder| constants(&folder.join("layout.h"))).concat();
    fs::write(out_dir().join("layout.rs"), layout).expect("Cargo's folder is writable");

    let mut sources = (folders.iter())
        .flat_map(|folder| fs::read_dir(folder).expect("the package has its sources"))
        .map(|entry| entry.expect("the folder is readable").path())
        .filter(|path| path.extension().is_some_and(|it| it == "c" || it == "S"))
        .collect::<Vec<_>>();
    sources.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
    let mut build = cc::Build::new();
    let compiler = build.warnings(true).extra_warnings(true).get_compiler();
    for source in &sources {
        build.object(compile(&compiler, flags, source));
    }
    build.compile("sdrad_core");
}
