//! Calls that the monitor cannot check work in a process, if the policy allows them.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use common::*;
use sdrad::ErrorKind::*;
use sdrad::{Backend, Domain, Policy};
use sdrad_fixtures::process::Scratch;

use super::{builder, start};

/// Asks the random device how much entropy it has, into a page that the snapshot protects.
fn entropy() -> (i32, bool) {
    const RNDGETENTCNT: u64 = 0x8004_5200;
    static mut COUNT: [i32; 4096] = [-1; 4096];
    let (device, count) = (File::open("/dev/urandom").unwrap(), unsafe { &raw mut COUNT[2048] });
    unsafe { (failure(libc::ioctl(device.as_raw_fd(), RNDGETENTCNT, count)), *count >= 0) }
}

#[test]
fn unknown_ioctl_works_if_allowed_and_can_make_a_descriptor() {
    assert_eq!(start().call(entropy).unwrap(), (libc::ENOTTY, false));
    let mut domain = builder().policy(Policy::standard().allow_devices()).build().unwrap();
    for _ in 0..2 {
        assert_eq!(domain.call(entropy).unwrap(), (0, true));
        let echoed = domain.call(|| unsafe {
            let mut master = File::from_raw_fd(libc::posix_openpt(libc::O_RDWR | libc::O_NOCTTY));
            libc::unlockpt(master.as_raw_fd());
            let peer =
                libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, libc::O_RDWR | libc::O_NOCTTY);
            File::from_raw_fd(peer).write_all(b"hi").unwrap();
            let mut bytes = [0; 2];
            master.read_exact(&mut bytes).map(|()| bytes).unwrap()
        });
        assert_eq!(echoed.unwrap(), *b"hi");
        crash(&mut domain);
    }
}

#[test]
fn unknown_ioctl_cannot_write_the_host() {
    let count = Box::new(-1);
    let ask = || unsafe {
        let device = File::open("/dev/urandom").unwrap();
        failure(libc::ioctl(device.as_raw_fd(), 0x8004_5200, &raw const *count))
    };
    let mut domain = builder().policy(Policy::standard().allow_devices()).build().unwrap();
    let read = || unsafe { (&raw const *count).read_volatile() };
    assert_eq!((domain.call(ask).unwrap(), read()), (libc::EFAULT, -1));
    assert!(ask() == 0 && read() >= 0);
}

/// A ring of one entry.
struct Ring {
    fd: i32,
    rings: usize,
    entry: *mut [u64; 8],
    /// `io_uring_params`, as words.
    offsets: [u32; 30],
}

impl Ring {
    fn new() -> Ring {
        let mut offsets = [0_u32; 30];
        let fd = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, &mut offsets) } as i32;
        assert!(fd >= 0, "errno {}", errno());
        let map = |offset| {
            let address =
                unsafe { libc::mmap(std::ptr::null_mut(), 4096, 3, libc::MAP_SHARED, fd, offset) };
            assert_ne!(address, libc::MAP_FAILED, "errno {}", errno());
            address
        };
        Ring { fd, rings: map(0) as usize, entry: map(0x1000_0000).cast(), offsets }
    }

    fn word(&self, field: usize) -> &AtomicU32 {
        unsafe { &*((self.rings + self.offsets[field] as usize) as *const AtomicU32) }
    }

    /// Submits one operation, and waits for its result.
    fn run(&self, code: u8, fd: i32, address: usize, length: usize) -> i32 {
        let (submitted, consumed, mask, results) = (11, 20, 22, 25);
        let entry =
            [code as u64 | (fd as u32 as u64) << 32, 0, address as u64, length as u64, 0, 0, 0, 0];
        unsafe { self.entry.write_volatile(entry) };
        self.word(submitted).fetch_add(1, SeqCst);
        assert_eq!(unsafe { libc::syscall(libc::SYS_io_uring_enter, self.fd, 1, 1, 1, 0, 0) }, 1);
        let index = self.word(consumed).fetch_add(1, SeqCst) & self.word(mask).load(SeqCst);
        unsafe { *(self.word(results).as_ptr().add(4 * index as usize + 2) as *const i32) }
    }

    fn open(&self, path: &CStr) -> i32 {
        self.run(18, libc::AT_FDCWD, path.as_ptr() as usize, 0)
    }

    fn read(&self, fd: i32, bytes: &mut [u8]) -> i32 {
        self.run(22, fd, bytes.as_mut_ptr() as usize, bytes.len())
    }
}

