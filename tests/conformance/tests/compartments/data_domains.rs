//! Memory that chosen domains share.

use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use sdrad::ErrorKind::{
    AccessViolation, Busy, InvalidValue, OutOfMemory, Stale, Timeout, Unsupported,
};
use sdrad::{Access, Backend, DataDomain, Domain, Grant, HostAccess, Place};
use sdrad_fixtures::code::mappings;
use sdrad_fixtures::{fx_load, fx_store, in_child};

use crate::violates;
use common::*;

fn load(grant: Grant) -> impl Fn() -> u8 + Copy {
    move || unsafe { fx_load(grant.as_mut_ptr() as usize) }
}

fn store(grant: Grant, value: u8) -> impl Fn() + Copy {
    move || unsafe { fx_store(grant.as_mut_ptr() as usize, value) }
}

fn first_byte(data: &DataDomain) -> u8 {
    data.freeze().unwrap()[0]
}

#[test]
fn each_domain_has_just_the_access_that_it_was_granted() {
    let data = DataDomain::new(5000).unwrap();
    assert_eq!(data.size(), 5000_usize.next_multiple_of(common::page_size()));
    let mut writer = Domain::builder().host_access(HostAccess::None).build().unwrap();
    let mut reader = Domain::builder().backend(Backend::Process).build().unwrap();
    let (mut refused, mut stranger) = (Domain::new(), Domain::new());
    let write = data.grant(&mut writer, Access::Write).unwrap();
    let read = data.grant(&mut reader, Access::Read).unwrap();
    let none = data.grant(&mut refused, Access::None).unwrap();

    writer.call(store(write, 7)).unwrap();
    assert_eq!(reader.call(load(read)).unwrap(), 7);
    let error = violates(&mut reader, store(read, 8));
    assert!(error.to_string().contains("its grant does not allow"), "{error}");
    violates(&mut reader, move || read.alloc(1).is_ok());
    violates(&mut refused, load(none));
    violates(&mut refused, store(none, 8));
    // Nor does any other party's address work, not even through the kernel.
    for address in [write.as_mut_ptr(), read.as_mut_ptr(), data.as_mut_ptr()].map(|it| it as usize)
    {
        violates(&mut stranger, || unsafe { fx_load(address) });
        violates(&mut stranger, || unsafe { fx_store(address, 8) });
        let errnos = stranger.call(|| unsafe {
            let (_reader, writer) = std::io::pipe().unwrap();
            [
                failure(libc::write(writer.as_raw_fd(), address as _, 1)),
                failure(libc::access(address as _, 0)),
            ]
        });
        assert_eq!(errnos.unwrap(), [libc::EFAULT; 2]);
    }
    violates(&mut stranger, move || write.lock(0).is_ok());
    let end = write.as_mut_ptr() as usize + data.size();
    violates(&mut writer, move || unsafe { fx_store(end, 8) });
    assert_eq!(first_byte(&data), 7);
}

#[test]
fn domain_cannot_widen_its_own_access() {
    let data = DataDomain::new(1).unwrap();
    let mut domain = Domain::new();
    let grant = data.grant(&mut domain, Access::Read).unwrap();
    let page = grant.as_mut_ptr() as usize;
    fails_in(&mut domain, sdrad::ErrorKind::SyscallDenied, || unsafe {
        libc::mprotect(page as _, 4096, 3)
    });
    let errno = domain.call(|| unsafe { failure(libc::getrandom(page as _, 16, 0)) });
    assert_eq!(errno.unwrap(), libc::EFAULT);
    assert_eq!(data.freeze().unwrap()[..16], [0; 16]);
}

#[test]
fn use_after_a_revoke_is_an_access_violation() {
    let (data, mut domain) = (DataDomain::new(1).unwrap(), Domain::new());
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    domain.call(store(grant, 1)).unwrap();
    data.revoke(grant).unwrap();
    violates(&mut domain, load(grant));
    violates(&mut domain, move || grant.read(0, &mut [0]).is_ok());
    violates(&mut domain, move || grant.write(0, &[2]).is_ok());
    violates(&mut domain, move || grant.alloc(1).is_ok());
    violates(&mut domain, move || grant.lock(0).is_ok());

    assert_eq!(data.grant(&mut domain, Access::Read).unwrap(), grant);
    assert_eq!(domain.call(load(grant)).unwrap(), 1);
    drop(data);
    let next = DataDomain::new(1).unwrap();
    let fresh = next.grant(&mut domain, Access::Write).unwrap();
    violates(&mut domain, load(grant));
    assert_eq!(domain.call(load(fresh)).unwrap(), 0);
    assert_eq!(next.revoke(grant).unwrap_err().kind(), Stale);

    // The next domain is likely to get the same instance.
    drop(domain);
    violates(&mut Domain::new(), load(fresh));
    assert_eq!(next.revoke(fresh).unwrap_err().kind(), Stale);
}

