//! Time, memory, stack, threads, descriptors and rewinds can all be bounded.

use std::hint::{black_box, spin_loop};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use common::*;
use sdrad::Domain;
use sdrad::ErrorKind::*;
use sdrad_fixtures::process::usage;
use sdrad_fixtures::{fx_recurse, in_child};

const LIMIT: Duration = Duration::from_millis(200);

#[test]
fn timeout_ends_spinning_and_waiting_calls_and_never_early() {
    let mut domain = Domain::builder().timeout(LIMIT).build().unwrap();
    let hangs: [fn(); 5] = [
        || loop {
            spin_loop()
        },
        || loop {
            _ = unsafe { libc::getppid() }
        },
        || drop(std::io::pipe().map(|(reader, _writer)| std::io::read_to_string(reader))),
        || thread::sleep(Duration::from_secs(3600)),
        || {
            block_all_signals();
            drop(
                thread::spawn(|| {
                    loop {
                        spin_loop()
                    }
                })
                .join(),
            );
        },
    ];
    for hang in hangs {
        let start = Instant::now();
        assert_eq!(domain.call(|| sdrad::translate(hang).unwrap()()).unwrap_err().kind(), Timeout);
        assert!(start.elapsed() >= LIMIT);
    }
    crash(&mut domain);
}

#[test]
fn timeout_counts_each_call_by_itself_and_ends_with_its_domain() {
    in_child(|| {
        let mut domain = Domain::builder().timeout(Duration::from_secs(1)).build().unwrap();
        for _ in 0..30 {
            domain.call(|| thread::sleep(Duration::from_millis(50))).unwrap();
        }
        drop(domain);
        inside(|| thread::sleep(Duration::from_millis(1500)));
    })
    .assert_finished();
}

thread_local!(static ALLOCATIONS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

unsafe impl std::alloc::GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { std::alloc::System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: std::alloc::Layout) {
        unsafe { std::alloc::System.dealloc(pointer, layout) }
    }
}

#[test]
fn memory_limit_ends_runaway_allocation() {
    static mut LARGE: [u8; 16 << 20] = [0; 16 << 20];
    let mut domain = Domain::builder().memory_limit(8 << 20).build().unwrap();
    for size in [100, 1 << 20, 1 << 46] {
        fails_in(&mut domain, OutOfMemory, || {
            loop {
                black_box(unsafe { libc::malloc(size) });
            }
        });
    }
    fails_in(&mut domain, OutOfMemory, || unsafe { black_box(&raw mut LARGE).write_bytes(1, 1) });
    for _ in 0..20 {
        assert_eq!(domain.call(|| black_box(vec![1_u8; 5 << 20]).len()).unwrap(), 5 << 20);
    }
}

#[test]
fn without_a_limit_a_huge_allocation_fails_as_usual() {
    assert!(inside(|| black_box(unsafe { libc::malloc(1 << 46) }).is_null()));
    fails(OutOfMemory, || black_box(vec![1_u8; 1 << 46]).len());
}

#[test]
fn stack_size_is_honoured() {
    for kib in [64, 1024, 32 << 10] {
        let mut domain = Domain::builder().stack_size(kib << 10).build().unwrap();
        assert!(domain.call(|| unsafe { fx_recurse(kib * 9 / 10) }).is_ok());
        fails_in(&mut domain, StackOverflow, || unsafe { fx_recurse(kib + 16) });
    }
    assert_eq!(Domain::builder().stack_size(usize::MAX).build().unwrap_err().kind(), ResourceLimit);
}

#[test]
fn thread_limit_counts_live_threads() {
    let mut domain = Domain::builder().thread_limit(2).build().unwrap();
    let start = |count: usize| {
        (0..count).for_each(|_| {
            drop(thread::spawn(|| {
                loop {
                    thread::park()
                }
            }))
        })
    };
    domain.call(|| (0..10).for_each(|_| thread::spawn(|| ()).join().unwrap())).unwrap();
    fails_in(&mut domain, ResourceLimit, || start(3));
    domain.call(|| start(2)).unwrap();
}

