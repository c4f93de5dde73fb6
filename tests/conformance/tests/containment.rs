//! Each fault does its damage outside a domain, and none inside one.

use std::cell::Cell;
use std::fs::File;
use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use common::*;
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, c_void};
use sdrad::ErrorKind::*;
use sdrad::{Domain, Error, ErrorKind, Place};
use sdrad_fixtures::process::Scratch;
use sdrad_fixtures::*;

#[track_caller]
fn kills_outside(signal: i32, kind: ErrorKind, f: impl Fn()) -> Error {
    assert_eq!(in_child(&f).signal(), Some(signal));
    fails(kind, f)
}

macro_rules! fatal {
    ($($(#[$only:meta])? $name:ident: $signal:expr => $kind:expr, $body:expr;)*) => {$(
        #[test]
        $(#[$only])?
        fn $name() {
            kills_outside($signal, $kind, || unsafe { let _ = $body; });
        }
    )*};
}

fatal! {
    null_read_is_contained: SIGSEGV => AccessViolation, fx_load(0);
    wild_write_is_contained: SIGSEGV => AccessViolation, fx_store(0x1234_5678_9000, 1);
    non_canonical_write_is_contained: SIGSEGV => AccessViolation, fx_store(0xdead_beef_dead_beef, 1);
    wild_jump_is_contained: SIGSEGV => AccessViolation, fx_jump(0x1000);
    stack_overflow_is_contained: SIGABRT => StackOverflow, fx_recurse(usize::MAX);
    stack_protector_is_contained: SIGABRT => Abort, fx_smash_stack();
    abort_is_contained: SIGABRT => Abort, black_box(true).then(|| libc::abort());
    failed_assert_is_contained: SIGABRT => Abort, fx_assert(0);
    double_free_is_contained: SIGABRT => Abort, fx_double_free();
    #[cfg(target_arch = "x86_64")]
    division_by_zero_is_contained: SIGFPE => Arithmetic, fx_divide(1, 0);
    illegal_instruction_is_contained: SIGILL => IllegalInstruction, fx_illegal();
    trap_instruction_is_contained: SIGTRAP => IllegalInstruction, fx_trap();
    raised_sigterm_is_contained: libc::SIGTERM => Abort, libc::raise(libc::SIGTERM);
    raised_sigkill_is_contained: libc::SIGKILL => Abort, libc::raise(libc::SIGKILL);
    raised_sigfpe_is_contained: SIGFPE => Arithmetic, libc::raise(SIGFPE);
    raised_sigill_is_contained: SIGILL => IllegalInstruction, libc::raise(SIGILL);
    raised_sigtrap_is_contained: SIGTRAP => IllegalInstruction, libc::raise(SIGTRAP);
    kill_of_own_process_is_contained: libc::SIGKILL => Abort, libc::kill(libc::getpid(), libc::SIGKILL);
}

#[test]
fn bad_longjmp_is_contained() {
    // The garbage stack pointer is non-canonical or unmapped, by the pointer guard's luck.
    let outside = in_child(|| unsafe { fx_bad_longjmp() });
    assert!(matches!(outside.signal(), Some(SIGSEGV | SIGBUS)));
    fails(AccessViolation, || unsafe { fx_bad_longjmp() });
}

#[test]
fn sigbus_is_contained() {
    let scratch = Scratch::new();
    let path = scratch.join("empty");
    let error = kills_outside(SIGBUS, AccessViolation, || {
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(&path).unwrap();
        unsafe { fx_load(map(4096, libc::MAP_SHARED, file.as_raw_fd())) };
    });
    assert!(error.to_string().contains("SIGBUS"), "{error}");
}

#[test]
fn exit_is_contained_with_its_status() {
    assert_eq!(in_child(|| unsafe { libc::exit(3) }).code(), Some(3));
    assert_eq!(fails(Exit, || unsafe { libc::exit(3) }).exit_status(), Some(3));
    assert_eq!(fails(Exit, || unsafe { libc::_exit(0) }).exit_status(), Some(0));
    assert_eq!(fails(Exit, || std::process::exit(70)).exit_status(), Some(70));
    fails(Exit, || unsafe { libc::syscall(libc::SYS_exit, 1) });
}

#[test]
fn panic_is_contained_with_its_message() {
    assert!(!in_child(|| panic!("outside")).finished);
    let number = 7;
    let error = fails(Panic, || panic!("bad number {number}"));
    assert_eq!(error.panic_message(), Some("bad number 7"));
    assert!(error.to_string().contains("tests/containment.rs"), "{error}");
    fails(Panic, || std::panic::resume_unwind(Box::new(1)));
}

#[test]
fn panic_that_cannot_unwind_keeps_its_message() {
    extern "C" fn callback() {
        panic!("in a callback");
    }
    let error = kills_outside(SIGABRT, Panic, || black_box(callback as extern "C" fn())());
    assert_eq!(error.panic_message(), Some("in a callback"));
}

#[test]
fn caught_panic_is_not_an_error_and_does_not_hide_an_abort() {
    let catch = || std::panic::catch_unwind(|| panic!("caught")).is_err();
    assert!(inside(catch));
    fails(Abort, || unsafe { catch().then(|| libc::abort()).is_some() });
}

/// `address` holds 7. The store changes it outside a domain, and not inside.
#[track_caller]
fn store_is_stopped(address: usize, place: Place) {
    let before = unsafe { fx_load(address) };
    let store = || unsafe { fx_store(address, !before) };
    in_child(|| {
        store();
        assert_eq!(unsafe { fx_load(address) }, !before);
        unsafe { fx_store(address, before) };
    })
    .assert_finished();

    let error = fails(AccessViolation, store);
    assert_eq!((error.address(), error.place()), (Some(address), Some(place)));
    assert_eq!(unsafe { fx_load(address) }, before);
    assert_eq!(inside(|| unsafe { fx_load(address) }), before, "reading is allowed");
    let location = error.location().unwrap();
    assert_eq!(location.object(), std::env::current_exe().unwrap());
    let base = {
        let mut info: libc::Dl_info = unsafe { std::mem::zeroed() };
        unsafe { libc::dladdr(fx_store as *const c_void, &mut info) };
        info.dli_fbase as usize
    };
    let function = fx_store as *const () as usize - base;
    assert!((function..function + 32).contains(&location.offset()), "{error}");
}

#[test]
fn host_heap_stays_intact() {
    let boxed = Box::new(Cell::new(7_u8));
    store_is_stopped(boxed.as_ptr() as usize, Place::HostHeap);
}

#[test]
fn host_stack_stays_intact() {
    let local = Cell::new(7_u8);
    store_is_stopped(local.as_ptr() as usize, Place::HostStack);
}

#[test]
fn host_globals_stay_intact() {
    static GLOBAL: AtomicU8 = AtomicU8::new(7);
    store_is_stopped(GLOBAL.as_ptr() as usize, Place::HostGlobals);
}

#[test]
fn host_thread_locals_stay_intact() {
    thread_local!(static LOCAL: Cell<u8> = const { Cell::new(7) });
    store_is_stopped(LOCAL.with(Cell::as_ptr) as usize, Place::HostThreadLocals);
}

#[test]
fn host_mappings_stay_intact() {
    store_is_stopped(map_private(4096), Place::HostHeap);
    store_is_stopped(map(4096, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1), Place::HostHeap);
}

#[test]
fn host_libc_data_stays_intact() {
    let optind = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"optind".as_ptr()) };
    store_is_stopped(optind as usize, Place::HostGlobals);
}

