//! The gate's own system call path gives what the monitor gives.
//!
//! Each script runs through libc, whose patched calls may be answered from the gate's cache, alone and
//! beside a thread. It also runs by a `syscall` instruction, too seldom for a patch, which always reaches the monitor.

use std::arch::asm;
use std::ffi::{c_int, c_long};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use common::{errno, map_private, seeded};
use libc::*;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use sdrad::Domain;
use sdrad_abi::protocol::Input;
use sdrad_abi::syscalls::{CACHED, TABLE};
use sdrad_monitor::Sandbox;
use sdrad_policy::Options;

const PAGE: usize = 4096;
const PAGES: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Fd {
    /// One end of the domain's socket pair.
    Own(usize),
    /// Such a descriptor, with garbage in the register's upper half.
    Wide(usize),
    /// A number that has the same low byte.
    Alias(usize),
    Hosts,
    Negative,
}

#[derive(Clone, Copy, Debug)]
enum Buffer {
    /// An offset from a page of the domain's.
    Own(usize, isize),
    /// Memory of the host's that lies below the domain's, or above it.
    Hosts(usize),
    OtherDomains,
    Null,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A call that the gate may make, with a length, flags and an address.
    Call(c_long, Fd, Buffer, usize, c_int, Buffer),
    Protect(usize, c_int),
    Close(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let numbers: Vec<_> =
        TABLE.iter().filter(|row| row.has(CACHED)).map(|row| row.number).collect();
    let fd = prop_oneof![
        20 => (0..2_usize).prop_map(Fd::Own),
        1 => (0..2_usize).prop_map(Fd::Wide),
        1 => (0..2_usize).prop_map(Fd::Alias),
        1 => Just(Fd::Hosts),
        1 => Just(Fd::Negative),
    ];
    let offset = prop::sample::select(vec![0, 0, 0, 2, PAGE as isize - 8]);
    let buffer = prop_oneof![
        12 => (0..PAGES, offset).prop_map(|(page, offset)| Buffer::Own(page, offset)),
        1 => (0..2_usize).prop_map(Buffer::Hosts),
        1 => Just(Buffer::OtherDomains),
        1 => Just(Buffer::Null),
    ];
    let length = prop::sample::select(vec![0, 1, 1, 1, 2, 8, 16, 16, 1 << 46, usize::MAX - 7]);
    let flags = prop_oneof![80 => Just(0), 8 => Just(MSG_PEEK), 1 => Just(MSG_ZEROCOPY)];
    let address = prop_oneof![6 => Just(Buffer::Null), 1 => buffer.clone()];
    let protection = prop::sample::select(vec![PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE]);
    prop_oneof![
        120 => (prop::sample::select(numbers), fd, buffer, length, flags, address)
            .prop_map(|(number, fd, buffer, length, flags, address)| Step::Call(number, fd, buffer, length, flags, address)),
        3 => (0..PAGES, protection).prop_map(|(page, protection)| Step::Protect(page, protection)),
        1 => (0..2_usize).prop_map(Step::Close),
    ]
}

type Path = fn(c_long, [usize; 6]) -> isize;

fn through_libc(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    match unsafe { syscall(number, a, b, c, d, e, f) } {
        -1 => -errno() as isize,
        result => result as isize,
    }
}

fn trapped(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    unsafe {
        asm!(
            "syscall", inout("rax") number as isize => result, in("rdi") a, in("rsi") b,
            in("rdx") c, in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _,
        );
    }
    result
}

/// What is not the domain's.
#[derive(Clone, Copy)]
struct Outside {
    descriptor: c_int,
    hosts: [usize; 2],
    other_domains: usize,
}

/// Inside a domain. Returns each step's result, and the domain's pages.
fn play(script: &[Step], path: Path, outside: Outside) -> (Vec<isize>, Vec<u8>) {
    // The page after them cannot be reached.
    let (pages, mut pair) = (map_private((PAGES + 1) * PAGE), [0; 2]);
    let protect =
        |page, protection| unsafe { mprotect((pages + page * PAGE) as _, PAGE, protection) };
    let all = || unsafe { std::slice::from_raw_parts_mut(pages as *mut u8, PAGES * PAGE) };
    all().iter_mut().zip((0..251).cycle()).for_each(|(byte, value)| *byte = value);
    protect(PAGES, PROT_NONE);
    assert_eq!(unsafe { socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair.as_mut_ptr()) }, 0);
    let number_of = |fd| match fd {
        Fd::Own(end) => pair[end] as usize,
        Fd::Wide(end) => pair[end] as usize | 0xdead << 32,
        Fd::Alias(end) => pair[end] as usize + 256,
        Fd::Hosts => outside.descriptor as usize,
        Fd::Negative => usize::MAX,
    };
    let address_of = |buffer| match buffer {
        Buffer::Own(page, offset) => (pages + page * PAGE).wrapping_add_signed(offset),
        Buffer::Hosts(which) => outside.hosts[which],
        Buffer::OtherDomains => outside.other_domains,
        Buffer::Null => 0,
    };
    let mut results = Vec::with_capacity(2 * script.len());
    for step in script {
        match *step {
            Step::Call(number, fd, buffer, length, ..) if number == SYS_poll => {
                let entry = |fd| pollfd { fd, events: POLLIN | POLLOUT, revents: 0 };
                let mut entries = [entry(number_of(fd) as c_int), entry(outside.descriptor)];
                let at = match buffer {
                    Buffer::Own(..) => (&raw mut entries).expose_provenance(),
                    other => address_of(other),
                };
                results.push(path(number, [at, if length == 2 { 2 } else { 1 }, 0, 0, 0, 0]));
                results.push(entries.iter().fold(0, |all, it| all << 16 | it.revents as isize));
            }
            Step::Call(number, fd, buffer, length, flags, address) => {
                let address = address_of(address);
                let size = if number == SYS_sendto { 8 } else { address };
                results.push(path(
                    number,
                    [number_of(fd), address_of(buffer), length, flags as usize, address, size],
                ));
            }
            Step::Protect(page, protection) => results.push(protect(page, protection) as isize),
            Step::Close(end) => results.push(unsafe { close(pair[end]) } as isize),
        }
    }
    (0..PAGES).for_each(|page| _ = protect(page, PROT_READ));
    (results, all().to_vec())
}

