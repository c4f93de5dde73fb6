//! Code in a domain creates and calls domains.

use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use sdrad::ErrorKind::{self, *};
use sdrad::{Access, Backend, Builder, DataDomain, Domain, Error, HostAccess, Place, Policy};
use sdrad_fixtures::process::Scratch;
use sdrad_fixtures::{fx_count, fx_load, fx_recurse, fx_store, in_child};

use crate::violates;
use common::*;

fn child(builder: Builder) -> Domain {
    builder.build().unwrap()
}

#[track_caller]
fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("it fails");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn fault_rewinds_to_the_parent_whose_memory_is_intact() {
    let clobber = |bytes: &[u8]| unsafe { fx_store(bytes.as_ptr() as usize, 0) };
    let mut parent = Domain::new();
    let unprotected = parent.call(|| {
        let bytes = black_box(vec![7_u8]);
        (clobber(&bytes), unsafe { fx_load(bytes.as_ptr() as usize) }).1
    });
    assert_eq!(unprotected.unwrap(), 0);

    let in_host = vec![7_u8];
    let counts = parent.call(|| {
        let (bytes, before) = (vec![7_u8], unsafe { fx_count() });
        let mut child = Domain::new();
        let error = fails_in(&mut child, AccessViolation, || clobber(&bytes));
        assert!(error.to_string().contains("captured values are read-only"), "{error}");
        assert_eq!(error.address(), Some(bytes.as_ptr() as usize));
        let error = fails_in(&mut child, AccessViolation, || clobber(&in_host));
        assert_eq!(error.place(), Some(Place::HostHeap));
        fails_in(&mut child, StackOverflow, || unsafe { fx_recurse(usize::MAX) });
        assert_eq!(fails_in(&mut child, Exit, || std::process::exit(3)).exit_status(), Some(3));
        let error = fails_in(&mut child, Panic, || panic!("in the child"));
        assert_eq!(error.panic_message(), Some("in the child"));
        assert_eq!(child.stats().rewinds, 10);
        assert_eq!(child.call(|| bytes[0] + in_host[0]).unwrap(), 14);
        (before, unsafe { fx_count() })
    });
    assert_eq!((counts.unwrap(), parent.stats().rewinds), ((1, 2), 0));
}

/// Goes `levels` further down. The innermost adds up a byte of each level above it.
fn descend(levels: usize, above: &[&u8]) -> Result<usize, String> {
    let own = black_box(1_u8);
    let all: Vec<&u8> = above.iter().copied().chain([&own]).collect();
    match levels {
        0 => Ok((0..3)
            .map(|_| all.iter().map(|byte| *black_box(*byte) as usize).sum::<usize>())
            .sum::<usize>()
            / 3),
        _ => Domain::new().call(|| descend(levels - 1, &all)).map_err(|it| format!("{it:?}"))?,
    }
}

#[test]
fn sixteen_levels_read_all_their_ancestors_and_one_more_is_an_error() {
    assert_eq!(descend(17, &[]), Ok(18));
    let error = descend(18, &[]).unwrap_err();
    assert!(error.starts_with("ResourceLimit: domains are nested more than 16 deep"), "{error}");
}

#[test]
fn kernel_reads_for_a_child_what_its_ancestors_hold() {
    fn below(levels: usize, path: &std::ffi::CStr) -> [isize; 2] {
        match levels {
            0 => unsafe {
                let (_reader, writer) = std::io::pipe().unwrap();
                [
                    libc::access(path.as_ptr(), 0) as isize,
                    libc::write(writer.as_raw_fd(), path.as_ptr().cast(), 4),
                ]
            },
            _ => inside(|| below(levels - 1, path)),
        }
    }
    assert_eq!(inside(|| below(10, &std::ffi::CString::new("/dev").unwrap())), [0, 4]);
}

