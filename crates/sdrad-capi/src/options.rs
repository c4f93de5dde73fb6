//! Host or parent domain: the options of a domain.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use sdrad::{Backend, Builder, Domain, Error, ErrorKind, HostAccess, Policy};

use crate::function::{self, sdrad_function};
use crate::pointers::{self, size};
use crate::status::Failure;

/// What keeps a domain apart from the host.
#[repr(C)]
pub enum sdrad_backend {
    /// Protection keys if the machine has them, and otherwise a process.
    SDRAD_BACKEND_AUTO = 0,
    SDRAD_BACKEND_PKU = 1,
    SDRAD_BACKEND_PROCESS = 2,
}

/// The domain holds against hostile code, and not only against bugs. Give it a narrow policy too.
pub const SDRAD_HARDENED: u32 = 1;
/// The host cannot read the domain's memory. It needs protection keys.
pub const SDRAD_PRIVATE: u32 = 2;
/// The domain cannot read the host's memory, so its input must be copied in.
pub const SDRAD_NO_HOST_ACCESS: u32 = 4;

/// The options of a domain. Start from all zeros: each 0 means the default, which is no limit.
#[repr(C)]
pub struct sdrad_options {
    /// For each call, whether it runs or waits.
    pub timeout_ms: u64,
    /// For each call. Waiting and callbacks do not count.
    pub cpu_limit_ms: u64,
    /// In bytes.
    pub memory_limit: size,
    /// In bytes. The default is 8 MiB.
    pub stack_size: size,
    pub thread_limit: size,
    /// Besides 0 to 2.
    pub descriptor_limit: size,
    /// After so many failed calls, all others give `SDRAD_DISABLED`.
    pub rewind_limit: u64,
    /// For a domain inside another: how many levels a failed call rewinds. The default is 1.
    pub rewind_depth: size,
    /// The text of a policy file, in which paths are absolute.
    pub policy: *const c_char,
    /// The path of a policy file. With neither, the domain may use files and the network.
    pub policy_file: *const c_char,
    /// Runs in the new domain, and must return 0. The effect outlasts every reset.
    pub init: sdrad_function,
    /// What it points to must last as long as the domain, since `init` may run again.
    pub init_argument: *mut c_void,
    /// An `sdrad_backend`.
    pub backend: c_int,
    /// Any of `SDRAD_HARDENED`, `SDRAD_PRIVATE` and `SDRAD_NO_HOST_ACCESS`.
    pub flags: u32,
    /// Must be zeros.
    pub reserved: [u64; 8],
}

impl sdrad_options {
    /// # Safety
    /// Its texts are null or C strings.
    pub unsafe fn builder(&self) -> Result<Builder, Failure> {
        use sdrad_backend::*;
        if self.reserved != [0; 8]
            || self.flags & !(SDRAD_HARDENED | SDRAD_PRIVATE | SDRAD_NO_HOST_ACCESS) != 0
        {
            return Err(Failure::Misuse(
                "the options have an unknown flag, or did not start from all zeros",
            ));
        }
        let backends = [
            (SDRAD_BACKEND_AUTO, Backend::Auto),
            (SDRAD_BACKEND_PKU, Backend::Pku),
            (SDRAD_BACKEND_PROCESS, Backend::Process),
        ];
        let backend = backends
            .into_iter()
            .find_map(|(code, it)| (code as c_int == self.backend).then_some(it));
        let has = |flag: u32| self.flags & flag != 0;
        let mut builder = Domain::builder()
            .backend(backend.ok_or(Failure::Misuse("the back end is no `sdrad_backend`"))?)
            .hardened(has(SDRAD_HARDENED))
            .private(has(SDRAD_PRIVATE))
            .host_access(if has(SDRAD_NO_HOST_ACCESS) {
                HostAccess::None
            } else {
                HostAccess::ReadOnly
            });
        builder = set(builder, Builder::timeout, Duration::from_millis(self.timeout_ms));
        builder = set(builder, Builder::cpu_limit, Duration::from_millis(self.cpu_limit_ms));
        builder = set(builder, Builder::memory_limit, self.memory_limit);
        builder = set(builder, Builder::stack_size, self.stack_size);
        builder = set(builder, Builder::thread_limit, self.thread_limit);
        builder = set(builder, Builder::descriptor_limit, self.descriptor_limit);
        builder = set(builder, Builder::rewind_limit, self.rewind_limit);
        builder = set(builder, Builder::rewind_depth, self.rewind_depth);
        // SAFETY: passed on to the caller.
        if let Some(policy) = unsafe { self.policy() }? {
            builder = builder.policy(policy);
        }
        let steps = self
            .init
            .map(|it| function::steps(it as usize, self.init_argument.expose_provenance()));
        Ok(steps.transpose()?.into_iter().flatten().fold(builder, Builder::init))
    }

    /// # Safety
    /// As for [`sdrad_options::builder`].
    unsafe fn policy(&self) -> Result<Option<Policy>, Failure> {
        // SAFETY: passed on to the caller.
        let read = match unsafe { (pointers::text(self.policy), pointers::text(self.policy_file)) }
        {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => {
                return Err(Failure::Misuse("the options have both `policy` and `policy_file`"));
            }
            (Some(text), _) => {
                Policy::from_toml(text.to_str().or(Err(Failure::Misuse("`policy` is not UTF-8")))?)
            }
            (_, Some(path)) => Policy::from_file(OsStr::from_bytes(path.to_bytes())),
        };
        Ok(Some(read.map_err(|error| Error::new(ErrorKind::InvalidValue, error.to_string()))?))
    }
}

fn set<T: Default + PartialEq>(
    builder: Builder,
    option: fn(Builder, T) -> Builder,
    value: T,
) -> Builder {
    if value == T::default() { builder } else { option(builder, value) }
}
