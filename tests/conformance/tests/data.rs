//! Input, write-back, buffers, handles, checked reads and checkpoints.

use std::ffi::{CString, c_char};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use common::*;
use sdrad::ErrorKind::*;
use sdrad::{Backend, Domain};
use sdrad_fixtures::process::usage;
use sdrad_fixtures::{fx_count, fx_store, in_child};

#[test]
fn call_with_gives_the_library_a_copy_that_it_may_write() {
    let mut domain = Domain::new();
    for length in [1, 600, 100_000] {
        let input = vec![7_u8; length];
        let scribble =
            |copy: &[u8]| unsafe { (copy == input, fx_store(copy.as_ptr() as usize, 0)).0 };
        assert!(domain.call_with(&input[..], scribble).unwrap());
        assert_eq!(input[0], 7);
    }
    assert_eq!(domain.call_with("text", |text| text.to_uppercase()).unwrap(), "TEXT");
}

#[test]
fn call_mut_writes_back_only_on_success() {
    let mut domain = Domain::new();
    let (mut list, mut bytes, mut text) =
        (vec!["a".to_owned()], vec![1_u8; 10_000], "abc".to_owned());
    assert_eq!(
        domain.call_mut(&mut list, |list| (list.push("b".into()), list.len()).1).unwrap(),
        2
    );
    domain.call_mut(&mut bytes[1..], |bytes| bytes.fill(2)).unwrap();
    domain.call_mut(&mut text[..], str::make_ascii_uppercase).unwrap();

    let error = domain
        .call_mut(&mut bytes[..], |bytes| (bytes.fill(3), unsafe { fx_store(0, 0) }))
        .unwrap_err();
    assert_eq!(error.kind(), AccessViolation);
    // Here the data is fine, and the result is not.
    let bad_result =
        |list: &mut Vec<String>| (list.clear(), unsafe { String::from_utf8_unchecked(vec![0xff]) });
    assert_eq!(domain.call_mut(&mut list, bad_result).unwrap_err().kind(), InvalidValue);
    let bad_data = |text: &mut str| unsafe { text.as_bytes_mut()[2] = 0xff };
    assert_eq!(domain.call_mut(&mut text[..], bad_data).unwrap_err().kind(), InvalidValue);
    assert_eq!((list, text), (vec!["a".to_owned(), "b".to_owned()], "ABC".to_owned()));
    assert!(bytes[0] == 1 && bytes[1..] == [2; 9999]);
}

#[test]
fn function_pointer_is_translated_on_the_way_in_and_back_on_the_way_out() {
    extern "C" fn allocate() -> usize {
        std::hint::black_box(vec![1_u8; 4 << 20]).len()
    }
    let mut hook: Option<extern "C" fn() -> usize> = Some(allocate);
    assert_eq!(Domain::new().call_mut(&mut hook, |hook| hook.unwrap()()).unwrap(), 4 << 20);
    assert_eq!(hook.unwrap()(), 4 << 20);
}

#[test]
fn buffer_is_shared_both_ways_and_outlasts_a_crash() {
    let mut domain = Domain::new();
    let mut buffer = domain.buffer(10_000).unwrap();
    assert_eq!(domain.view(&buffer).unwrap(), [0; 10_000]);
    domain.view_mut(&mut buffer).unwrap()[9_999] = 5;
    domain.call_into(&mut buffer, |bytes| bytes[0] = bytes[9_999] + 1).unwrap();
    let start = buffer.as_mut_ptr();
    fails_in(&mut domain, SyscallDenied, || unsafe { libc::munmap(start.cast(), 4096) });
    fails_in(&mut domain, AccessViolation, || unsafe { start.write_bytes(0xee, 20_000) });
    let from_kernel = |bytes: &mut [u8]| {
        std::fs::File::open("/dev/zero").unwrap().read(&mut bytes[1..3]).unwrap()
    };
    assert_eq!(domain.call_into(&mut buffer, from_kernel).unwrap(), 2);
    assert_eq!(domain.view(&buffer).unwrap()[..4], [0xee, 0, 0, 0xee]);
    assert_eq!(domain.read_slice(start.cast_const(), 2).unwrap(), [0xee, 0]);
}