#[test]
fn fault_rewinds_to_an_outer_level_by_choice() {
    /// Returns the level that gets the error of a crash at level 4.
    fn catcher(level: usize, depth: usize) -> usize {
        let mut next = child(Domain::builder().rewind_depth(if level == 3 { depth } else { 1 }));
        next.call(|| unsafe { fx_count() }).unwrap();
        let crash = || (unsafe { fx_store(0, 0) }, 0).1;
        next.call(|| if level == 3 { crash() } else { catcher(level + 1, depth) }).unwrap_or_else(
            |error| {
                assert_eq!((error.kind(), error.place()), (AccessViolation, Some(Place::Null)));
                assert_eq!(error.to_string().contains("in a child domain"), depth > 1, "{error}");
                assert_eq!(next.call(|| unsafe { fx_count() }).unwrap(), 1, "it is reset");
                level
            },
        )
    }
    let levels = [0, 1, 2, 3, 4, 5, usize::MAX].map(|depth| catcher(0, depth));
    assert_eq!(levels, [3, 3, 2, 1, 0, 0, 0]);
}

#[test]
fn children_last_between_calls_and_go_with_their_parent() {
    let scratch = Scratch::new();
    for end in ["reset", "crash", "drop"] {
        let (mut parent, path) = (Domain::new(), scratch.join(end));
        let family = parent.create(|| {
            let mut child = Domain::new();
            let grandchild = child.create(Domain::new).unwrap();
            let hold = || {
                let file = std::fs::File::create(&path).unwrap();
                file.lock().unwrap();
                drop(thread::spawn(move || (thread::sleep(Duration::MAX), file)));
            };
            child.call_on(&grandchild, |it| it.call(hold).unwrap()).unwrap();
            std::mem::ManuallyDrop::new((child, grandchild))
        });
        let family = family.unwrap();
        let mut count =
            || parent.call_on(&family, |it| it.0.call(|| unsafe { fx_count() }).unwrap());
        assert_eq!([count().unwrap(), count().unwrap()], [1, 2]);
        let is_locked = || std::fs::File::open(&path).unwrap().try_lock().is_err();
        assert!(is_locked());
        assert_fails(parent.checkpoint(), Unsupported, "child domains");
        match end {
            "reset" => parent.reset().unwrap(),
            "crash" => crash(&mut parent),
            _ => drop(parent),
        }
        assert!(!is_locked(), "{end}");
    }
}

#[test]
fn neither_parent_nor_sibling_nor_the_instances_next_domain_has_a_way_in() {
    let mut parent = Domain::new();
    let secret = parent.call(|| Box::into_raw(Box::new(7_u8)) as usize).unwrap();
    let childs = parent.call(|| {
        let mut first = Domain::new();
        let address =
            first.call(|| Box::into_raw(Box::new(unsafe { fx_load(secret) })) as usize).unwrap();
        violates(&mut Domain::new(), || unsafe { fx_load(address) });
        std::mem::forget(first);
        address
    });
    let childs = childs.unwrap();
    // These take the instance that the second child has left.
    (0..3).for_each(|_| _ = violates(&mut Domain::new(), || unsafe { fx_load(secret) }));
    violates(&mut parent, || unsafe { fx_load(childs) });
}

