//! Host or domain: what the runtime knows of each system call. [`TABLE`] has a row for each, and every other
//! list of calls is derived from it.
//!
//! A call with no row gets `ENOSYS`, so that a library falls back as it would on an older kernel.

mod class;
mod table;

use std::ffi::{c_int, c_long};

use crate::hypercall::SYS_SDRAD_PANIC;
pub use class::{Class, Links, Need, Operand};
pub use table::TABLE;

/// The most that the kernel reads or writes for a socket address.
pub const SOCKET_ADDRESS: usize = size_of::<libc::sockaddr_storage>();

/// The call may wait. It is made with the host's rights, so its row must describe every pointer.
pub const WAITS: u8 = 1 << 0;
/// The kernel returns a new descriptor.
pub const CREATES: u8 = 1 << 1;
/// The kernel only reads its buffers, and passes the bytes on.
pub const SENDS: u8 = 1 << 2;
/// The loader and constructors may make it. They run again in each instance, and must not repeat
/// an effect on the outside.
pub const BOOT: u8 = 1 << 3;
/// It works between `fork` and `execve`, with the descriptors of the new process.
pub const FORKED: u8 = 1 << 4;
/// Its sites in libc are patched to reach the monitor with no signal. Each costs every instance a
/// page, so rare calls are left to the trap.
pub const PATCHED: u8 = 1 << 5;
/// The gate may repeat it without the monitor, on descriptors and buffers that have just passed.
pub const CACHED: u8 = 1 << 6;
/// A thread that waits in it is waiting for work, and so is not in the middle of writing a stream.
pub const IDLE: u8 = 1 << 7;

#[derive(Clone, Copy)]
pub struct Row {
    pub number: c_long,
    pub name: &'static str,
    pub args: &'static [Arg],
    pub action: Action,
    /// What it needs of a policy that is narrower than the standard one.
    pub class: Class,
    flags: u8,
}

/// What the monitor does once the policy has allowed a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// It checks the arguments as the row describes them, and gives the call to the kernel.
    Forward,
    /// A handler answers the call, or makes further checks before it forwards it.
    Handle(Handler),
    /// It fails with this errno.
    Fail(c_int),
    /// No policy can allow it, for this reason. The domain is rewound.
    Never(&'static str),
}

/// The monitor has a function for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Handler {
    // Data.
    Receive, Send, SendVector, SendMessage, ReceiveMessage, Messages,
    // Memory.
    Break, Map, Unmap, Protect, Remap, Advise, Inspect,
    // Descriptors.
    Open, Truncate, Close, CloseRange, Duplicate, DuplicateTo, Pair, Socket, Bind, Accept, Fcntl,
    Ioctl, SocketOption, Queue, List,
    // Paths.
    Make, ChangeDirectory, DirectoryName,
    // Waiting.
    Futex, Poll, Select, Epoll, Watch, Suspend, Sleep,
    // Signals.
    SignalAction, SignalMask, SignalsPending, SignalStack, SignalReturn, Kill, SignalWait,
    SignalDescriptor, IntervalTimer, Timer, CpuTime,
    // Threads and processes.
    Clone, Exit, ThreadId, RobustList, ThreadPointer, Prctl, Umask, Limits, Random, Spawn, Wait,
    Credentials, Privileged, Affinity, Priority, Scheduler, MemoryPolicy,
    // Hypercalls.
    Ready, Relocate, WritableSize, Panic, InvalidValue, Callback, Service, Data, Child,
}