#[test]
fn view_works_on_any_thread_in_system_calls_and_without_a_key() {
    in_child(|| {
        // This thread is older than the keys, so it has a right to none of them.
        let (sender, receiver) = std::sync::mpsc::channel::<&'static [u8]>();
        let older = thread::spawn(move || {
            let (view, (mut reader, mut writer), mut copy) =
                (receiver.recv().unwrap(), std::io::pipe().unwrap(), [0; 3]);
            writer.write_all(view).and_then(|()| reader.read_exact(&mut copy)).unwrap();
            (view[0], copy)
        });
        let domain = Box::leak(Box::new(Domain::new()));
        let buffer = Box::leak(Box::new(domain.buffer(3).unwrap()));
        domain.call_into(buffer, |bytes| bytes.fill(1)).unwrap();
        let mut others: Vec<Domain> = (0..12).map(|_| Domain::new()).collect();
        others.iter_mut().for_each(crash);
        domain.call_into(buffer, |bytes| bytes[2] = 2).unwrap();
        assert_eq!(domain.stats().key_misses, u64::from(default_backend() == Backend::Pku));
        let address = buffer.as_mut_ptr() as usize;
        for other in &mut others {
            fails_in(other, AccessViolation, || unsafe { fx_store(address, 9) });
        }
        sender.send(domain.view(buffer).unwrap()).unwrap();
        assert_eq!(older.join().unwrap(), (1, [1, 1, 2]));
    })
    .assert_finished();
}

#[test]
fn buffer_is_stale_with_another_domain_and_is_released() {
    in_child(|| {
        let mut domain = Domain::new();
        let mut buffer = domain.buffer(1).unwrap();
        let address = buffer.as_mut_ptr() as usize;
        drop(domain);
        // This one gets the same instance.
        let mut domain = Domain::new();
        assert_eq!(domain.view(&buffer).unwrap_err().kind(), Stale);
        assert_eq!(domain.call_into(&mut buffer, |_| ()).unwrap_err().kind(), Stale);
        fails_in(&mut domain, AccessViolation, || unsafe { fx_store(address, 1) });

        let mut churn = |count: usize| {
            (0..count)
                .map(|_| domain.buffer(1 << 30).map(|_| ()).unwrap())
                .map(|()| usage().mappings)
                .last()
        };
        assert_eq!(churn(2), churn(20));
        assert_eq!(domain.buffer(usize::MAX).unwrap_err().kind(), ResourceLimit);
    })
    .assert_finished();
}

#[test]
fn child_of_a_fork_cannot_write_the_parents_buffer() {
    in_child(|| {
        let mut domain = Domain::new();
        let mut buffer = domain.buffer(1).unwrap();
        assert!(in_fork(libc::fork, || {
            assert_eq!(domain.view_mut(&mut buffer).unwrap_err().kind(), Stale);
            assert_eq!(
                domain.call_into(&mut buffer, |bytes| bytes[0] = 1).unwrap_err().kind(),
                Stale
            );
            domain.buffer(1).unwrap();
        }));
        assert_eq!(domain.view(&buffer).unwrap(), [0]);
    })
    .assert_finished();
}

#[test]
fn handle_is_stale_after_a_reset_or_with_another_domain() {
    let (mut domain, mut other) = (Domain::new(), Domain::new());
    let handle = domain.create(|| std::rc::Rc::new(5)).unwrap();
    assert_eq!(domain.call_on(&handle, |number| **number).unwrap(), 5);
    let others = other.create(|| 0).unwrap();
    assert_eq!(other.call_on(&handle, |number| **number).unwrap_err().kind(), Stale);
    assert!(other.call_on(&others, |_| ()).is_ok(), "a stale handle does not reset");

    crash(&mut domain);
    // This takes the old one's address.
    let newer = domain.create(|| std::rc::Rc::new(6)).unwrap();
    assert_eq!(domain.call_on(&handle, |number| **number).unwrap_err().kind(), Stale);
    assert_eq!(domain.address_of(&handle).unwrap_err().kind(), Stale);
    drop(handle);
    assert_eq!(domain.call_on(&newer, |number| **number).unwrap(), 6);
    assert_eq!(domain.try_create(|| "x".parse::<u8>().map_err(|_| 1)).unwrap().unwrap_err(), 1);
}