#[test]
fn child_has_no_file_address_or_descriptor_that_its_parent_lacks() {
    let scratch = Scratch::new();
    let [allowed, other, forbidden] =
        ["allowed", "other", "forbidden"].map(|name| scratch.join(name));
    for path in [&allowed, &other, &forbidden] {
        std::fs::write(path, "text").unwrap();
    }
    let read = |path: &std::path::Path| std::fs::read(path).is_ok();
    assert!(inside(|| inside(|| read(&forbidden))));

    let policy = Policy::deny_all().allow_read(&allowed).allow_read(&other);
    let mut parent = Domain::builder().policy(policy).build().unwrap();
    let checks = || {
        let with = |policy: Policy| Domain::builder().policy(policy).build();
        let wide = Policy::deny_all().allow_write(&allowed).allow_threads();
        let named = wide.allow_syscall(sdrad::Syscall::named("openat"));
        for mut child in [Domain::new(), with(Policy::standard()).unwrap(), with(named).unwrap()] {
            assert!(child.call(|| read(&allowed)).unwrap());
            fails_in(&mut child, SyscallDenied, || read(&forbidden));
            fails_in(&mut child, SyscallDenied, || std::fs::write(&allowed, "").is_ok());
            fails_in(&mut child, SyscallDenied, || thread::spawn(|| ()).join().is_ok());
            fails_in(&mut child, SyscallDenied, || {
                std::net::UdpSocket::bind("127.0.0.1:0").is_ok()
            });
            assert!(child.call(|| Domain::new().call(|| read(&forbidden)).is_err()).unwrap());
            let file = std::fs::File::open(&allowed).unwrap();
            let errno = child.call(|| failure(unsafe { libc::lseek(file.as_raw_fd(), 0, 0) }));
            assert_eq!(errno.unwrap(), libc::EBADF);
        }
        let mut narrower = with(Policy::deny_all().allow_read(&allowed)).unwrap();
        fails_in(&mut narrower, SyscallDenied, || read(&other));
        for path in [forbidden.clone(), forbidden.with_file_name("missing")] {
            assert_fails(
                with(Policy::deny_all().allow_read(path)),
                InvalidValue,
                "parent's policy does not allow",
            );
        }
        assert_fails(with(Policy::learning()), Unsupported, "a child cannot have this policy");
    };
    parent.call(checks).unwrap();

    let starts = || std::process::Command::new("/bin/true").status().is_ok();
    let asking = || child(Domain::builder().policy(Policy::standard().allow_exec("/bin/true")));
    inside(|| assert_fails(asking().call(starts), SyscallDenied, ""));
    assert!(asking().call(|| asking().call(starts).unwrap()).unwrap());
}

#[test]
fn child_reads_the_host_only_if_its_parent_does() {
    let in_host = Box::new(7_u8);
    let address = &raw const *in_host as usize;
    let mut parent = Domain::builder().host_access(HostAccess::None).build().unwrap();
    let checks = move || {
        let in_parent = vec![1_u8; 5000];
        let mut child = child(Domain::builder().host_access(HostAccess::ReadOnly));
        violates(&mut child, move || unsafe { fx_load(address) });
        assert_eq!(child.call(|| in_parent[4999] + black_box(address).min(1) as u8).unwrap(), 2);

        let mut blind = self::child(Domain::builder().host_access(HostAccess::None));
        let error = violates(&mut blind, || in_parent[0]);
        assert!(error.to_string().contains("captured reference"), "{error}");
        let echoed = sdrad::with_callback(
            |bytes: Vec<u8>| bytes.repeat(2),
            |twice| blind.call_with(&in_parent, move |bytes| twice.call(bytes.clone())),
        );
        assert_eq!(echoed.unwrap(), [1; 10_000]);
    };
    parent.call(checks).unwrap();
}

#[test]
fn family_shares_the_memory_limit_and_has_the_other_limits() {
    let limited = Domain::builder().memory_limit(96 << 20).thread_limit(0).descriptor_limit(1);
    let mut parent = limited.build().unwrap();
    let checks = || {
        let greedy =
            || child(Domain::builder().memory_limit(1 << 40).thread_limit(9).descriptor_limit(9));
        let take = || map_private(40 << 20) != 0;
        let (mut first, mut second) = (greedy(), greedy());
        let own = map_private(40 << 20);
        first.call(take).unwrap();
        assert_fails(second.call(take), OutOfMemory, "100663296");
        unsafe { libc::munmap(own as _, 40 << 20) };
        second.call(take).unwrap();
        drop(first);
        second.call(take).unwrap();
        assert_fails(second.call(|| thread::spawn(|| ()).join().is_ok()), ResourceLimit, "threads");
        assert_fails(second.call(|| std::io::pipe().is_ok()), ResourceLimit, "descriptors");

        let other = if default_is_process() { Backend::Pku } else { Backend::Process };
        assert_fails(
            Domain::builder().backend(other).build(),
            Unsupported,
            "back end of its parent",
        );
    };
    fn default_is_process() -> bool {
        Domain::builder().backend(Backend::Process).build().is_ok()
    }
    parent.call(checks).unwrap();
}