fn leak_descriptors(count: usize) {
    (0..count).for_each(|_| std::mem::forget(std::fs::File::open("/dev/null").unwrap()));
}

#[test]
fn descriptor_limit_counts_open_descriptors() {
    let mut domain = Domain::builder().descriptor_limit(3).build().unwrap();
    domain.call(|| (0..10).for_each(|_| drop(std::fs::File::open("/dev/null")))).unwrap();
    fails_in(&mut domain, ResourceLimit, || leak_descriptors(4));
    domain.call(|| leak_descriptors(3)).unwrap();
}

#[test]
fn leak_that_exhausts_the_processs_descriptors_gives_them_back() {
    in_child(|| {
        unsafe {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 64, rlim_max: 64 })
        };
        crash(&mut Domain::new());
        let before = usage().descriptors;
        fails(ResourceLimit, || leak_descriptors(100));
        assert_eq!(usage().descriptors, before);
    })
    .assert_finished();
}

#[test]
fn watching_a_large_domain_takes_no_descriptor_from_the_host() {
    in_child(|| {
        let names = || {
            let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            Vec::from_iter(tasks.flat_map(|task| std::fs::read_to_string(task.path().join("comm"))))
        };
        let runs = |name: &str| names().iter().any(|it| it.trim() == name);
        let lowest = || std::fs::File::open("/dev/null").unwrap().as_raw_fd();
        let mut domain = Domain::new();
        domain.call(|| _ = map(64 << 20, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)).unwrap();
        eventually(|| runs("sdrad-memory"));
        // The watcher looks at least twice in a second.
        let (expected, start) = (lowest(), Instant::now());
        while start.elapsed() < Duration::from_millis(1100) {
            assert_eq!(lowest(), expected);
        }
        drop(domain);
        eventually(|| !runs("sdrad-memory") && !runs("sdrad-reader"));
    })
    .assert_finished();
}

#[test]
fn cpu_limit_holds_when_the_host_has_no_descriptor_left() {
    in_child(|| {
        let builder = Domain::builder().cpu_limit(LIMIT).timeout(Duration::from_secs(60));
        let mut domain = builder.build().unwrap();
        domain.call(|| ()).unwrap();
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 3, rlim_max: 3 }) };
        assert!(std::fs::File::open("/dev/null").is_err());
        let endless: fn() = || loop {
            spin_loop()
        };
        let error = domain.call(endless).unwrap_err();
        assert!(error.kind() == Timeout && error.to_string().contains("CPU"), "{error}");
    })
    .assert_finished();
}

#[test]
fn running_out_of_mappings_is_a_clear_error_and_passes() {
    in_child(|| {
        let mut kept = Domain::new();
        crash(&mut kept);
        // Uses up the mappings, by making every other page of a range readable.
        let most: usize =
            std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim().parse().unwrap();
        let page = common::page_size();
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let range = unsafe { libc::mmap(std::ptr::null_mut(), most * page, 0, flags, -1, 0) };
        for pair in 0..(most - usage().mappings - 20) / 2 {
            assert_eq!(
                unsafe { libc::mprotect(range.add(pair * 2 * page), page, libc::PROT_READ) },
                0
            );
        }
        let mut domain = Domain::new();
        let error = domain.call(|| ()).unwrap_err();
        unsafe { libc::munmap(range, most * page) };
        assert!(
            error.kind() == ResourceLimit && error.to_string().contains("vm.max_map_count"),
            "{error}"
        );
        crash(&mut domain);
        crash(&mut kept);
    })
    .assert_finished();
}

#[test]
fn domains_start_under_an_address_space_limit() {
    in_child(|| {
        unsafe {
            libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: 4 << 30, rlim_max: 4 << 30 })
        };
        [Domain::new(), Domain::new(), Domain::new()].iter_mut().for_each(crash);
    })
    .assert_finished();
}