#[test]
fn revoke_stops_a_call_in_progress() {
    let (data, mut domain) = (DataDomain::new(1).unwrap(), Domain::new());
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| {
            domain.call(move || {
                loop {
                    store(grant, 1)()
                }
            })
        });
        let mut byte = [0];
        eventually(|| data.read(0, &mut byte).is_ok() && byte == [1]);
        data.revoke(grant).unwrap();
        assert_eq!(call.join().unwrap().map(drop::<()>).unwrap_err().kind(), AccessViolation);
    });
}

#[test]
fn grants_and_contents_outlast_resets_and_key_changes() {
    let (data, mut domain) = (DataDomain::new(1).unwrap(), Domain::new());
    let grant = data.grant(&mut domain, Access::Read).unwrap();
    data.write(0, &[9]).unwrap();
    domain.checkpoint().unwrap();
    let mut others: Vec<Domain> = (0..12).map(|_| Domain::new()).collect();
    for _ in 0..2 {
        others.iter_mut().for_each(|other| other.call(|| ()).unwrap());
        assert_eq!(domain.call(load(grant)).unwrap(), 9);
        violates(&mut domain, store(grant, 0));
        domain.reset().unwrap();
    }
}

#[test]
fn crash_of_a_writer_marks_it_as_suspect_until_the_owner_clears_it() {
    let (data, untouched) = (DataDomain::new(1).unwrap(), DataDomain::new(1).unwrap());
    let (mut writer, mut reader) = (Domain::new(), Domain::new());
    let write = data.grant(&mut writer, Access::Write).unwrap();
    let read = data.grant(&mut reader, Access::Read).unwrap();
    untouched.grant(&mut writer, Access::Read).unwrap();
    crash(&mut reader);
    writer.reset().unwrap();
    assert!(!data.is_suspect());
    for _ in 0..2 {
        crash(&mut writer);
        writer.call(store(write, 1)).unwrap();
        assert!(data.is_suspect() && !untouched.is_suspect());
        assert!(reader.call(move || read.is_suspect().unwrap()).unwrap());
        data.clear_suspect();
        assert!(!data.is_suspect() && !reader.call(move || read.is_suspect().unwrap()).unwrap());
    }

    // A thread's crash counts at once, and not only at the next call.
    let _ = writer.call(|| {
        drop(thread::spawn(|| {
            (thread::sleep(Duration::from_millis(20)), unsafe { fx_store(0, 0) })
        }))
    });
    eventually(|| data.is_suspect());
}

/// Has `holder` take a lock and fail by `end`, while another domain waits for that lock.
fn contend(
    hold: impl Fn(Grant) + Copy + Send,
    wait: impl Fn(Grant) -> bool + Copy + Send,
    data: &DataDomain,
) {
    for end in ["crash", "thread", "timeout", "revoke", "drop"] {
        data.clear_suspect();
        let limit = Duration::from_millis(if end == "timeout" { 300 } else { 600_000 });
        let (mut holder, mut waiter) =
            (Domain::builder().timeout(limit).build().unwrap(), Domain::new());
        let held = data.grant(&mut holder, Access::Write).unwrap();
        let wanted = data.grant(&mut waiter, Access::Write).unwrap();
        match end {
            "thread" => holder.call(move || {
                let (sender, receiver) = mpsc::channel();
                let hold: Box<dyn Fn(Grant) + Send> = Box::new(hold);
                let hold: Box<dyn Fn(Grant) + Send + 'static> =
                    unsafe { std::mem::transmute(hold) };
                thread::spawn(move || (hold(held), sender.send(()), thread::sleep(Duration::MAX)));
                receiver.recv().unwrap()
            }),
            _ => holder.call(move || hold(held)),
        }
        .unwrap();
        thread::scope(|scope| {
            let waiting = scope.spawn(move || waiter.call(move || wait(wanted)));
            thread::sleep(Duration::from_millis(30));
            assert!(!waiting.is_finished(), "the lock holds");
            match end {
                "timeout" => {
                    let error = holder.call(|| thread::sleep(Duration::MAX)).unwrap_err();
                    assert_eq!(error.kind(), Timeout);
                }
                "revoke" => (data.revoke(held).unwrap(), violates(&mut holder, load(held))).0,
                "drop" => drop(holder),
                _ => crash(&mut holder),
            }
            assert!(waiting.join().unwrap().unwrap(), "{end}: the waiter learns of it");
        });
        assert!(data.is_suspect(), "{end}");
    }
}

