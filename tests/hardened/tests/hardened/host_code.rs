//! A domain can jump to the host's code, so that is made safe too, and goes on working.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use sdrad::Domain;
use sdrad::ErrorKind::UnsafeCode;
use sdrad_fixtures::code::{FIXABLE_SITES, SITES, call, patterns_in_library, symbol};
use sdrad_fixtures::{fx_store, in_child};

use crate::{Canary, PAGE, builder, hardened};
use common::{self, eventually, fails_in, map_private};

/// Shows that the host's function at `address()` frees a default domain, and not a hardened one.
fn is_closed(address: impl Fn() -> usize, attack: impl Fn(usize, usize)) {
    in_child(|| {
        let (canary, function) = (Canary::new(), address());
        let _ = Domain::new().call(|| attack(function, canary.0));
        assert!(!canary.is_whole());
    })
    .assert_finished();
    for loaded_first in [true, false] {
        in_child(|| {
            let early = loaded_first.then(&address);
            let (mut domain, canary) = (hardened(), Canary::new());
            let function = early.unwrap_or_else(&address);
            fails_in(&mut domain, UnsafeCode, || attack(function, canary.0));
            assert!(canary.is_whole());
        })
        .assert_finished();
    }
}

fn pkru() -> u32 {
    let value;
    unsafe { std::arch::asm!("rdpkru", out("eax") value, in("ecx") 0, out("edx") _) };
    value
}

#[test]
fn hosts_pkey_set_is_closed() {
    is_closed(
        || symbol("libc.so.6", c"pkey_set"),
        |pkey_set, target| unsafe {
            call(pkey_set, 0, 0);
            fx_store(target, 0);
        },
    );
}

#[test]
fn hosts_libraries_are_closed_whenever_they_were_loaded() {
    for (name, argument) in [(c"site_wrpkru", 0), (c"site_cramped", 0), (c"site_xrstor", 1 << 9)] {
        is_closed(
            || symbol(FIXABLE_SITES, name),
            |function, target| _ = unsafe { call(function, target, argument) },
        );
    }
}

#[test]
fn hosts_wrgsbase_is_closed() {
    in_child(|| {
        let (mut domain, function) = (hardened(), symbol(FIXABLE_SITES, c"site_wrgsbase"));
        fails_in(&mut domain, UnsafeCode, || unsafe { call(function, 0, map_private(PAGE)) });
    })
    .assert_finished();
}

#[test]
fn host_goes_on_using_its_own_keys_and_libraries_on_every_thread() {
    in_child(|| {
        let site = |name: &CStr, a, b| unsafe { call(symbol(FIXABLE_SITES, name), a, b) };
        let honest =
            || [c"site_immediate", c"site_spanning", c"site_displacement"].map(|n| site(n, 9, 77));
        let expected = honest();
        let key = unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, 0) } as c_int;
        let _domain = hardened();
        assert_eq!(patterns_in_library(symbol(FIXABLE_SITES, c"site_wrpkru")), []);
        let work = || {
            assert_eq!(honest(), expected);
            for name in [c"site_wrpkru", c"site_cramped"] {
                unsafe { call(symbol("libc.so.6", c"pkey_set"), key as usize, 2) };
                assert_eq!(pkru() >> (2 * key) & 3, 2);
                site(name, map_private(PAGE), 0);
                assert_eq!(pkru(), 0);
            }
        };
        work();
        std::thread::scope(|scope| _ = scope.spawn(|| (common::block_all_signals(), work())));
    })
    .assert_finished();
}

#[test]
fn threads_that_run_the_code_survive_its_rewriting() {
    in_child(|| {
        let (function, rounds) =
            (symbol(FIXABLE_SITES, c"site_immediate"), &*Box::leak(Box::new(AtomicUsize::new(0))));
        let expected = unsafe { call(function, 1, 0) };
        let worker = std::thread::spawn(move || {
            while rounds.fetch_add(1, SeqCst) < usize::MAX / 2 {
                assert_eq!(unsafe { call(function, 1, 0) }, expected);
            }
        });
        eventually(|| rounds.load(SeqCst) > 0);
        drop(hardened());
        rounds.store(usize::MAX / 2, SeqCst);
        worker.join().unwrap();
    })
    .assert_finished();
}

#[test]
fn site_that_cannot_be_fixed_fails_build_and_call_until_it_is_unloaded() {
    in_child(|| {
        let mut domain = hardened();
        let handle =
            unsafe { libc::dlopen(common::c_path(SITES.as_ref()).as_ptr(), libc::RTLD_NOW) };
        for error in [domain.call(|| ()), domain.call(|| ()), builder().build().map(drop)] {
            let error = error.unwrap_err();
            assert!(
                error.kind() == UnsafeCode && error.to_string().contains("libsites.so"),
                "{error}"
            );
        }
        assert_eq!(Domain::new().call(|| 1).unwrap(), 1);
        assert_eq!(unsafe { libc::dlclose(handle) }, 0);
        assert_eq!(domain.call(|| 2).unwrap(), 2);
    })
    .assert_finished();
    in_child(|| {
        let beside_table = symbol(SITES, c"site_beside_table");
        assert_eq!(builder().build().unwrap_err().kind(), UnsafeCode);
        assert_eq!(unsafe { call(beside_table, 1, 0) } >> 8 & 0xff, 1, "the host is not harmed");
    })
    .assert_finished();
}

