//! Host: what an allowed system call costs in a domain. Each turn is a loop within one call.

use std::arch::asm;
use std::fs::File;
use std::hint::black_box;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use sdrad::{Domain, Policy};
use sdrad_bench::{Side, Suite};

const SIZE: usize = 64;

fn getppid(_: RawFd) {
    black_box(std::os::unix::process::parent_id());
}

fn read(fd: RawFd) {
    let mut bytes: [u8; SIZE] = [1; SIZE];
    // SAFETY: the buffer comes with its length.
    let count: isize = unsafe { libc::read(fd, bytes.as_mut_ptr().cast(), SIZE) };
    assert_eq!((count, bytes[0]), (SIZE as isize, 0));
}

fn write(fd: RawFd) {
    let bytes: [u8; SIZE] = black_box([1; SIZE]);
    // SAFETY: the buffer comes with its length.
    assert_eq!(unsafe { libc::write(fd, bytes.as_ptr().cast(), SIZE) }, SIZE as isize);
}

/// It is not one of libc's call sites, so it is patched only once it is frequent.
fn raw_getppid(_: RawFd) {
    // SAFETY: the call takes no pointer, and the instruction changes only these registers.
    unsafe { asm!("syscall", inout("rax") libc::SYS_getppid => _, out("rcx") _, out("r11") _) };
}

/// As rustix reads.
fn raw_pread(fd: RawFd) {
    let (mut bytes, count): ([u8; SIZE], isize);
    bytes = [1; SIZE];
    // SAFETY: the buffer comes with its length, and the instruction changes only these registers.
    unsafe {
        asm!(
            "syscall", inout("rax") libc::SYS_pread64 as isize => count, in("rdi") fd,
            in("rsi") bytes.as_mut_ptr(), in("rdx") SIZE, in("r10") 0, out("rcx") _, out("r11") _,
        );
    }
    assert_eq!((count, bytes[0]), (SIZE as isize, 0));
}

/// Syscall User Dispatch slows every call of a thread that has used a domain, so this has its own.
fn native(call: fn(RawFd), fd: RawFd) -> Side<'static> {
    Side::timed("native", move |rounds| {
        let work = move || {
            let start = Instant::now();
            (0..rounds).for_each(|_| call(fd));
            start.elapsed()
        };
        thread::spawn(work).join().expect("the calls succeed")
    })
}

/// `call` is no pointer, since that would be to the host's copy of the function.
fn inside<'a>(domain: &'a mut Domain, call: impl Fn(RawFd) + 'a, fd: RawFd) -> Side<'a> {
    Side::looping("domain", move |rounds| {
        domain.call(|| (0..rounds).for_each(|_| call(fd))).expect("the policy allows it");
    })
}

fn open_and_close(_: RawFd) {
    // SAFETY: the path is a C string, and the descriptor is this function's.
    assert_eq!(unsafe { libc::close(libc::open(c"/etc/passwd".as_ptr(), libc::O_RDONLY)) }, 0);
}

fn transfers(suite: &mut Suite, place: &str, domain: &mut Domain, [zero, null]: [RawFd; 2]) {
    suite.compare(
        &format!("`read` of {SIZE} bytes{place}"),
        native(read, zero),
        inside(domain, read, zero),
    );
    suite.compare(
        &format!("`write` of {SIZE} bytes{place}"),
        native(write, null),
        inside(domain, write, null),
    );
}

fn main() {
    sdrad_bench::pin();
    let suite = &mut Suite::new("system calls");
    let zero = Arc::new(File::open("/dev/zero").expect("/dev is mounted"));
    let null = Arc::new(File::options().write(true).open("/dev/null").expect("/dev is mounted"));
    let fds: [RawFd; 2] = [zero.as_raw_fd(), null.as_raw_fd()];
    let lending =
        |policy: Policy| Domain::builder().policy(policy.lend(zero.clone()).lend(null.clone()));
    // The kernel skips some counting in a process with one thread, and the baseline has two.
    thread::spawn(|| {
        loop {
            thread::park()
        }
    });

    let mut domain = lending(Policy::standard()).build().expect("this machine runs domains");
    transfers(suite, "", &mut domain, fds);
    suite.compare(
        "`open` and `close`",
        native(open_and_close, -1),
        inside(&mut domain, open_and_close, -1),
    );
    suite.compare("`getppid` through libc", native(getppid, -1), inside(&mut domain, getppid, -1));
    let name = "`getppid` by a raw `syscall` instruction";
    suite.compare(name, native(raw_getppid, -1), inside(&mut domain, raw_getppid, -1));
    let name = format!("`pread` of {SIZE} bytes by a raw `syscall` instruction");
    suite.compare(&name, native(raw_pread, fds[0]), inside(&mut domain, raw_pread, fds[0]));
    let name = "`getppid` in the host, on a thread that has used a domain";
    suite.compare(name, native(getppid, -1), Side::of("host", || getppid(-1)));

    domain
        .call(|| {
            drop(thread::spawn(|| {
                loop {
                    thread::park()
                }
            }))
        })
        .expect("it may start threads");
    transfers(suite, ", with a second thread", &mut domain, fds);
    suite.table = "details";
    drop(domain);

    match lending(Policy::deny_all()).hardened(true).build() {
        Ok(mut domain) => transfers(suite, ", hardened", &mut domain, fds),
        Err(error) => println!("no system calls in a hardened domain: {error}"),
    }
}
