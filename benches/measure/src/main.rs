//! Host: rewrites docs/performance.md and docs/performance.svg from the last `cargo bench`.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use sdrad_measure::Results;
use sdrad_measure::report::{self, Report};

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), String> {
    if std::env::args_os().len() > 1 {
        return Err(
            "it takes no arguments; run `cargo bench`, then `cargo run -p sdrad-measure`".into()
        );
    }
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let old = fs::read_to_string(docs.join("performance.md"))
        .map_err(|error| format!("cannot read docs/performance.md: {error}"))?;
    let results = Results::read(&Results::path())?;
    let Report { page, chart } = report::render(&old, &results)?;
    for (name, text) in [("performance.svg", chart), ("performance.md", page)] {
        fs::write(docs.join(name), text)
            .map_err(|error| format!("cannot write docs/{name}: {error}"))?;
        println!("wrote docs/{name}");
    }
    Ok(())
}
