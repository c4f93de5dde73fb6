//! Host: an in-process profiler sees a domain's frames.
//!
//! The handler does what that of `pprof` or gperftools does: it unwinds with libgcc, and the
//! addresses are looked up later, in the host's own code.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use sdrad::{Backend, Domain, ErrorKind};
use sdrad_fixtures::in_child;

const DEPTH: usize = 128;
const BACKENDS: [Backend; 2] = [Backend::Auto, Backend::Process];

/// The functions that a sample must have, innermost first. Zeros stand for none.
static WANTED: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
static MATCHES: AtomicUsize = AtomicUsize::new(0);
static SAW_SPIN: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn _Unwind_FindEnclosingFunction(address: *mut c_void) -> *mut c_void;
}

extern "C" fn handler(_: c_int) {
    let mut addresses = [ptr::null_mut(); DEPTH];
    // SAFETY: the array has that much room.
    let depth = unsafe { libc::backtrace(addresses.as_mut_ptr(), DEPTH as c_int) };
    // SAFETY: it only searches the unwind tables.
    let function =
        |address: &*mut c_void| unsafe { _Unwind_FindEnclosingFunction(*address) }.addr();
    let mut functions = addresses[..depth as usize].iter().map(function);
    SAW_SPIN.fetch_or(functions.clone().any(|it| it == (spin as *const ()).addr()), SeqCst);
    let mut wanted = WANTED.iter().map(|it| it.load(SeqCst)).filter(|it| *it != 0);
    if wanted.all(|wanted| functions.any(|it| it == wanted)) {
        MATCHES.fetch_add(1, SeqCst);
    }
}

/// Repeats `work` until a few samples have had the `wanted` functions.
#[inline(never)]
fn profile(wanted: [*const (); 3], work: &mut dyn FnMut()) {
    WANTED.iter().zip(wanted).for_each(|(slot, it)| slot.store(it.addr(), SeqCst));
    // The first backtrace loads libgcc, which a handler must not.
    handler(0);
    let set_timer = |tv_usec: i64| {
        let period = libc::timeval { tv_sec: 0, tv_usec };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: the record is valid.
        unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()) };
    };
    // SAFETY: the handler only unwinds and uses atomics.
    unsafe { libc::signal(libc::SIGPROF, (handler as *const ()).addr()) };
    MATCHES.store(0, SeqCst);
    set_timer(10_000);
    let start = Instant::now();
    while MATCHES.load(SeqCst) < 3 {
        assert!(start.elapsed() < Duration::from_secs(120), "no sample had the frames");
        work();
    }
    set_timer(0);
}

#[inline(never)]
fn spin() {
    for round in 0..300_000 {
        black_box(round);
    }
}

#[inline(never)]
extern "C" fn compare(_: *const c_void, _: *const c_void) -> c_int {
    spin();
    black_box(0)
}

/// Spins below frames of a shared library.
#[inline(never)]
fn sort() {
    let mut pair = [0_u8; 2];
    // SAFETY: the array has two elements of one byte.
    unsafe { libc::qsort(pair.as_mut_ptr().cast(), 2, 1, Some(compare)) };
    black_box(pair);
}

#[test]
fn sample_has_the_domains_frames_and_then_the_callers() {
    in_child(|| {
        for backend in BACKENDS {
            let mut domain = Domain::builder().backend(backend).build().unwrap();
            profile([spin as _, sort as _, profile as _], &mut || domain.call(sort).unwrap());
        }
    })
    .assert_finished();
}

#[test]
fn thread_of_a_domain_is_sampled() {
    in_child(|| {
        for backend in BACKENDS {
            let mut domain = Domain::builder().backend(backend).build().unwrap();
            let work = || thread::spawn(|| (0..10).for_each(|_| sort())).join().unwrap();
            profile([spin as _, sort as _, ptr::null()], &mut || domain.call(work).unwrap());
        }
    })
    .assert_finished();
}

#[test]
fn wrecked_stack_does_not_reach_the_profiler() {
    #[inline(never)]
    fn wreck() {
        // SAFETY: none is needed, since the domain is meant to crash.
        unsafe {
            std::arch::asm!("mov rsp, 8; mov rbp, rsp; 2: dec rcx; jnz 2b; ud2", in("rcx") 20_000_000_u64, options(noreturn));
        }
    }
    in_child(|| {
        for backend in BACKENDS {
            let mut domain = Domain::builder().backend(backend).build().unwrap();
            profile([wreck as _, profile as _, ptr::null()], &mut || {
                assert_ne!(domain.call(wreck).unwrap_err().kind(), ErrorKind::Killed);
            });
        }
    })
    .assert_finished();
}

#[test]
fn private_domain_shows_only_its_caller_with_keys() {
    in_child(|| {
        let mut domain = Domain::builder().private(true).build().unwrap();
        let work = || (0..20).for_each(|_| sort());
        profile([profile as _, ptr::null(), ptr::null()], &mut || domain.call(work).unwrap());
        assert!(!SAW_SPIN.load(SeqCst));
    })
    .assert_finished();
}
