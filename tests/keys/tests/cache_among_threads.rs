//! The gate repeats the caller's transfers beside other threads, and stops when one of those interferes.

use std::ffi::c_int;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use common::{failure, inside};
use sdrad::{Domain, with_callback};
use sdrad_fixtures::in_child;

/// By then the gate makes the call.
const REPEATS: usize = 20;

fn open(path: &str) -> c_int {
    File::options().read(true).write(true).open(path).unwrap().into_raw_fd()
}

/// Repeats `transfer` while it gives 0, and returns what it then gives. Another thread runs `change` meanwhile.
fn until_it_fails(mut transfer: impl FnMut() -> c_int, change: impl Fn() + Send) -> c_int {
    let count = &AtomicUsize::new(0);
    thread::scope(|scope| {
        scope.spawn(move || {
            while count.load(SeqCst) < REPEATS {
                thread::yield_now();
            }
            change();
        });
        let results = std::iter::repeat_with(|| (count.fetch_add(1, SeqCst), transfer()).1);
        { results }.find(|result| *result != 0).unwrap()
    })
}

fn read_byte(fd: c_int) -> c_int {
    let mut byte = 0_u8;
    failure(unsafe { libc::read(fd, (&raw mut byte).cast(), 1) })
}

#[test]
fn descriptor_that_a_thread_closes_never_leads_to_the_hosts_next_file() {
    in_child(|| {
        let (done, mut domain) = (AtomicBool::new(false), Domain::new());
        let race = || {
            let fd = open("/dev/zero");
            until_it_fails(|| read_byte(fd), move || _ = unsafe { libc::close(fd) })
        };
        let errnos: Vec<_> = thread::scope(|scope| {
            // It takes each number that comes free, and a read of it gives `EISDIR`.
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    drop([0; 4].map(|_| File::open("/")));
                    thread::yield_now();
                }
            });
            let rounds = if common::is_emulated() { 20 } else { 200 };
            let errnos = (0..rounds).map(|_| domain.call(race).ok()).collect();
            done.store(true, SeqCst);
            errnos
        });
        assert!(errnos.iter().all(|it| *it == Some(libc::EBADF)), "{errnos:?}");
    })
    .assert_finished();
}

#[test]
fn descriptor_that_a_thread_replaces_leads_to_the_new_file() {
    let errno = inside(|| {
        let (fd, folder) = (open("/dev/zero"), File::open("/").unwrap().into_raw_fd());
        until_it_fails(|| read_byte(fd), move || _ = unsafe { libc::dup2(folder, fd) })
    });
    assert_eq!(errno, libc::EISDIR);
}

#[test]
fn limit_that_a_thread_sets_holds_for_the_callers_writes() {
    let errno = inside(|| unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        let fd = libc::memfd_create(c"file".as_ptr(), 0);
        let limit = libc::rlimit { rlim_cur: 10, rlim_max: 10 };
        until_it_fails(
            || failure(libc::pwrite(fd, c"a".as_ptr().cast(), 1, 100)),
            move || _ = libc::setrlimit(libc::RLIMIT_FSIZE, &limit),
        )
    });
    assert_eq!(errno, libc::EFBIG);
}

#[test]
fn write_that_a_thread_has_made_blocking_is_not_cut_short_by_its_callback() {
    const SIZE: usize = 1 << 20;
    let written = with_callback(
        |(): ()| (),
        |callback| {
            inside(|| {
                let (mut reader, mut writer) = std::io::pipe().unwrap();
                let (fd, step) = (writer.as_raw_fd(), AtomicUsize::new(0));
                let set_flags = |flags: c_int| unsafe { libc::fcntl(fd, libc::F_SETFL, flags) };
                let await_step = |wanted| {
                    while step.load(SeqCst) != wanted {
                        std::hint::spin_loop();
                    }
                };
                let bytes = vec![0; SIZE];
                set_flags(libc::O_NONBLOCK);
                thread::scope(|scope| {
                    scope.spawn(|| {
                        await_step(1);
                        set_flags(0);
                        step.store(2, SeqCst);
                        thread::sleep(Duration::from_millis(50));
                        callback.call(());
                        reader.read_exact(&mut vec![0; SIZE + REPEATS]).unwrap();
                    });
                    (0..REPEATS).for_each(|_| writer.write_all(&bytes[..1]).unwrap());
                    step.store(1, SeqCst);
                    await_step(2);
                    let written = writer.write(&bytes).unwrap();
                    writer.write_all(&bytes[written..]).map(|()| written).unwrap()
                })
            })
        },
    );
    assert_eq!(written, SIZE);
}
