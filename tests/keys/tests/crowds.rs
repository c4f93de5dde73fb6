//! Many domains are busy at once.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use common::*;
use sdrad::ErrorKind::{AccessViolation, Timeout, Unsupported};
use sdrad::{Backend, Domain, HostAccess, Weakness};
use sdrad_fixtures::{fx_load, fx_store, in_child};

const PAGE: usize = 4096;

/// Takes the key of each other domain that is idle.
fn crowd_out(crowd: &mut Vec<Domain>) {
    crowd.resize_with(10, Domain::new);
    // Uses between two misses count as equally recent.
    (0..2).for_each(|_| crowd.iter_mut().for_each(|it| it.call(|| ()).unwrap()));
}

fn keys_by_mapping(range: std::ops::Range<usize>) -> Vec<(usize, u32)> {
    let (smaps, mut size, mut found) =
        (std::fs::read_to_string("/proc/self/smaps").unwrap(), 0, Vec::new());
    for line in smaps.lines() {
        let ends = line.split_once(' ').and_then(|it| it.0.split_once('-'));
        if let Some([Ok(start), Ok(end)]) =
            ends.map(|(a, b)| [a, b].map(|it| usize::from_str_radix(it, 16)))
        {
            size = end.min(range.end).saturating_sub(start.max(range.start));
        } else if let Some(key) = line.strip_prefix("ProtectionKey:").filter(|_| size > 0) {
            found.push((size, key.trim().parse().unwrap()));
        }
    }
    found
}

#[test]
fn miss_retags_only_what_the_call_touches_and_no_page_is_lost_or_left_open() {
    in_child(|| {
        for access in [HostAccess::ReadOnly, HostAccess::None] {
            let (mut domain, crowd) =
                (Domain::builder().host_access(access).build().unwrap(), &mut Vec::new());
            let size = 8 << 20;
            let heap = domain.call(move || vec![7_u8; size].leak().as_ptr().addr()).unwrap();
            let mut random = Random(1);
            for round in 0..if is_emulated() { 4 } else { 40 } {
                crowd_out(crowd);
                let parked = keys_by_mapping(heap..heap + size)[0].1;
                let places = [(); 3].map(|()| heap + random.below(size));
                assert_eq!(
                    domain.call(move || places.map(|at| unsafe { fx_load(at) })).unwrap(),
                    [7; 3]
                );
                let tagged =
                    keys_by_mapping(heap..heap + size).into_iter().filter(|it| it.1 != parked);
                let tagged = tagged.map(|it| it.0).sum();
                assert!((1..size / 4).contains(&tagged), "{tagged} in round {round}, {access:?}");
                crowd_out(crowd);
                for (intruder, at) in crowd.iter_mut().rev().zip(places) {
                    assert_eq!(
                        intruder.call(|| unsafe { fx_load(at) }).unwrap_err().kind(),
                        AccessViolation
                    );
                }
            }
            // The kernel uses the domain's rights for the first two, and the host's for the third.
            crowd_out(crowd);
            let fill = move || unsafe {
                let (zero, at) =
                    (File::open("/dev/zero").unwrap(), |offset| (heap + offset) as *mut _);
                let drawn = libc::getrandom(at(0), 1 << 20, libc::GRND_INSECURE);
                (
                    drawn,
                    libc::fstat(zero.as_raw_fd(), at(3 << 20).cast()),
                    libc::read(zero.as_raw_fd(), at(5 << 20), 9),
                )
            };
            assert_eq!(domain.call(fill).unwrap(), (1 << 20, 0, 9));
            crowd_out(crowd);
            let from_child =
                move || Domain::new().call(move || unsafe { fx_load(heap + size - 1) }).unwrap();
            assert_eq!(domain.call(from_child).unwrap(), 7);
        }
    })
    .assert_finished();
}

#[test]
fn other_domains_can_read_only_what_is_as_the_boot_left_it_and_write_nothing() {
    #[repr(align(4096))]
    struct Pages([[u8; PAGE]; 3]);
    static mut PAGES: Pages = Pages([[1; PAGE]; 3]);
    in_child(|| {
        let (mut domain, crowd) = (Domain::new(), &mut Vec::new());
        let first = domain.call(|| unsafe { (&raw mut PAGES.0).addr() }).unwrap();
        let [in_checkpoint, written, untouched] = [0, 1, 2].map(|index| first + index * PAGE);
        let mut intruder = Domain::new();
        let mut reads = |at: usize| intruder.call(|| unsafe { fx_load(at) }).ok();
        assert_eq!(reads(untouched), None, "while there are keys enough");
        crowd_out(crowd);
        domain.call(|| unsafe { fx_store(in_checkpoint, 2) }).unwrap();
        domain.checkpoint().unwrap();
        for _ in 0..2 {
            domain.call(|| unsafe { fx_store(written, 3) }).unwrap();
            assert_eq!([in_checkpoint, written].map(&mut reads), [None; 2]);
            crowd_out(crowd);
            assert_eq!([in_checkpoint, written, untouched].map(&mut reads), [None, None, Some(1)]);
            crash(&mut domain);
        }
        fails(AccessViolation, || unsafe { fx_store(untouched, 9) });
    })
    .assert_finished();
}