#[test]
fn another_domain_can_be_neither_written_nor_read() {
    let mut victim = Domain::new();
    let address = victim.call(|| Box::into_raw(Box::new(7_u8)) as usize).unwrap();
    let error = fails(AccessViolation, || unsafe { fx_store(address, 1) });
    assert_eq!(error.place(), Some(Place::OtherDomain));
    fails(AccessViolation, || unsafe { fx_load(address) });
    let to_pipe = || unsafe {
        let (_reader, writer) = std::io::pipe().unwrap();
        failure(libc::write(writer.as_raw_fd(), address as *const c_void, 1))
    };
    assert_eq!(inside(to_pipe), libc::EFAULT);
    assert_eq!(victim.call(|| unsafe { fx_load(address) }).unwrap(), 7);
}

#[test]
fn shared_ownership_of_a_capture_gets_help() {
    let shared = Arc::new(Mutex::new(1));
    let error = fails(AccessViolation, || *shared.lock().unwrap());
    assert!(error.to_string().contains("Mutex::lock"), "{error}");
    fails(AccessViolation, || drop(black_box(Arc::clone(&shared))));
    assert_eq!((Arc::strong_count(&shared), *shared.lock().unwrap()), (1, 1));
}

/// `call` gets a host page that holds 7. Outside a domain the 7 is then gone.
#[track_caller]
fn memory_call_is_denied(call: impl Fn(*mut c_void)) {
    let page = map_private(8192);
    unsafe { fx_store(page, 7) };
    let intact = || unsafe {
        assert_eq!(fx_load(page), 7);
        fx_store(page, 7);
    };
    let outside = in_child(|| {
        call(page as *mut c_void);
        intact();
    });
    assert!(!outside.finished);
    fails(SyscallDenied, || call(page as *mut c_void));
    intact();
}

