//! Host: whether a process of the host's is alive, and how it has ended.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sdrad_base::os::{self, Errno};
use sdrad_base::{Error, ErrorKind};

use super::servant::{NUMBERS, Servant, order};

#[derive(Clone, Copy)]
pub enum Status {
    /// The id stays this process's until it is reaped, which happens only under the lock.
    Alive(c_int),
    /// With the fatal signal, if any.
    Ended(Option<c_int>),
    /// The host has killed it.
    Dismissed,
}

impl Status {
    pub fn pid(self) -> Option<c_int> {
        if let Status::Alive(pid) = self { Some(pid) } else { None }
    }

    pub fn check(self) -> Result<(), Error> {
        let signal = match self {
            Status::Alive(_) => return Ok(()),
            Status::Ended(Some(libc::SIGSYS)) => {
                let what = "domain's process was killed by SIGSYS, as a seccomp filter does";
                return Err(Error::new(ErrorKind::Killed, what)
                    .help("the kernel's log names the system call; allow it in the filter"));
            }
            Status::Ended(signal) => signal,
            Status::Dismissed => {
                return Err(Error::new(ErrorKind::Killed, "domain's process had to be ended")
                    .help("it did not answer, or memory could not be mapped for it"));
            }
        };
        let how: String = signal.map_or("ended".into(), |it| format!("was killed by signal {it}"));
        Err(Error::new(ErrorKind::Killed, format!("domain's process {how}"))
            .help("look for a `kill`, or for the out-of-memory killer in the kernel's log"))
    }

    pub fn signal(self, signal: Signal) -> bool {
        self.pid().is_some_and(|pid| kill(Pid::from_raw(pid), signal).is_ok())
    }

    /// Kills the process, whose first thread is `servant`, and waits until all its threads are gone.
    pub fn end(&mut self, servant: &Servant) {
        if self.pid().is_none() {
            return;
        }
        // A host that has given up its privileges since may not signal it.
        for number in (1..=NUMBERS).cycle() {
            if self.pid().is_none() || self.signal(Signal::SIGKILL) {
                break;
            }
            // Another thread's order may overwrite this one.
            servant.post(number, &[order(libc::SYS_exit_group, &[])], &[], None);
            std::thread::sleep(Duration::from_millis(1));
            self.reap(libc::WNOHANG);
        }
        self.reap(0);
        *self = Status::Dismissed;
    }

    pub fn reap(&mut self, options: c_int) {
        let Status::Alive(pid) = *self else { return };
        let mut status: MaybeUninit<c_int> = MaybeUninit::zeroed();
        // The child has no exit signal, so only a wait that asks for such children sees it.
        let options = (options | libc::__WALL) as usize;
        let arguments: [usize; 3] = [pid as usize, os::address_of_mut(&mut status), options];
        loop {
            // SAFETY: the kernel writes one integer to `status`, which starts as zero.
            let (reaped, status) =
                unsafe { (os::syscall(libc::SYS_wait4, &arguments), status.assume_init()) };
            match reaped {
                Ok(0) => return,
                Err(Errno(libc::EINTR)) => {}
                _ => {
                    return *self =
                        Status::Ended(libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status)));
                }
            }
        }
    }
}
