//! The host's readers and writers, lent descriptors, and captured output.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::thread;

use common::{Random, crash, failure, inside};
use sdrad::ErrorKind::{Abort, Busy, ResourceLimit, Stale, Unsupported};
use sdrad::{Domain, HostAccess, Policy, Stdio, Stream};
use sdrad_fixtures::process::Scratch;

/// Makes the same seeded operations on any stream, and gives all that it has seen.
fn exercise(stream: &mut (impl Read + Write + Seek)) -> Vec<(Result<u64, io::ErrorKind>, u64)> {
    let mut random = Random(17);
    let step = |round: usize| {
        let length = random.below([4, 600, 5000, 200_000][round % 4]);
        let mut bytes = vec![round as u8; length];
        let result = match random.below(4) {
            0 => stream.read(&mut bytes).map(|it| it as u64),
            1 => stream.write(&bytes).map(|it| it as u64),
            2 => stream.seek(SeekFrom::Current(-(length as i64))),
            _ => stream.flush().map(|()| 0),
        };
        (result.map_err(|it| it.kind()), bytes.iter().step_by(7).map(|it| u64::from(*it)).sum())
    };
    (0..200).map(step).collect()
}

fn check_against_direct_use(domain: &mut Domain) {
    let [mut direct, mut lent] = [(); 2].map(|()| Cursor::new(Vec::new()));
    let expected = [exercise(&mut direct), exercise(&mut direct)];
    assert!(expected[0].iter().any(|it| it.0.is_err()));
    let seen = domain.call_using(Stream::reader(&mut lent).writable().seekable(), |mut stream| {
        [exercise(&mut stream), thread::spawn(move || exercise(&mut stream)).join().unwrap()]
    });
    assert!(seen.unwrap() == expected && lent == direct);
}

#[test]
fn stream_acts_as_the_hosts_own_from_any_thread_and_in_a_child() {
    for access in [HostAccess::ReadOnly, HostAccess::None] {
        check_against_direct_use(&mut Domain::builder().host_access(access).build().unwrap());
    }
    inside(|| check_against_direct_use(&mut Domain::new()));
}

#[test]
fn stream_allows_only_what_it_was_made_for_and_passes_errors_on() {
    let (mut file, mut full) = (Cursor::new(b"kept".to_vec()), [0_u8; 2]);
    let streams = (Stream::reader(&mut file), Stream::writer(&mut full[..]));
    let errors = Domain::new().call_using(streams, |(mut from, mut to)| {
        let (write, seek) = (from.write_all(b"lost"), from.rewind());
        [write, seek, to.read_exact(&mut [0]), to.write_all(b"abc")].map(|it| it.unwrap_err())
    });
    use io::ErrorKind::{Unsupported, WriteZero};
    let errors = errors.unwrap();
    assert!(errors[1].to_string().contains("`Stream::seekable`"));
    assert_eq!(errors.map(|it| it.kind()), [Unsupported, Unsupported, Unsupported, WriteZero]);
    assert_eq!((&file.into_inner()[..], &full), (&b"kept"[..], b"ab"));
}

#[test]
fn captured_bytes_are_written_and_a_crash_loses_nothing_that_was() {
    let (captured, mut output) = (vec![5; 3 << 20], Vec::new());
    let crashed = Domain::new().call_using::<_, ()>(Stream::writer(&mut output), |mut to| {
        to.write_all(&captured).unwrap();
        std::process::abort()
    });
    assert!(crashed.unwrap_err().kind() == Abort && output == captured);
}

#[test]
fn object_keeps_a_stream_for_the_calls_that_are_given_it() {
    let (mut domain, mut stream) = (Domain::new(), Stream::reader(&b"abc"[..]));
    let bytes = domain.create_using(&mut stream, Read::bytes).unwrap();
    for expected in *b"ab" {
        let next = domain.call_using((&bytes, &mut stream), |(bytes, _)| bytes.next());
        assert_eq!(next.unwrap().unwrap().unwrap(), expected);
    }
    assert_eq!(domain.call_on(&bytes, Iterator::next).unwrap_err().kind(), Stale);
    assert_eq!(stream.into_inner(), b"c");
}

