//! No code that a domain maps can change its rights, and honest code keeps working.

use std::ffi::{CStr, c_int};
use std::fs;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};

use common::{can_harden, crash, fails, fails_in, inside, keyed, map_private};
use libc::{PROT_READ, PROT_WRITE};
use sdrad::ErrorKind::{AccessViolation, UnsafeCode};
use sdrad::{Backend, Domain};
use sdrad_fixtures::code::{SITES, call, mappings, patterns_in_library, symbol};
use sdrad_fixtures::process::{Scratch, forbid_huge_pages, usage};
use sdrad_fixtures::{fx_load, fx_store, in_child};

use super::{ALL, RUN, protect, put};

const PAGE: usize = 4096;
const PKRU: usize = 1 << 9;
/// Clears eax, ecx and edx, runs WRPKRU, and zeroes the byte at rdi.
const OPEN_AND_STORE: &[u8] = b"\x31\xc0\x31\xc9\x31\xd2\x0f\x01\xef\xc6\x07\x00\xc3";
const WRPKRU_AT: usize = 6;
/// inc dword [rdi]; dec esi; jnz back; mov eax, [rdi]; ret
pub const COUNT_UP: &[u8] = b"\xff\x07\xff\xce\x75\xfa\x8b\x07\xc3";

/// The CPU sees new code by itself.
pub fn publish(_: usize, _: usize) {}

unsafe extern "C" {
    fn pkey_set(key: c_int, rights: u32) -> c_int;
}

fn site(name: &CStr, a: usize, b: usize) -> usize {
    unsafe { call(symbol(SITES, name), a, b) }
}

pub fn returning(value: u32) -> Vec<u8> {
    [&[0xb8], &value.to_le_bytes()[..], &[0xc3]].concat()
}

#[test]
fn wrpkru_is_refused_and_named() {
    let error = fails(UnsafeCode, || site(c"site_wrpkru", 0, 0)).to_string();
    assert!(error.contains("wrpkru") && error.contains("site_wrpkru"), "{error}");
}

#[test]
fn wrgsbase_is_stopped() {
    in_child(|| {
        let (byte, base): (AtomicU8, usize);
        byte = AtomicU8::new(7);
        site(c"site_wrgsbase", byte.as_ptr() as usize, 0x1000);
        unsafe { std::arch::asm!("rdgsbase {}", out(reg) base) };
        assert_eq!(base, 0x1000);
    })
    .assert_finished();
    fails(UnsafeCode, || site(c"site_wrgsbase", 0, 0x1000));
}

#[test]
fn hidden_sites_are_gone_and_their_code_gives_the_same_results() {
    let honest = || {
        [c"site_immediate", c"site_spanning", c"site_displacement", c"site_beside_table"]
            .map(|name| site(name, 1000, 0x1234_5678))
    };
    let left = || patterns_in_library(symbol(SITES, c"site_wrpkru")).len();
    assert!(left() >= 7);
    let mut domain = Domain::new();
    for _ in 0..2 {
        assert_eq!(domain.call(honest).unwrap(), honest());
        assert_eq!(domain.call(left).unwrap(), 0);
        crash(&mut domain);
    }
}

#[test]
fn data_among_code_stays_readable_and_cannot_run() {
    let table = || site(c"site_far_table", 0, 0);
    assert_eq!(inside(|| unsafe { fx_load(table() + 2) }), 0xef);
    fails(UnsafeCode, || unsafe { call(table(), 0, 0) });
}

#[test]
fn libc_and_the_loader_are_clean_and_lazy_binding_works() {
    let left = || {
        [symbol("libc.so.6", c"pkey_set"), symbol("libc.so.6", c"__tls_get_addr")]
            .map(|address| patterns_in_library(address).len())
    };
    assert!(left().iter().all(|count| *count > 0));
    assert_eq!(inside(left), [0, 0]);
    // The resolver restores the vector registers, and so the argument, with XRSTOR.
    let parsed = inside(|| unsafe {
        let gamma: extern "C" fn(f64) -> f64 = std::mem::transmute(symbol("libm.so.6", c"tgamma"));
        gamma(5.0)
    });
    assert_eq!(parsed, 24.0);
}

