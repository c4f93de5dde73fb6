//! Host: whether `mmap` in a domain slows down as its mappings grow in number.

use std::ptr::null_mut;
use std::time::{Duration, Instant};

use sdrad::{Builder, Domain};
use sdrad_bench::{Side, Suite};

const FEW: usize = 2_000;
const MANY: usize = 20_000;

/// Neighbours differ in their rights, so that none merge.
fn map(count: usize) {
    let all = [libc::PROT_READ, libc::PROT_READ | libc::PROT_WRITE];
    for rights in all.into_iter().cycle().take(count) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: without MAP_FIXED the call replaces nothing.
        assert_ne!(unsafe { libc::mmap(null_mut(), 4096, rights, flags, -1, 0) }, libc::MAP_FAILED);
    }
}

fn making(name: &'static str, count: usize, builder: &Builder) -> Side<'static> {
    let mut domain = builder.clone().build().expect("this machine runs domains");
    let mut once = move || -> Duration {
        let start = Instant::now();
        domain.call(|| map(count)).expect("the mappings fit");
        let elapsed = start.elapsed();
        domain.reset().expect("the domain resets");
        elapsed
    };
    Side::timed(name, move |rounds| (0..rounds).map(|_| once()).sum())
}

fn main() {
    sdrad_bench::pin();
    let suite = &mut Suite::new("details");
    let limited = Domain::builder().memory_limit(1 << 30);
    for (place, builder) in
        [("a domain", Domain::builder()), ("a domain with a memory limit", limited)]
    {
        suite.compare(
            &format!("Making 20,000 mappings in {place}"),
            making("making 2,000", FEW, &builder),
            making("making 20,000", MANY, &builder),
        );
    }
}
