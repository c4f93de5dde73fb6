//! Host: the system calls that `std` lacks.

#![allow(unsafe_code)]

use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, mem};

use libc::{c_int, clockid_t, cpu_set_t, linger, timespec};

fn check(result: c_int, call: &str) {
    assert!(result == 0, "{call} failed: {}", io::Error::last_os_error());
}

/// The CPUs that this thread may run on.
pub fn cpus() -> Vec<usize> {
    // SAFETY: zeros are an empty set, the kernel is given its size, and the filter stays within it.
    unsafe {
        let mut set: cpu_set_t = mem::zeroed();
        check(libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut set), "sched_getaffinity");
        (0..libc::CPU_SETSIZE as usize).filter(|cpu| libc::CPU_ISSET(*cpu, &set)).collect()
    }
}

/// Keeps this thread, and what it starts from now on, to `cpus`.
pub fn pin(cpus: &[usize]) {
    // SAFETY: zeros are an empty set, `CPU_SET` checks its index, and the kernel is given the size.
    unsafe {
        let mut set: cpu_set_t = mem::zeroed();
        cpus.iter().for_each(|cpu| libc::CPU_SET(*cpu, &mut set));
        check(libc::sched_setaffinity(0, size_of::<cpu_set_t>(), &set), "sched_setaffinity");
    }
}

/// That of all its threads, in user code and in the kernel.
pub fn cpu_time(process: u32) -> Duration {
    let (mut clock, mut time): (clockid_t, timespec) = (0, timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both pointers are to locals.
    unsafe {
        check(libc::clock_getcpuclockid(process as i32, &mut clock), "clock_getcpuclockid");
        check(libc::clock_gettime(clock, &mut time), "clock_gettime");
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Closes with a reset, so that no port is left in `TIME_WAIT`.
pub fn abort(stream: TcpStream) {
    let option = linger { l_onoff: 1, l_linger: 0 };
    let (socket, size) = (stream.as_raw_fd(), size_of::<linger>() as u32);
    // SAFETY: `option` outlives the call, and has that size.
    let result: c_int = unsafe {
        libc::setsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_LINGER,
            (&raw const option).cast(),
            size,
        )
    };
    check(result, "setsockopt");
}

/// Sends `signal` to a process that this one has started.
pub fn signal(process: u32, signal: c_int) {
    // SAFETY: it takes no pointer.
    check(unsafe { libc::kill(process as i32, signal) }, "kill");
}
