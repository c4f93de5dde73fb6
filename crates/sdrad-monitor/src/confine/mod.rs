//! Host: holds a whole program, and all that it starts, to a policy.
//!
//! The program is an ordinary process with a seccomp filter, which is made from the table of system calls.
//! A call that needs no rule goes straight to the kernel. Any other waits for the *supervisor*, a process
//! that checks it with the same code as a domain's, and makes it with its own copies of the arguments.
//!
//! The supervisor also traces the program. So it knows each process and its policy, sees each crash, and
//! takes them all with it if it dies.

mod answer;
mod arch;
mod call;
mod exec;
mod filter;
mod kernel;
mod limits;
mod opening;
mod perform;
mod report;
mod sending;
mod serve;
mod start;
mod status;
mod tracer;
mod tree;
mod ways;

use std::sync::Arc;

use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use sdrad_base::{Error, ErrorKind, os};
use sdrad_policy::{Limits, Rules};

pub use start::prepare;

/// What a program may do. Its limits hold for all of its processes together.
pub struct Confinement {
    pub rules: Arc<Rules>,
    pub is_hardened: bool,
    pub limits: Limits,
}

/// Who starts the program.
pub enum Owner {
    /// The program is one of a domain's, and all that it starts ends with it.
    Domain,
    /// The calling process becomes the program. The supervisor runs the closure when that has ended, before
    /// its parent learns so, and again when a process that outlives it has.
    Command(Box<dyn FnMut() -> Result<(), String> + Send>),
}

/// Confines the calling process, which has one thread. The next program that it runs needs no rule.
pub fn enter(
    confinement: Confinement,
    at_end: impl FnMut() -> Result<(), String> + Send + 'static,
) -> Result<(), Error> {
    if confinement.is_hardened && confinement.rules.reaches_kernel() {
        let what = "a hardened program cannot use devices or io_uring";
        return Err(Error::new(ErrorKind::Unsupported, what).help(
            "sdrad cannot check those calls; remove `devices` and `io_uring` from the policy",
        ));
    }
    let descriptors = confinement.limits.descriptors;
    if os::pid() == 1 {
        let what = "process 1 cannot be confined, since its supervisor could not kill it";
        return Err(Error::new(ErrorKind::Unsupported, what)
            .help("start it from a shell or an init, as `docker run --init` does"));
    }
    // Or else the supervisor would become this process's child.
    let is_reaper =
        prctl::get_child_subreaper() == Ok(true) && prctl::set_child_subreaper(false).is_ok();
    let entrance = prepare(confinement, Owner::Command(Box::new(at_end)))?;
    if is_reaper {
        let _ = prctl::set_child_subreaper(true);
    }
    entrance.enter()?;
    let Some(count) = descriptors else { return Ok(()) };
    let bound = count.saturating_add(3).min(os::limit(Resource::RLIMIT_NOFILE)) as u64;
    setrlimit(Resource::RLIMIT_NOFILE, bound, bound).map_err(|errno| {
        Error::new(ErrorKind::Unsupported, format!("cannot limit descriptors: {errno}"))
    })
}
