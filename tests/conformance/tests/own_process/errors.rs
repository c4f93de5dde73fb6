//! An error keeps its first cause.

use std::ptr::null_mut;
use std::thread;

use common::{fails, install};
use libc::*;
use sdrad::ErrorKind;
use sdrad_fixtures::{fx_alloca, fx_store};

extern "C" fn aborts(_: i32) {
    unsafe { abort() }
}

extern "C" fn exits(_: i32) {
    unsafe { _exit(1) }
}

extern "C" fn crashes(_: i32) {
    unsafe { fx_store(0x20, 1) }
}

extern "C" fn starts_debugger(_: i32) {
    unsafe { fork() };
}

extern "C" fn raises_again(number: i32) {
    unsafe { _ = (signal(number, SIG_DFL), kill(getpid(), number)) }
}

#[test]
fn crash_is_reported_and_not_its_handlers_end() {
    for which in 0..5 {
        for flags in [0, SA_NODEFER | SA_RESETHAND] {
            let error = fails(ErrorKind::AccessViolation, || {
                install(
                    SIGSEGV,
                    [aborts, exits, crashes, starts_debugger, raises_again][which],
                    flags,
                );
                unsafe { fx_store(8, 1) }
            });
            assert_eq!(error.address(), Some(8), "{which}: {error}");
            assert!(
                error.backtrace().unwrap().to_string().lines().next().unwrap().contains("fx_store")
            );
        }
    }
    extern "C" fn succeeds(_: i32) {
        unsafe { _exit(0) }
    }
    fails(ErrorKind::Exit, || (install(SIGSEGV, succeeds, 0), crashes(0)));
    fails(ErrorKind::Abort, || (install(SIGABRT, starts_debugger, 0), aborts(0)));
}

#[test]
fn crash_that_a_handler_has_dealt_with_is_not_blamed() {
    fails(ErrorKind::IllegalInstruction, || unsafe {
        assert_eq!(sdrad_fixtures::fx_probe(8), SIGSEGV);
        sdrad_fixtures::fx_illegal()
    });
}

#[test]
fn failed_check_that_looks_for_its_own_memory_is_an_abort() {
    fails(ErrorKind::Abort, || {
        assert_eq!(std::fs::File::open("/proc/self/mem").unwrap_err().raw_os_error(), Some(EACCES));
        aborts(0)
    });
}

#[test]
fn long_last_words_keep_their_start_and_end() {
    let text = format!("CHECK failed\n{}last frame", "a frame of the trace\n".repeat(170));
    for piece in [21, text.len()] {
        let error = fails(ErrorKind::Abort, || unsafe {
            text.as_bytes().chunks(piece).for_each(|it| _ = write(2, it.as_ptr().cast(), it.len()));
            aborts(0)
        });
        let words = error.last_words().unwrap();
        assert!(words.starts_with("CHECK failed\n") && words.ends_with("last frame"), "{words}");
        assert!(words.contains("[...]") && words.len() < 4000);
    }
}

#[test]
fn frame_that_jumps_a_threads_guard_is_an_overflow() {
    let jump = || unsafe { fx_alloca(1 << 30) };
    fails(ErrorKind::StackOverflow, || thread::spawn(jump).join().unwrap());
}

#[test]
fn pthread_exit_on_the_calling_thread_is_named() {
    unsafe extern "C-unwind" {
        fn pthread_exit(value: *mut c_void);
    }
    for has_thread in [false, true] {
        let error = fails(ErrorKind::Exit, || unsafe {
            has_thread.then(|| thread::spawn(|| pause()));
            pthread_exit(null_mut())
        });
        assert!(error.to_string().contains("pthread_exit"), "{error}");
    }
    assert_eq!(fails(ErrorKind::Exit, || exits(0)).exit_status(), Some(1));
}
