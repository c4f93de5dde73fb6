//! Host: takes the place of this folder on a CPU that has no gate. Every domain has a process there,
//! in which the host's code can do no more than its own.

use sdrad_base::Error;

use crate::runtime::Runtime;

pub fn harden(runtime: &Runtime) -> Result<(), Error> {
    runtime.keys().map(drop)
}

#[inline]
pub fn check() -> Result<(), Error> {
    Ok(())
}

pub fn interrupt_hardened_domains() {}