#[test]
fn io_uring_shares_the_domains_descriptors_and_ends_with_a_timeout() {
    let scratch = Scratch::new();
    let path = scratch.join("file");
    std::fs::write(&path, "ring").unwrap();
    let work = || {
        let (ring, mut bytes) = (Ring::new(), [0; 8]);
        let opened_here = File::open(&path).unwrap();
        assert_eq!(ring.read(opened_here.as_raw_fd(), &mut bytes[..4]), 4);
        let opened_there = ring.open(&c_path(&path));
        assert_eq!(unsafe { libc::read(opened_there, bytes[4..].as_mut_ptr().cast(), 4) }, 4);
        // The number passes to another file, and the monitor must follow.
        assert_eq!(ring.run(19, opened_there, 0, 0), 0);
        assert_eq!(ring.open(c"/dev/null"), opened_there);
        assert_eq!(unsafe { libc::lseek(opened_there, 0, libc::SEEK_CUR) }, 0);
        assert_eq!(ring.run(19, opened_there, 0, 0), 0);
        assert_eq!(failure(unsafe { libc::close(opened_there) }), libc::EBADF);
        bytes
    };
    assert_eq!(work(), *b"ringring");
    let error = fails_in(&mut start(), SyscallDenied, work);
    assert!(error.to_string().contains("allow_io_uring"), "{error}");

    let limit = Duration::from_millis(if is_emulated() { 10_000 } else { 1000 });
    let allowed = builder().policy(Policy::standard().allow_io_uring()).timeout(limit);
    let mut domain = allowed.build().unwrap();
    assert_eq!(domain.call(work).unwrap(), *b"ringring");
    let buffer = domain.buffer(1).unwrap();
    assert_eq!(
        domain.view(&buffer).unwrap_err().kind(),
        Unsupported,
        "the kernel may hold its pages"
    );
    let hang = || {
        let (reader, _writer) = std::io::pipe().unwrap();
        Ring::new().read(reader.as_raw_fd(), &mut [0]);
        std::thread::park()
    };
    assert_eq!(domain.call(hang).unwrap_err().kind(), Timeout);
    assert_eq!(domain.call(work).unwrap(), *b"ringring");
}

#[test]
fn such_a_policy_chooses_a_process_and_other_modes_say_why_not() {
    for policy in [Policy::deny_all().allow_devices(), Policy::standard().allow_io_uring()] {
        assert_eq!(Policy::from_toml(&policy.to_toml().unwrap()).unwrap(), policy);
        let builder = Domain::builder().policy(policy.clone());
        assert_eq!(
            builder.clone().build().unwrap().protection().unwrap().backend,
            Backend::Process
        );
        let refusals = [
            (builder.clone().backend(Backend::Pku), "Backend::Process"),
            (builder.hardened(true), "allow_devices"),
        ];
        for (builder, cure) in refusals {
            let error = builder.build().unwrap_err();
            assert!(error.kind() == Unsupported && error.to_string().contains(cure), "{error}");
        }
    }
    let from_child = || {
        let mut child =
            Domain::builder().policy(Policy::standard().allow_devices()).build().unwrap();
        child.call(entropy).unwrap().0
    };
    assert_eq!(
        start().call(from_child).unwrap(),
        libc::ENOTTY,
        "a child has no more than its parent"
    );
}
