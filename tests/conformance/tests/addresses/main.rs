//! A domain's memory calls give what the kernel's do, for any number and size of mappings.

mod answers;
mod extents;

use std::ffi::{c_int, c_void};
use std::fmt::Debug;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::null_mut;

use common::*;
use libc::*;
use sdrad::ErrorKind::*;
use sdrad::{Domain, HostAccess, Transfer};
use sdrad_fixtures::in_child;

const PAGE: usize = common::PAGE;
const GIB: usize = 1 << 30;
const TIB: usize = 1 << 40;
const WRITABLE: c_int = PROT_READ | PROT_WRITE;
const ANONYMOUS: c_int = MAP_PRIVATE | MAP_ANONYMOUS;
const MOVE_TO: c_int = MREMAP_MAYMOVE | MREMAP_FIXED;
/// No process of these tests has anything here.
const NOWHERE: usize = 0x3_0000_0000;

/// Checks that `f` gives the same in a domain as outside, and returns that.
#[track_caller]
fn as_the_kernel<R: Transfer + PartialEq + Debug>(f: impl Fn() -> R) -> R {
    let (mut domain, outside) = (Domain::new(), f());
    for _ in 0..2 {
        assert_eq!(domain.call(&f).unwrap(), outside);
        crash(&mut domain);
    }
    outside
}

/// The errno of a system call, or 0.
fn raw<const N: usize>(number: c_long, arguments: [usize; N]) -> i32 {
    let [a, b, c, d, e, f] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    failure(unsafe { syscall(number, a, b, c, d, e, f) })
}

fn try_map(length: usize, rights: c_int, flags: c_int, fd: c_int) -> Result<usize, i32> {
    let address = unsafe { mmap(null_mut(), length, rights, flags, fd, 0) };
    if address == MAP_FAILED { Err(errno()) } else { Ok(address as usize) }
}

fn try_remap(address: usize, old: usize, new: usize) -> Result<usize, i32> {
    let address = unsafe { mremap(address as _, old, new, MREMAP_MAYMOVE) };
    if address == MAP_FAILED { Err(errno()) } else { Ok(address as usize) }
}

fn unmap(address: usize, length: usize) {
    assert_eq!(unsafe { munmap(address as *mut c_void, length) }, 0);
}

fn load(address: usize) -> u8 {
    unsafe { (address as *const u8).read_volatile() }
}

fn store(address: usize, value: u8) {
    unsafe { (address as *mut u8).write_volatile(value) }
}

/// A file with no name, whose first page holds ones, whose second twos, and so on.
fn numbered_file(pages: u8) -> File {
    let stream = unsafe { tmpfile() };
    let mut file = unsafe { File::from_raw_fd(dup(fileno(stream))) };
    unsafe { fclose(stream) };
    (1..=pages).for_each(|number| file.write_all(&[number; PAGE]).unwrap());
    file
}
