//! Host: the platform that runs an instance in a child process.
//!
//! Its memory is a file that both processes map at the same addresses, and each of its traps comes
//! back to the same monitor. The child has three kinds of thread:
//!
//! | Thread | Descriptors | Makes |
//! |---|---|---|
//! | The *mapper* | The host's | The memory calls that the host orders |
//! | The *steward* | The child's own | Those that start threads and fill that table |
//! | The domain's | The child's own | Sleeps, and reads, writes and polls on the descriptors that the monitor has granted |
//!
//! The first two are *servants*, which no code of the domain's can mislead. The steward and the
//! domain's threads are the *crew*. If those threads cannot be trusted to stop, the crew is a process
//! of its own that shares the mapper's memory, and a reset kills it.

mod arch;
mod channel;
mod child;
mod context;
mod crew;
mod filter;
mod grants;
mod host_pages;
mod launch;
mod life;
mod placement;
mod polling;
mod renewal;
mod servant;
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
