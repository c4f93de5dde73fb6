//! Its own table of descriptors.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::ptr::null_mut;

use common::{crash, inside};
use libc::*;
use sdrad::{Domain, Policy};
use sdrad_fixtures::in_child;
use sdrad_fixtures::process::Scratch;

use crate::{error, outcome, pipe, same};

fn create(name: &str) -> i32 {
    File::create(name).unwrap().into_raw_fd()
}

fn put(fd: i32, text: &str) -> i64 {
    outcome(unsafe { write(fd, text.as_ptr().cast(), text.len()) })
}

fn text(name: &str) -> String {
    fs::read_to_string(name).unwrap()
}

#[test]
fn dup2_takes_any_number_and_leaves_the_hosts_file_alone() {
    let scratch = Scratch::new();
    let mut hosts = File::create(scratch.join("hosts")).unwrap();
    let (number, own) = (hosts.as_raw_fd(), scratch.join("own"));
    let results = inside(|| unsafe {
        let fd = File::create(&own).unwrap().into_raw_fd();
        // The repeats would go through the gate's cache.
        [
            put(number, "no"),
            dup2(fd, number).into(),
            put(number, "a"),
            put(number, "b"),
            put(number, "c"),
        ]
    });
    assert_eq!(results, [error(EBADF), number.into(), 1, 1, 1]);
    hosts.write_all(b"kept").unwrap();
    assert_eq!(
        [own, scratch.join("hosts")].map(|it| fs::read(it).unwrap()),
        [&b"abc"[..], b"kept"]
    );
}

#[test]
fn duplicates_check_their_arguments() {
    let expected = vec![100, 101, 100, error(EINVAL), error(EBADF), error(EBADF), error(EINVAL)];
    same(expected, || unsafe {
        let fd = create("a");
        let calls: [&dyn Fn() -> i32; 7] = [
            &|| dup2(fd, 100),
            &|| fcntl(fd, F_DUPFD, 100),
            &|| dup2(100, 100),
            &|| dup3(100, 100, 0),
            &|| dup2(fd, i32::MAX),
            &|| dup2(99, 100),
            &|| fcntl(fd, F_DUPFD, -1),
        ];
        calls.iter().map(|call| outcome(call())).collect()
    });
}

#[test]
fn standard_streams_can_be_redirected_and_closed() {
    same(("noise".to_owned(), "line\n".to_owned(), 0, true), || unsafe {
        unsafe extern "C" {
            static stdout: *mut FILE;
        }
        let saved = dup(2);
        dup2(create("a"), 2);
        put(2, "noise");
        dup2(saved, 2);
        put(2, "\n");
        let is_reopened = !freopen(c"b".as_ptr(), c"w".as_ptr(), stdout).is_null();
        puts(c"line".as_ptr());
        fflush(stdout);
        close(0);
        (text("a"), text("b"), create("c"), is_reopened)
    });
}

#[test]
fn close_on_exec_flags_are_real() {
    same(vec![0, 1, 1, 0, 0, 1, 0, 1, 0, 1, 0, 1, 1, 0], || unsafe {
        let open = |flags| open(c"/dev/null".as_ptr(), flags);
        let (set, cleared, ranged) = (open(0), open(O_CLOEXEC), open(0));
        fcntl(set, F_SETFD, FD_CLOEXEC);
        ioctl(cleared, FIONCLEX);
        syscall(SYS_close_range, ranged, ranged, CLOSE_RANGE_CLOEXEC);
        let socket = |flags| socket(AF_UNIX, SOCK_STREAM | flags, 0);
        let all = [open(0), open(O_CLOEXEC), set, cleared, dup(set), dup3(cleared, 90, O_CLOEXEC)];
        let more = [socket(0), socket(SOCK_CLOEXEC), eventfd(0, 0), eventfd(0, EFD_CLOEXEC)];
        let last = [pipe()[0], fcntl(1, F_DUPFD_CLOEXEC, 0), ranged, 1];
        all.into_iter().chain(more).chain(last).map(|fd| fcntl(fd, F_GETFD)).collect()
    });
}

#[test]
fn program_gets_the_descriptors_that_are_not_close_on_exec() {
    let policy = Policy::standard().allow_exec("/bin/sh");
    let run = || unsafe {
        let [from, to] = pipe().map(|end| (fcntl(end, F_DUPFD_CLOEXEC, 100), close(end)).0);
        dup2(to, 7);
        dup3(to, 8, O_CLOEXEC);
        let script = "echo seven >&7; echo eight >&8; echo end >&7";
        Command::new("/bin/sh").args(["-c", script]).output().unwrap();
        [to, 7, 8].into_iter().for_each(|fd| _ = close(fd));
        let mut text = String::new();
        File::from_raw_fd(from).read_to_string(&mut text).map(|_| text).unwrap()
    };
    assert_eq!(
        Domain::builder().policy(policy).build().unwrap().call(run).unwrap(),
        "seven\nend\n"
    );
}