#[test]
fn dropped_handle_drops_its_object_inside_the_domain() {
    static DROPS: AtomicU32 = AtomicU32::new(0);
    struct Counted(bool);
    impl Drop for Counted {
        fn drop(&mut self) {
            assert!(self.0, "in a destructor");
            DROPS.fetch_add(1, SeqCst);
        }
    }
    let mut domain = Domain::new();
    let handle = domain.create(|| Counted(true)).unwrap();
    thread::spawn(move || drop(handle)).join().unwrap();
    assert_eq!((domain.call(|| DROPS.load(SeqCst)).unwrap(), DROPS.load(SeqCst)), (1, 0));
    drop(domain.create(|| Counted(false)).unwrap());
    assert_eq!(domain.call(|| ()).unwrap_err().panic_message(), Some("in a destructor"));
    assert_eq!(domain.call(|| DROPS.load(SeqCst)).unwrap(), 0);
}

#[test]
fn checked_reads_stay_within_the_domain_and_do_not_reset_it() {
    let (mut domain, host) = (Domain::new(), CString::from(c"host"));
    let others = Domain::new().call(|| c"other".as_ptr()).map(|p| p as usize).unwrap();
    let (text, edge) = domain
        .call(|| unsafe {
            let pages = map_private(3 * common::PAGE) as *mut c_char;
            pages.write_bytes(b'x', 2 * common::PAGE);
            pages.add(5000).write(0);
            libc::munmap(pages.add(2 * common::PAGE).cast(), common::PAGE);
            (pages, pages.add(2 * common::PAGE - 4))
        })
        .unwrap();
    domain.call(|| unsafe { fx_count() }).unwrap();
    assert_eq!(domain.read_c_str(text).unwrap().as_bytes(), [b'x'; 5000]);
    assert_eq!(domain.read_slice(edge.cast_const().cast::<u8>(), 4).unwrap(), b"xxxx");
    for address in [0, host.as_ptr() as usize, edge as usize, usize::MAX, others + (1 << 40)] {
        assert_eq!(domain.read_c_str(address as _).unwrap_err().kind(), InvalidValue);
        assert_eq!(domain.read_slice(address as *const u8, 5).unwrap_err().kind(), InvalidValue);
    }
    assert_eq!(
        domain.read_slice(text.cast_const().cast::<u64>(), usize::MAX).unwrap_err().kind(),
        InvalidValue
    );
    assert_eq!(domain.call(|| unsafe { fx_count() }).unwrap(), 2);

    assert!(!domain.read(text.wrapping_add(5000).cast_const().cast::<bool>()).unwrap());
    assert_eq!(domain.read(text.cast_const().cast::<bool>()).unwrap_err().kind(), InvalidValue);
}

#[test]
fn errno_is_as_the_call_left_it() {
    let mut domain = Domain::new();
    assert_eq!(domain.errno(), 0);
    unsafe { *libc::__errno_location() = libc::EDOM };
    domain
        .call_mut(&mut vec![0_u8; 1 << 20], |bytes| unsafe { (bytes.clone(), libc::close(-1)) })
        .unwrap();
    assert_eq!((domain.errno(), errno()), (libc::EBADF, libc::EDOM));
}

#[test]
fn reset_returns_to_the_checkpoint_and_keeps_older_handles() {
    let mut domain = Domain::new();
    let lost = domain.create(|| 0).unwrap();
    domain.reset().unwrap();
    let old =
        domain.create(|| (vec![1_u8; 8 << 20], vec![2_u8; 100], unsafe { fx_count() })).unwrap();
    domain.checkpoint().unwrap();
    for _ in 0..3 {
        let young = domain.create(|| 0).unwrap();
        let as_new = |old: &mut (Vec<u8>, Vec<u8>, i32)| old.0 == [1; 8 << 20] && old.1 == [2; 100];
        assert!(domain.call_on(&old, as_new).unwrap());
        // Frees the first, which unmaps it.
        assert_eq!(
            domain
                .call_on(&old, |old| (old.0 = vec![], old.1.fill(3), unsafe { fx_count() }).2)
                .unwrap(),
            2
        );
        crash(&mut domain);
        assert!(
            [&lost, &young]
                .iter()
                .all(|handle| domain.address_of(handle).unwrap_err().kind() == Stale)
        );
    }
    let second = domain.create(|| unsafe { fx_count() }).unwrap();
    domain.checkpoint().unwrap();
    domain.reset().unwrap();
    assert_eq!(domain.call_on(&second, |count| (*count, unsafe { fx_count() })).unwrap(), (2, 3));
    assert!(domain.address_of(&old).is_ok());
}