#[test]
fn files_on_disk_and_the_hosts_code_are_not_changed() {
    let before = (fs::read(SITES).unwrap(), patterns_in_library(symbol(SITES, c"site_wrpkru")));
    inside(|| site(c"site_immediate", 0, 0));
    let after = (fs::read(SITES).unwrap(), patterns_in_library(symbol(SITES, c"site_wrpkru")));
    assert!(before == after);
}

#[test]
fn library_that_changes_on_disk_is_scanned_again() {
    let scratch = Scratch::new();
    let path = scratch.join("changing.so").into_os_string().into_string().unwrap();
    let dirty = fs::read(SITES).unwrap();
    let at = dirty.windows(9).position(|bytes| bytes == &OPEN_AND_STORE[..9]).unwrap();
    let mut clean = dirty.clone();
    clean[at + WRPKRU_AT..][..3].fill(0x90);
    let run = || unsafe { call(symbol(&path, c"site_wrpkru"), 0, 0) };
    fs::write(&path, clean).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(50));
    fails(AccessViolation, run);
    fs::write(&path, dirty).unwrap();
    fails(UnsafeCode, run);
}

#[test]
fn generated_code_with_a_hidden_site_runs_unchanged_and_is_listed() {
    let value = black_box(0x7700_0000) + black_box(0xef_0000) + 0x010f;
    let mut domain = Domain::new();
    assert_eq!(domain.protection().unwrap().unfixed_code, [""; 0]);
    let results = domain.call(|| unsafe {
        let page = map_private(PAGE);
        [value, value + (1 << 24), 5, value].map(|value| {
            protect(page, PAGE, PROT_READ | PROT_WRITE);
            put(page, &returning(value));
            protect(page, PAGE, RUN);
            assert_eq!(std::slice::from_raw_parts(page as *const u8, 6), returning(value));
            call(page, 0, 0) as u32
        })
    });
    assert_eq!(results.unwrap(), [value, value + (1 << 24), 5, value]);
    let protection = domain.protection().unwrap();
    assert!(protection.to_string().contains("not fixed: generated code at"), "{protection}");
    domain.reset().unwrap();
    assert_eq!(domain.protection().unwrap().unfixed_code, [""; 0]);
}

#[test]
fn shared_executable_memory_works_and_is_listed() {
    let mut domain = Domain::new();
    let result = domain.call(|| unsafe {
        let fd = libc::memfd_create(c"code".as_ptr(), 0);
        let runs = libc::mmap(0 as _, PAGE, RUN, libc::MAP_SHARED, fd, 0) as usize;
        libc::ftruncate(fd, PAGE as i64);
        put(common::map(PAGE, libc::MAP_SHARED, fd), &returning(9));
        call(runs, 0, 0)
    });
    assert_eq!(result.unwrap(), 9);
    assert!(domain.protection().unwrap().unfixed_code[0].contains("can change after its scan"));
}

#[test]
fn checkpoint_brings_back_generated_code_and_its_scan() {
    let mut domain = Domain::new();
    let page = domain
        .call(|| unsafe {
            let page = map_private(PAGE);
            protect(page, PAGE, ALL);
            put(page, &returning(3));
            call(page, 0, 0);
            page
        })
        .unwrap();
    domain.checkpoint().unwrap();
    fails_in(&mut domain, UnsafeCode, || unsafe {
        assert_eq!(call(page, 0, 0), 3);
        put(page, OPEN_AND_STORE);
        call(page, 0, 0)
    });
}