#[test]
fn lock_of_a_crashed_domain_does_not_hang_the_others() {
    let hold = |grant: Grant| std::mem::forget(grant.lock(64).unwrap());
    let wait = |grant: Grant| (grant.lock(64).unwrap(), grant.is_suspect().unwrap()).1;
    contend(hold, wait, &DataDomain::new(128).unwrap());
}

#[test]
fn robust_pthread_mutex_of_a_crashed_domain_reports_its_dead_owner() {
    let data = DataDomain::new(128).unwrap();
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_mutexattr_init(&mut attributes);
        libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
        libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
        assert_eq!(libc::pthread_mutex_init(data.as_mut_ptr().cast(), &attributes), 0);
    }
    let hold = |grant: Grant| {
        assert_eq!(unsafe { libc::pthread_mutex_lock(grant.as_mut_ptr().cast()) }, 0)
    };
    let wait = |grant: Grant| unsafe {
        let mutex = grant.as_mut_ptr().cast();
        let died = libc::pthread_mutex_lock(mutex) == libc::EOWNERDEAD;
        died && libc::pthread_mutex_consistent(mutex) == 0 && libc::pthread_mutex_unlock(mutex) == 0
    };
    contend(hold, wait, &data);

    // While the host holds a view, not even the release changes a byte.
    let mut domain = Domain::new();
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    domain.call(move || hold(grant)).unwrap();
    let view = data.freeze().unwrap();
    let before = view.to_vec();
    crash(&mut domain);
    assert_eq!(*view, before);
    drop(view);
    assert!(domain.call(move || wait(grant)).unwrap());
}

#[test]
fn locks_exclude_domains_and_the_host_and_a_timeout_ends_a_wait() {
    let data = DataDomain::new(8).unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut domain = Domain::new();
                let grant = data.grant(&mut domain, Access::Write).unwrap();
                let count = move || {
                    let (_lock, mut bytes) = (grant.lock(0).unwrap(), [0; 2]);
                    grant.read(0, &mut bytes).unwrap();
                    thread::yield_now();
                    grant.write(0, &(u16::from_ne_bytes(bytes) + 1).to_ne_bytes()).unwrap();
                };
                domain.call(move || (0..200).for_each(|_| count())).unwrap();
            });
        }
        for _ in 0..200 {
            let (_lock, mut bytes) = (data.lock(0).unwrap(), [0; 2]);
            data.read(0, &mut bytes).unwrap();
            thread::yield_now();
            data.write(0, &(u16::from_ne_bytes(bytes) + 1).to_ne_bytes()).unwrap();
        }
    });
    assert_eq!(data.freeze().unwrap()[..2], 800_u16.to_ne_bytes());
    assert!(!data.is_suspect());

    let mut domain = Domain::builder().timeout(Duration::from_millis(300)).build().unwrap();
    let (grant, _lock) = (data.grant(&mut domain, Access::Read).unwrap(), data.lock(0).unwrap());
    assert_eq!(data.lock(0).unwrap_err().kind(), Busy);
    assert!(domain.call(move || grant.lock(0).unwrap_err().kind() == Busy).unwrap());
    let waited = thread::spawn(move || domain.call(move || grant.lock(0).is_ok()));
    assert_eq!(waited.join().unwrap().unwrap_err().kind(), Timeout);
}

