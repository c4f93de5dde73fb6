//! Host: what it costs to start an instance.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use sdrad::{Backend, Domain};
use sdrad_bench::{Side, Suite};

const FIRST: &str = "--first-domain";

/// No spare has this stack, and a disabled domain's instance is not kept.
fn start(backend: Backend) -> Duration {
    let (builder, before) =
        (Domain::builder().backend(backend).stack_size(1 << 20).rewind_limit(1), Instant::now());
    let mut domain = builder.build().expect("this machine runs domains");
    domain.call(|| ()).expect("it succeeds");
    let elapsed = before.elapsed();
    assert!(domain.call(|| std::process::abort()).is_err());
    elapsed
}

fn in_new_process() -> Duration {
    let output = Command::new(env::current_exe().expect("/proc is mounted")).arg(FIRST).output();
    let text = String::from_utf8(output.expect("this program starts").stdout);
    Duration::from_nanos(text.ok().and_then(|it| it.parse().ok()).expect("it prints its time"))
}

fn main() {
    if env::args().any(|argument| argument == FIRST) {
        return print!("{}", start(Backend::Auto).as_nanos());
    }
    let suite = &mut Suite::new("starts");
    let starts = [
        ("The first domain of a process", in_new_process as fn() -> Duration),
        ("Each further instance", || start(Backend::Auto)),
        ("An instance on the process back end", || start(Backend::Process)),
    ];
    for (name, once) in starts {
        let baseline = Side::of("running `true`", || {
            Command::new("true").status().expect("coreutils is installed")
        });
        suite.compare(
            name,
            baseline,
            Side::timed("domain", |rounds| (0..rounds).map(|_| once()).sum()),
        );
    }
}