#[test]
fn checkpointed_instance_never_serves_another_domain() {
    for _ in 0..5 {
        let mut domain = Domain::new();
        assert_eq!(domain.call(|| unsafe { fx_count() }).unwrap(), 1);
        domain.checkpoint().unwrap();
    }
}

#[test]
fn checkpoint_refuses_what_a_reset_cannot_bring_back() {
    let obstacles: [(fn(), &str); 3] = [
        (|| std::mem::forget(std::fs::File::open("/dev/null")), "descriptors"),
        (|| _ = unsafe { libc::alarm(1000) }, "timers"),
        (|| _ = map(4096, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1), "shared mapping"),
    ];
    let mut domain = Domain::new();
    for (make, name) in obstacles {
        domain.call(|| (sdrad::translate(make).unwrap()(), unsafe { fx_count() })).unwrap();
        let error = domain.checkpoint().unwrap_err();
        assert!(error.kind() == Unsupported && error.to_string().contains(name), "{error}");
        assert_eq!(domain.call(|| unsafe { fx_count() }).unwrap(), 2);
        domain.reset().unwrap();
    }
}

#[test]
fn checkpoint_does_not_replay_output_but_does_replay_a_seeded_generator() {
    let outcome = in_child(|| {
        let mut domain = Domain::new();
        domain.call(|| unsafe { (libc::printf(c"once".as_ptr()), libc::srand(7)) }).unwrap();
        domain.checkpoint().unwrap();
        let first = domain.call(|| unsafe { libc::rand() }).unwrap();
        domain.reset().unwrap();
        assert_eq!(domain.call(|| unsafe { libc::rand() }).unwrap(), first);
    });
    outcome.assert_finished();
    assert_eq!(outcome.stdout, "once");
}

#[test]
fn checkpoint_is_kept_across_a_fork_or_its_loss_is_reported() {
    in_child(|| {
        let (mut kept, mut lost) = (Domain::new(), Domain::new());
        let _buffer = lost.buffer(1).unwrap();
        for domain in [&mut kept, &mut lost] {
            domain.call(|| thread::spawn(|| unsafe { fx_count() }).join().unwrap()).unwrap();
            domain.checkpoint().unwrap();
        }
        assert!(in_fork(libc::fork, || {
            // A child process stays with the parent.
            let survives = default_backend() == Backend::Pku;
            assert_eq!(kept.reset().err().map(|error| error.kind()), (!survives).then_some(Stale));
            assert_eq!(kept.call(|| unsafe { fx_count() }).unwrap(), 1 + i32::from(survives));
            assert_eq!(lost.reset().unwrap_err().kind(), Stale);
            assert_eq!(lost.call(|| unsafe { fx_count() }).unwrap(), 1);
        }));
    })
    .assert_finished();
}

#[test]
fn checkpointed_domain_does_not_go_back_to_a_pool() {
    let pool = sdrad::Pool::new();
    let mut guard = pool.get();
    guard.call(|| unsafe { fx_count() }).and_then(|_| guard.checkpoint()).unwrap();
    drop(guard);
    assert_eq!(pool.call(|| unsafe { fx_count() }).unwrap(), 1);
}

#[test]
fn memory_in_a_checkpoint_still_counts_towards_the_limit() {
    let mut domain = Domain::builder().memory_limit(32 << 20).build().unwrap();
    let take = || vec![1_u8; 20 << 20];
    let block = domain.create(take).unwrap();
    for round in 0..3 {
        domain.call_on(&block, |block| block.fill(round)).unwrap();
        domain.checkpoint().unwrap();
    }
    assert_eq!(domain.create(take).unwrap_err().kind(), OutOfMemory);
}