#[test]
fn lock_that_a_domain_keeps_between_calls_is_waited_for_unless_that_cannot_end() {
    let (data, mut domain, mut other) = (DataDomain::new(1).unwrap(), Domain::new(), Domain::new());
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    let others = data.grant(&mut other, Access::Read).unwrap();
    let kept = domain.create(move || Some(grant.lock(0).unwrap())).unwrap();
    assert_eq!(data.try_lock(0).unwrap_err().kind(), Busy);
    assert_eq!(other.call(move || others.try_lock(0).unwrap_err().kind()).unwrap(), Busy);
    assert_eq!(domain.call(move || grant.lock(0).unwrap_err().kind()).unwrap(), Busy);
    let from_callback = sdrad::with_callback(
        |()| data.lock(0).unwrap_err().kind(),
        |host| domain.call(move || host.call(())),
    );
    assert_eq!(from_callback.unwrap(), Busy);
    // After a reset the object would be back, and its lock would not.
    let error = domain.checkpoint().unwrap_err();
    assert!(error.kind() == Unsupported && error.to_string().contains("DataLock"), "{error}");

    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(30));
            domain.call_on(&kept, |lock| *lock = None).unwrap();
        });
        let _lock = data.lock(0).unwrap();
        data.stash().unwrap()[0] = 1;
    });
    domain.checkpoint().unwrap();
    drop(data.try_lock(0).unwrap());
    assert!(other.call(move || others.try_lock(0).is_ok()).unwrap());
}

#[test]
fn frozen_it_can_only_be_read_and_stashed_not_at_all() {
    let (data, mut domain, mut late) = (DataDomain::new(1).unwrap(), Domain::new(), Domain::new());
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    domain.call(store(grant, 1)).unwrap();

    let (view, second) = (data.freeze().unwrap(), data.freeze().unwrap());
    let late_grant = data.grant(&mut late, Access::Write).unwrap();
    drop(second);
    assert_eq!(domain.call(load(grant)).unwrap(), 1);
    violates(&mut domain, store(grant, 2));
    violates(&mut late, store(late_grant, 2));
    assert_eq!(data.write(0, &[2]).unwrap_err().kind(), Busy);
    assert_eq!(data.stash().unwrap_err().kind(), Busy);
    assert_eq!(domain.call_with(&*view, |copy| (copy.len(), copy[0])).unwrap(), (data.size(), 1));
    assert_eq!(view[0], 1);
    drop(view);
    late.call(store(late_grant, 3)).unwrap();

    let mut view = data.stash().unwrap();
    view[0] += 1;
    let address = view.as_ptr() as usize;
    assert_eq!(violates(&mut domain, load(grant)).place(), Some(Place::DataDomain));
    violates(&mut domain, store(grant, 0));
    let error = violates(&mut domain, || unsafe { fx_load(address) });
    assert_eq!(error.place(), Some(Place::DataDomain));
    let others = [
        data.freeze().err(),
        data.stash().err(),
        data.read(0, &mut [0]).err(),
        data.write(0, &[0]).err(),
    ];
    assert_eq!(others.map(|error| error.unwrap().kind()), [Busy; 4]);
    drop(view);
    assert_eq!(domain.call(load(grant)).unwrap(), 4);
    domain.call(store(grant, 5)).unwrap();
}

#[test]
fn view_never_changes_under_a_writer_that_races_it() {
    let (data, mut domain) = (DataDomain::new(1).unwrap(), Domain::new());
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    let changes = |address: *mut u8| {
        let first = unsafe { address.read_volatile() };
        thread::sleep(Duration::from_micros(200));
        first != unsafe { address.read_volatile() }
    };
    thread::scope(|scope| {
        let count = move || loop {
            store(grant, load(grant)().wrapping_add(1))()
        };
        let (stop, stopped) = mpsc::channel::<()>();
        scope.spawn(move || {
            while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
                let _: Result<(), _> = domain.call(count);
            }
        });
        let is_steady = (0..20).all(|_| {
            eventually(|| changes(data.as_mut_ptr()));
            let view = data.freeze().unwrap();
            !changes(view.as_ptr().cast_mut())
        });
        drop(stop);
        let _ = data.revoke(grant);
        assert!(is_steady);
    });
}

