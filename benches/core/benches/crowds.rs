//! Host: more busy domains than there are protection keys.

use std::cell::OnceCell;
use std::hint::black_box;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use sdrad::{Backend, Builder, Domain};
use sdrad_bench::{Side, Suite};
use sdrad_measure::{Estimate, Row, time};

const THREADS: usize = 64;
const TURN: Duration = Duration::from_millis(250);

/// Calls more domains than there are keys in a circle, until the next miss.
fn misses(suite: &mut Suite, name: &str, heap: usize) {
    let start = |_| {
        let mut domain = Domain::new();
        let heap = domain.create(|| vec![1_u8; heap]).expect("this machine runs domains");
        (domain, heap)
    };
    let (mut domains, mut turn) = (Vec::new(), 0);
    let miss = || {
        domains.extend((domains.len()..12).map(start));
        loop {
            turn += 1;
            let (domain, heap) = &mut domains[turn % 12];
            let before = domain.stats().key_misses;
            domain.call_on(heap, |heap| heap[0] ^= 1).expect("it succeeds");
            if domain.stats().key_misses > before {
                break;
            }
        }
    };
    suite.compare(name, Side::bare_signal(), Side::of("domain", miss));
}

/// How a request waits for a millisecond.
#[derive(Clone, Copy)]
enum Wait {
    Sleep,
    /// As the client of a database does.
    OnSocket,
}

/// What a request does: it waits, and reads some of its state.
fn request(wait: Wait, index: usize) {
    thread_local! {
        static HEAP: OnceCell<Vec<u8>> = const { OnceCell::new() };
        static SOCKETS: (UnixStream, UnixStream) = UnixStream::pair().expect("there are descriptors");
    }
    match wait {
        Wait::Sleep => thread::sleep(Duration::from_millis(1)),
        Wait::OnSocket => SOCKETS.with(|(near, _)| {
            assert_eq!(poll(&mut [PollFd::new(near.as_fd(), PollFlags::POLLIN)], 1_u8), Ok(0));
        }),
    }
    HEAP.with(|heap| black_box(heap.get().map(|heap| heap[index * 40_961 % heap.len()])));
    if sdrad::in_domain() {
        HEAP.with(|heap| _ = heap.get_or_init(|| vec![1; 16 << 20]));
    }
}

/// The time of each request that all threads make during one turn.
fn take_turn(request: &(impl Fn(usize) + Sync)) -> Vec<f64> {
    let end = Instant::now() + TURN;
    let serve = || -> Vec<f64> {
        let starts = std::iter::repeat_with(Instant::now).take_while(|now| *now < end);
        starts
            .enumerate()
            .map(|(index, start)| (request(index), start.elapsed().as_nanos() as f64).1)
            .collect()
    };
    thread::scope(|scope| {
        let threads = [(); THREADS].map(|()| scope.spawn(serve));
        threads.into_iter().flat_map(|it| it.join().expect("the calls succeed")).collect()
    })
}

fn crowded_pool(suite: &mut Suite, name: &str, builder: Builder, wait: Wait) {
    if !Suite::wants_long(name) {
        return;
    }
    let pool = builder.min_domains(THREADS).build_pool().expect("this machine runs domains");
    let pooled = |index: usize| pool.call(move || request(wait, index)).expect("the call succeeds");
    (0..4).for_each(|_| drop(take_turn(&pooled)));
    let turns: Vec<[Vec<f64>; 2]> =
        (0..9).map(|_| [take_turn(&pooled), take_turn(&|index| request(wait, index))]).collect();
    let rate = |side: usize| {
        Estimate::of(turns.iter().map(|it| it[side].len() as f64)).median / TURN.as_secs_f64()
    };
    let slow = |side: usize| {
        let mut all: Vec<f64> = turns.iter().flat_map(|it| it[side].clone()).collect();
        all.sort_by(f64::total_cmp);
        time(all[all.len() * 99 / 100])
    };
    let ratio =
        Estimate::of(turns.iter().map(|[ours, theirs]| ours.len() as f64 / theirs.len() as f64));
    let results = [0, 1].map(|side| format!("{:.1}k/s", rate(side) / 1e3));
    suite.add(
        Row::new(suite.table, name, "direct calls", results, ratio)
            .with("p99, pool/direct", format!("{}/{}", slow(0), slow(1))),
    );
}

fn main() {
    let suite = &mut Suite::new("crowds");
    let has_keys = sdrad_bench::has_keys("key misses");
    crowded_pool(
        suite,
        "Pool, 64 threads that wait on a socket",
        Domain::builder(),
        Wait::OnSocket,
    );
    crowded_pool(suite, "Pool, 64 threads that sleep", Domain::builder(), Wait::Sleep);
    if has_keys {
        crowded_pool(
            suite,
            "The same pool with a shared key",
            Domain::builder().share_key(true),
            Wait::Sleep,
        );
        crowded_pool(
            suite,
            "The same pool, taking turns with the keys",
            Domain::builder().backend(Backend::Pku),
            Wait::Sleep,
        );
        misses(suite, "Key miss", 1);
        misses(suite, "Key miss, with a 64 MiB heap", 64 << 20);
    }
}
