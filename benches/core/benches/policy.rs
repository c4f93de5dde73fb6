//! What a policy's checks and hardened mode cost.

use std::ffi::CString;
use std::fs;
use std::net::UdpSocket;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::PathBuf;

use sdrad::{Domain, Policy, Syscall};
use sdrad_bench::{Side, Suite};
use sdrad_fixtures::process::Scratch;

const FEW: &str = "10 rules";
const MANY: &str = "1,000 rules";

fn domain(policy: Policy) -> Domain {
    Domain::builder().policy(policy).build().expect("this machine runs domains")
}

fn with_rules(count: u16, add: impl Fn(Policy, u16) -> Policy) -> Domain {
    domain((0..count).rev().fold(Policy::deny_all(), add))
}

fn calls<'a>(name: &'static str, mut domain: Domain, f: impl Fn() -> bool + 'a) -> Side<'a> {
    Side::of(name, move || assert!(domain.call(&f).expect("the policy allows it")))
}

fn opening(suite: &mut Suite) {
    let scratch = Scratch::new();
    let file = |index: u16| -> PathBuf { scratch.join(index.to_string()) };
    (0..1000).for_each(|index| fs::write(file(index), "").expect("the folder is writable"));
    let ruled = |count: u16| with_rules(count, |policy, index| policy.allow_read(file(index)));
    let path = file(0);
    let open = || fs::File::open(&path).is_ok();
    suite.compare(
        "`open` under 1,000 rules",
        calls(FEW, ruled(10), open),
        calls(MANY, ruled(1000), open),
    );
    suite.table = "system calls";
    suite.compare(
        "`open` and `close` under a policy of 10 rules",
        calls("the standard policy", Domain::new(), open),
        calls(FEW, ruled(10), open),
    );
}

/// Connecting a datagram socket sends nothing, so the check is much of the cost.
fn connecting(suite: &mut Suite) {
    let server = UdpSocket::bind("127.0.0.1:0").expect("there is a loopback interface");
    let address = server.local_addr().expect("it is bound");
    let side = |name: &'static str, count: u16| {
        let mut domain: Domain = with_rules(count, |policy, index| {
            policy.allow_connect((address.ip(), address.port() - index).into())
        });
        // SAFETY: the call takes no pointer.
        let make = || unsafe { libc::socket(libc::AF_INET, libc::SOCK_DGRAM, 0) };
        let fd = domain.call(make).expect("the policy allows it");
        calls(name, domain, move || {
            // SAFETY: the socket is the domain's, and `into_raw_fd` leaves it open.
            let socket = unsafe { UdpSocket::from_raw_fd(fd) };
            (socket.connect(address).is_ok(), socket.into_raw_fd()).0
        })
    };
    suite.compare("`connect` under 1,000 rules", side(FEW, 10), side(MANY, 1000));
}

fn naming(suite: &mut Suite) {
    let scratch = Scratch::new();
    let file = |index: u16| -> PathBuf { scratch.join(index.to_string()) };
    fs::write(file(0), "").expect("the folder is writable");
    let ruled = |count: u16| {
        with_rules(count, |policy, index| {
            policy.allow_syscall(Syscall::named("access").text(0, file(index)).equals(1, 0))
        })
    };
    let path = CString::new(file(0).into_os_string().into_encoded_bytes()).expect("it has no NUL");
    // SAFETY: `path` is a live C string.
    let access = || unsafe { libc::syscall(libc::SYS_access, path.as_ptr(), 0_usize) == 0 };
    let name = "`access` under 1,000 `allow_syscall` rules";
    suite.compare(name, calls(FEW, ruled(10), access), calls(MANY, ruled(1000), access));
}

fn main() {
    let suite = &mut Suite::new("details");
    connecting(suite);
    naming(suite);
    opening(suite);
    suite.table = "modes";
    match Domain::builder().hardened(true).policy(Policy::deny_all()).build() {
        Ok(mut hardened) => {
            let subject = Side::of("hardened", || hardened.call(|| ()).expect("it succeeds"));
            suite.compare("Empty call, hardened", Side::empty_call(Domain::new()), subject);
        }
        Err(error) => println!("no hardened empty call: {error}"),
    }
}
