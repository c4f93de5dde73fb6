//! Host: the platform that runs an instance in a child process.
//!
//! Only the instance's instructions run there. Its memory is a file that both processes map
//! at the same addresses, and each of its traps comes back to the same monitor, which makes
//! its system calls in the host. So everything above the monitor behaves as with keys.

mod arch;
mod channel;
mod child;
mod context;
mod host_pages;
mod launch;
mod polling;
mod space;
mod threads;

use std::sync::Arc;

use sdrad_abi::mode::Backend;
use sdrad_base::Error;

use crate::process::space::ChildSpace;
use crate::seam::{AddressSpace, Isolation, Parts, Platform, Strength};
use crate::watchdog;

pub struct Process;

impl Platform for Process {
    fn backend(&self) -> Backend {
        Backend::Process
    }

    fn annex(&self) -> usize {
        child::ANNEX
    }

    fn create(&self, parts: Parts) -> Result<Arc<dyn AddressSpace>, Error> {
        let space = Arc::new(ChildSpace::start(parts)?);
        watchdog::patrol_for(&space.parts.caller, Arc::<ChildSpace>::clone(&space))?;
        Ok(space)
    }

    fn strength(&self, _: &Isolation) -> Strength {
        Strength { private_signal_stacks: true, ..Strength::default() }
    }
}
