//! What a domain keeps between calls, and what a reset takes away.

use std::cell::Cell;
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use common::*;
use proptest::prelude::*;
use sdrad::{Domain, ErrorKind};
use sdrad_fixtures::process::{Scratch, forbid_huge_pages, usage};
use sdrad_fixtures::{fx_count, fx_load, fx_store, in_child};

#[test]
fn kept_domain_keeps_its_state_until_a_reset() {
    let mut domain = Domain::new();
    let count = || unsafe { fx_count() };
    assert_eq!([1, 2, 3].map(|_| domain.call(count).unwrap()), [1, 2, 3]);
    domain.reset().unwrap();
    assert_eq!(domain.call(count).unwrap(), 1);
}

#[test]
fn new_domain_always_starts_clean() {
    thread_local!(static LOCAL: Cell<u32> = const { Cell::new(0) });
    for _ in 0..100 {
        let seen = inside(|| unsafe {
            let block = black_box(libc::malloc(64)).cast::<u8>().add(32);
            (fx_count(), LOCAL.replace(1), black_box(block).replace(0xaa) != 0xaa)
        });
        assert_eq!(seen, (1, 0, true));
    }
}

#[test]
fn statics_are_the_domains_and_captures_are_the_hosts() {
    static VALUE: AtomicU32 = AtomicU32::new(1);
    VALUE.store(2, SeqCst);
    let hosts = &VALUE;
    assert_eq!(inside(|| (VALUE.swap(3, SeqCst), hosts.load(SeqCst))), (1, 2));
    assert_eq!(VALUE.load(SeqCst), 2);
}

#[test]
fn arguments_and_environment_are_the_hosts() {
    let view = || (std::env::args().collect::<Vec<_>>(), std::env::var("PATH").ok());
    assert_eq!(inside(view), view());
}

#[test]
fn canary_is_not_the_hosts() {
    let canary = || unsafe {
        cfg_select! {
            target_arch = "x86_64" => {
                let value: u64;
                std::arch::asm!("mov {}, fs:[0x28]", out(reg) value);
                value
            }
            _ => {
                unsafe extern "C" {
                    static __stack_chk_guard: u64;
                }
                __stack_chk_guard
            }
        }
    };
    let (mut first, mut second) = (Domain::new(), Domain::new());
    let (first, second) = (first.call(canary).unwrap(), second.call(canary).unwrap());
    assert!(first != canary() && second != canary() && first != second);
}

#[test]
fn random_numbers_do_not_repeat_after_a_reset() {
    use std::hash::{BuildHasher, RandomState};
    let draw = || unsafe {
        let mut bytes = [0_u8; 16];
        libc::getrandom(bytes.as_mut_ptr().cast(), 16, 0);
        (bytes, RandomState::new().hash_one(0))
    };
    let mut domain = Domain::new();
    let first = domain.call(draw).unwrap();
    crash(&mut domain);
    let second = domain.call(draw).unwrap();
    assert!(first.0 != second.0 && first.1 != second.1);
}

#[test]
fn shared_mapping_is_not_rewound() {
    let scratch = Scratch::new();
    std::fs::write(scratch.join("shared"), [0]).unwrap();
    fails(ErrorKind::Abort, || unsafe {
        let fd = libc::open(c_path(&scratch.join("shared")).as_ptr(), libc::O_RDWR);
        let old = map(4096, libc::MAP_SHARED, fd) as *mut c_void;
        map_private(4096);
        let moved = libc::mremap(old, 4096, 8192, libc::MREMAP_MAYMOVE) as usize;
        fx_store(moved, fx_load(moved) + 1);
        libc::abort()
    });
    assert_eq!(std::fs::read(scratch.join("shared")).unwrap(), [2]);
}

#[test]
fn large_block_keeps_its_bytes_as_it_grows_and_shrinks() {
    let build = || {
        let (mut bytes, mut obstacles) = (Vec::new(), Vec::new());
        for step in 0..40_u8 {
            bytes.extend(std::iter::repeat_n(step, 100_000));
            bytes.shrink_to_fit();
            obstacles.push(black_box(vec![step; 200_000]));
        }
        bytes.truncate(1_234_567);
        bytes.shrink_to_fit();
        bytes
    };
    assert!(inside(build) == build());
}

#[test]
fn captured_trait_object_names_the_cause_and_translate_cures_it() {
    fn allocate() -> usize {
        black_box(vec![1_u8; 4 << 20]).len()
    }
    let object: &dyn Fn() -> usize = black_box(&allocate);
    let error = fails(ErrorKind::AccessViolation, object);
    assert!(error.to_string().contains("&dyn Trait"), "{error}");

    let pointer: fn() -> usize = black_box(allocate);
    let malloc: unsafe extern "C" fn(usize) -> *mut c_void = black_box(libc::malloc);
    assert_eq!(inside(|| sdrad::translate(pointer).unwrap()()), 4 << 20);
    assert!(inside(|| unsafe { !sdrad::translate(malloc).unwrap()(1 << 20).is_null() }));
    assert!(inside(|| sdrad::translate(std::ptr::null::<()>()).is_none()));
}

