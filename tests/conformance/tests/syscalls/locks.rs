//! The locks on files of the host and of a domain stay apart.

use crate::*;

fn open_database(scratch: &Scratch) -> File {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(scratch.join("db"))
        .unwrap()
}

fn lock(file: &File, command: i32, kind: i32) -> (i32, i32) {
    let mut lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start: 0, l_len: 1, l_pid: 0 };
    (failure(unsafe { fcntl(file.as_raw_fd(), command, &mut lock) }), lock.l_type.into())
}

#[test]
fn closing_a_file_keeps_the_hosts_locks() {
    in_child(|| {
        let scratch = Scratch::new();
        let open = || open_database(&scratch);
        let (hosts, witness) = (open(), open());
        let is_locked = || lock(&witness, F_OFD_GETLK, F_WRLCK).1 != F_UNLCK;
        assert_eq!(lock(&hosts, F_SETLK, F_WRLCK).0, 0);
        drop(open());
        assert!(!is_locked(), "outside a domain, any close drops the lock");

        assert_eq!(lock(&hosts, F_SETLK, F_WRLCK).0, 0);
        let mut domain = Domain::new();
        crash(&mut domain);
        let before = usage().descriptors;
        for _ in 0..50 {
            assert_eq!(domain.call(|| lock(&open(), F_SETLK, F_RDLCK).0).unwrap(), EAGAIN);
            domain.call(|| std::mem::forget(File::open(scratch.join("db")))).unwrap();
            domain.call(|| drop(open().try_clone())).unwrap();
            crash(&mut domain);
            assert!(is_locked());
        }
        assert!(usage().descriptors <= before + 4);
        lock(&hosts, F_SETLK, F_UNLCK);
        crash(&mut domain);
        assert_eq!(usage().descriptors, before);
    })
    .assert_finished();
}

#[test]
fn domains_locks_outlast_the_hosts_close_and_end_at_a_reset() {
    let scratch = Scratch::new();
    let open = || open_database(&scratch);
    let take_both = || {
        let file = std::mem::ManuallyDrop::new(open());
        (
            lock(&file, F_SETLK, F_WRLCK).0,
            failure(unsafe { flock(file.as_raw_fd(), LOCK_EX | LOCK_NB) }),
        )
    };
    let (mut first, mut second) = (Domain::new(), Domain::new());
    assert_eq!(first.call(take_both).unwrap(), (0, 0));
    drop(open());
    assert_eq!(second.call(take_both).unwrap(), (EAGAIN, EAGAIN));
    assert_eq!(lock(&open(), F_SETLK, F_WRLCK).0, EAGAIN);
    crash(&mut first);
    // A child that another test is starting may hold a copy for a moment.
    eventually(|| second.call(take_both).unwrap() == (0, 0));
}

#[test]
fn child_of_a_fork_leaves_the_parents_flock_alone() {
    in_child(|| {
        let scratch = Scratch::new();
        fs::write(scratch.join("file"), "").unwrap();
        let take = || unsafe {
            failure(flock(open(c_path(&scratch.join("file")).as_ptr(), O_RDWR), LOCK_EX | LOCK_NB))
        };
        let mut domain = Domain::new();
        assert_eq!(domain.call(take).unwrap(), 0);
        assert!(in_fork(fork, || domain.reset().unwrap()));
        assert_eq!(take(), EAGAIN);
    })
    .assert_finished();
}