#[test]
fn rewind_limit_disables_the_domain_for_good() {
    let mut domain = Domain::builder().rewind_limit(2).build().unwrap();
    crash(&mut domain);
    domain.call(|| ()).unwrap();
    crash(&mut domain);
    domain.reset().unwrap();
    assert_eq!(domain.call(|| ()).unwrap_err().kind(), Disabled);
    assert_eq!((domain.stats().calls, domain.stats().rewinds), (3, 2));

    let pool = Domain::builder().rewind_limit(1).build_pool().unwrap();
    crash(&mut pool.get());
    pool.call(|| ()).unwrap();
}

mod slow {
    use super::*;

    #[test]
    fn leak_of_mappings_or_threads_leaves_the_host_room() {
        in_child(|| {
            let most: usize = std::fs::read_to_string("/proc/sys/vm/max_map_count")
                .unwrap()
                .trim()
                .parse()
                .unwrap();
            // Only the default limit is small enough to reach quickly.
            let count = (most / 4 - 100).min(20_000);
            let leak = |count: usize| unsafe {
                let fd = libc::open(c"/proc/self/exe".as_ptr(), libc::O_RDONLY);
                (0..count).all(|_| {
                    libc::mmap(
                        std::ptr::null_mut(),
                        4096,
                        libc::PROT_READ,
                        libc::MAP_PRIVATE,
                        fd,
                        0,
                    ) as isize
                        > 0
                })
            };
            let mut hoarder = Domain::new();
            assert!(hoarder.call(|| leak(count)).unwrap());
            let error = Domain::new().call(|| leak(usize::MAX)).unwrap_err();
            assert!(
                error.kind() == ResourceLimit && error.to_string().contains("share"),
                "{error}"
            );
            let threads = || loop {
                thread::spawn(|| {
                    loop {
                        thread::park()
                    }
                });
            };
            assert_eq!(Domain::new().call(threads).unwrap_err().kind(), ResourceLimit);
            crash(&mut hoarder);
            assert!(inside(|| leak(200)));
        })
        .assert_finished();
    }
}

#[test]
fn timeout_ends_waits_that_the_monitor_makes() {
    use std::os::fd::AsRawFd;
    let scratch = sdrad_fixtures::process::Scratch::new();
    let fifo = c_path(&scratch.join("fifo"));
    assert_eq!(unsafe { libc::mkfifo(fifo.as_ptr(), 0o600) }, 0);
    let mut domain = Domain::builder().timeout(LIMIT).build().unwrap();
    let reopen = || unsafe {
        std::fs::File::open(format!("/dev/fd/{}", libc::open(fifo.as_ptr(), libc::O_NONBLOCK)))
            .is_ok()
    };
    assert_eq!(domain.call(reopen).unwrap_err().kind(), Timeout);

    // Closing this socket would wait for as long as its peer does not read.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let linger = || unsafe {
        let mut stream = std::net::TcpStream::connect(address).unwrap();
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_LINGER,
            [1, 100_000].as_ptr().cast(),
            8,
        );
        std::io::copy(&mut std::io::repeat(0), &mut stream).is_ok()
    };
    assert_eq!(domain.call(linger).unwrap_err().kind(), Timeout);
}

mod with_keys {
    use super::*;

    #[test]
    fn call_in_time_makes_no_system_call_and_no_allocation() {
        let outcome = in_child(|| {
            let mut domain = keyed().timeout(Duration::from_secs(60)).build().unwrap();
            let mut calls =
                || (0..1000).all(|n| domain.call(|| n + 1).is_ok_and(|sum| sum == n + 1));
            calls();
            // From here any system call of this thread, but for exit_group, kills the process.
            let step = |code: u32, jt, jf, k| libc::sock_filter { code: code as u16, jt, jf, k };
            let mut filter = [
                step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
                step(libc::BPF_JMP | libc::BPF_JEQ, 0, 1, libc::SYS_exit_group as u32),
                step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW),
                step(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
            ];
            let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
            unsafe {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                assert_eq!(
                    libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program),
                    0
                );
                let before = ALLOCATIONS.get();
                libc::_exit(if calls() && ALLOCATIONS.get() == before { 42 } else { 1 });
            }
        });
        assert_eq!(outcome.code(), Some(42), "{outcome:?}");
    }
}