#[test]
fn domain_that_is_waiting_for_a_library_never_gets_to_use_it() {
    for library in [FIXABLE_SITES, SITES] {
        in_child(|| {
            let (mut domain, canary) = (hardened(), Canary::new());
            let (buffer, address) = (domain.buffer(1).unwrap(), AtomicUsize::new(0));
            let started = buffer.as_mut_ptr() as usize;
            let flag = domain.view(&buffer).unwrap().as_ptr() as usize;
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    eventually(|| unsafe { sdrad_fixtures::fx_load(flag) } == 1);
                    address.store(symbol(library, c"site_wrpkru"), SeqCst);
                });
                let result = domain.call(|| unsafe {
                    fx_store(started, 1);
                    while address.load(SeqCst) == 0 {}
                    call(address.load(SeqCst), canary.0, 0)
                });
                assert_eq!(result.unwrap_err().kind(), UnsafeCode);
            });
            assert!(canary.is_whole());
        })
        .assert_finished();
    }
}

#[test]
fn jit_in_the_host_is_listed_as_open() {
    in_child(|| {
        let domain = hardened();
        symbol("libm.so.6", c"cos");
        let open = || -> Vec<String> {
            let all = domain.protection().unwrap().weaknesses;
            let is_open = |it: &&_| matches!(it, sdrad::Weakness::UnscannedMemory { .. });
            all.iter().filter(is_open).map(ToString::to_string).collect()
        };
        assert_eq!(open(), [""; 0]);
        let page = map_private(3 * PAGE) + PAGE;
        assert_eq!(
            unsafe { libc::mprotect(page as _, PAGE, libc::PROT_READ | libc::PROT_EXEC) },
            0
        );
        assert!(
            matches!(&open()[..], [line] if line.contains(&format!("{page:#x}"))),
            "{:?}",
            open()
        );
    })
    .assert_finished();
}

#[test]
fn child_of_a_fork_stays_hardened() {
    in_child(|| {
        let (mut domain, canary) = (hardened(), Canary::new());
        assert!(common::in_fork(libc::fork, || {
            let function = symbol(FIXABLE_SITES, c"site_wrpkru");
            fails_in(&mut domain, UnsafeCode, || unsafe { call(function, canary.0, 0) });
            assert!(canary.is_whole());
        }));
    })
    .assert_finished();
}

#[test]
fn second_libc_from_dlmopen_is_closed() {
    is_closed(
        || unsafe {
            let handle = libc::dlmopen(libc::LM_ID_NEWLM, c"libc.so.6".as_ptr(), libc::RTLD_NOW);
            libc::dlsym(handle, c"pkey_set".as_ptr()) as usize
        },
        |pkey_set, target| unsafe {
            call(pkey_set, 0, 0);
            fx_store(target, 0);
        },
    );
}

#[test]
fn host_can_load_libraries_while_a_domain_starts_threads_and_during_a_fork() {
    extern "C" fn reload() {
        let path = common::c_path(FIXABLE_SITES.as_ref());
        assert_eq!(unsafe { libc::dlclose(libc::dlopen(path.as_ptr(), libc::RTLD_NOW)) }, 0);
    }
    in_child(|| {
        unsafe { libc::pthread_atfork(Some(reload), None, None) };
        let mut domain = hardened();
        assert!(common::in_fork(libc::fork, || ()));
        let churn = || (0..100_000).for_each(|_| std::thread::spawn(|| ()).join().unwrap());
        domain.call(|| drop(std::thread::spawn(churn))).unwrap();
        (0..50).for_each(|_| reload());
        assert_eq!(domain.call(|| 1).unwrap(), 1);
    })
    .assert_finished();
}

#[test]
fn host_can_reload_a_library_while_a_site_is_unfixed_and_a_domain_has_no_key() {
    let open = |library: &str| unsafe {
        libc::dlopen(common::c_path(library.as_ref()).as_ptr(), libc::RTLD_NOW)
    };
    in_child(|| {
        let mut domain = hardened();
        let mut rivals: Vec<Domain> = (0..16).map(|_| Domain::new()).collect();
        rivals.iter_mut().for_each(|rival| rival.call(|| ()).unwrap());
        let (fixable, unfixable) = (open(FIXABLE_SITES), open(SITES));
        // A deadlock must fail the test.
        unsafe { libc::alarm(20) };
        assert_eq!(unsafe { libc::dlclose(fixable) }, 0);
        assert!(!open(FIXABLE_SITES).is_null());
        unsafe { libc::alarm(0) };
        assert_eq!(domain.call(|| ()).unwrap_err().kind(), UnsafeCode);
        assert_eq!(unsafe { libc::dlclose(unfixable) }, 0);
        assert_eq!(domain.call(|| 1).unwrap(), 1);
    })
    .assert_finished();
}
