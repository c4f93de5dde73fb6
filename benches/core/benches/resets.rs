//! Host: what a crash and a reset cost in a program that links only libc.

use std::hint::black_box;
use std::time::{Duration, Instant};

use sdrad::Domain;
use sdrad_bench::{Side, Suite, resets};

const PAGE: usize = 4096;
const HEAP: usize = 64 << 20;

/// 256 pages of the heap, far apart. With `moves`, they are others each time.
fn scatter(moves: bool) -> impl FnMut() -> [usize; 256] {
    let mut shift: usize = 0;
    move || {
        shift += 37 * usize::from(moves);
        std::array::from_fn(|index| (64 * index + (shift + index * index) % 64) * PAGE)
    }
}

fn scattered_writes(suite: &mut Suite, name: &str, moves: bool) {
    let (from, mut to, mut places) = (vec![1_u8; HEAP], vec![2_u8; HEAP], scatter(moves));
    let copy = Side::of("copying those pages", || {
        places().iter().for_each(|at| to[*at..][..PAGE].copy_from_slice(&from[*at..][..PAGE]));
        black_box(&mut to);
    });
    let (mut domain, mut places) = (Domain::new(), scatter(moves));
    let heap = domain.create(|| vec![1_u8; HEAP]).expect("this machine runs domains");
    domain.checkpoint().expect("it has no thread or file");
    let mut once = || -> Duration {
        let places = places();
        let write =
            |heap: &mut Vec<u8>| places.iter().all(|at| std::mem::take(&mut heap[*at]) == 1);
        assert!(domain.call_on(&heap, write).expect("it succeeds"));
        let start = Instant::now();
        domain.reset().expect("it resets");
        start.elapsed()
    };
    suite.compare(name, copy, Side::timed("reset", |rounds| (0..rounds).map(|_| once()).sum()));
}

fn main() {
    let suite = &mut Suite::new("crashes");
    resets::small_calls(suite, "libc only", || ());
    resets::large_allocation(suite, "libc only");
    scattered_writes(suite, "A reset after writes to 256 pages of a 64 MiB checkpoint", false);
    scattered_writes(suite, "The same, with other pages each time", true);
    suite.table = "details";
    resets::further_pages(suite);
}
