//! Runs on the host. Each library gives the same bytes inside a domain as
//! outside, before and after a crash, while another host thread uses it.

mod common;
#[cfg(target_arch = "x86_64")]
mod rewritten;

use std::sync::mpsc::{self, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use common::{WILD, assert_located_in, executable_name, expect_error};
use sdrad::{Domain, ErrorKind};
use sdrad_libraries::{
    IMAGE_SIZE, TARGET_SIZE, jpeg, openssl, pcre2, png, snappy, sqlite, text, xml, zlib, zstd,
};

/// Runs `work` around crashes that `write_to` causes in the named object.
///
/// Both are generic, since a function pointer would lead to the host's code.
fn check(object: &str, work: impl Fn() -> Vec<u8> + Sync, write_to: impl Fn(*mut u8)) {
    let expected = work();
    assert!(!expected.is_empty());

    while_host_repeats(
        || assert!(work() == expected, "the host's result changed"),
        || {
            let mut domain = Domain::new();
            let works = |domain: &mut Domain| {
                for _ in 0..2 {
                    assert!(domain.call(&work).unwrap() == expected, "the results differ");
                }
            };
            let mut host_memory = vec![0u64; TARGET_SIZE / 8];

            works(&mut domain);
            for target in [WILD, host_memory.as_mut_ptr().cast()] {
                let result = domain.call(|| write_to(target));
                assert_located_in(&expect_error(result, ErrorKind::AccessViolation), object);
                works(&mut domain);
            }
            assert!(host_memory.iter().all(|&word| word == 0));
        },
    );
}

/// Repeats `background` on another thread, from before `body` until after it.
fn while_host_repeats(background: impl Fn() + Sync, body: impl FnOnce()) {
    let deadline = Instant::now() + Duration::from_secs(300);
    let background = &background;
    thread::scope(|scope| {
        // Dropping a sender wakes the other side, on a panic too.
        let (started, wait_for_start) = mpsc::channel::<()>();
        let (_running, is_running) = mpsc::channel::<()>();
        scope.spawn(move || {
            background();
            drop(started);
            while is_running.try_recv() == Err(TryRecvError::Empty) {
                assert!(Instant::now() < deadline, "the domain is stuck");
                background();
            }
            background();
        });
        wait_for_start.recv().unwrap_err();
        body();
    });
}

#[test]
fn zlib_gives_the_same_bytes_around_a_crash() {
    let input = text(1, 64 << 10);
    // SAFETY: `check` calls this only inside a domain.
    let write_to = |target| unsafe { zlib::write_to(target) };
    check("libz.so", || zlib::round_trip(&input), write_to);
}

#[test]
fn snappy_gives_the_same_bytes_around_a_crash() {
    let input = text(2, 256 << 10);
    // SAFETY: `check` calls this only inside a domain.
    let write_to = |target| unsafe { snappy::write_to(target) };
    check("libsnappy.so", || snappy::round_trip(&input), write_to);
}

#[test]
fn libpng_gives_the_same_bytes_around_a_crash() {
    let input = text(3, IMAGE_SIZE);
    // SAFETY: `check` calls this only inside a domain.
    let write_to = |target| unsafe { png::write_to(target) };
    check("libpng", || png::round_trip(&input), write_to);
}

#[test]
fn libjpeg_gives_the_same_bytes_around_a_crash() {
    let input = text(4, IMAGE_SIZE);
    // SAFETY: `check` calls this only inside a domain.
    let write_to = |target| unsafe { jpeg::write_to(target) };
    check("libjpeg.so", || jpeg::round_trip(&input), write_to);
}

#[test]
fn openssl_gives_the_same_bytes_around_a_crash() {
    let input = text(5, 64 << 10);
    // SAFETY: `check` calls this only inside a domain.
    let write_to = |target| unsafe { openssl::write_to(target) };
    check("libcrypto.so", || openssl::round_trip(&input), write_to);
}

#[test]
fn sqlite_gives_the_same_bytes_around_a_crash_under_its_lock() {
    let input = text(6, 8 << 10);
    // SAFETY: `check` calls this only inside a domain.
    let write_to = |target| unsafe { sqlite::write_to(target) };
    check("libsqlite3.so", || sqlite::count_words(&input), write_to);
}

#[test]
fn static_zstd_gives_the_same_bytes_around_a_crash() {
    let input = text(7, 128 << 10);
    // SAFETY: `check` calls this only inside a domain.
    let write_to = |target| unsafe { zstd::write_to(target) };
    check(&executable_name(), || zstd::round_trip(&input), write_to);
}

#[test]
fn pcre2_jit_gives_the_same_bytes_around_a_crash() {
    let input = text(8, 64 << 10);
    // SAFETY: `check` calls this only inside a domain.
    let write_to = |target| unsafe { pcre2::write_to(target) };
    check("libpcre2-8.so", || pcre2::matches(&input), write_to);
}

fn check_xml(document: &[u8], expected_text: &str) {
    let output = String::from_utf8(xml::to_utf8(document).unwrap()).unwrap();
    assert!(output.contains(expected_text), "{output}");
    check(
        "libxml2.so",
        || xml::to_utf8(document).unwrap(),
        // SAFETY: `check` calls this only inside a domain.
        |target| unsafe { xml::write_to(target) },
    );
}

#[test]
fn libxml2_gives_the_same_bytes_around_a_crash() {
    let items = "<item kind='a &amp; b'>caf&#233;<![CDATA[<raw>]]></item>".repeat(500);
    check_xml(format!("<list>{items}</list>").as_bytes(), "café");
}

/// For this encoding iconv loads a module, and must again after each reset.
#[test]
fn libxml2_decodes_shift_jis_around_a_crash() {
    let document = b"<?xml version='1.0' encoding='Shift_JIS'?><p>\x93\xfa\x96\x7b\x8c\xea</p>";
    check_xml(document, "<p>日本語</p>");
}

#[test]
fn crash_in_generated_code_is_contained() {
    let subject = text(9, 64 << 10);
    let expected = pcre2::matches(&subject);
    let mut domain = Domain::new();
    for _ in 0..2 {
        // SAFETY: the domain contains the fault.
        let result = domain.call(|| unsafe { pcre2::search(WILD, 1024) });
        expect_error(result, ErrorKind::AccessViolation);
        assert_eq!(domain.call(|| pcre2::matches(&subject)).unwrap(), expected);
    }
}

#[test]
fn openssl_random_bytes_do_not_repeat_after_a_crash() {
    let mut seen = vec![openssl::random()];
    let mut domain = Domain::new();
    for _ in 0..4 {
        let bytes = domain.call(openssl::random).unwrap();
        assert!(!seen.contains(&bytes));
        seen.push(bytes);
        // SAFETY: the domain contains the fault.
        let result = domain.call(|| unsafe { openssl::write_to(WILD) });
        expect_error(result, ErrorKind::AccessViolation);
    }
}