#[test]
fn gate_and_monitor_agree() {
    let (socket, peer) = UnixDatagram::pair().unwrap();
    [&socket, &peer].into_iter().for_each(|it| it.set_nonblocking(true).unwrap());
    peer.send(b"the host's").unwrap();
    static mut LOW: [u64; 4] = [0; 4];
    let (hosts, mut other) =
        ([(&raw mut LOW).expose_provenance(), map_private(PAGE)], Domain::new());
    let other_domains = other.call(|| Box::into_raw(Box::new([9_u8; 64])).addr()).unwrap();
    let outside = Outside { descriptor: socket.as_raw_fd(), hosts, other_domains };
    let in_the_gate = [0, 0].map(AtomicU64::new);

    // Returns the outcome, and how many calls the gate has made by itself.
    let run = |script: &[Step], is_trapped: bool, has_thread: bool| {
        let mut sandbox = Sandbox::new(Options::DEFAULT, Vec::new());
        // The functions are named inside, so they are the domain's own.
        let closure = || {
            has_thread.then(|| thread::spawn(|| thread::sleep(Duration::MAX)));
            play(script, if is_trapped { trapped } else { through_libc }, outside)
        };
        let outcome = sandbox
            .call::<(Vec<isize>, Vec<u8>)>(sdrad_guest::entry_for(&closure), Input::of(&closure));
        let cached_calls = sandbox.counters().cached_calls;
        sandbox.close().unwrap();
        (outcome.map_err(|error| error.kind()), cached_calls)
    };
    let cases = if common::is_emulated() { 40 } else { 400 };
    let result =
        TestRunner::new(seeded(cases)).run(&prop::collection::vec(step(), 1..80), |script| {
            let (expected, none) = run(&script, true, false);
            prop_assert_eq!(none, 0);
            for (has_thread, in_the_gate) in [false, true].into_iter().zip(&in_the_gate) {
                let (outcome, some) = run(&script, false, has_thread);
                in_the_gate.fetch_add(some, Relaxed);
                prop_assert_eq!(
                    outcome.as_ref().map(|it| &it.0),
                    expected.as_ref().map(|it| &it.0)
                );
                prop_assert!(outcome == expected, "the domain's pages differ");
            }
            prop_assert_eq!(hosts.map(|at| unsafe { *(at as *const [u64; 4]) }), [[0; 4]; 2]);
            Ok(())
        });
    result.unwrap();
    let [alone, beside_a_thread] = in_the_gate.map(AtomicU64::into_inner);
    assert!(alone > 4 * u64::from(cases) && beside_a_thread > u64::from(cases));
    assert_eq!(socket.recv(&mut [0; 16]).unwrap(), 10);
    assert!(peer.recv(&mut [0; 16]).is_err());
}