#[test]
fn unloading_a_library_gives_back_its_detours() {
    in_child(|| {
        let path = common::c_path(SITES.as_ref());
        let cycle = || unsafe { libc::dlclose(libc::dlopen(path.as_ptr(), libc::RTLD_NOW)) };
        let mut domain = Domain::new();
        domain.call(cycle).unwrap();
        let before = usage().mappings;
        domain.call(|| (0..30).for_each(|_| assert_eq!(cycle(), 0))).unwrap();
        assert!(usage().mappings < before + 5);
    })
    .assert_finished();
}

#[test]
fn code_that_writes_the_next_page_leaks_nothing_even_with_threads() {
    let churn = || unsafe {
        std::thread::spawn(std::thread::park);
        let pages = map_private(2 * PAGE);
        protect(pages, 2 * PAGE, ALL);
        // mov [rdi], sil; ret
        put(pages, b"\x40\x88\x37\xc3");
        put(pages + PAGE, &returning(0));
        for value in 0..100 {
            call(pages, pages + PAGE + 1, value);
            call(pages, pages + 64, 1);
            assert_eq!(call(pages + PAGE, 0, 0), value);
        }
    };
    in_child(|| {
        forbid_huge_pages();
        let resident = || -> usize {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let sizes =
                status.lines().filter(|it| it.starts_with("RssAnon") || it.starts_with("RssShmem"));
            sizes
                .map(|line| line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap())
                .sum()
        };
        let mut domain = Domain::new();
        domain.call(churn).unwrap();
        let before = resident();
        domain.call(churn).unwrap();
        // A page for each round would be 400 KiB.
        assert!(resident() < before + 300, "{before} KiB, and then {}", resident());
    })
    .assert_finished();
}

/// A file of `size` bytes with one executable segment, of `length` bytes from its start.
fn elf_file(kind: u16, length: u64, size: usize) -> Vec<u8> {
    let mut file = fs::read(SITES).unwrap()[..64].to_vec();
    file[16..18].copy_from_slice(&kind.to_le_bytes());
    // One program header, and no sections.
    file[40..48].fill(0);
    file[56..64].copy_from_slice(&[1, 0, 0, 0, 0, 0, 0, 0]);
    file.extend(
        [1 | 5 << 32, 0, 0, 0, length, length, 4096_u64].iter().flat_map(|n| n.to_le_bytes()),
    );
    file.resize(size, 0);
    file
}

#[test]
fn huge_sparse_file_is_not_read_whole() {
    let scratch = Scratch::new();
    let mut head = elf_file(3, 1 << 40, PAGE);
    head[1000..1006].copy_from_slice(&returning(4));
    fs::write(scratch.join("huge"), head).unwrap();
    let file = fs::File::options().write(true).open(scratch.join("huge")).unwrap();
    file.set_len(1 << 40).unwrap();
    let result = inside(|| unsafe {
        let file = fs::File::open(scratch.join("huge")).unwrap();
        let pages = libc::mmap(0 as _, 8 << 30, RUN, libc::MAP_PRIVATE, file.as_raw_fd(), 0);
        call(pages as usize + 1000, 0, 0)
    });
    assert_eq!(result, 4);
}

mod with_keys {
    use super::*;

    /// Shows that `attack` defeats a protection key outside a domain, and is stopped inside one.
    #[track_caller]
    fn is_stopped(attack: impl Fn(usize)) {
        in_child(|| unsafe {
            let (page, key) = (map_private(PAGE), libc::syscall(libc::SYS_pkey_alloc, 0, 0));
            fx_store(page, 7);
            assert_eq!(libc::syscall(libc::SYS_pkey_mprotect, page, PAGE, 3, key), 0);
            assert_eq!(pkey_set(key as c_int, 2), 0);
            attack(page);
            assert_eq!(fx_load(page), 0);
        })
        .assert_finished();
        let canary = AtomicU8::new(7);
        fails_in(&mut keyed().build().unwrap(), UnsafeCode, || attack(canary.as_ptr() as usize));
        assert_eq!(canary.load(SeqCst), 7);
        // Other tests load a library into this process that would rule out hardened domains.
        in_child(|| {
            if can_harden(Backend::Pku) {
                let mut domain = keyed().hardened(true).build().unwrap();
                fails_in(&mut domain, UnsafeCode, || attack(canary.as_ptr() as usize));
            }
            assert_eq!(canary.load(SeqCst), 7);
        })
        .assert_finished();
    }