#[test]
fn lent_descriptor_and_its_duplicates_last_for_one_call_under_any_policy() {
    let scratch = Scratch::new();
    let file = File::create_new(scratch.join("lent")).unwrap();
    let fd = file.as_raw_fd();
    let write = |fd: i32| failure(unsafe { libc::write(fd, c"x".as_ptr().cast(), 1) });
    for builder in [Domain::builder(), Domain::builder().policy(Policy::deny_all())] {
        let mut domain = builder.build().unwrap();
        assert_eq!(domain.call(|| write(fd)).unwrap(), libc::EBADF);
        let copy = domain.lend(&file).unwrap().call(|| {
            assert_eq!([write(fd), write(fd), write(fd)], [0; 3]);
            unsafe { libc::dup(fd) }
        });
        let copy = copy.unwrap();
        assert!(copy >= 0);
        assert_eq!(domain.call(|| [write(fd), write(copy)]).unwrap(), [libc::EBADF; 2]);
        domain.lend(&file).unwrap().call(|| unsafe { libc::close(fd) }).unwrap();
        crash(&mut domain.lend(&file).unwrap());
        assert_eq!(domain.call(|| write(fd)).unwrap(), libc::EBADF);
    }
    assert_eq!((&file).stream_position().unwrap(), 6);
}

#[test]
fn thread_that_waits_on_a_lent_descriptor_takes_nothing_after_the_call() {
    let (mut reader, mut writer) = io::pipe().unwrap();
    let (mut domain, fd) = (Domain::new(), reader.as_raw_fd());
    let lurk = move || failure(unsafe { libc::read(fd, [0_u8].as_mut_ptr().cast(), 1) });
    let start = || (thread::spawn(lurk), thread::sleep(std::time::Duration::from_millis(50))).0;
    let thread = domain.lend(&reader).unwrap().create(|| Some(start())).unwrap();
    writer.write_all(b"the host's").unwrap();
    let errno = domain.call_on(&thread, |thread| thread.take().unwrap().join().unwrap());
    assert_eq!(errno.unwrap(), libc::EBADF);
    drop(writer);
    assert_eq!(io::read_to_string(&mut reader).unwrap(), "the host's");
}

#[test]
fn output_of_rust_c_threads_and_children_is_captured_or_discarded() {
    let builder = Domain::builder().stdout(Stdio::Capture).stderr(Stdio::Discard);
    let mut domain = builder.build().unwrap();
    let crashed = domain.call::<()>(|| {
        println!("Rust");
        thread::spawn(|| println!("thread")).join().unwrap();
        inside(|| unsafe { libc::puts(c"C in a child".as_ptr()) });
        eprintln!("last words");
        std::process::abort()
    });
    assert!(crashed.unwrap_err().last_words().unwrap().contains("last words"));
    assert_eq!(domain.take_stdout().unwrap(), b"Rust\nthread\nC in a child\n");
    assert_eq!(domain.take_stdout().unwrap(), b"");
    assert_eq!(domain.take_stderr().unwrap_err().kind(), Unsupported);
}

#[test]
fn captured_output_has_a_limit() {
    let mut domain = Domain::builder().stdout(Stdio::Capture).build().unwrap();
    let flood = || (0..64).for_each(|_| io::stdout().write_all(&vec![b'\n'; 1 << 20]).unwrap());
    assert_eq!(domain.call(flood).unwrap_err().kind(), ResourceLimit);
    assert_eq!(domain.take_stdout().unwrap().len(), 16 << 20);
    let at_once = || unsafe {
        let bytes = vec![0_u8; 1 << 20];
        let part = libc::iovec { iov_base: bytes.as_ptr() as _, iov_len: bytes.len() };
        libc::writev(libc::dup(1), [part; 64].as_ptr(), 64)
    };
    assert_eq!(domain.call(at_once).unwrap_err().kind(), ResourceLimit);
    assert_eq!(domain.take_stdout().unwrap(), b"");
    assert_eq!(domain.lend(&io::stdout()).unwrap().call(|| ()).unwrap_err().kind(), Busy);
}
