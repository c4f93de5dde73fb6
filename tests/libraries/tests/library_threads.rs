//! Runs on the host. Threads that a library starts belong to its domain.

mod common;

use std::ops::Range;
use std::time::Duration;
use std::{mem, thread};

use common::{WILD, count_entries, expect_error};
use sdrad::{Domain, ErrorKind};
use sdrad_fixtures::in_child;
use sdrad_libraries::leveldb::Store;
use sdrad_libraries::{text, zstd};

fn compress_on_workers(input: &[u8]) -> Vec<u8> {
    zstd::round_trip_with(&mut zstd::parallel_context(3), input)
}

/// Leaves three workers waiting for their next job.
fn leak_workers(input: &[u8]) {
    let mut context = zstd::parallel_context(3);
    zstd::round_trip_with(&mut context, input);
    mem::forget(context);
}

#[test]
fn zstd_workers_give_the_same_bytes_around_a_crash_of_the_caller() {
    let input = text(1, zstd::PARALLEL_SIZE);
    let expected = compress_on_workers(&input);
    let mut domain = Domain::new();
    assert!(domain.call(|| compress_on_workers(&input)).unwrap() == expected);
    for _ in 0..2 {
        domain.call(|| leak_workers(&input)).unwrap();
        // SAFETY: the domain contains the fault.
        let result = domain.call(|| unsafe { zstd::write_to(WILD) });
        expect_error(result, ErrorKind::AccessViolation);
        assert!(domain.call(|| compress_on_workers(&input)).unwrap() == expected);
    }
}

#[test]
fn crash_of_a_zstd_worker_ends_the_call_that_waits_for_it() {
    let input = text(2, zstd::PARALLEL_SIZE);
    let expected = compress_on_workers(&input);
    let mut domain = Domain::new();
    for _ in 0..2 {
        // SAFETY: the domain contains the fault.
        let result = domain.call(|| unsafe { zstd::write_on_worker(&input, WILD) });
        expect_error(result, ErrorKind::AccessViolation);
        assert!(domain.call(|| compress_on_workers(&input)).unwrap() == expected);
    }
}

/// Enough values of this size fill LevelDB's write buffer several times.
const BATCH: u32 = 600;

fn value(key: u32) -> Vec<u8> {
    text(key.into(), 500)
}

/// Writes in a scattered order, so that tables overlap and must be merged.
fn fill(store: &Store, batch: u32) {
    for key in (0..BATCH).map(|index| batch * BATCH + index * 7 % BATCH) {
        store.put(key, &value(key));
    }
}

fn wrong_keys(store: &Store, batches: Range<u32>) -> Vec<u32> {
    (batches.start * BATCH..batches.end * BATCH)
        .filter(|&key| store.get(key) != Some(value(key)))
        .collect()
}

#[test]
fn leveldb_compacts_inside_and_the_host_reads_the_result() {
    let folder = tempfile::tempdir().unwrap();
    let wrong = Domain::new().call(|| {
        let store = Store::open(folder.path());
        (0..3).for_each(|batch| fill(&store, batch));
        store.compact();
        wrong_keys(&store, 0..3)
    });
    assert_eq!(wrong.unwrap(), []);

    let mut files = folder.path().read_dir().unwrap();
    assert!(files.any(|file| file.unwrap().path().extension() == Some("ldb".as_ref())));
    assert_eq!(wrong_keys(&Store::open(folder.path()), 0..3), []);
}

/// Opening again also shows that the reset has released LevelDB's file lock.
#[test]
fn crash_of_leveldb_compaction_loses_no_write() {
    let folder = tempfile::tempdir().unwrap();
    let mut host_byte = 0;
    let mut domain = Domain::new();
    for (batch, target) in (0..).zip([WILD, &raw mut host_byte]) {
        let result = domain.call(|| {
            let store = Store::open(folder.path());
            fill(&store, batch);
            // SAFETY: the domain contains the fault.
            unsafe { store.compact_and_write_to(target) }
        });
        expect_error(result, ErrorKind::AccessViolation);

        let wrong = domain.call(|| {
            let store = Store::open(folder.path());
            store.compact();
            wrong_keys(&store, 0..batch + 1)
        });
        assert_eq!(wrong.unwrap(), []);
    }
    assert_eq!(host_byte, 0);
    assert_eq!(wrong_keys(&Store::open(folder.path()), 0..2), []);
}

/// Checks that the threads which `start` leaves running end at a crash and at
/// a drop. It counts them in a child process, where no other test runs.
fn check_threads_end(start: impl Fn(&mut Domain)) {
    let threads = || count_entries("/proc/self/task");
    let outcome = in_child(|| {
        // A thread that the runtime keeps for all domains is no leak.
        Domain::new().call(|| ()).unwrap();
        let before = threads();
        let assert_all_end = |event| {
            // The kernel lists a thread for a moment after it can be joined.
            for _ in 0..500 {
                if threads() <= before {
                    return;
                }
                thread::sleep(Duration::from_millis(10));
            }
            panic!("{} threads outlived the {event}", threads() - before);
        };

        for _ in 0..2 {
            let mut domain = Domain::new();
            start(&mut domain);
            assert!(threads() > before, "the library started no thread");
            // SAFETY: the domain contains the fault.
            let result = domain.call(|| unsafe { zstd::write_to(WILD) });
            expect_error(result, ErrorKind::AccessViolation);
            assert_all_end("crash");

            start(&mut domain);
            assert!(threads() > before, "the library started no thread");
            drop(domain);
            assert_all_end("drop");
        }
    });
    assert_eq!(outcome.code(), Some(0), "{}", outcome.stderr);
}

#[test]
fn crash_and_drop_leave_no_zstd_worker_behind() {
    let input = text(3, zstd::PARALLEL_SIZE);
    check_threads_end(|domain| domain.call(|| leak_workers(&input)).unwrap());
}

/// LevelDB never ends its thread, even when every database is closed.
#[test]
fn crash_and_drop_leave_no_leveldb_thread_behind() {
    check_threads_end(|domain| {
        let folder = tempfile::tempdir().unwrap();
        let result = domain.call(|| {
            let store = Store::open(folder.path());
            fill(&store, 0);
            store.compact();
        });
        result.unwrap();
    });
}