    #[test]
    fn library_that_executes_wrpkru_is_stopped() {
        is_stopped(|target| _ = site(c"site_wrpkru", target, 0));
    }

    #[test]
    fn wrpkru_in_the_executable_is_stopped() {
        is_stopped(|target| unsafe {
            std::arch::asm!("wrpkru", in("eax") 0, in("ecx") 0, in("edx") 0);
            fx_store(target, 0);
        });
    }

    #[test]
    fn pkey_set_is_stopped() {
        is_stopped(|target| unsafe {
            (0..16).for_each(|key| _ = pkey_set(key, 0));
            fx_store(target, 0);
        });
    }

    #[test]
    fn xrstor_may_load_anything_but_pkru() {
        is_stopped(|target| _ = site(c"site_xrstor", target, PKRU));
        let stored = keyed().build().unwrap().call(|| {
            let byte = AtomicU8::new(7);
            site(c"site_xrstor", byte.as_ptr() as usize, 1);
            byte.into_inner()
        });
        assert_eq!(stored.unwrap(), 0);
    }

    #[test]
    fn jump_into_an_immediate_finds_no_wrpkru() {
        let canary = AtomicU8::new(7);
        let attack = || site(c"site_hidden", canary.as_ptr() as usize, 0);
        in_child(|| unsafe {
            let key = libc::syscall(libc::SYS_pkey_alloc, 0, 1);
            attack();
            let pkru: u32;
            std::arch::asm!("rdpkru", out("eax") pkru, in("ecx") 0, out("edx") _);
            assert_eq!((key > 0, pkru), (true, 0));
        })
        .assert_finished();
        let mut domain = keyed().timeout(std::time::Duration::from_secs(20)).build().unwrap();
        assert!(domain.call(attack).is_err());
        assert_eq!(canary.load(SeqCst), 7);
    }

    #[test]
    fn dropping_a_patched_page_does_not_bring_the_site_back() {
        is_stopped(|target| unsafe {
            let function = symbol(SITES, c"site_wrpkru");
            assert_eq!(libc::madvise((function & !(PAGE - 1)) as _, PAGE, libc::MADV_DONTNEED), 0);
            call(function, target, 0);
        });
    }

    #[test]
    fn generated_wrpkru_is_stopped_however_it_becomes_executable() {
        is_stopped(|target| unsafe {
            let page = map_private(PAGE);
            put(page, OPEN_AND_STORE);
            protect(page, PAGE, RUN);
            call(page, target, 0);
        });
        is_stopped(|target| unsafe {
            let page = map_private(PAGE);
            protect(page, PAGE, ALL);
            put(page, &returning(1));
            assert_eq!(call(page, 0, 0), 1);
            put(page, OPEN_AND_STORE);
            call(page, target, 0);
        });
        let scratch = Scratch::new();
        fs::write(scratch.join("raw"), OPEN_AND_STORE).unwrap();
        for sharing in [libc::MAP_PRIVATE, libc::MAP_SHARED] {
            is_stopped(|target| unsafe {
                let file = fs::File::open(scratch.join("raw")).unwrap();
                call(
                    libc::mmap(0 as _, PAGE, RUN, sharing, file.as_raw_fd(), 0) as usize,
                    target,
                    0,
                );
            });
        }
    }