#[test]
fn input_of_a_child_counts_towards_the_limit() {
    let mut parent = Domain::builder().memory_limit(16 << 20).build().unwrap();
    let checks = || unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let zeros = libc::mmap(std::ptr::null_mut(), 1 << 30, libc::PROT_READ, flags, -1, 0);
        let mut child = child(Domain::builder().host_access(HostAccess::None));
        child.call(|| ()).unwrap();
        // `Order::Call`, with all of that as its wire. Children are numbered from 1.
        let words =
            [0, 0, zeros as usize, zeros as usize + (1 << 30), 0, descend as *const () as usize];
        let order =
            |id: usize| libc::syscall(sdrad_sys::SYS_SDRAD_PANIC + 7, 4, id, words.as_ptr());
        let outcome = (1..1_000_000).map(order).find(|outcome| *outcome != -1);
        assert!(outcome.is_some_and(|outcome| outcome >> 62 == 1), "it fails");
        assert_eq!((child.stats().rewinds, child.call(|| 7).unwrap()), (1, 7));
    };
    parent.call(checks).unwrap();
}

#[test]
fn crashes_of_descendants_count_against_a_rewind_limit() {
    let mut parent = Domain::builder().rewind_limit(3).build().unwrap();
    let probe = || Domain::new().call(|| unsafe { fx_store(0, 0) }).unwrap_err().kind() == Disabled;
    assert_eq!(
        parent.call(|| [probe(), inside(probe), probe(), probe()]).unwrap(),
        [false, false, false, true]
    );
    parent.reset().unwrap();
    assert!(parent.call(probe).unwrap());
    drop(parent);
    assert!(!inside(probe));
}

#[test]
fn number_of_descendants_is_bounded() {
    let made = inside(|| {
        let mut kept = Vec::new();
        let error = loop {
            match Domain::builder().build() {
                Ok(child) => kept.push(child),
                Err(error) => break error,
            }
        };
        assert_fails::<()>(Err(error), ResourceLimit, "more than 64 live descendants");
        assert!(kept[0].call(|| Domain::builder().build().is_err()).unwrap());
        kept.pop();
        (kept.len() + 1, Domain::builder().build().is_ok())
    });
    assert_eq!(made, (64, true));
}

#[test]
fn timeout_or_crash_of_a_parent_ends_a_child_that_hangs() {
    let hangs: [fn() -> bool; 2] = [
        || loop {
            std::hint::spin_loop()
        },
        || (thread::sleep(Duration::MAX), true).1,
    ];
    for hang in hangs {
        let below = || inside(|| inside(|| sdrad::translate(hang).unwrap()()));
        let mut parent = Domain::builder().timeout(Duration::from_millis(400)).build().unwrap();
        assert_fails(parent.call(below), Timeout, "");

        let crashed = Domain::new().call(|| {
            thread::spawn(|| {
                (thread::sleep(Duration::from_millis(100)), unsafe { fx_store(0, 0) })
            });
            below()
        });
        assert_fails(crashed, AccessViolation, "in a thread");

        // The other way round: a thread of the parent's is in the child.
        let mut parent = Domain::new();
        parent
            .call(move || drop(thread::spawn(move || inside(|| sdrad::translate(hang).unwrap()()))))
            .unwrap();
        thread::sleep(Duration::from_millis(50));
        parent.reset().unwrap();

        let own = || {
            child(Domain::builder().timeout(Duration::from_millis(20)))
                .call(|| sdrad::translate(hang).unwrap()())
        };
        parent.call(|| assert_fails(own(), Timeout, "20ms")).unwrap();
    }
}

