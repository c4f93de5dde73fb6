//! Host: what a platform implements.

#![allow(unsafe_code)]

mod isolation;
mod visibility;

use std::any::Any;
use std::ffi::c_int;
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use sdrad_abi::mode::Backend;
use sdrad_base::Error;
use sdrad_base::os::Errno;
use sdrad_sys::Entry;

use crate::arch::Registers;
use crate::arena::{Arena, OwnedPages, Pages, Source};
use crate::exit::Exit;
use crate::guard::MemoryGuard;
use crate::interrupt::ThreadControl;
use crate::keys::cache::Lease;
pub use isolation::{CodePolicy, Isolation, Secrecy, Strength};
pub use visibility::Visibility;

/// A way to keep instances apart from the host and from each other.
pub trait Platform: Sync {
    fn backend(&self) -> Backend;

    /// How many addresses the platform needs behind each arena.
    fn annex(&self) -> usize {
        0
    }

    /// Makes an address space with nothing mapped.
    fn create(&self, parts: Parts) -> Result<Arc<dyn AddressSpace>, Error>;

    /// What the platform enforces on this machine.
    fn strength(&self, isolation: &Isolation) -> Strength;
}

/// What an address space is made of.
#[derive(Clone)]
pub struct Parts {
    pub arena: Arc<Arena>,
    pub isolation: Isolation,
    pub visibility: Arc<Visibility>,
    /// The thread that calls the instance.
    pub caller: Arc<ThreadControl>,
    /// Add this to an address in the host's executable to get the instance's.
    pub shift: usize,
}