#[test]
fn every_way_to_wait_knows_its_numbers() {
    same([1, POLLIN.into(), 1, 1, 0, 1, 77], || unsafe {
        let ([from, to], [quiet, _]) = (pipe(), pipe());
        let (from, quiet) = (dup2(from, 200), dup2(quiet, 201));
        put(to, "x");
        let mut entry = pollfd { fd: from, events: POLLIN, revents: 0 };
        let polled = poll(&mut entry, 1, -1);
        let mut set = zeroed();
        [from, quiet].into_iter().for_each(|fd| FD_SET(fd, &mut set));
        let selected = select(202, &mut set, null_mut(), null_mut(), null_mut());
        let (queue, mut event) =
            (epoll_create1(0), epoll_event { events: EPOLLIN as u32, u64: 77 });
        epoll_ctl(dup2(queue, 202), EPOLL_CTL_ADD, from, &mut event);
        let waited = epoll_wait(202, &mut event, 1, -1);
        let [is_ready, is_quiet_ready] = [from, quiet].map(|fd| FD_ISSET(fd, &set).into());
        [polled, entry.revents.into(), selected, is_ready, is_quiet_ready, waited, event.u64 as i32]
    });
}

#[test]
fn descriptor_crosses_a_socket_under_its_own_numbers() {
    same((0, "sent".to_owned()), || unsafe {
        let (near, far) = UnixDatagram::pair().unwrap();
        // The header of one item, and a descriptor.
        let mut control = [
            20,
            (SCM_RIGHTS as usize) << 32 | SOL_SOCKET as usize,
            dup2(create("a"), 300) as usize,
        ];
        let mut message =
            msghdr { msg_control: control.as_mut_ptr().cast(), msg_controllen: 24, ..zeroed() };
        assert_eq!(sendmsg(dup2(near.as_raw_fd(), 301), &message, 0), 0);
        close(0);
        assert_eq!(recvmsg(far.as_raw_fd(), &mut message, 0), 0);
        put(control[2] as i32, "sent");
        (control[2] as i32, text("a"))
    });
}

#[test]
fn links_in_proc_and_dev_lead_to_its_own_descriptors() {
    same(("one two".to_owned(), true, 7, "inner".to_owned(), true), || unsafe {
        let saved = dup(2);
        dup2(File::options().append(true).create(true).open("a").unwrap().into_raw_fd(), 2);
        symlink("/dev/stderr", "log").unwrap();
        symlink("log", "link").unwrap();
        let append =
            |path, text: &str| File::options().append(true).open(path)?.write_all(text.as_bytes());
        let appended = append("link", "one ").and(append("/proc/self/fd/2", "two"));
        let is_named = fs::read_link("/proc/self/fd/2").is_ok_and(|it| it.ends_with("a"));
        let size = fs::metadata("/dev/stderr").map(|it| it.len());
        dup2(saved, 2);
        appended.unwrap();
        fs::create_dir("folder").and(fs::write("folder/b", "inner")).unwrap();
        dup2(File::open("folder").unwrap().as_raw_fd(), 400);
        (
            text("a"),
            is_named,
            size.unwrap(),
            text("/dev/fd/400/b"),
            File::open("/dev/fd/401").is_err(),
        )
    });
}

#[test]
fn log_file_that_links_to_stderr_opens_under_a_narrow_policy() {
    let outcome = in_child(|| {
        let scratch = Scratch::new();
        let log = scratch.join("log");
        symlink("/dev/stderr", &log).unwrap();
        let policy = Policy::deny_all().allow_write(scratch.join(""));
        let write =
            || File::options().append(true).open(&log).unwrap().write_all(b"logged").unwrap();
        Domain::builder().policy(policy).build().unwrap().call(write).unwrap();
    });
    assert_eq!((outcome.finished, &*outcome.stderr), (true, "logged"));
}

#[test]
fn own_limit_gives_emfile_and_has_no_effect() {
    same((true, [error(EMFILE); 4], error(EBADF), false, true), || unsafe {
        assert_eq!(setrlimit(RLIMIT_NOFILE, &rlimit { rlim_cur: 12, rlim_max: 12 }), 0);
        let opened: Vec<_> = std::iter::repeat_with(|| dup(1)).take_while(|fd| *fd >= 0).collect();
        let failures = [
            outcome(creat(c"a".as_ptr(), 0o600)),
            outcome(socket(AF_UNIX, SOCK_STREAM, 0)),
            outcome(dup(1)),
            outcome(libc::pipe([0; 2].as_mut_ptr())),
        ];
        let beyond = outcome(dup2(1, 12));
        let is_full = (0..12).all(|fd| fcntl(fd, F_GETFD) >= 0);
        close(opened[0]);
        (is_full, failures, beyond, fs::exists("a").unwrap(), dup(1) == opened[0])
    });
}