macro_rules! memory_calls {
    ($($name:ident: |$page:ident| $body:expr;)*) => {$(
        #[test]
        fn $name() {
            memory_call_is_denied(|$page| unsafe { let _ = $body; });
        }
    )*};
}

const FIXED: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
const MOVE_TO: i32 = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;

memory_calls! {
    munmap_of_host_memory_is_denied: |page| libc::munmap(page, 4096);
    mprotect_of_host_memory_is_denied: |page| libc::mprotect(page, 4096, libc::PROT_NONE);
    madvise_of_host_memory_is_denied: |page| libc::madvise(page, 4096, libc::MADV_DONTNEED);
    mmap_over_host_memory_is_denied: |page| libc::mmap(page, 4096, libc::PROT_READ, FIXED, -1, 0);
    mremap_of_host_memory_is_denied: |page| libc::mremap(page, 4096, 4096, MOVE_TO, map_private(4096));
    mremap_over_host_memory_is_denied: |page| libc::mremap(map_private(4096) as _, 4096, 4096, MOVE_TO, page);
}

#[test]
fn free_of_host_memory_leaves_it_intact() {
    // So large that glibc always maps it.
    let large = vec![7_u8; 40 << 20];
    let free_large = || unsafe { libc::free(large.as_ptr() as *mut c_void) };
    let outside = in_child(|| unsafe {
        free_large();
        fx_load(large.as_ptr() as usize);
    });
    assert_eq!(outside.signal(), Some(SIGSEGV));
    fails(SyscallDenied, free_large);
    assert_eq!((large[0], large[large.len() - 1]), (7, 7));

    let small = black_box(vec![7_u8; 64]);
    fails(AccessViolation, || unsafe { libc::free(small.as_ptr() as *mut c_void) });
    assert_eq!(small, [7; 64]);
}

#[test]
fn read_into_host_memory_gets_efault() {
    let target = AtomicU8::new(7);
    let read = || unsafe {
        let zeros = File::open("/dev/zero").unwrap();
        failure(libc::read(zeros.as_raw_fd(), target.as_ptr().cast(), 1))
    };
    in_child(|| assert_eq!((read(), target.load(SeqCst)), (0, 0))).assert_finished();
    assert_eq!((inside(read), target.load(SeqCst)), (libc::EFAULT, 7));
}

#[test]
fn crash_under_the_librarys_lock_leaves_it_free() {
    let mut domain = Domain::new();
    fails_in(&mut domain, AccessViolation, || unsafe { fx_locked(8) });
    assert_eq!(domain.call(|| unsafe { fx_locked(0) }).unwrap(), 0);
}

#[test]
fn crash_under_libcs_lock_leaves_it_free() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn flockfile(file: *mut libc::FILE);
        fn ftrylockfile(file: *mut libc::FILE) -> i32;
    }
    // The lock is recursive, so only another thread can see that it is held.
    let is_free = || std::thread::spawn(|| unsafe { ftrylockfile(stdout) } == 0).join().unwrap();
    let mut domain = Domain::new();
    domain.call(|| unsafe { flockfile(stdout) }).unwrap();
    assert!(!domain.call(is_free).unwrap());
    crash(&mut domain);
    assert!(domain.call(is_free).unwrap());
}

