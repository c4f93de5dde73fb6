//! What a domain may ask of the kernel, and what it may not.

mod descriptors;
mod guards;
mod locks;

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use common::*;
use libc::*;
use sdrad::ErrorKind::SyscallDenied;
use sdrad::{Domain, Policy, Syscall};
use sdrad_fixtures::in_child;
use sdrad_fixtures::process::{Scratch, usage};
