//! Runs on the host. A library's own ways to report an error work inside a
//! domain, and those that would end the process are contained.

mod common;

use common::{WILD, assert_last_words, expect_error};
use libc::SIGABRT;
use sdrad::{Domain, ErrorKind};
use sdrad_fixtures::in_child;
use sdrad_libraries::{IMAGE_SIZE, exceptions, jpeg, png, text, xml};

const NOT_AN_IMAGE: &[u8] = b"this is not an image";

#[test]
fn libpng_returns_from_an_error_by_longjmp() {
    let pixels = text(1, IMAGE_SIZE);
    let file = png::encode(&pixels);
    let truncated = &file[..file.len() / 2];
    assert_eq!(png::decode(truncated), None);

    let mut domain = Domain::new();
    for _ in 0..2 {
        assert_eq!(domain.call(|| png::decode(truncated)).unwrap(), None);
        assert!(domain.call(|| png::decode(&file)).unwrap().unwrap() == pixels);
    }
}

#[test]
fn libpng_error_without_a_jump_buffer_is_an_abort() {
    let outside = in_child(|| drop(png::decode_or_die(NOT_AN_IMAGE)));
    assert_eq!(outside.signal(), Some(SIGABRT), "{}", outside.stderr);

    let pixels = text(2, IMAGE_SIZE);
    let file = png::encode(&pixels);
    let mut domain = Domain::new();
    for _ in 0..2 {
        let result = domain.call(|| png::decode_or_die(NOT_AN_IMAGE));
        assert_last_words(&expect_error(result, ErrorKind::Abort), "Not a PNG file");
        assert!(domain.call(|| png::decode_or_die(&file)).unwrap().unwrap() == pixels);
    }
}

#[test]
fn libjpeg_returns_from_an_error_by_longjmp() {
    let file = jpeg::encode(&text(3, IMAGE_SIZE));
    let pixels = jpeg::decode(&file).unwrap();
    assert_eq!(jpeg::decode(NOT_AN_IMAGE), None);

    let mut domain = Domain::new();
    for _ in 0..2 {
        assert_eq!(domain.call(|| jpeg::decode(NOT_AN_IMAGE)).unwrap(), None);
        assert!(domain.call(|| jpeg::decode(&file)).unwrap().unwrap() == pixels);
    }
}

#[test]
fn libjpeg_default_error_handler_is_an_exit() {
    let outside = in_child(|| drop(jpeg::decode_or_die(NOT_AN_IMAGE)));
    assert_eq!(outside.code(), Some(1), "{}", outside.stderr);

    let file = jpeg::encode(&text(4, IMAGE_SIZE));
    let pixels = jpeg::decode(&file).unwrap();
    let mut domain = Domain::new();
    for _ in 0..2 {
        let result = domain.call(|| jpeg::decode_or_die(NOT_AN_IMAGE));
        let error = expect_error(result, ErrorKind::Exit);
        assert_eq!(error.exit_status(), Some(1));
        assert_last_words(&error, "Not a JPEG file");
        assert!(domain.call(|| jpeg::decode_or_die(&file)).unwrap().unwrap() == pixels);
    }
}

#[test]
fn libxml2_rejects_a_malformed_document() {
    let mut domain = Domain::new();
    assert_eq!(domain.call(|| xml::to_utf8(b"<a><b></a>")).unwrap(), None);
    assert!(domain.call(|| xml::to_utf8(b"<a/>")).unwrap().is_some());
}

#[test]
fn exception_is_caught_inside_and_runs_destructors() {
    assert_eq!(exceptions::throw_and_catch(20), 20);
    let mut domain = Domain::new();
    for depth in [1, 20, 200] {
        assert_eq!(domain.call(|| exceptions::throw_and_catch(depth)).unwrap(), depth);
    }
}

/// Checks that `throw`, whose message is "out of cheese", kills a process but not a domain.
fn check_uncaught(throw: impl Fn()) {
    let outside = in_child(&throw);
    assert_eq!(outside.signal(), Some(SIGABRT), "{}", outside.stderr);

    let mut domain = Domain::new();
    for _ in 0..2 {
        let error = expect_error(domain.call(&throw), ErrorKind::Abort);
        assert_last_words(&error, "out of cheese");
        assert_eq!(domain.call(|| exceptions::throw_and_catch(5)).unwrap(), 5);
    }
}

#[test]
fn exception_that_escapes_the_library_is_an_abort_with_its_message() {
    // SAFETY: a child process or a domain contains the exception.
    check_uncaught(|| unsafe { exceptions::throw(c"out of cheese".as_ptr()) });
}

#[test]
fn exception_that_meets_noexcept_is_an_abort_with_its_message() {
    // SAFETY: the literal ends with a zero.
    check_uncaught(|| unsafe { exceptions::throw_in_noexcept(c"out of cheese".as_ptr()) });
}

#[test]
fn crash_in_a_handler_leaves_no_exception_in_flight() {
    let mut domain = Domain::new();
    for _ in 0..2 {
        // SAFETY: the domain contains the fault.
        let result = domain.call(|| unsafe { exceptions::write_in_handler(WILD) });
        expect_error(result, ErrorKind::AccessViolation);
        assert!(!exceptions::is_handling_exception());
        assert!(!domain.call(|| exceptions::is_handling_exception()).unwrap());
        assert_eq!(domain.call(|| exceptions::throw_and_catch(5)).unwrap(), 5);
    }
}

#[test]
fn glogs_crash_handling_does_not_hide_the_cause() {
    // SAFETY: each name is that of a function in the fixture which takes an `int`.
    let run = |name: &std::ffi::CStr| unsafe {
        let path = concat!(env!("OUT_DIR"), "/glog.so\0");
        let function =
            libc::dlsym(libc::dlopen(path.as_ptr().cast(), libc::RTLD_NOW), name.as_ptr());
        assert!(!function.is_null());
        std::mem::transmute::<*mut libc::c_void, extern "C" fn(i32)>(function)(8)
    };
    let mut domain = sdrad::Domain::new();
    let error = domain.call(|| run(c"glog_fail_check")).unwrap_err();
    assert_eq!(error.kind(), sdrad::ErrorKind::Abort, "{error}");
    assert!(error.last_words().unwrap().contains("(8 vs. 2) the count is off"), "{error}");
    let error = domain.call(|| run(c"glog_crash")).unwrap_err();
    assert_eq!(
        (error.kind(), error.address()),
        (sdrad::ErrorKind::AccessViolation, Some(8)),
        "{error}"
    );
}