#[test]
fn closing_a_loan_lasts_until_the_reset_and_the_host_keeps_it() {
    let (near, far) = UnixDatagram::pair().unwrap();
    let (fd, policy) = (near.as_raw_fd(), Policy::standard().lend(near));
    let mut domain = Domain::builder().policy(policy).build().unwrap();
    let closed = domain.call(|| [outcome(unsafe { close(fd) }), put(fd, "a")]).unwrap();
    assert_eq!(closed, [0, error(EBADF)]);
    crash(&mut domain);
    assert_eq!(domain.call(|| put(fd, "bc")).unwrap(), 2);
    assert_eq!(far.recv(&mut [0; 8]).unwrap(), 2);
}

#[test]
fn pseudo_terminal_works() {
    same((0, 0, 40, b"hi\n".to_vec()), || unsafe {
        let (mut master, mut slave, mut modes) = (0, 0, zeroed());
        let size = winsize { ws_row: 40, ..zeroed() };
        assert_eq!(openpty(&mut master, &mut slave, null_mut(), null_mut(), &size), 0);
        assert_eq!(tcgetattr(slave, &mut modes), 0);
        cfmakeraw(&mut modes);
        let set = tcsetattr(slave, TCSANOW, &modes);
        let (mut modern, mut size): (termios2, winsize) = zeroed();
        ioctl(slave, TCGETS2, &mut modern);
        ioctl(master, TIOCGWINSZ, &mut size);
        put(slave, "hi\n");
        let mut line = vec![0; 3];
        File::from_raw_fd(dup(master)).read_exact(&mut line).unwrap();
        (set, ioctl(slave, TCSETS2, &modern), size.ws_row, line)
    });
}

#[test]
fn list_of_interfaces_goes_only_to_its_own_memory() {
    let list = |buffer: *mut u8| unsafe {
        let mut request = [400, buffer as usize];
        let result = outcome(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCGIFCONF, &mut request));
        (result, request[0])
    };
    let mut hosts = [0_u8; 400];
    let (address, outside) = (hosts.as_mut_ptr() as usize, list([0; 400].as_mut_ptr()));
    assert_eq!(inside(|| list([0; 400].as_mut_ptr())), outside);
    assert_eq!(inside(|| list(address as *mut u8)).0, error(EFAULT));
    assert_eq!(hosts, [0; 400]);
}

#[test]
fn recvmmsg_waits_for_all_its_messages() {
    same(2, || unsafe {
        let (near, far) = UnixDatagram::pair().unwrap();
        near.send(b"a").unwrap();
        let sender = std::thread::spawn(move || (usleep(100_000), near.send(b"b").unwrap()));
        let count = recvmmsg(far.as_raw_fd(), [zeroed(); 2].as_mut_ptr(), 2, 0, null_mut());
        sender.join().map(|_| count).unwrap()
    });
}

#[test]
fn message_queue_carries_priorities() {
    same((b'h', 9), || unsafe {
        let name = std::ffi::CString::new(format!("/sdrad-{}", getpid())).unwrap();
        let queue = mq_open(name.as_ptr(), O_CREAT | O_RDWR, 0o600, null_mut::<mq_attr>());
        assert_eq!(mq_unlink(name.as_ptr()), 0);
        mq_send(queue, c"low".as_ptr(), 3, 1);
        mq_send(queue, c"high".as_ptr(), 4, 9);
        let (mut message, mut priority) = (vec![0_u8; 8192], 0);
        mq_receive(queue, message.as_mut_ptr().cast(), 8192, &mut priority);
        (message[0], priority)
    });
}

#[test]
fn links_in_proc_tell_nothing_of_the_hosts_descriptors() {
    let hosts = File::open("/dev/null").unwrap();
    let link = format!("/proc/self/fd/{}", hosts.as_raw_fd());
    let look = || [fs::read_link(&link).is_ok(), fs::metadata(&link).is_ok()];
    assert_eq!((look(), inside(look)), ([true; 2], [false; 2]));
}

#[test]
fn requests_that_change_nothing_succeed() {
    same([0; 4], || unsafe {
        [
            outcome(fcntl(1, F_SETFL, fcntl(1, F_GETFL))),
            outcome(fcntl(pipe()[0], F_GETOWN)),
            outcome(prctl(PR_SET_DUMPABLE, prctl(PR_GET_DUMPABLE) as c_ulong)),
            outcome(prctl(PR_SET_PDEATHSIG, 0_u64)),
        ]
    });
}
