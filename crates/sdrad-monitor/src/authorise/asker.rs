//! Host: what the checks need of whoever makes a call. That is a domain, or a confined program.

use std::ffi::{CStr, CString, c_int, c_long};
use std::ops::DerefMut;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;

use sdrad_policy::AccessRequest;

use super::View;
use crate::task::{Arguments, Stop};

/// The monitor's descriptor for one of the asker's. It stays open until the call ends.
#[derive(Clone, Copy)]
pub struct Held {
    pub number: RawFd,
    /// Whether the host has only lent it.
    pub is_hosts: bool,
}

/// A system call that waits for its check.
pub trait Asker: DerefMut<Target = Arguments> {
    /// What a denial calls the asker, and the code in it, and what it offers for finding all rules.
    const WORDS: [&str; 3];
    /// Whether no other call of the asker's runs between this one's check and its effect.
    const IS_SERIAL: bool;

    fn view(&self) -> View;
    /// Whether it has left the directory in which its policy began.
    fn has_moved(&self) -> bool;
    /// The string that an argument points to.
    fn text(&self, index: usize) -> Result<CString, Stop>;
    fn bytes(&self, address: usize, length: usize) -> Result<Vec<u8>, Stop>;
    fn hold(&mut self, fd: c_int) -> Result<Held, Stop>;
    /// What the kernel gets for a descriptor that may be `AT_FDCWD`.
    fn hold_directory(&mut self, fd: c_int) -> Result<RawFd, Stop>;
    /// Whether the socket `fd` has an address that has passed a check.
    fn is_bound(&mut self, fd: c_int) -> Result<bool, Stop>;

    fn permits(&self, request: &AccessRequest<'_>) -> bool;
    /// Whether the policy allows less than the standard one.
    fn is_narrow(&self) -> bool;
    fn is_learning(&self) -> bool;
    /// Whether a rule for this call as a whole may spare it the narrower checks.
    fn is_named(&self, number: c_long) -> bool;
    /// What a denied call fails with, if it does not end the asker.
    fn errno(&self) -> Option<c_int>;
    fn note_making(&self, path: &Path, is_exclusive: bool, mode: usize);
}

/// An asker for which the monitor opens files that have passed their checks.
pub trait Opener: Asker {
    type Opened;

    /// Makes `name` in the real `folder`. It follows no link.
    fn create(
        &mut self,
        folder: RawFd,
        name: &CStr,
        flags: c_int,
        mode: usize,
    ) -> Result<Self::Opened, Stop>;
    /// Opens the file behind an `O_PATH` descriptor, or with that flag takes the descriptor.
    fn open_found(
        &mut self,
        found: OwnedFd,
        status: libc::stat,
        flags: c_int,
        mode: usize,
    ) -> Result<Self::Opened, Stop>;
    /// Opens the file behind the asker's descriptor `fd`.
    fn reopen(&mut self, fd: c_int, flags: c_int) -> Result<Self::Opened, Stop>;
    /// Opens the asker's executable, and returns the real descriptor too.
    fn open_program(&mut self, flags: c_int) -> Result<(Self::Opened, RawFd), Stop>;
}