/// What an argument is, and so how the monitor checks it before the kernel gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    /// A number that is never a pointer.
    Int,
    /// It may be a pointer. In a call that does not wait, the platform confines what the kernel
    /// reads there. A handler checks any other use.
    Ptr,
    /// As `Ptr`, to a C string. A policy may test the text.
    Text,
    Fd,
    /// A descriptor that the host does not share.
    OwnFd,
    /// A descriptor whose file changes in size, so none of the host's standard streams.
    ResizedFd,
    /// A descriptor that is written at an offset.
    SeekFd,
    /// A descriptor that `lseek` may move.
    MovedFd,
    /// A descriptor that is written, at the offset that the next argument points to, if any.
    WrittenFd,
    /// A descriptor or `AT_FDCWD`.
    Dir,
    /// Permissions, to which the domain's umask applies.
    Mode,
    /// A thread's id as the domain knows it.
    Thread,
    /// A clock, whose id may hold a thread's.
    Clock,
    /// A buffer that the kernel reads, of so many bytes.
    In(usize),
    /// As `In`, with the length in the next argument.
    InBytes,
    /// As `InBytes`, for a socket address.
    InAddress,
    /// An array of `iovec`s for buffers that the kernel reads, with the count in the next argument.
    InVector,
    /// A buffer that the kernel writes, of so many bytes.
    Out(usize),
    /// As `Out`, with the length in the argument of this index.
    OutBytes(usize),
    /// As `Out`, with the count in the argument of this index, and the size of an element.
    OutArray(usize, usize),
    /// As `InVector`, for buffers that the kernel writes.
    OutVector,
    /// The length of the socket address before it. The kernel writes it if that is not null.
    OutAddressLength,
}

impl Arg {
    /// Whether it is a descriptor, and cannot be `AT_FDCWD`.
    pub fn is_descriptor(self) -> bool {
        use Arg::*;
        matches!(self, Fd | OwnFd | ResizedFd | SeekFd | MovedFd | WrittenFd)
    }

    pub fn may_point(self) -> bool {
        !self.is_descriptor()
            && !matches!(self, Arg::Int | Arg::Dir | Arg::Mode | Arg::Thread | Arg::Clock)
    }
}

impl Row {
    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// How many argument registers the call uses. The others hold whatever the domain last had
    /// there, which for a private domain may be secret.
    #[inline]
    pub fn arity(&self, argument: impl Fn(usize) -> c_int) -> usize {
        use crate::arch::numbers::*;
        let unless = |is_used: bool| self.args.len() - usize::from(!is_used);
        match self.action {
            Action::Handle(Handler::Open) if self.number != SYS_creat => {
                let flags = argument(self.args.len() - 2);
                unless(flags & O_CREAT != 0 || flags & O_TMPFILE == O_TMPFILE)
            }
            Action::Handle(Handler::Remap) => unless(argument(3) & MREMAP_FIXED != 0),
            Action::Handle(Handler::Fcntl) => {
                unless(!matches!(argument(1), F_GETFD | F_GETFL | F_GETPIPE_SZ | F_GET_SEALS))
            }
            Action::Handle(Handler::Futex) => {
                match argument(1) & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
                    FUTEX_WAKE => 3,
                    FUTEX_WAIT => 4,
                    _ => 6,
                }
            }
            _ => self.args.len(),
        }
    }
}

/// Linux's numbers are below this, and the hypercalls take the places above it.
const KERNEL_NUMBERS: usize = 512;
const NO_ROW: u16 = u16::MAX;

const fn place(number: c_long) -> usize {
    match number {
        SYS_SDRAD_PANIC.. => KERNEL_NUMBERS + (number - SYS_SDRAD_PANIC) as usize,
        0.. if (number as usize) < KERNEL_NUMBERS => number as usize,
        _ => usize::MAX,
    }
}

static INDEX: [u16; KERNEL_NUMBERS + 16] = {
    let (mut index, mut row) = ([NO_ROW; KERNEL_NUMBERS + 16], 0);
    while row < TABLE.len() {
        if TABLE[row].number >= 0 {
            let slot = &mut index[place(TABLE[row].number)];
            assert!(*slot == NO_ROW, "a system call has two rows");
            *slot = row as u16;
        }
        row += 1;
    }
    index
};

#[inline]
pub fn row(number: c_long) -> Option<&'static Row> {
    TABLE.get(usize::from(*INDEX.get(place(number))?))
}

/// The name of a call, for a message.
pub fn name(number: c_long) -> &'static str {
    row(number).map_or("the kernel", |row| row.name)
}