#[test]
fn kernel_fills_it_but_no_device_does() {
    let (data, mut domain) = (DataDomain::new(4096).unwrap(), Domain::new());
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    // A pipe takes the flag on any file system.
    let read_from_pipe = |flags: i32| unsafe {
        let mut ends = [0; 2];
        libc::pipe2(ends.as_mut_ptr(), 0);
        libc::write(ends[1], c"ab".as_ptr().cast(), 2);
        (ends[0], failure(libc::fcntl(ends[0], libc::F_SETFL, flags)))
    };
    let read = |fd: i32| failure(unsafe { libc::read(fd, grant.as_mut_ptr().cast(), 1) });
    let errnos = domain.call(|| (read(read_from_pipe(0).0), read_from_pipe(libc::O_DIRECT).1));
    assert_eq!((errnos.unwrap(), first_byte(&data)), ((0, libc::EINVAL), b'a'));

    let mut early = Domain::new();
    let (fd, errno) = early.call(|| read_from_pipe(libc::O_DIRECT)).unwrap();
    let late = data.grant(&mut early, Access::Write).unwrap();
    // The first try must not teach the gate to repeat the second.
    let from = |back: usize| {
        failure(unsafe { libc::read(fd, late.as_mut_ptr().sub(back).cast(), back + 1) })
    };
    assert_eq!((errno, early.call(|| [from(4096), from(0)]).unwrap()), (0, [libc::EFAULT; 2]));
}

#[test]
fn number_of_held_locks_is_bounded() {
    let (data, mut domain) = (DataDomain::new(8192).unwrap(), Domain::new());
    let grant = data.grant(&mut domain, Access::Read).unwrap();
    let hoard =
        || (0..8192).map_while(|offset| grant.lock(offset).ok()).map(std::mem::forget).count();
    assert_eq!(domain.call(hoard).unwrap(), 4096);
    domain.reset().unwrap();
    assert!(data.lock(0).is_ok() && !data.is_suspect());
}

#[test]
fn reader_cannot_write_through_a_forged_robust_list() {
    for access in [Access::Write, Access::Read] {
        let (data, mut parent) = (DataDomain::new(1).unwrap(), Domain::new());
        let grant = data.grant(&mut parent, access).unwrap();
        let family = parent.create(move || {
            let mut child = Domain::new();
            let grant = grant.pass_on(&mut child, Access::Write).unwrap();
            let forge = move || unsafe {
                let head: &mut [usize; 3] =
                    Box::leak(Box::new([0, 0, grant.as_mut_ptr() as usize]));
                head[0] = head.as_ptr() as usize;
                libc::syscall(libc::SYS_set_robust_list, head.as_ptr(), 24);
                libc::syscall(libc::SYS_set_tid_address, 0) as i32
            };
            (child.call(forge).unwrap(), child)
        });
        let family = family.unwrap();
        let tid = parent.call_on(&family, |it| it.0).unwrap().to_ne_bytes();
        data.write(0, &tid).unwrap();
        parent.reset().unwrap();
        assert_eq!(data.freeze().unwrap()[..4] == tid, access == Access::Read);
    }
}

#[test]
fn view_works_on_a_thread_that_is_older_than_the_runtime() {
    in_child(|| {
        let (sender, receiver) = mpsc::channel::<&'static [u8]>();
        let older = thread::spawn(move || receiver.recv().unwrap()[0]);
        let data = Box::leak(Box::new(DataDomain::new(1).unwrap()));
        data.write(0, &[7]).unwrap();
        sender.send(Box::leak(Box::new(data.freeze().unwrap()))).unwrap();
        assert_eq!(older.join().unwrap(), 7);
    })
    .assert_finished();
}

