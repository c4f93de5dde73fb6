//! Host: a domain's mode, resolved into parts. Each part is tested only by the code that it is for.

use sdrad_abi::weakness::Weakness;
use sdrad_base::Error;

use crate::arch::pkru::Seal;
use crate::code::host;
use crate::seam::Platform;

#[derive(Clone, Copy)]
pub struct Isolation {
    pub platform: &'static dyn Platform,
    pub code: CodePolicy,
    pub secrecy: Secrecy,
    pub reads_host: bool,
    /// Whether calls that the monitor cannot check may be passed through to the kernel.
    pub reaches_kernel: bool,
}

impl PartialEq for Isolation {
    #[inline]
    fn eq(&self, other: &Isolation) -> bool {
        self.platform.backend() == other.platform.backend()
            && (self.code, self.secrecy, self.reads_host, self.reaches_kernel)
                == (other.code, other.secrecy, other.reads_host, other.reaches_kernel)
    }
}

/// How far the code that an instance can jump to is distrusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodePolicy {
    /// The instance's own code is scanned once.
    Scanned,
    /// Strict W^X: the instance's code cannot change after the scan, and the host's code is scanned
    /// too.
    Hardened,
    /// As `Hardened`, in a process where the host's code can do no more than the instance's.
    Confined,
}

impl CodePolicy {
    #[inline]
    pub fn is_hardened(self) -> bool {
        self != CodePolicy::Scanned
    }

    /// Whether hostile code must be kept from misusing the host's.
    #[inline]
    pub(crate) fn guards_host_code(self) -> bool {
        self == CodePolicy::Hardened
    }

    /// Fails if the host has loaded code that such an instance must not reach.
    #[inline]
    pub fn check_host(self) -> Result<(), Error> {
        if self.guards_host_code() { host::check() } else { Ok(()) }
    }

    /// Call this when executable pages have been taken away. The kernel may have preempted a thread
    /// between an `XRSTOR` there and its check, and that thread must not wake up to other code.
    pub fn flush_pipelines(self) {
        host::interrupt_hardened_domains();
    }
}

/// Whether the host may see what an instance holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    Open,
    /// The instance's memory and registers lie under sealed keys, and are wiped when they are
    /// dropped.
    Private(Seal),
}

impl Secrecy {
    #[inline]
    pub(crate) fn seal(self) -> Option<Seal> {
        match self {
            Secrecy::Open => None,
            Secrecy::Private(seal) => Some(seal),
        }
    }

    /// Whether the instance's contents may be copied to memory that the rest of the program can
    /// read.
    #[inline]
    pub fn discloses(self) -> bool {
        self == Secrecy::Open
    }
}

/// What a platform enforces on this machine.
#[derive(Default)]
pub struct Strength {
    /// How many domains of one kind can run at the same instant, or 0 if there is no bound.
    pub keys: usize,
    pub private_signal_stacks: bool,
    pub weaknesses: Vec<Weakness>,
}