#[test]
fn file_that_a_constructor_maps_is_never_opened_to_other_domains() {
    static PAGE_AT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn map() {
        let file = File::open("/etc/passwd").unwrap();
        let (null, fd) = (std::ptr::null_mut(), file.as_raw_fd());
        let page = unsafe { libc::mmap(null, PAGE, libc::PROT_READ, libc::MAP_SHARED, fd, 0) };
        PAGE_AT.store(page.addr(), Relaxed);
    }
    #[used]
    #[unsafe(link_section = ".init_array")]
    static CONSTRUCTOR: extern "C" fn() = map;
    in_child(|| {
        let mut domain = Domain::new();
        let page = domain.call(|| PAGE_AT.load(Relaxed)).unwrap();
        assert_ne!(domain.call(|| unsafe { fx_load(page) }).unwrap(), 0);
        crowd_out(&mut Vec::new());
        fails(AccessViolation, || unsafe { fx_load(page) });
    })
    .assert_finished();
}

#[test]
fn waiting_for_a_key_counts_towards_no_timeout() {
    in_child(|| {
        // A private domain shares its keys with secrets, whose open scopes nothing can end.
        let limit = Duration::from_millis(if is_emulated() { 1000 } else { 200 });
        let mut domain = Domain::builder().private(true).timeout(limit).build().unwrap();
        let keys = domain.protection().unwrap().keys;
        domain.call(|| ()).unwrap();
        let all_open = &std::sync::Barrier::new(keys + 1);
        thread::scope(|scope| {
            for _ in 0..keys {
                let hold =
                    |_: &u8| (all_open.wait(), thread::sleep(limit + Duration::from_millis(500)));
                scope
                    .spawn(move || sdrad::Secret::new(0_u8).unwrap().with(hold).map(drop).unwrap());
            }
            all_open.wait();
            let misses = domain.stats().key_misses;
            assert_eq!(domain.call(|| 7).unwrap(), 7);
            assert_eq!(domain.stats().key_misses, misses + 1);
        });
        assert_eq!(domain.call(|| unsafe { libc::pause() }).unwrap_err().kind(), Timeout);
    })
    .assert_finished();
}

#[test]
fn pool_runs_its_surplus_in_processes_and_keeps_all_apart() {
    in_child(|| {
        let pool = Domain::builder().idle_timeout(Duration::from_millis(100)).build_pool().unwrap();
        let keys = pool.get().protection().unwrap().keys;
        let mut all: Vec<_> = (0..keys + 2).map(|_| pool.get()).collect();
        let backends: Vec<_> = all.iter().map(|it| it.protection().unwrap().backend).collect();
        assert_eq!(backends, [vec![Backend::Pku; keys], vec![Backend::Process; 2]].concat());
        let cells: Vec<_> = all
            .iter_mut()
            .map(|it| it.call(|| Box::into_raw(Box::new(1_u8)).addr()).unwrap())
            .collect();
        for (from, to) in [(0, keys), (keys, 1), (keys + 1, keys)] {
            assert!(all[from].call(|| unsafe { fx_load(cells[to]) }).is_err());
        }
        drop(all);
        assert_eq!(pool.get().protection().unwrap().backend, Backend::Pku);
        eventually(|| (pool.stats().idle, pool.stats().busy) == (1, 0));
        assert_eq!(pool.get().protection().unwrap().backend, Backend::Pku);

        let chosen = keyed().build_pool().unwrap();
        let all: Vec<_> = (0..keys + 2).map(|_| chosen.get()).collect();
        assert!(all.iter().all(|it| it.protection().unwrap().backend == Backend::Pku));
    })
    .assert_finished();
}

#[test]
fn shared_key_gives_up_only_the_walls_within_its_pool() {
    in_child(|| {
        let builder = Domain::builder().share_key(true);
        let (pool, other) =
            (builder.clone().build_pool().unwrap(), builder.clone().build_pool().unwrap());
        let mut all: Vec<_> = (0..14).map(|_| pool.get()).collect();
        let cell = || Box::into_raw(Box::new(1_u8)).addr();
        let cells: Vec<_> = all.iter_mut().map(|it| it.call(cell).unwrap()).collect();
        let misses: Vec<_> = all.iter().map(|it| it.stats().key_misses).collect();
        (0..3).for_each(|_| all.iter_mut().for_each(|it| it.call(|| ()).unwrap()));
        assert!(all.iter().map(|it| it.stats().key_misses).eq(misses));
        assert!(all[13].protection().unwrap().weaknesses.contains(&Weakness::SharedKey));
        assert_eq!(all[0].call(|| unsafe { fx_load(cells[1]) }).unwrap(), 1);

        let (hosts, mut outsider) = (map_private(PAGE), Domain::new());
        let outsiders = outsider.call(cell).unwrap();
        let buffer = all[1].buffer(1).unwrap();
        let (viewed, (first, rest)) = (buffer.as_mut_ptr().addr(), all.split_first_mut().unwrap());
        let _view = rest[0].view(&buffer).unwrap();
        for target in [hosts, outsiders, viewed] {
            fails_in(first, AccessViolation, || unsafe { fx_store(target, 9) });
        }
        for _ in 0..2 {
            assert!(other.call(|| unsafe { fx_load(cells[2]) }).is_err());
            assert!(outsider.call(|| unsafe { fx_load(cells[2]) }).is_err());
            crowd_out(&mut Vec::new());
            assert_eq!(rest[1].call(|| unsafe { fx_load(cells[2]) }).unwrap(), 1);
        }

        // An instance that a pool leaves behind has a key of its own again.
        drop(other);
        let mut heir = Domain::new();
        assert!(heir.protection().unwrap().weaknesses.iter().all(|it| *it != Weakness::SharedKey));
        assert!(heir.call(|| unsafe { fx_load(cells[2]) }).is_err());
        for strong in [builder.clone().hardened(true), builder.private(true)] {
            let error = strong.build_pool().unwrap_err();
            assert!(
                error.kind() == Unsupported && error.to_string().contains("share_key"),
                "{error}"
            );
        }
    })
    .assert_finished();
}
