//! The child makes reads, writes, polls and sleeps itself, on a table of its own, and they mean what they did.

use std::io::{self, ErrorKind::Interrupted, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use common::*;
use sdrad::ErrorKind::Timeout;
use sdrad::{Domain, Handle};
use sdrad_fixtures::in_child;

use super::{builder, refuse, start};

/// Often enough for the descriptor to be granted, and its buffer approved.
const WARM: usize = 20;

fn warm_pair() -> (UnixStream, UnixStream) {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    (0..WARM).for_each(|_| echo(&mut near, &mut far));
    (near, far)
}

fn echo(near: &mut UnixStream, far: &mut UnixStream) {
    far.write_all(b"x").unwrap();
    assert_eq!(read_one(near).unwrap(), 1);
}

/// Always into the same page.
fn read_one(near: &mut UnixStream) -> io::Result<usize> {
    static mut BYTE: [u8; 1] = [0];
    near.read(unsafe { (&raw mut BYTE).as_mut().unwrap() })
}

/// How many reads and writes the kernel has counted for this thread, on which the monitor runs.
fn own_transfers() -> usize {
    let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    let calls = counts.lines().filter(|line| line.starts_with("sysc"));
    calls.map(|line| line[7..].parse::<usize>().unwrap()).sum()
}

#[test]
fn transfers_bypass_the_monitor_in_any_mode() {
    let pump = || {
        let ((mut reader, mut writer), mut byte) = (io::pipe().unwrap(), [0]);
        (0..500).all(|n| {
            writer.write(&[n as u8]).and(reader.read(&mut byte)).is_ok() && byte == [n as u8]
        })
    };
    let before = own_transfers();
    assert!(pump() && own_transfers() - before >= 1000);
    for hardened in [false, true] {
        let mut domain = builder().hardened(hardened).build().unwrap();
        domain.call(|| ()).unwrap();
        let before = (own_transfers(), domain.stats().system_calls);
        assert!(domain.call(pump).unwrap());
        let (monitors, all) = (own_transfers() - before.0, domain.stats().system_calls - before.1);
        assert!(monitors < 200 && all >= 1000, "{monitors} of {all}, hardened: {hardened}");
    }
}

#[test]
fn descriptors_that_take_turns_bypass_the_monitor() {
    let poll_in_turns = || unsafe {
        let all = [(); 9].map(|()| libc::eventfd(0, 0));
        // Their numbers are equal in the low bits.
        let partner = all[1..].iter().find(|it| *it % 4 == all[0] % 4).unwrap_or(&all[1]);
        let mut entries =
            [all[0], *partner].map(|fd| libc::pollfd { fd, events: libc::POLLOUT, revents: 0 });
        (0..500).all(|n| {
            let entry = &mut entries[n % 2];
            // AArch64 has only `ppoll`, which the monitor makes.
            let is_ready = cfg!(target_arch = "aarch64") || libc::poll(entry, 1, 0) == 1;
            is_ready && libc::eventfd_write(entry.fd, 1) == 0
        })
    };
    let mut domain = start();
    domain.call(|| ()).unwrap();
    let before = own_transfers();
    assert!(domain.call(poll_in_turns).unwrap());
    assert!(own_transfers() - before < 200);
}

#[test]
fn peer_sees_the_end_at_a_close_a_replacement_a_crash_and_the_end_of_a_loan() {
    let endings: [fn(&mut Domain, &Handle<i32>); 3] = [
        |domain, fd| domain.call_on(fd, |fd| _ = unsafe { libc::close(*fd) }).unwrap(),
        |domain, fd| domain.call_on(fd, |fd| _ = unsafe { libc::dup2(0, *fd) }).unwrap(),
        |domain, _| crash(domain),
    ];
    let write =
        |fd| (0..WARM).for_each(|_| _ = unsafe { libc::write(fd, [7_u8].as_ptr().cast(), 1) });
    for (hardened, end) in [false, true].into_iter().flat_map(|it| endings.map(|end| (it, end))) {
        let scratch = sdrad_fixtures::process::Scratch::new();
        let (path, mut domain) =
            (scratch.join("socket"), builder().hardened(hardened).build().unwrap());
        let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        let connect = || std::os::fd::IntoRawFd::into_raw_fd(UnixStream::connect(&path).unwrap());
        let fd = domain.create(connect).unwrap();
        domain.call_on(&fd, |fd| write(*fd)).unwrap();
        end(&mut domain, &fd);
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap().len(), WARM);

        // The pipe could get the number that `dup2` has left to the domain.
        domain.reset().unwrap();
        let (reader, writer) = io::pipe().unwrap();
        let lent = writer.as_raw_fd();
        domain.lend(&writer).unwrap().call(|| write(lent)).unwrap();
        drop(writer);
        assert_eq!(io::read_to_string(reader).unwrap().len(), WARM);
    }
}

#[test]
fn child_keeps_no_file_of_the_hosts_open_with_or_without_close_range() {
    for has_close_range in [true, false] {
        in_child(|| {
            if !has_close_range {
                refuse((libc::SYS_close_range, None));
            }
            let ((reader, writer), mut domain) = (io::pipe().unwrap(), start());
            domain.call(|| drop(warm_pair())).unwrap();
            drop(writer);
            assert_eq!(io::read_to_string(reader).unwrap(), "");
        })
        .assert_finished();
    }
}

