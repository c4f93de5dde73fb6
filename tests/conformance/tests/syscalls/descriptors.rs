//! Files and sockets work, and the host's descriptors are out of reach.

use crate::*;

fn is_open(fd: i32) -> bool {
    unsafe { fcntl(fd, F_GETFD) != -1 }
}

#[test]
fn files_and_folders_work() {
    let scratch = Scratch::new();
    let names = inside(|| {
        fs::create_dir(scratch.join("d")).unwrap();
        fs::write(scratch.join("d/a"), "a longer text").unwrap();
        fs::write(scratch.join("d/a"), "text").unwrap();
        fs::copy(scratch.join("d/a"), scratch.join("d/b")).unwrap();
        fs::rename(scratch.join("d/a"), scratch.join("d/c")).unwrap();
        let entries = fs::read_dir(scratch.join("d")).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    });
    assert_eq!(names, ["b", "c"]);
    assert_eq!(fs::read_to_string(scratch.join("d/b")).unwrap(), "text");
}

#[test]
fn sockets_work() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server =
        std::thread::spawn(move || listener.accept().unwrap().0.write_all(b"hello").unwrap());
    let text = inside(|| {
        let stream = TcpStream::connect_timeout(
            &([127, 0, 0, 1], port).into(),
            std::time::Duration::from_secs(60),
        );
        std::io::read_to_string(stream.unwrap()).unwrap()
    });
    server.join().unwrap();
    assert_eq!(text, "hello");
}

#[test]
fn host_descriptors_get_ebadf() {
    let scratch = Scratch::new();
    let mut file = File::create_new(scratch.join("host")).unwrap();
    let fd = file.as_raw_fd();
    in_child(|| assert!(unsafe { close(fd) } == 0 && !is_open(fd))).assert_finished();

    let errors = inside(|| unsafe {
        let own = File::open("/dev/zero").unwrap().into_raw_fd();
        let mut set: fd_set = std::mem::zeroed();
        FD_SET(fd, &mut set);
        let mut event = epoll_event { events: 0, u64: 0 };
        vec![
            failure(write(fd, c"x".as_ptr().cast(), 1)),
            failure(close(fd)),
            failure(dup(fd)),
            failure(dup2(fd, own)),
            failure(ftruncate(fd, 9)),
            failure(fcntl(fd, F_SETFL, O_APPEND)),
            failure(flock(fd, LOCK_EX)),
            failure(sendfile(fd, own, null_mut(), 1)),
            failure(openat(fd, c"x".as_ptr(), O_RDONLY)),
            failure(mmap(null_mut(), 4096, PROT_WRITE, MAP_SHARED, fd, 0) as isize),
            failure(epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, fd, &mut event)),
            failure(select(fd + 1, &mut set, null_mut(), null_mut(), null_mut())),
            send_descriptor(UnixStream::pair().unwrap().0.as_raw_fd(), fd),
        ]
    });
    assert_eq!(errors, [EBADF; 13]);
    let polled = inside(|| unsafe {
        let mut entry = pollfd { fd, events: POLLOUT, revents: 0 };
        (poll(&mut entry, 1, 0), entry.fd, entry.revents, syscall(SYS_close_range, 0, !0_u32, 0))
    });
    assert_eq!(polled, (1, fd, POLLNVAL, 0));
    assert!(inside(|| fs::write(format!("/proc/self/fd/{fd}"), "x").is_err()));
    assert!(inside(
        || fs::write(format!("/proc/{}/fd/../fd/{fd}", std::process::id()), "x").is_err()
    ));
    file.write_all(b"ok").unwrap();
    assert_eq!(fs::read(scratch.join("host")).unwrap(), b"ok");
}

#[repr(C)]
struct Rights(cmsghdr, i32);