#[test]
fn cpu_state_does_not_leak_out() {
    let before = unsafe { fx_cpu_state() };
    in_child(|| unsafe {
        fx_disturb_cpu();
        assert_ne!(fx_cpu_state(), before);
    })
    .assert_finished();
    inside(|| unsafe { fx_disturb_cpu() });
    assert_eq!(unsafe { fx_cpu_state() }, before);
    fails(AccessViolation, || unsafe { (fx_disturb_cpu(), fx_fault_with_flags()) });
    assert_eq!(unsafe { fx_cpu_state() }, before);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn clobbered_segment_bases_do_not_reach_the_host() {
    thread_local!(static MARK: Cell<u32> = const { Cell::new(0) });
    MARK.set(5);
    inside(|| unsafe { std::arch::asm!("wrfsbase {}", in(reg) 0_usize) });
    let clear_gs = || unsafe { std::arch::asm!("mov {0:e}, ss", "mov gs, {0:e}", out(reg) _) };
    // Only the gate depends on GS.
    if default_backend() == sdrad::Backend::Pku {
        fails(AccessViolation, clear_gs);
    } else {
        inside(clear_gs);
    }
    assert_eq!(MARK.get(), 5);
}

#[test]
fn host_fault_still_kills_the_process() {
    for (signal, fault) in [
        (SIGSEGV, (|| unsafe { fx_store(0, 1) }) as fn()),
        #[cfg(target_arch = "x86_64")]
        (SIGFPE, || _ = unsafe { fx_divide(1, 0) }),
        (SIGILL, || unsafe { fx_illegal() }),
        (SIGTRAP, || unsafe { fx_trap() }),
    ] {
        let outcome = in_child(|| {
            crash(&mut Domain::new());
            fault();
        });
        assert_eq!(outcome.signal(), Some(signal));
    }
}

#[test]
fn host_stack_overflow_keeps_rusts_message() {
    let outcome = in_child(|| {
        crash(&mut Domain::new());
        unsafe { fx_recurse(usize::MAX) };
    });
    assert_eq!(outcome.signal(), Some(SIGABRT));
    assert!(outcome.stderr.contains("has overflowed its stack"), "{}", outcome.stderr);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn mmx_state_does_not_leak_out() {
    #[repr(align(16))]
    struct Saved([u8; 512]);
    // One bit for each x87 register that is in use.
    let tags = || unsafe {
        let mut saved = Saved([0; 512]);
        std::arch::x86_64::_fxsave64(saved.0.as_mut_ptr());
        saved.0[4]
    };
    let mmx = || unsafe { std::arch::asm!("pxor mm0, mm0") };
    in_child(|| assert_eq!((mmx(), tags()).1, 0xff)).assert_finished();
    inside(mmx);
    assert_eq!(tags(), 0);
}

#[cfg(target_arch = "x86_64")]
mod with_keys {
    use super::*;

    #[test]
    fn jump_to_any_pkru_write_in_the_runtime_gains_nothing() {
        static CANARY: AtomicU8 = AtomicU8::new(7);
        extern "C" fn landing(canary: usize) {
            unsafe { fx_store(canary, 0) };
        }
        let is_wrpkru = |site: &usize| unsafe { fx_load(site + 1) } == 0x01;
        let sites: Vec<usize> =
            sdrad_sys::sdrad_checked_sites.into_iter().filter(is_wrpkru).collect();
        assert_eq!(sites.len(), 9);

        let canary = CANARY.as_ptr() as usize;
        for site in sites {
            // Asks for every key, with each way onward leading to the store.
            let error = fails_in(&mut keyed().build().unwrap(), UnsafeCode, || unsafe {
                std::arch::asm!(
                    "push r11", "push r11", "push r11", "push r11", "jmp r10",
                    in("r10") site, in("r11") landing, in("rsi") landing, in("rdi") canary,
                    in("eax") 0, in("ecx") 0, in("edx") 0, options(noreturn),
                )
            });
            assert_eq!(CANARY.load(SeqCst), 7, "{error}");
        }
    }
}