#[test]
fn timeout_ends_a_wait_in_the_child() {
    let limit = Duration::from_millis(if is_emulated() { 5000 } else { 300 });
    let mut domain = builder().timeout(limit).build().unwrap();
    let pair = domain.create(warm_pair).unwrap();
    let error = domain.call_on(&pair, |(near, far)| (echo(near, far), read_one(near).is_ok()));
    assert_eq!(error.unwrap_err().kind(), Timeout);
}

/// How often this thread, on which the monitor runs, has waited.
fn own_waits() -> i64 {
    let mut usage = unsafe { std::mem::zeroed::<libc::rusage>() };
    assert_eq!(unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) }, 0);
    usage.ru_nvcsw
}

#[test]
fn repeated_sleep_bypasses_the_monitor_and_ends_as_any_other() {
    let nap = |seconds| unsafe {
        let (time, mut left) =
            (libc::timespec { tv_sec: seconds, tv_nsec: 20_000 }, std::mem::zeroed());
        (libc::clock_nanosleep(libc::CLOCK_MONOTONIC, 0, &time, &mut left), left.tv_sec)
    };
    let warm_nap = move |seconds| {
        (0..=WARM).map(|n| nap(if n < WARM { 0 } else { seconds })).fold((0, 0), |_, it| it)
    };
    in_child(|| {
        install(libc::SIGUSR1, nothing, libc::SA_RESTART);
        for hardened in [false, true] {
            let mut domain = builder().hardened(hardened).build().unwrap();
            assert_eq!(domain.call(move || warm_nap(-1).0).unwrap(), libc::EINVAL);
            let before = (own_waits(), std::time::Instant::now());
            assert!(domain.call(move || (0..500).all(|_| nap(0).0 == 0)).unwrap());
            assert!(own_waits() - before.0 < 250 && before.1.elapsed().as_millis() >= 10);

            let (caller, done) = (unsafe { libc::pthread_self() }, &AtomicBool::new(false));
            let (error, left) = thread::scope(|scope| {
                scope.spawn(move || {
                    while !done.load(SeqCst) {
                        thread::sleep(Duration::from_millis(100));
                        unsafe { libc::pthread_kill(caller, libc::SIGUSR1) };
                    }
                });
                (domain.call(move || warm_nap(1000)).unwrap(), done.store(true, SeqCst)).0
            });
            assert!(error == libc::EINTR && (900..1000).contains(&left), "{error}, {left}");

            let limit = Duration::from_millis(if is_emulated() { 3000 } else { 200 });
            let mut domain = builder().hardened(hardened).timeout(limit).build().unwrap();
            assert_eq!(domain.call(move || warm_nap(1000)).unwrap_err().kind(), Timeout);
        }
    })
    .assert_finished();
}

extern "C" fn nothing(_: i32) {}

/// With keys the gate makes these calls, and the same must hold.
#[test]
fn handler_of_the_host_or_the_domain_ends_a_repeated_read_unless_it_restarts() {
    in_child(|| {
        for mut domain in [start(), Domain::new()] {
            let alarmed = || {
                let (mut near, mut far) = warm_pair();
                install(libc::SIGALRM, nothing, 0);
                let time = libc::timeval { tv_sec: 0, tv_usec: 200_000 };
                let timer = libc::itimerval { it_interval: time, it_value: time };
                unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, 0) };
                (0..3).for_each(|_| echo(&mut near, &mut far));
                read_one(&mut near).unwrap_err().kind() == Interrupted
            };
            assert!(domain.call(alarmed).unwrap());
            domain.reset().unwrap();

            for flags in [0, libc::SA_RESTART] {
                install(libc::SIGUSR1, nothing, flags);
                let (near, mut far) = UnixStream::pair().unwrap();
                far.write_all(&[0; WARM]).unwrap();
                let (caller, done) = (unsafe { libc::pthread_self() }, &AtomicBool::new(false));
                let read = || {
                    let near = &mut *std::mem::ManuallyDrop::new(unsafe {
                        <UnixStream as std::os::fd::FromRawFd>::from_raw_fd(near.as_raw_fd())
                    });
                    (0..WARM).for_each(|_| _ = read_one(near).unwrap());
                    read_one(near).is_ok()
                };
                let got_byte = thread::scope(|scope| {
                    scope.spawn(move || {
                        let mut unread = 1;
                        eventually(|| unsafe {
                            libc::ioctl(far.as_raw_fd(), libc::TIOCOUTQ, &mut unread) == 0
                                && unread == 0
                        });
                        for _ in (0..if flags == 0 { 10_000 } else { 10 })
                            .take_while(|_| !done.load(SeqCst))
                        {
                            thread::sleep(Duration::from_millis(10));
                            unsafe { libc::pthread_kill(caller, libc::SIGUSR1) };
                        }
                        far.write_all(&[1]).unwrap();
                    });
                    (domain.lend(&near).unwrap().call(read).unwrap(), done.store(true, SeqCst)).0
                });
                assert_eq!(got_byte, flags != 0);
            }
        }
    })
    .assert_finished();
}