#[test]
fn api_means_the_same_inside_a_domain() {
    #[sdrad::isolate]
    fn pick(list: &[u8], index: usize) -> u8 {
        list[index]
    }
    fn double(number: u8) -> Vec<u8> {
        vec![2 * number; 1 << 20]
    }

    inside(|| {
        assert!(pick(&[1, 2], 1).is_ok_and(|it| it == 2) && pick(&[], 0).is_err());
        let mut child = self::child(Domain::builder().rewind_limit(4));
        let large: Vec<String> = (0..2000).map(|n| n.to_string().repeat(n)).take(900).collect();
        assert!(child.call(|| large.clone()).unwrap() == large);
        let mut bytes = [0_u8; 3000];
        child.call_mut(&mut bytes[..], |bytes| bytes.fill(1)).unwrap();
        assert_eq!(bytes, [1; 3000]);
        let function: fn(u8) -> Vec<u8> = double;
        assert_eq!(child.call(|| sdrad::translate(function).unwrap()(2)[9]).unwrap(), 4);

        let text =
            child.call(|| unsafe { (libc::close(-1), libc::strdup(c"text".as_ptr())).1 }).unwrap();
        assert_eq!(
            (child.errno(), child.read_c_str(text).unwrap().as_c_str()),
            (libc::EBADF, c"text")
        );
        assert_fails(child.read_c_str(c"the parent's".as_ptr()), InvalidValue, "");

        let kept = child.create(|| vec![1]).unwrap();
        child.checkpoint().unwrap();
        let lost = child.create(|| 2).unwrap();
        child.call_on(&kept, |list| list.push(2)).unwrap();
        child.reset().unwrap();
        assert_eq!(child.call_on(&kept, |list| list.len()).unwrap(), 1);
        assert_fails(child.call_on(&lost, |_| ()), Stale, "last reset");

        let forged = child.call(|| unsafe { String::from_utf8_unchecked(vec![0xff]) });
        assert_fails(forged, InvalidValue, "UTF-8");
        let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            sdrad::with_callback(
                |()| -> () { panic!("in the parent") },
                |it| child.call(|| it.call(())),
            )
        }));
        assert!(panicked.is_err());
        crash(&mut child);
        assert_eq!(child.call_on(&kept, |list| list.len()).unwrap(), 1);
        crash(&mut child);
        assert_fails(child.call(|| ()), Disabled, "");

        assert_fails(Domain::new().buffer(1), Unsupported, "Grant::pass_on");
        let mut last = Domain::new();
        let output = last.create(|| vec![0_u8]).unwrap();
        assert_fails(last.take_over(output), Unsupported, "as a copy");
    });
}

#[test]
fn child_reaches_the_hosts_callback_only_through_its_parent() {
    let mut seen = Vec::new();
    sdrad::with_callback(
        |number: u8| seen.push(number),
        |log| {
            inside(|| {
                sdrad::with_callback(
                    |number: u8| log.call(number + 1),
                    |relay| {
                        inside(|| relay.call(1));
                        assert_fails(Domain::new().call(|| log.call(9)), Stale, "callback");
                    },
                )
            })
        },
    );
    assert_eq!(seen, [2]);
}

#[test]
fn grant_that_is_passed_on_never_exceeds_the_parents() {
    let (data, mut parent) = (DataDomain::new(1).unwrap(), Domain::new());
    let grant = data.grant(&mut parent, Access::Write).unwrap();
    let family = parent.create(move || {
        let mut child = child(Domain::builder().host_access(HostAccess::None));
        (grant.pass_on(&mut child, Access::Write).unwrap(), child)
    });
    let family = family.unwrap();
    let mut attempts = |value: u8| {
        let outcomes = parent.call_on(&family, |(grant, child)| {
            let grant = *grant;
            let wrote = child.call(move || grant.write(0, &[value]).unwrap()).is_ok();
            (wrote, child.call(move || grant.read(0, &mut [0]).unwrap()).is_ok())
        });
        outcomes.unwrap()
    };
    assert_eq!(attempts(1), (true, true));
    data.set_access(grant, Access::Read).unwrap();
    assert_eq!(attempts(2), (false, true));
    data.revoke(grant).unwrap();
    assert_eq!(attempts(3), (false, false));
    assert!(data.freeze().unwrap()[0] == 1 && !data.is_suspect());
    data.set_access(grant, Access::Write).unwrap();
    parent.call_on(&family, |(_, child)| crash(child)).unwrap();
    assert!(data.is_suspect());
}

