//! A library's own `syscall` instruction costs no signal once it is frequent, and means what it did.

use std::arch::{asm, global_asm};
use std::ffi::{c_int, c_long};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use common::{crash, fails_in};
use sdrad::{Domain, ErrorKind, Policy};
use sdrad_fixtures::in_child;

const ENOUGH: usize = 200;

// As in Go: it has no unwind table, and no instruction has room for a near jump.
global_asm!(
    ".p2align 5",
    ".type short_moves, @function",
    "short_moves:",
    "mov rax, rdi",
    "mov rdi, rsi",
    "mov rsi, rdx",
    "mov rdx, rcx",
    "syscall",
    "ret",
    ".size short_moves, . - short_moves",
    ".p2align 5, 0xcc",
    ".type after_short_moves, @function",
    "after_short_moves:",
    "ret",
    ".size after_short_moves, . - after_short_moves",
    ".globl short_moves",
);

unsafe extern "C" {
    fn short_moves(number: c_long, a: usize, b: usize, c: usize) -> isize;
}

fn as_in_go() -> isize {
    unsafe { short_moves(libc::SYS_getppid, 0, 0, 0) }
}

fn as_in_rustix() -> isize {
    let result;
    unsafe {
        asm!("mov eax, {}", "syscall", const libc::SYS_getppid, out("rax") result, out("rcx") _, out("r11") _)
    };
    result
}

fn call_both(times: usize) {
    let parent = unsafe { libc::getppid() } as isize;
    (0..times).for_each(|_| assert_eq!([as_in_go(), as_in_rustix()], [parent; 2]));
}

/// The kernel ends a process that gets a trapped call's signal while it is blocked.
fn traps_after(prepare: impl Fn(&mut Domain), work: impl Fn() -> isize) -> bool {
    let end = in_child(|| {
        let mut domain = Domain::new();
        prepare(&mut domain);
        // Cold pages would raise other signals, and those unblock it.
        domain.call(&work).unwrap();
        let mask: u64 = 1 << (libc::SIGSYS - 1);
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, &raw const mask, 0, 8) };
        assert_eq!(domain.call(&work).unwrap(), unsafe { libc::getppid() } as isize);
        std::mem::forget(domain);
    });
    end.signal() == Some(libc::SIGSYS) || (end.assert_finished(), false).1
}

#[test]
fn frequent_instruction_raises_no_signal_until_a_reset() {
    let warm = |domain: &mut Domain| domain.call(|| call_both(ENOUGH)).unwrap();
    for is_go in [false, true] {
        let work = || if is_go { as_in_go() } else { as_in_rustix() };
        assert!(traps_after(|_| (), work));
        assert!(!traps_after(warm, work));
        assert!(traps_after(|domain| (warm(domain), crash(domain)).1, work));
        assert!(!traps_after(|domain| (warm(domain), crash(domain), warm(domain)).2, work));
        let keep =
            |domain: &mut Domain| (warm(domain), domain.checkpoint().unwrap(), crash(domain)).2;
        assert!(!traps_after(keep, work));
    }
}

#[test]
fn patched_instruction_is_held_to_the_policy_for_any_number() {
    let mut domain = Domain::builder().policy(Policy::deny_all()).build().unwrap();
    let canary = vec![7_u8; 8];
    let results = domain.call(|| unsafe {
        call_both(ENOUGH);
        let mut own = [0_u8; 8];
        [
            short_moves(libc::SYS_getrandom, own.as_mut_ptr() as usize, 8, 0),
            short_moves(libc::SYS_getrandom, canary.as_ptr() as usize, 8, 0),
            short_moves(0x200 + libc::SYS_getppid, 0, 0, 0),
        ]
    });
    assert_eq!(results.unwrap(), [8, -libc::EFAULT as isize, -libc::ENOSYS as isize]);
    assert_eq!(canary, [7; 8]);
    fails_in(&mut domain, ErrorKind::SyscallDenied, || unsafe {
        call_both(ENOUGH);
        short_moves(libc::SYS_open, c"/etc/passwd".as_ptr() as usize, 0, 0)
    });
}

#[test]
fn threads_run_on_while_their_instruction_is_patched() {
    let mut domain = Domain::new();
    for _ in 0..if common::is_emulated() { 2 } else { 20 } {
        let race =
            || thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| call_both(400))));
        domain.call(race).unwrap();
        crash(&mut domain);
    }
}