fn message(byte: &mut iovec, rights: &mut Rights) -> msghdr {
    let mut header: msghdr = unsafe { std::mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (byte, 1);
    (header.msg_control, header.msg_controllen) =
        (std::ptr::from_mut(rights).cast(), size_of::<Rights>());
    header
}

fn send_descriptor(socket: i32, fd: i32) -> i32 {
    let mut rights =
        Rights(cmsghdr { cmsg_len: 20, cmsg_level: SOL_SOCKET, cmsg_type: SCM_RIGHTS }, fd);
    let mut byte = iovec { iov_base: c"x".as_ptr() as _, iov_len: 1 };
    failure(unsafe { sendmsg(socket, &message(&mut byte, &mut rights), 0) })
}

#[test]
fn received_descriptor_belongs_to_the_domain() {
    in_child(|| {
        let mut domain = Domain::new();
        crash(&mut domain);
        let before = usage().descriptors;
        let read = domain.call(|| unsafe {
            let (a, b) = UnixStream::pair().unwrap();
            assert_eq!(
                send_descriptor(a.as_raw_fd(), File::open("/dev/zero").unwrap().into_raw_fd()),
                0
            );
            let (mut rights, mut data): (Rights, u8) = (std::mem::zeroed(), 0);
            let mut byte = iovec { iov_base: (&raw mut data).cast(), iov_len: 1 };
            assert_eq!(recvmsg(b.as_raw_fd(), &mut message(&mut byte, &mut rights), 0), 1);
            (data, read(rights.1, byte.iov_base, 1))
        });
        assert_eq!((read.unwrap(), usage().descriptors), ((b'x', 1), before + 2));
        crash(&mut domain);
        assert_eq!(usage().descriptors, before);
    })
    .assert_finished();
}

#[test]
fn standard_descriptors_can_be_used_and_the_hosts_stay_as_they_are() {
    let outcome = in_child(|| {
        let errors = inside(|| unsafe {
            println!("from Rust");
            File::options()
                .write(true)
                .open("/dev/stdout")
                .unwrap()
                .write_all(b"by path\n")
                .unwrap();
            let own = File::open("/dev/null").unwrap().into_raw_fd();
            [failure(fcntl(dup(1), F_SETFL, O_NONBLOCK)), failure(dup2(own, 1)), failure(close(1))]
        });
        assert_eq!(errors, [EBADF, 0, 0]);
        println!("from the host");
    });
    outcome.assert_finished();
    assert_eq!(outcome.stdout, "from Rust\nby path\nfrom the host\n");
}

#[test]
fn failed_dup2_leaves_its_target_open() {
    in_child(|| unsafe {
        let mut domain = Domain::new();
        let own = domain.call(|| File::open("/dev/null").unwrap().into_raw_fd()).unwrap();
        close(0);
        let errors = domain.call(|| [failure(dup2(0, own)), failure(close(own))]);
        assert_eq!(errors.unwrap(), [EBADF, 0]);
    })
    .assert_finished();
}

#[test]
fn own_descriptors_can_be_duplicated_and_replaced() {
    let scratch = Scratch::new();
    let text = inside(|| unsafe {
        let mut file = File::create_new(scratch.join("f")).unwrap();
        let other = File::open("/dev/null").unwrap().into_raw_fd();
        assert_eq!((dup2(file.as_raw_fd(), other), dup2(other, 900)), (other, 900));
        File::from_raw_fd(other).write_all(b"a").unwrap();
        File::from_raw_fd(900).write_all(b"b").unwrap();
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    });
    assert_eq!(text, "ab");
}

#[test]
fn number_reused_by_the_host_is_not_the_domains() {
    in_child(|| {
        let mut domain = Domain::new();
        let fd = domain.call(|| File::create("/dev/null").unwrap().into_raw_fd()).unwrap();
        assert!(is_open(fd));
        crash(&mut domain);
        let hosts = File::create("/dev/null").unwrap();
        assert_eq!(hosts.as_raw_fd(), fd);
        assert_eq!(
            domain.call(|| unsafe { failure(write(fd, c"x".as_ptr().cast(), 1)) }).unwrap(),
            EBADF
        );
    })
    .assert_finished();
}

#[test]
fn broken_pipe_is_an_errno_even_where_it_would_kill_the_host() {
    let write_to_broken_pipe = || {
        let (_, writer) = std::io::pipe().unwrap();
        failure(unsafe { write(writer.as_raw_fd(), c"x".as_ptr().cast(), 1) })
    };
    let outcome = in_child(|| {
        unsafe { signal(SIGPIPE, SIG_DFL) };
        println!("{}", inside(write_to_broken_pipe));
        write_to_broken_pipe();
    });
    assert_eq!(
        (outcome.stdout.trim(), outcome.signal()),
        (EPIPE.to_string().as_str(), Some(SIGPIPE))
    );
}

#[test]
fn select_accepts_a_count_beyond_its_set() {
    let ready = inside(|| unsafe {
        let mut sets = [[0_u64; 16], [!0; 16]];
        FD_SET(open(c"/dev/null".as_ptr(), O_RDONLY), sets.as_mut_ptr().cast());
        select(2048, sets.as_mut_ptr().cast(), null_mut(), null_mut(), null_mut())
    });
    assert_eq!(ready, 1);
}

mod with_keys {
    use super::*;

    #[test]
    fn file_size_limit_is_an_errno_even_where_it_would_kill_the_host() {
        let scratch = Scratch::new();
        let path = c_path(&scratch.join("file"));
        fs::write(scratch.join("file"), "").unwrap();
        let outcome = in_child(|| unsafe {
            setrlimit(RLIMIT_FSIZE, &rlimit { rlim_cur: 1 << 20, rlim_max: 1 << 20 });
            println!(
                "{}",
                keyed()
                    .build()
                    .unwrap()
                    .call(|| failure(truncate(path.as_ptr(), 1 << 30)))
                    .unwrap()
            );
            truncate(path.as_ptr(), 1 << 30);
        });
        assert_eq!(
            (outcome.stdout.trim(), outcome.signal()),
            (EFBIG.to_string().as_str(), Some(SIGXFSZ))
        );
    }
}
