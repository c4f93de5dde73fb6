//! What a policy's checks and hardened mode cost.

mod common;

use std::ffi::CString;
use std::fs;
use std::hint::black_box;
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{FromRawFd, IntoRawFd, RawFd};
use std::path::PathBuf;

use common::{compare, repeat};
use criterion::Criterion;
use sdrad::{Domain, Policy, Syscall};
use sdrad_fixtures::process::Scratch;

fn domain(policy: Policy) -> Domain {
    Domain::builder().policy(policy).build().expect("this machine runs domains")
}

fn with_rules(count: u16, add: impl Fn(Policy, u16) -> Policy) -> Domain {
    domain((0..count).rev().fold(Policy::deny_all(), add))
}

fn calls(mut domain: Domain, f: impl Fn() -> bool) -> impl FnMut(u64) {
    repeat(move || assert!(domain.call(&f).expect("the policy allows it")))
}

fn opening(c: &mut Criterion) {
    let scratch: Scratch = Scratch::new();
    let file = |index: u16| -> PathBuf { scratch.join(index.to_string()) };
    (0..1000).for_each(|index| fs::write(file(index), "").expect("the folder is writable"));
    let ruled = |count: u16| with_rules(count, |policy, index| policy.allow_read(file(index)));
    let path: PathBuf = file(0);
    let open = || fs::File::open(&path).is_ok();
    compare(
        c,
        "open, 1,000 rules against 10",
        "1",
        calls(ruled(10), open),
        calls(ruled(1000), open),
    );
    compare(
        c,
        "open, checked against not",
        "none",
        calls(Domain::new(), open),
        calls(ruled(10), open),
    );
}

/// Connecting a datagram socket sends nothing, so the check is much of the cost.
fn connecting(c: &mut Criterion) {
    let server: UdpSocket = UdpSocket::bind("127.0.0.1:0").expect("there is a loopback interface");
    let address: SocketAddr = server.local_addr().expect("it is bound");
    let side = |count: u16| {
        let mut domain: Domain = with_rules(count, |policy, index| {
            policy.allow_connect((address.ip(), address.port() - index).into())
        });
        // SAFETY: the call takes no pointer.
        let make = || unsafe { libc::socket(libc::AF_INET, libc::SOCK_DGRAM, 0) };
        let fd: RawFd = domain.call(make).expect("the policy allows it");
        calls(domain, move || {
            // SAFETY: the socket is the domain's, and `into_raw_fd` leaves it open.
            let socket: UdpSocket = unsafe { UdpSocket::from_raw_fd(fd) };
            (socket.connect(address).is_ok(), socket.into_raw_fd()).0
        })
    };
    compare(c, "connect, 1,000 rules against 10", "1", side(10), side(1000));
}

fn naming(c: &mut Criterion) {
    let scratch: Scratch = Scratch::new();
    let file = |index: u16| -> PathBuf { scratch.join(index.to_string()) };
    fs::write(file(0), "").expect("the folder is writable");
    let ruled = |count: u16| {
        with_rules(count, |policy, index| {
            policy.allow_syscall(Syscall::named("access").text(0, file(index)).equals(1, 0))
        })
    };
    let path: CString =
        CString::new(file(0).into_os_string().into_encoded_bytes()).expect("it has no NUL");
    // SAFETY: `path` is a live C string.
    let access = || unsafe { libc::syscall(libc::SYS_access, path.as_ptr(), 0_usize) == 0 };
    let name: &str = "system call rule, 1,000 against 10";
    compare(c, name, "1", calls(ruled(10), access), calls(ruled(1000), access));
}

fn main() {
    let mut criterion: Criterion = common::criterion();
    let c: &mut Criterion = &mut criterion;
    opening(c);
    connecting(c);
    naming(c);

    let empty = |mut domain: Domain| repeat(move || black_box(domain.call(|| ()).is_ok()));
    match Domain::builder().hardened(true).policy(Policy::deny_all()).build() {
        Ok(hardened) => {
            compare(c, "hardened empty call", "1.15", empty(Domain::new()), empty(hardened));
        }
        Err(error) => println!("no hardened empty call: {error}"),
    }
}