#[test]
fn domain_in_a_thread_local_is_usable_to_the_end() {
    struct Last(Domain);
    static RAN: AtomicU32 = AtomicU32::new(0);
    impl Drop for Last {
        fn drop(&mut self) {
            crash(&mut self.0);
            RAN.store(self.0.call(|| 1).unwrap(), SeqCst);
        }
    }
    thread_local!(static LAST: std::cell::RefCell<Last> = Last(Domain::new()).into());
    std::thread::spawn(|| LAST.with_borrow_mut(|last| crash(&mut last.0))).join().unwrap();
    assert_eq!(RAN.load(SeqCst), 1);
}

#[test]
fn fault_cycles_leave_memory_mappings_and_descriptors_flat() {
    in_child(|| {
        forbid_huge_pages();
        let mut domain = Domain::new();
        let mut run = |cycles: usize| {
            for cycle in 0..cycles {
                if cycle % 16 == 0 {
                    let leak = || {
                        std::mem::forget((vec![1_u8; 200_000], std::fs::File::open("/dev/null")))
                    };
                    domain.call(leak).unwrap();
                }
                crash(&mut domain);
            }
            usage()
        };
        let (before, after) = (run(2048), run(8192));
        assert_eq!((after.mappings, after.descriptors), (before.mappings, before.descriptors));
        assert!(after.memory_kib <= before.memory_kib + 64, "{before:?} {after:?}");
    })
    .assert_finished();
}

const PAGES: usize = 384;

#[repr(align(4096))]
struct Pages([[u8; 4096]; PAGES]);

static mut DATA: Pages = Pages([[3; 4096]; PAGES]);
static mut ZEROS: Pages = Pages([[0; 4096]; PAGES]);

/// Does one thing to some pages of the snapshot, and returns whether all were as new.
fn disturb(steps: &[(u8, bool, usize, usize)]) -> bool {
    let is_all = |pages: *mut Pages, byte: u8| unsafe {
        (*pages).0.iter().all(|page| *page == [byte; 4096])
    };
    let was_clean = is_all(&raw mut DATA, 3) && is_all(&raw mut ZEROS, 0);
    for &(action, zeros, first, count) in steps {
        let pages = if zeros { &raw mut ZEROS } else { &raw mut DATA };
        let (start, length) =
            (pages.cast::<c_void>().wrapping_add(first * 4096), count.min(PAGES - first) * 4096);
        let fixed = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        unsafe {
            match action {
                0 => _ = libc::munmap(start, length),
                1 => _ = libc::mprotect(start, length, libc::PROT_NONE),
                2 => _ = libc::madvise(start, length, libc::MADV_DONTNEED),
                3 => {
                    _ = libc::mmap(start, length, libc::PROT_READ | libc::PROT_WRITE, fixed, -1, 0)
                }
                4 => _ = libc::getrandom(start, length.min(9000), 0),
                _ => start.write_bytes(9, length),
            }
        }
    }
    was_clean
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn reset_leaves_every_byte_as_in_the_snapshot(
        steps in prop::collection::vec((0..9_u8, any::<bool>(), 0..PAGES, 1..PAGES), 1..8),
    ) {
        let mut domain = Domain::new();
        for steps in [&steps[..], &steps[1..], &[]] {
            // A store to a page that an earlier step took away is a fault, which resets too.
            prop_assert!(domain.call(|| disturb(&[])).unwrap());
            if domain.call(|| disturb(steps)).is_ok() {
                domain.reset().unwrap();
            }
        }
    }
}

#[test]
fn output_is_written_though_a_thread_was_stopped_inside_stdio() {
    let scratch = Scratch::new();
    let path = c_path(&scratch.join("out"));
    inside(|| unsafe {
        libc::fputs(c"kept".as_ptr(), libc::fopen(path.as_ptr(), c"w".as_ptr()));
        let mut ends = [0; 2];
        libc::pipe(ends.as_mut_ptr());
        let input = libc::fdopen(ends[0], c"r".as_ptr()) as usize;
        std::thread::spawn(move || libc::fgetc(input as _));
        std::thread::sleep(std::time::Duration::from_millis(100));
    });
    assert_eq!(std::fs::read(scratch.join("out")).unwrap(), b"kept");
}

#[test]
fn scattered_writes_are_tracked_by_the_page_until_that_takes_too_many_mappings() {
    let page = common::page_size();
    let size = 8192 * page;
    let writable = |heap: usize| -> Vec<usize> {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let ranges = maps.lines().filter_map(|line| line.split_once(" rw")?.0.split_once('-'));
        let ranges = ranges.map(|(a, b)| [a, b].map(|it| usize::from_str_radix(it, 16).unwrap()));
        ranges.filter(|[a, b]| *b > heap && *a < heap + size).map(|[a, b]| (b - a) / page).collect()
    };
    sdrad_fixtures::in_child(|| {
        let mut domain = Domain::new();
        let heap =
            domain.call(|| vec![1_u8; size].leak().as_mut_ptr().expose_provenance()).unwrap();
        domain.checkpoint().unwrap();
        let mut write = |count: usize| {
            let take = |at| unsafe { ((heap + at * (size / count)) as *mut u8).replace(0) };
            assert!(domain.call(|| (0..count).all(|at| take(at) == 1)).unwrap());
            let runs = writable(heap);
            domain.reset().unwrap();
            runs
        };
        assert_eq!([write(256), write(256)], [[1; 256]; 2]);
        assert!(write(4096).len() < 1300);
        assert_eq!(write(256), [1; 256]);
    })
    .assert_finished();
}
