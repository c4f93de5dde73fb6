//! What a successful call has written is not lost. tests/libraries has the C++ streams.

use std::ffi::CStr;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;

use sdrad::{Domain, ErrorKind, Policy, Pool};
use sdrad_fixtures::in_child;
use sdrad_fixtures::process::Scratch;

use common::*;

fn write_to(path: &CStr, text: &CStr) {
    unsafe { libc::fputs(text.as_ptr(), libc::fopen(path.as_ptr(), c"a".as_ptr())) };
}

#[test]
fn standard_output_survives_a_crash_a_static_pool_and_the_hosts_exit() {
    static POOL: Pool = Pool::new();
    let outcome = in_child(|| {
        let mut domain = Domain::new();
        domain.call(|| unsafe { libc::printf(c"stdio ".as_ptr()) }).unwrap();
        crash(&mut domain);
        domain.call(|| print!("rust ")).unwrap();
        crash(&mut domain);
        inside(|| inside(|| print!("child ")));
        POOL.call(|| unsafe { libc::printf(c"pool".as_ptr()) }).unwrap();
        unsafe { libc::_exit(0) }
    });
    assert_eq!(outcome.stdout, "stdio rust child pool");
}

#[test]
fn file_has_the_output_when_the_call_returns_and_errno_is_the_calls() {
    unsafe extern "C" {
        fn fputws(text: *const i32, stream: *mut libc::FILE) -> i32;
    }
    let scratch = Scratch::new();
    let (path, mut domain) = (c_path(&scratch.join("out")), Domain::new());
    let wide = || unsafe {
        fputws([b'w' as i32, 0].as_ptr(), libc::fopen(path.as_ptr(), c"a".as_ptr()));
        *libc::__errno_location() = libc::EDOM;
    };
    domain.call(|| write_to(&path, c"narrow ")).and_then(|()| domain.call(wide)).unwrap();
    assert_eq!(domain.errno(), libc::EDOM);
    assert_eq!(std::fs::read(scratch.join("out")).unwrap(), b"narrow w");
    domain.reset().unwrap();
    assert_eq!(std::fs::read(scratch.join("out")).unwrap(), b"narrow w");
}

#[test]
fn failed_flush_fails_the_call_and_names_the_file() {
    let text = fails(ErrorKind::Io, || write_to(c"/dev/full", c"x")).to_string();
    assert!(text.contains("/dev/full") && text.contains("No space"), "{text}");
}

#[test]
fn slow_peer_gets_everything_through_a_descriptor_that_does_not_block() {
    let (mut reader, mut writer) = std::io::pipe().unwrap();
    let fd = writer.as_raw_fd();
    unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) };
    while writer.write(&[0; 4096]).is_ok() {}
    let mut domain = Domain::builder().policy(Policy::standard().lend(writer)).build().unwrap();
    domain.call(|| ()).unwrap();
    let peer = std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        std::io::BufReader::new(&mut reader).bytes().map(Result::unwrap).find(|byte| *byte != 0)
    });
    domain.call(|| unsafe { libc::fputc(7, libc::fdopen(fd, c"w".as_ptr())) }).unwrap();
    assert_eq!(peer.join().unwrap(), Some(7));
}

#[test]
fn stalled_peer_does_not_hang_the_call() {
    let stall = || unsafe {
        let mut ends = [0; 2];
        libc::pipe(ends.as_mut_ptr());
        let room = 16 * common::page_size();
        libc::write(ends[1], vec![0_u8; room].as_ptr().cast(), room);
        libc::fputs(c"x".as_ptr(), libc::fdopen(ends[1], c"w".as_ptr()))
    };
    let mut domain = Domain::new();
    assert_eq!(domain.call(stall).unwrap_err().kind(), ErrorKind::Timeout);
    crash(&mut domain);
}

#[test]
fn cycle_in_the_list_of_streams_does_not_hang_the_call() {
    let error = fails(ErrorKind::Abort, || unsafe {
        libc::free(libc::fopen(c"/dev/null".as_ptr(), c"r".as_ptr()).cast());
        libc::fopen(c"/dev/null".as_ptr(), c"r".as_ptr());
    });
    assert!(error.to_string().contains("list of streams"), "{error}");
}

#[test]
fn thread_that_keeps_stdout_locked_does_not_hang_the_call() {
    in_child(|| {
        inside(|| {
            let (locked, is_locked) = std::sync::mpsc::channel();
            std::thread::spawn(move || {
                let mut stdout = std::io::stdout().lock();
                locked.send(stdout.write_all(b"part")).unwrap();
                loop {
                    std::thread::park()
                }
            });
            is_locked.recv().unwrap().unwrap();
        })
    })
    .assert_finished();
}

#[test]
fn output_keeps_its_order_across_calls_callbacks_and_children() {
    let writers: [fn(&'static CStr); 2] = [
        |text| print!("{}", text.to_str().unwrap()),
        |text| _ = unsafe { libc::printf(text.as_ptr()) },
    ];
    for writer in writers {
        let say = move |text| sdrad::translate(writer).unwrap()(text);
        let outcome = in_child(|| {
            writer(c"1");
            sdrad::with_callback(
                |()| writer(c"3"),
                |host| inside(|| (say(c"2"), host.call(()), say(c"4"), inside(|| say(c"5"))).0),
            );
            writer(c"6");
            std::process::exit(0)
        });
        assert_eq!(outcome.stdout, "123456", "{outcome:?}");
    }
}

#[test]
fn host_thread_that_keeps_stdout_locked_does_not_hang_a_librarys_output() {
    let outcome = in_child(|| {
        let mut stdout = std::io::stdout().lock();
        write!(stdout, "late").unwrap();
        let call = || inside(|| unsafe { libc::printf(c"early ".as_ptr()) });
        std::thread::spawn(call).join().unwrap();
        stdout.flush().unwrap();
    });
    assert_eq!(outcome.stdout, "early late");
}
