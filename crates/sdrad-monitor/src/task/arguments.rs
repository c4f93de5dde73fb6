//! Host: the arguments of one system call, and what the monitor has put in their place.

use std::ffi::{CString, c_int, c_long};
use std::os::fd::{AsRawFd, OwnedFd};

use sdrad_abi::syscalls::{self, Row};
use sdrad_base::os;

pub struct Arguments {
    pub row: &'static Row,
    /// Unused arguments are zero, since a private domain may have secrets in those registers.
    pub args: [usize; 6],
    /// The monitor's replacements for arguments, each with its argument's index.
    substitutes: Vec<(usize, Substitute)>,
}

/// Something of the monitor's that the kernel gets in place of the domain's argument.
#[derive(Default)]
struct Substitute {
    bytes: Vec<u8>,
    /// What a path among the bytes leads through. With no bytes, it is the argument.
    fd: Option<OwnedFd>,
}

impl Arguments {
    #[inline]
    pub fn new(row: &'static Row, args: [usize; 6]) -> Arguments {
        Arguments { row, args, substitutes: Vec::new() }
    }

    #[inline]
    pub fn number(&self) -> c_long {
        self.row.number
    }

    #[inline]
    pub fn int(&self, index: usize) -> c_int {
        self.args[index] as c_int
    }

    /// Turns this into another system call with the same effect. Missing arguments are zero.
    pub fn rewrite(&mut self, number: c_long, args: &[usize]) {
        self.row = syscalls::row(number).expect("the table has each call that the monitor makes");
        self.args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
    }

    /// Points an argument at `bytes`. The call keeps them, and `fd`, until it ends.
    pub fn substitute(&mut self, index: usize, bytes: Vec<u8>, fd: Option<OwnedFd>) {
        self.args[index] = os::address_of(&*bytes);
        self.substitutes.push((index, Substitute { bytes, fd }));
    }

    pub fn substitute_text(&mut self, index: usize, text: CString, fd: Option<OwnedFd>) {
        self.substitute(index, text.into_bytes_with_nul(), fd);
    }

    pub fn substitute_directory(&mut self, index: usize, fd: OwnedFd) {
        self.args[index] = fd.as_raw_fd() as usize;
        self.substitutes.push((index, Substitute { fd: Some(fd), ..Substitute::default() }));
    }

    /// The replacement that argument `index` holds, if any. It is empty for a descriptor.
    #[inline]
    pub fn substitute_at(&self, index: usize) -> Option<&[u8]> {
        let (_, Substitute { bytes, fd }) =
            self.substitutes.iter().rfind(|(at, _)| *at == index)?;
        let value = fd
            .as_ref()
            .filter(|_| bytes.is_empty())
            .map_or(os::address_of(&**bytes), |fd| fd.as_raw_fd() as usize);
        (self.args[index] == value).then_some(bytes)
    }
}