#[test]
fn threads_of_many_families_nest_at_once() {
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                inside(|| {
                    let workers = [(); 2]
                        .map(|()| thread::spawn(|| (0..5).all(|_| descend(3, &[]) == Ok(4))));
                    assert_eq!(workers.map(|worker| worker.join().unwrap()), [true; 2]);
                })
            });
        }
    });
}

#[test]
fn family_stays_with_the_parent_of_a_fork() {
    in_child(|| {
        let mut parent = Domain::new();
        let child = parent.create(|| child(Domain::builder())).unwrap();
        let mut count =
            || parent.call_on(&child, |child| child.call(|| unsafe { fx_count() }).unwrap());
        assert!(in_fork(libc::fork, || {
            assert_fails(count(), Stale, "");
            assert_eq!(descend(3, &[]), Ok(4));
        }));
        assert_eq!(count().unwrap(), 1);
    })
    .assert_finished();
}

mod with_keys {
    use super::*;

    #[test]
    fn private_parent_and_private_child_keep_their_memory() {
        let leak = || Box::into_raw(Box::new(7_u8)) as usize;
        let in_host = black_box(1_u8);
        let in_private_parent = || {
            let (address, mut child) = (leak(), Domain::new());
            let error = violates(&mut child, move || unsafe { fx_load(address) });
            assert!(error.to_string().contains("private parent"), "{error}");
            let in_host = &in_host;
            child.call_with(&2, move |number| number + in_host).unwrap()
        };
        assert_eq!(child(keyed().private(true)).call(in_private_parent).unwrap(), 3);

        let mut parent = child(keyed());
        let address = parent.call(|| {
            let (mut vault, own) = (child(Domain::builder().private(true)), vec![5_u8; 9000]);
            assert!(vault.call(|| own.clone()).unwrap() == own);
            let address = vault.call(leak).unwrap();
            assert_fails(vault.read(address as *const u8), Unsupported, "private");
            std::mem::forget(vault);
            address
        });
        let address = address.unwrap();
        violates(&mut parent, || unsafe { fx_load(address) });
    }

    #[test]
    fn child_of_a_hardened_domain_is_hardened() {
        let shares_code = || unsafe {
            let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
            libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_READ | libc::PROT_EXEC, flags, -1, 0)
                as isize
                != -1
        };
        let below = || {
            child(Domain::builder().hardened(false))
                .call(shares_code)
                .map_err(|it| it.kind() == UnsafeCode)
        };
        assert_eq!(child(keyed()).call(below).unwrap(), Ok(true));
        if can_harden(Backend::Pku) {
            assert_eq!(child(keyed().hardened(true)).call(below).unwrap(), Err(true));
        }
    }
}

#[test]
fn parent_can_return_its_childs_error() {
    let failure = || Domain::new().call(|| assert!(!sdrad::in_domain(), "too\x1b deep"));
    let error = Domain::new().call(failure).unwrap().unwrap_err();
    assert_eq!(
        (error.kind(), error.panic_message()),
        (sdrad::ErrorKind::Panic, Some("too\x1b deep"))
    );
    assert!(error.to_string().contains("too\u{fffd} deep"), "{error}");

    let forged = Domain::new().call(|| unsafe { std::mem::transmute::<usize, sdrad::Error>(8) });
    assert_eq!(forged.unwrap_err().kind(), sdrad::ErrorKind::InvalidValue);
}

#[test]
fn child_does_not_wait_for_a_lock_of_the_thread_that_calls_it() {
    let (data, mut parent) = (DataDomain::new(1).unwrap(), Domain::new());
    let grant = data.grant(&mut parent, Access::Read).unwrap();
    let contend = move || {
        let (_lock, mut child) = (grant.lock(0).unwrap(), Domain::new());
        let passed = grant.pass_on(&mut child, Access::Read).unwrap();
        child.call(move || passed.lock(0).unwrap_err().kind()).unwrap()
    };
    let kinds = parent.call(move || [contend(), std::thread::spawn(contend).join().unwrap()]);
    assert_eq!(kinds.unwrap(), [sdrad::ErrorKind::Busy; 2]);
}