/// An instance's mappings. The host must be able to read and write them, at the same addresses and
/// with the same protection, under a [`MemoryGuard`].
///
/// # Safety
/// Its contexts write nothing but these mappings, read only what [`Visibility`] allows, and make no
/// system call that they are not told to.
pub unsafe trait AddressSpace: Any + Send + Sync {
    fn protect(&self, pages: &Pages<'_>, protection: c_int) -> Result<(), Errno>;

    /// As `protect`, for pages that are about to change and that no thread of the instance should
    /// use.
    fn protect_for_monitor(&self, pages: &Pages<'_>, protection: c_int) -> Result<(), Errno> {
        self.protect(pages, protection)
    }

    /// As `protect`, with no right to write, for pages that are as the boot left them. Those hold nothing
    /// of a user's, so the platform may let other instances read them.
    fn protect_pristine(&self, pages: &Pages<'_>, protection: c_int) -> Result<(), Errno> {
        self.protect(pages, protection)
    }

    /// Says the same of pages that have their protection already. It holds until they get another.
    fn note_pristine(&self, _pages: &Pages<'_>) {}

    fn advise(&self, pages: &Pages<'_>, advice: c_int) -> Result<(), Errno>;

    /// Turns `pages` back into inaccessible zeros.
    fn clear(&self, pages: &Pages<'_>) -> Result<(), Errno>;

    fn map(&self, pages: &Pages<'_>, source: &Source<'_>, protection: c_int) -> Result<(), Errno>;

    /// Maps the shared pages that start at `from` over `to` as well, with the same protection.
    fn alias(&self, from: &Pages<'_>, to: &Pages<'_>) -> Result<(), Errno>;

    /// Moves a private mapping of a file, which is readable and not executable, to the free `to`.
    /// That may be longer, and then shows more of the file. The caller goes on to protect `to` and
    /// clear `from`, or after an error to clear `to`.
    fn move_file(&self, _from: &Pages<'_>, _to: &Pages<'_>) -> Result<(), Errno> {
        Err(Errno(libc::ENOTSUP))
    }

    /// Makes a new extent of the arena like the free addresses in its first range.
    fn add_extent(&self, _extent: &Pages<'_>) -> Result<(), Errno> {
        Ok(())
    }

    /// Leaves nothing of the instance in an extent, whose addresses the kernel is about to get back.
    fn remove_extent(&self, extent: &Pages<'_>) -> Result<(), Errno> {
        self.clear(extent)
    }

    /// The runs of these private, anonymous pages that may hold anything but zeros, in order.
    /// `None` if the platform cannot tell.
    fn touched(&self, _pages: &Pages<'_>) -> Option<Vec<Range<usize>>> {
        None
    }

    /// Moves private pages to the host, and leaves zeros. `EIO` says that they are lost. After any
    /// other error they are copied.
    fn take(&self, _pages: &Pages<'_>) -> Result<OwnedPages, Errno> {
        Err(Errno(libc::ENOTSUP))
    }

    fn new_context(
        self: Arc<Self>,
        control: &Arc<ThreadControl>,
        registers: &mut Registers,
    ) -> Box<dyn Context>;

    /// Lets the instance read `ancestors`, nearest first, which are of the same platform. None of
    /// its threads runs.
    fn set_ancestors(self: Arc<Self>, _ancestors: &[Arc<dyn AddressSpace>]) {}

    /// Has the instance use the same key as all others of that `group`. None of its threads runs.
    fn share_key(self: Arc<Self>, _group: Option<NonZero<u64>>) -> Result<(), Error> {
        Ok(())
    }

    fn features(&self) -> Features;

    /// `None` if the instance's threads use the host's table of descriptors.
    fn own_table(self: Arc<Self>) -> Option<Box<dyn OwnTable>> {
        None
    }

    /// Ends whatever [may run on](Features::may_run_on). The monitor's threads for the instance have
    /// ended, but for the caller, which is not in it.
    fn halt(&self) {}

    /// Lets a call that is [passed through](Context::pass_through) find these pages of the host's.
    fn show(&self, _range: &Range<usize>) -> Result<(), Errno> {
        Ok(())
    }

    /// From now on the instance reads nothing of the host's that is older than this thread's last write.
    fn outdate_copies(&self) {}

    /// The last known state. The kernel is not asked.
    fn life(&self) -> Life {
        Life::Alive
    }

    /// Fails if something outside has destroyed the address space.
    fn check(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Makes each thread that is running the instance's code stop before its next instruction.
    fn interrupt_running(&self) {}

    /// How often the instance has had to get a protection key.
    fn key_misses(&self) -> u64 {
        0
    }

    /// In the child of a `fork`: gives the address space up, and takes none of its locks.
    fn abandon(&self);

    /// Frees the memory and all other resources. The instance's threads have ended.
    fn close(&self);
}

/// The table of descriptors that an instance's threads use for the calls that they make themselves.
pub trait OwnTable: Send + Sync {
    /// Puts a duplicate of the host's `fd` at `number`. The threads may then read, write and poll it.
    fn grant(
        &self,
        guard: &MemoryGuard,
        fd: RawFd,
        number: RawFd,
    ) -> Result<Box<dyn Duplicate>, Errno>;

    /// The numbers that are open, in order.
    fn numbers(&self, guard: &MemoryGuard) -> Result<Vec<RawFd>, Errno>;

    /// Whether `number` is the same open file as the host's `fd`.
    fn is_same(&self, fd: RawFd, number: RawFd) -> Result<bool, Errno>;

    /// Gives the host a duplicate of a descriptor that the kernel has made there.
    fn adopt(
        &self,
        guard: &MemoryGuard,
        number: RawFd,
    ) -> Result<(OwnedFd, Box<dyn Duplicate>), Errno>;
}

/// A descriptor in an [`OwnTable`]. Dropping this closes it.
pub trait Duplicate: Send {
    /// It is not after a [halt](AddressSpace::halt).
    fn is_open(&self) -> bool;

    /// Leaves its number open, since that is another file's by now.
    fn disown(&mut self);
}

/// What the monitor may rely on. It never asks which platform it has.
#[derive(Clone, Copy, Default)]
pub struct Features {
    /// Patched system calls have a gate to jump to, which may repeat them.
    pub has_gate: bool,
    /// A forwarded call cannot write outside the instance, even through a pointer within a buffer.
    pub confines_kernel: bool,
    /// The child of a `fork` gets a usable copy. The child asks again, so `features` must not
    /// block.
    pub survives_fork: bool,
    /// Until a [halt](AddressSpace::halt), its memory may be written when all threads seem to have stopped.
    pub may_run_on: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Alive,
    /// Something outside has ended the instance.
    Ended,
    /// The platform has ended the instance, and has returned an error that says why.
    Dismissed,
}

/// A function for a thread to run.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub entry: &'a Entry,
    pub function: usize,
    pub argument: usize,
}

/// Stores bytes as the instance's own thread would.
pub type Store<'a> = &'a dyn Fn(usize, &[u8]) -> Result<(), Error>;

/// Who has checked the pointers of a forwarded call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pointers {
    /// The monitor has checked the pointers that the kernel writes. The platform must confine reads
    /// through the arguments with these bits. The call does not wait.
    Unchecked(u8),
    /// The monitor has checked every pointer.
    Checked,
    /// As `Checked`, for a call that only reads, and one of whose buffers is in the host.
    CheckedInHost,
}

/// Runs one thread of an instance, on the calling thread of the host.
pub trait Context: Send {
    /// Calls a function, and returns at the thread's next stop.
    fn enter(
        &mut self,
        guard: &MemoryGuard,
        registers: &mut Registers,
        start: Start<'_>,
    ) -> Result<Exit, Error>;

    /// Continues from `registers`.
    fn resume(
        &mut self,
        guard: &MemoryGuard,
        registers: &mut Registers,
        store: Store<'_>,
    ) -> Result<Exit, Error>;

    /// Gives the kernel a system call. Returns as `sdrad_syscall` does.
    ///
    /// # Safety
    /// The call changes nothing of the host's, given `pointers`.
    unsafe fn forward(
        &mut self,
        guard: &MemoryGuard,
        call: [usize; 7],
        pointers: Pointers,
    ) -> Result<isize, Error>;

    /// Has the instance's own thread make a call that the monitor cannot check, if its isolation
    /// `reaches_kernel`. Returns as `sdrad_syscall` does.
    fn pass_through(&mut self, _guard: &MemoryGuard, _call: [usize; 7]) -> Result<isize, Error> {
        Ok(-libc::ENOSYS as isize)
    }

    /// The lease for `Cpu::enter_directly`, or `None` if that cannot enter the instance.
    fn lease(&self) -> Option<Arc<Lease>> {
        None
    }

    /// Why a thread has stopped after `Cpu::enter_directly`.
    fn exit(&mut self, _registers: &mut Registers, status: usize) -> Exit {
        Exit::Returned(status)
    }
}