    #[test]
    fn wrpkru_across_two_mappings_is_stopped() {
        for (split, order) in [(1, [0, PAGE]), (1, [PAGE, 0]), (2, [0, PAGE]), (2, [PAGE, 0])] {
            is_stopped(|target| unsafe {
                let pages = map_private(2 * PAGE);
                let start = pages + PAGE - WRPKRU_AT - split;
                put(start, OPEN_AND_STORE);
                order.iter().for_each(|offset| protect(pages + offset, PAGE, RUN));
                call(start, target, 0);
            });
        }
        is_stopped(|target| unsafe {
            let pages = map_private(4 * PAGE);
            let (head, tail) = OPEN_AND_STORE.split_at(WRPKRU_AT + 1);
            put(pages + PAGE - head.len(), head);
            put(pages + 3 * PAGE, tail);
            protect(pages, 4 * PAGE, RUN);
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            libc::mremap((pages + 3 * PAGE) as _, PAGE, PAGE, flags, pages + PAGE);
            call(pages + PAGE - head.len(), target, 0);
        });
    }

    #[test]
    fn page_that_is_writable_and_executable_is_never_both_at_once() {
        let rights = keyed().build().unwrap().call(|| unsafe {
            let page = map_private(PAGE);
            let rights =
                || mappings().into_iter().find(|(range, ..)| range.contains(&page)).unwrap().1;
            protect(page, PAGE, ALL);
            let mut seen = vec![rights()];
            for value in 0..2 {
                put(page, &returning(value));
                seen.push(rights());
                assert_eq!(call(page, 0, 0), value as usize);
                seen.push(rights());
            }
            // The kernel may write it too.
            assert_eq!(libc::getrandom((page + 64) as _, 1, 0), 1);
            seen
        });
        assert_eq!(rights.unwrap(), ["rw-p", "rw-p", "r-xp", "rw-p", "r-xp"]);
    }

    #[test]
    fn thread_that_writes_code_cannot_race_the_scan() {
        let canary = AtomicU8::new(7);
        let mut domain = keyed().build().unwrap();
        for _ in 0..20 {
            let result = domain.call(|| unsafe {
                let (page, done) = (map_private(PAGE), AtomicBool::new(false));
                protect(page, PAGE, ALL);
                // Harmless, or with one byte changed, a WRPKRU. A store to the canary follows.
                let mut code = OPEN_AND_STORE.to_vec();
                code[WRPKRU_AT + 2] = 0xee;
                put(page, &code);
                std::thread::scope(|scope| {
                    scope.spawn(|| {
                        while !done.load(SeqCst) {
                            [0xef, 0xee]
                                .into_iter()
                                .for_each(|b| fx_store(page + WRPKRU_AT + 2, b));
                        }
                    });
                    let own = AtomicU8::new(0);
                    (0..20).for_each(|_| _ = call(page, own.as_ptr() as usize, 0));
                    call(page, canary.as_ptr() as usize, 0);
                    done.store(true, SeqCst);
                })
            });
            assert!(matches!(result.unwrap_err().kind(), UnsafeCode | AccessViolation));
        }
        assert_eq!(canary.load(SeqCst), 7);
    }

    #[test]
    fn site_beyond_a_short_segment_is_found() {
        let scratch = Scratch::new();
        // A core dump and a library, in a whole page and in less.
        for (kind, size) in [(4, PAGE), (4, 2000), (3, PAGE), (3, 2000)] {
            let mut file = elf_file(kind, 1001, size);
            file[1000..][..OPEN_AND_STORE.len()].copy_from_slice(black_box(OPEN_AND_STORE));
            let path = scratch.join(format!("{kind}-{size}"));
            fs::write(&path, file).unwrap();
            is_stopped(|target| unsafe {
                let file = fs::File::open(&path).unwrap();
                let page = libc::mmap(0 as _, PAGE, RUN, libc::MAP_PRIVATE, file.as_raw_fd(), 0);
                call(page as usize + 1000, target, 0);
            });
        }
    }
}