#[test]
fn host_and_domains_share_one_allocator_and_bad_input_is_refused() {
    use common::PAGE;
    let (data, mut domain) = (DataDomain::new(PAGE).unwrap(), Domain::new());
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    let ours = data.alloc(PAGE - 96).unwrap();
    let theirs = domain.call(move || {
        let kinds = [
            grant.alloc(100).unwrap_err().kind() == OutOfMemory,
            grant.alloc(usize::MAX).unwrap_err().kind() == OutOfMemory,
            grant.free(ours + 16).unwrap_err().kind() == InvalidValue,
            grant.write(PAGE - 1, &[0; 2]).unwrap_err().kind() == InvalidValue,
            grant.read(usize::MAX, &mut [0; 2]).unwrap_err().kind() == InvalidValue,
            grant.lock(PAGE).unwrap_err().kind() == InvalidValue,
            DataDomain::new(1).unwrap_err().kind() == Unsupported,
        ];
        assert_eq!(kinds, [true; 7]);
        // Its records are out of reach.
        unsafe { grant.as_mut_ptr().write_bytes(0xff, PAGE) };
        grant.free(ours).unwrap();
        grant.alloc(PAGE).unwrap()
    });
    assert_eq!(data.alloc(1).unwrap_err().kind(), OutOfMemory);
    data.free(theirs.unwrap()).unwrap();
    assert_eq!(data.free(0).unwrap_err().kind(), InvalidValue);
    assert_eq!(data.write(PAGE, &[0]).unwrap_err().kind(), InvalidValue);
    assert_eq!(grant.read(0, &mut [0]).unwrap_err().kind(), Unsupported);
    assert_eq!(DataDomain::new(usize::MAX).unwrap_err().kind(), sdrad::ErrorKind::ResourceLimit);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn blocks_never_overlap_and_all_room_comes_back(steps in prop::collection::vec((any::<bool>(), 0..3000_usize), 1..200)) {
        let (data, mut live) = (DataDomain::new(32 << 10).unwrap(), Vec::<(usize, usize)>::new());
        for (frees, size) in steps {
            if frees && !live.is_empty() {
                data.free(live.swap_remove(size % live.len()).0).unwrap();
            } else if let Ok(offset) = data.alloc(size) {
                prop_assert!(offset % 16 == 0 && offset + size <= data.size());
                prop_assert!(live.iter().all(|(at, length)| at + length <= offset || offset + size.max(1) <= *at));
                live.push((offset, size.max(1)));
            }
        }
        live.iter().for_each(|(offset, _)| data.free(*offset).unwrap());
        prop_assert_eq!(data.alloc(32 << 10).unwrap(), 0);
    }
}

#[test]
fn ten_thousand_can_be_live_and_granted() {
    in_child(|| {
        let limit = libc::rlimit { rlim_cur: 256, rlim_max: 256 };
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
        let mut domain = Domain::builder().build().unwrap();
        let before = mappings().len();
        let all: Vec<DataDomain> =
            (0..10_000).map(|_| DataDomain::new(64 << 10).unwrap()).collect();
        assert!(mappings().len() < before + 50);
        let grants: Vec<Grant> =
            all.iter().map(|it| it.grant(&mut domain, Access::Write).unwrap()).collect();
        let number =
            |(index, grant): (usize, &Grant)| grant.write(0, &index.to_ne_bytes()).unwrap();
        domain.call(|| grants.iter().enumerate().for_each(number)).unwrap();
        for (index, data) in all.iter().enumerate() {
            let mut bytes = [0; 8];
            data.read(0, &mut bytes).unwrap();
            assert_eq!(usize::from_ne_bytes(bytes), index);
        }
        drop(all);
        assert!(mappings().len() < before + 50);
    })
    .assert_finished();
}

#[test]
fn child_of_a_fork_gets_stale_and_leaves_it_alone() {
    in_child(|| {
        let (data, mut domain) = (DataDomain::new(1).unwrap(), Domain::new());
        let grant = data.grant(&mut domain, Access::Write).unwrap();
        data.write(0, &[7]).unwrap();
        assert!(in_fork(libc::fork, || {
            assert_eq!(data.write(0, &[8]).unwrap_err().kind(), Stale);
            assert_eq!(domain.call(store(grant, 8)).unwrap_err().kind(), Stale);
            assert_eq!(first_byte(&DataDomain::new(1).unwrap()), 0);
            drop(unsafe { std::ptr::read(&data) });
        }));
        assert_eq!(domain.call(load(grant)).unwrap(), 7);
    })
    .assert_finished();
}

#[test]
fn it_does_not_count_towards_a_memory_limit() {
    const SIZE: usize = 8 << 20;
    let data = DataDomain::new(SIZE).unwrap();
    let mut domain = Domain::builder().memory_limit(SIZE / 2).build().unwrap();
    let grant = data.grant(&mut domain, Access::Write).unwrap();
    domain.call(move || unsafe { grant.as_mut_ptr().write_bytes(1, SIZE) }).unwrap();
    assert_eq!(data.freeze().unwrap()[SIZE - 1], 1);
    fails_in(&mut domain, OutOfMemory, || std::hint::black_box(vec![1_u8; SIZE]).len());
}
