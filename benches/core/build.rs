//! Names the missing system packages at the start of `cargo bench`, and not after its build.

#[path = "../harness/src/packages.rs"]
mod packages;

fn main() {
    println!("cargo::rerun-if-changed=../harness/src/packages.rs");
    if std::env::var("PROFILE").is_ok_and(|it| it == "release")
        && let Some(command) = packages::advice(|_| true)
    {
        println!("cargo::warning=some benchmarks need: {command}");
        // A file that does not exist makes Cargo ask again next time.
        println!("cargo::rerun-if-changed=installed");
    }
}