/// Makes a call with `flags`, and with marks in the x87 stack and both halves of each AVX register.
fn state_survives(flags: u64, [number, a, b, c]: [usize; 4]) -> bool {
    const KEPT: u64 = 0xcd5;
    let marks: [[u64; 4]; 16] = std::array::from_fn(|n| [1, 2, 3, 4].map(|it| it << n));
    let (mut vectors, mut float, after): (_, i64, u64);
    (vectors, float) = (marks, 12345);
    unsafe {
        asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "vmovdqu ymm\\n, [r13 + 32 * \\n]", ".endr",
            "fild qword ptr [r14]", "push r12", "popfq",
            "mov r8d, 0", "syscall",
            "pushfq", "pop r12", "cld", "fistp qword ptr [r14]",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "vmovdqu [r13 + 32 * \\n], ymm\\n", ".endr", "vzeroupper",
            inout("r12") flags & KEPT => after, in("r13") &raw mut vectors, in("r14") &raw mut float,
            in("rax") number, in("rdi") a, in("rsi") b, in("rdx") c, clobber_abi("C"),
        );
    }
    (after & KEPT, vectors, float) == (flags & KEPT, marks, 12345)
}

#[test]
fn flags_and_registers_survive_also_when_signals_land_in_the_gate() {
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        SEEN.fetch_add(1, SeqCst);
    }
    let getppid = [libc::SYS_getppid as usize, 0, 0, 0];
    assert!((0..0x1000).all(|flags| state_survives(flags, getppid)));
    let rounds = || {
        let (zero, mut byte) = (File::open("/dev/zero").unwrap().into_raw_fd(), 0_u8);
        let read = [libc::SYS_read as usize, zero as usize, &raw mut byte as usize, 1];
        // The monitor answers two, the gate each `read` but the first, and the last number traps.
        let calls = [getppid, [libc::SYS_getrandom as usize, 0, 0, 0], read, read, [0x2ff; 4]];
        let mut flags = (0..0x1000).filter(|it| it & !0xcd5 == 0);
        flags.all(|flags| calls.into_iter().all(|call| state_survives(flags, call)))
    };
    let warm = |domain: &mut Domain| assert!(domain.call(rounds).unwrap());
    assert!(!traps_after(warm, || (state_survives(0, getppid), unsafe { libc::getppid() as _ }).1));
    in_child(|| {
        let (caller, done) = (unsafe { libc::pthread_self() }, AtomicBool::new(false));
        common::install(libc::SIGUSR1, count, 0);
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    unsafe { libc::pthread_kill(caller, libc::SIGUSR1) };
                    thread::sleep(Duration::from_micros(10));
                }
            });
            let (mut domain, start) = (Domain::new(), Instant::now());
            let mut all_survive = true;
            while SEEN.load(SeqCst) < 100 || start.elapsed() < Duration::from_millis(500) {
                all_survive &= domain.call(rounds).unwrap_or(false) && domain.reset().is_ok();
            }
            done.store(true, SeqCst);
            assert!(all_survive);
        });
    })
    .assert_finished();
}

#[test]
fn code_that_was_patched_survives_being_paged_out() {
    let page_out = || {
        let page = short_moves as *const () as usize & !0xfff;
        assert_eq!(unsafe { libc::madvise(page as _, 4096, libc::MADV_DONTNEED) }, 0);
        call_both(1)
    };
    let mut domain = Domain::new();
    for is_reset in [true, false] {
        domain.call(|| call_both(ENOUGH)).unwrap();
        is_reset.then(|| crash(&mut domain));
        domain.call(page_out).unwrap();
    }
}

#[test]
fn patch_leaves_the_hosts_lock_on_the_file() {
    in_child(|| {
        let mut domain = Domain::new();
        domain.call(|| ()).unwrap();
        let program = File::open("/proc/self/exe").unwrap().into_raw_fd();
        let ask = |command: c_int, kind: c_int| {
            let mut lock = libc::flock { l_type: kind as _, ..unsafe { std::mem::zeroed() } };
            assert_eq!(unsafe { libc::fcntl(program, command, &raw mut lock) }, 0);
            c_int::from(lock.l_type)
        };
        ask(libc::F_SETLK, libc::F_RDLCK);
        domain.call(|| call_both(ENOUGH)).unwrap();
        assert_eq!(ask(libc::F_OFD_GETLK, libc::F_WRLCK), libc::F_RDLCK);
    })
    .assert_finished();
}
