//! Host: shares out the process's mappings, addresses and descriptors, which the host needs too.
//!
//! A domain may hold up to a fixed multiple of what is still free. So the more there are that leak,
//! the sooner each fails, and there is always some left for a domain that needs little.

use std::fs;
use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::arch::address_end;
use sdrad_base::{Error, ErrorKind, os};

/// Under the kernel's default limit, this lets one domain have 20,000 mappings.
const MAPPING_WEIGHT: usize = 15;
const ADDRESS_WEIGHT: usize = 3;
const DESCRIPTOR_WEIGHT: usize = 3;
/// What a domain may hold however little is free.
const FEW_MAPPINGS: usize = 256;
const FEW_DESCRIPTORS: usize = 8;
/// What a library's thread costs: its stack and its signal stack in the host, with guards.
pub const THREAD: usize = 4;

/// The regions that all domains have mapped since their boots, and their threads.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

fn kernels_limit() -> usize {
    static LIMIT: OnceLock<usize> = OnceLock::new();
    let read =
        || fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse::<usize>().ok();
    *LIMIT.get_or_init(|| read().unwrap_or(65530))
}

/// Changes `held`, a part of `total`, to `size`. It grows only if the new total `is_fair`.
fn resize(
    total: &AtomicUsize,
    held: &mut usize,
    size: usize,
    is_fair: impl Fn(usize) -> bool,
) -> bool {
    let resized = |taken: usize| {
        (taken - *held).checked_add(size).filter(|&taken| size <= *held || is_fair(taken))
    };
    let fits = size == *held || total.fetch_update(Relaxed, Relaxed, resized).is_ok();
    if fits {
        *held = size;
    }
    fits
}

/// A part of the budget of mappings, given back on drop.
#[derive(Default)]
pub struct Share(usize);

impl Share {
    /// Returns `false`, and changes nothing, if a domain that holds `besides` may not have `size`.
    #[must_use]
    pub fn resize(&mut self, size: usize, besides: usize) -> bool {
        // The budget is under half of the kernel's limit, since a region can cost two mappings.
        let is_fair = |taken: usize| match size + besides {
            ..=FEW_MAPPINGS => taken <= kernels_limit() / 8 * 3,
            own => own <= MAPPING_WEIGHT * (kernels_limit() / 3).saturating_sub(taken),
        };
        resize(&TAKEN, &mut self.0, size, is_fair)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.0, Relaxed);
    }
}

/// The size of all domains' extents.
static EXTENDED: AtomicUsize = AtomicUsize::new(0);

/// A part of the budget of addresses for extents, given back on drop.
#[derive(Default)]
pub struct Addresses(usize);

impl Addresses {
    /// Returns `false`, and changes nothing, if a domain may not have `size` bytes.
    #[must_use]
    pub fn resize(&mut self, size: usize) -> bool {
        // The other half is for the host, and for the first range of each domain.
        let is_fair =
            |taken: usize| size <= ADDRESS_WEIGHT * (address_end() / 2).saturating_sub(taken);
        resize(&EXTENDED, &mut self.0, size, is_fair)
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        EXTENDED.fetch_sub(self.0, Relaxed);
    }
}

pub fn exhausted() -> Error {
    Error::new(ErrorKind::ResourceLimit, "domain has used up its share of the process's mappings")
        .help("look for a leak of mappings or threads, or raise vm.max_map_count")
}

/// Fails if a domain that has `own` descriptors may not keep `newest`. The kernel gives out the
/// lowest free number, so all below that one are in use. The last eighth is the host's.
pub fn admit_descriptor(own: usize, newest: RawFd) -> Result<(), Error> {
    let free = || (os::limit(os::Resource::RLIMIT_NOFILE) / 8 * 7).saturating_sub(newest as usize);
    if own < FEW_DESCRIPTORS || own <= DESCRIPTOR_WEIGHT.saturating_mul(free()) {
        return Ok(());
    }
    let what = format!("domain has used up its share of the process's descriptors, with {own}");
    Err(Error::new(ErrorKind::ResourceLimit, what).help("look for a leak, or raise RLIMIT_NOFILE"))
}
