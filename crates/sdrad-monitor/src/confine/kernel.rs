//! Host: the system calls of a supervisor. `nix` lacks some, and its others do not know real-time signals.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_long, c_uint};
use std::io::{IoSlice, IoSliceMut};
use std::mem;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use libc::{pid_t, seccomp_notif};
use nix::sys::uio::{self, RemoteIoVec};
use nix::unistd::Pid;
use sdrad_base::os::{self, Errno, address_of, address_of_mut, syscall};

use super::arch::Registers;

/// The kernel's own errors for a call that a signal has interrupted. It restarts one after a handler with
/// `SA_RESTART`, one after any handler, and one only if there is no handler.
pub const ERESTARTSYS: c_int = 512;
pub const ERESTARTNOINTR: c_int = 513;
pub const ERESTARTNOHAND: c_int = 514;

const NT_PRSTATUS: usize = 1;
const NOTIF_SET_FLAGS: u64 = 0x4008_2104;
const SYNC_WAKE_UP: usize = 1;

/// What a traced thread has done.
pub enum Event {
    /// It is a zombie, until [`Tracee::reap`].
    Ended,
    Stopped {
        signal: c_int,
        event: c_int,
    },
}

/// The next event of any traced thread, if there is one.
pub fn next_event() -> Result<Option<(Tracee, Event)>, Errno> {
    let (tid, code, status) = wait(libc::P_ALL, 0, libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT)?;
    Ok(match code {
        _ if tid == 0 => None,
        libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED => Some((Tracee(tid), Event::Ended)),
        _ => {
            // It may have been killed meanwhile, and then its next event is its end.
            let _ = wait(libc::P_PID, tid, libc::WSTOPPED);
            Some((Tracee(tid), Event::Stopped { signal: status & 0xff, event: status >> 8 }))
        }
    })
}

/// Returns the id, the code and the status.
fn wait(kind: c_uint, id: pid_t, options: c_int) -> Result<(pid_t, c_int, c_int), Errno> {
    let mut info: [c_int; 32] = [0; 32];
    let options = (options | libc::WNOHANG | libc::__WALL) as usize;
    // SAFETY: the kernel writes a `siginfo_t`.
    unsafe {
        syscall(libc::SYS_waitid, &[kind as usize, id as usize, address_of_mut(&mut info), options])
    }?;
    Ok((info[4], info[2], info[6]))
}

/// Sleeps until a traced thread has an event, or [`wake_tracer`]. The signal must be blocked.
pub fn await_event(limit: Option<Duration>) {
    let set: u64 = 1 << (libc::SIGCHLD - 1);
    let time = limit.map(|it| [it.as_secs(), it.subsec_nanos().into()]);
    let time = time.as_ref().map_or(0, address_of);
    // SAFETY: the kernel only reads the set and the time.
    let _ = unsafe {
        syscall(libc::SYS_rt_sigtimedwait, &[address_of(&set), 0, time, size_of_val(&set)])
    };
}

pub fn wake_tracer() {
    let _ = signal_process(os::pid(), libc::SIGCHLD);
}

pub fn signal_process(process: pid_t, signal: c_int) -> Result<(), Errno> {
    // SAFETY: the call takes no pointer.
    unsafe { syscall(libc::SYS_kill, &[process as usize, signal as usize]) }.map(drop)
}

pub fn signal_thread(process: pid_t, thread: pid_t, signal: c_int) -> Result<(), Errno> {
    // SAFETY: the call takes no pointer.
    unsafe { syscall(libc::SYS_tgkill, &[process as usize, thread as usize, signal as usize]) }
        .map(drop)
}

/// A thread of the program, by its id.
#[derive(Clone, Copy)]
pub struct Tracee(pub pid_t);

impl Tracee {
    /// # Safety
    /// `address` and `data` are as `request` needs them.
    unsafe fn trace(self, request: c_uint, address: usize, data: usize) -> Result<(), Errno> {
        // SAFETY: passed on to the caller.
        unsafe { syscall(libc::SYS_ptrace, &[request as usize, self.0 as usize, address, data]) }
            .map(drop)
    }

    /// Traces it, and each thread and process that it starts. They are killed when the tracer ends.
    pub fn seize(self) -> Result<(), Errno> {
        use libc::*;
        let children = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
        let options = children | PTRACE_O_TRACEEXEC | PTRACE_O_TRACESECCOMP | PTRACE_O_EXITKILL;
        // SAFETY: the request takes no pointer.
        unsafe { self.trace(PTRACE_SEIZE, 0, options as usize) }
    }

    /// Lets it go on, with `signal` unless that is 0. If it has been killed, its end is its next event.
    pub fn resume(self, signal: c_int) {
        // SAFETY: the request takes no pointer.
        let _ = unsafe { self.trace(libc::PTRACE_CONT, 0, signal as usize) };
    }

    /// Leaves it stopped until a `SIGCONT`.
    pub fn listen(self) {
        // SAFETY: the request takes no pointer.
        let _ = unsafe { self.trace(libc::PTRACE_LISTEN, 0, 0) };
    }

    /// Makes it look for signals when its system call returns.
    pub fn interrupt(self) {
        // SAFETY: the request takes no pointer.
        let _ = unsafe { self.trace(libc::PTRACE_INTERRUPT, 0, 0) };
    }

    /// Lets its parent learn of its end.
    pub fn reap(self) {
        let _ = wait(libc::P_PID, self.0, libc::WEXITED);
    }

    /// Whether it is still traced, and has not been reaped.
    pub fn is_traced(self) -> bool {
        wait(libc::P_PID, self.0, libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT).is_ok()
    }

    /// The id of the thread that it has started, or its own before an `execve`.
    pub fn other_id(self) -> Result<pid_t, Errno> {
        let mut id: usize = 0;
        // SAFETY: the kernel writes one word.
        unsafe { self.trace(libc::PTRACE_GETEVENTMSG, 0, address_of_mut(&mut id)) }
            .map(|()| id as pid_t)
    }

    /// The kind of interface, the number and the arguments of the call at which the filter has stopped it.
    pub fn call(self) -> Result<(u32, c_long, [usize; 6]), Errno> {
        let mut info: [usize; 11] = [0; 11];
        // SAFETY: the kernel writes at most so many bytes of a `ptrace_syscall_info`.
        unsafe {
            self.trace(libc::PTRACE_GET_SYSCALL_INFO, size_of_val(&info), address_of_mut(&mut info))
        }?;
        Ok((
            (info[0] >> 32) as u32,
            (info[3] as c_int).into(),
            std::array::from_fn(|index| info[4 + index]),
        ))
    }

    /// The code and the address of the signal at which it has stopped.
    pub fn signal(self) -> Result<(c_int, usize), Errno> {
        let mut info: [usize; 16] = [0; 16];
        // SAFETY: the kernel writes a `siginfo_t`.
        unsafe { self.trace(libc::PTRACE_GETSIGINFO, 0, address_of_mut(&mut info)) }?;
        Ok((info[1] as c_int, info[2]))
    }

    pub fn registers(self) -> Result<Registers, Errno> {
        let mut all: Registers = [0; _];
        let mut place = [address_of_mut(&mut all), size_of_val(&all)];
        // SAFETY: the kernel writes only the registers, and their size.
        unsafe { self.trace(libc::PTRACE_GETREGSET, NT_PRSTATUS, address_of_mut(&mut place)) }
            .map(|()| all)
    }

    pub fn set_registers(self, all: &Registers) {
        let mut place = [address_of(all), size_of_val(all)];
        // SAFETY: the kernel reads the registers, and writes their size.
        let _ =
            unsafe { self.trace(libc::PTRACE_SETREGSET, NT_PRSTATUS, address_of_mut(&mut place)) };
    }

    /// Its process's soft limit on a resource.
    pub fn limit(self, resource: c_uint) -> Result<u64, Errno> {
        let mut limit = os::Limit::default();
        let arguments = [self.0 as usize, resource as usize, 0, address_of_mut(&mut limit)];
        // SAFETY: the kernel writes one `rlimit64`.
        unsafe { syscall(libc::SYS_prlimit64, &arguments) }.map(|_| limit[0])
    }

    /// As many of `length` bytes as can be read.
    pub fn read_some(self, base: usize, len: usize) -> Result<Vec<u8>, Errno> {
        let (mut bytes, remote) = (vec![0; len], [RemoteIoVec { base, len }]);
        match uio::process_vm_readv(
            Pid::from_raw(self.0),
            &mut [IoSliceMut::new(&mut bytes)],
            &remote,
        ) {
            Err(nix::Error::EFAULT) => bytes.clear(),
            length => bytes.truncate(length?),
        }
        Ok(bytes)
    }

    pub fn read(self, address: usize, length: usize) -> Result<Vec<u8>, Errno> {
        Some(self.read_some(address, length)?)
            .filter(|it| it.len() == length)
            .ok_or(Errno(libc::EFAULT))
    }

    pub fn write(self, base: usize, bytes: &[u8]) -> Result<(), Errno> {
        let remote = [RemoteIoVec { base, len: bytes.len() }];
        let length =
            uio::process_vm_writev(Pid::from_raw(self.0), &[IoSlice::new(bytes)], &remote)?;
        (length == bytes.len()).then_some(()).ok_or(Errno(libc::EFAULT))
    }
}

/// A pidfd, through which the supervisor gets the descriptors of a thread.
pub struct Handle(OwnedFd);

impl Handle {
    /// Before Linux 6.9 it stands for the process's first thread.
    pub fn open(process: pid_t, thread: pid_t) -> Result<Handle, Errno> {
        // SAFETY: the call takes no pointer, and returns a new descriptor.
        let open = |id: pid_t, flags: c_uint| unsafe {
            syscall(libc::SYS_pidfd_open, &[id as usize, flags as usize])
                .map(|fd| Handle(os::own(fd)))
        };
        open(thread, libc::PIDFD_THREAD).or_else(|_| open(process, 0))
    }

    pub fn duplicate(&self, fd: c_int) -> Result<OwnedFd, Errno> {
        // SAFETY: as above.
        unsafe {
            syscall(libc::SYS_pidfd_getfd, &[self.0.as_raw_fd() as usize, fd as usize])
                .map(|it| os::own(it))
        }
    }
}

/// Where the calls arrive that the filter asks about.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Listener {
        let listener = Listener(fd);
        // SAFETY: the request takes no pointer. From Linux 6.6 on, it keeps both sides on one CPU.
        let _ = unsafe { listener.ask(NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        listener
    }

    /// # Safety
    /// `argument` is as `request` needs it.
    unsafe fn ask(&self, request: u64, argument: usize) -> Result<usize, Errno> {
        // SAFETY: passed on to the caller.
        unsafe {
            syscall(libc::SYS_ioctl, &[self.0.as_raw_fd() as usize, request as usize, argument])
        }
    }

    pub fn receive(&self) -> Result<seccomp_notif, Errno> {
        // SAFETY: zeros are a valid notice, and the kernel writes one.
        unsafe {
            let mut notice: seccomp_notif = mem::zeroed();
            self.ask(libc::SECCOMP_IOCTL_NOTIF_RECV, address_of_mut(&mut notice)).map(|_| notice)
        }
    }

    /// Whether every process that had the filter has gone.
    pub fn is_deserted(&self) -> bool {
        let mut entry = libc::pollfd { fd: self.0.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: the kernel writes only the entry.
        unsafe { libc::poll(&mut entry, 1, 0) == 1 }
    }

    /// With `None`, the kernel makes the call as the thread has asked.
    pub fn reply(&self, id: u64, result: Option<Result<usize, Errno>>) {
        let (val, error, flags) = match result {
            Some(Ok(value)) => (value as i64, 0, 0),
            Some(Err(Errno(errno))) => (0, -errno, 0),
            None => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let reply = libc::seccomp_notif_resp { id, val, error, flags };
        // SAFETY: the kernel only reads the reply. It fails if the thread has been killed.
        let _ = unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_SEND, address_of(&reply)) };
    }

    /// Gives the thread a duplicate of `fd` as the result of its call.
    pub fn reply_with(&self, id: u64, fd: &OwnedFd, closes_on_exec: bool) -> Result<(), Errno> {
        let gift = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the kernel only reads the record.
        unsafe { self.ask(libc::SECCOMP_IOCTL_NOTIF_ADDFD, address_of(&gift)) }.map(drop)
    }
}

/// Who a thread is to the kernel. The ids are the real, the effective and that for files.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub users: [u32; 3],
    pub groups: [u32; 3],
    pub further_groups: Vec<u32>,
    pub capabilities: u64,
}

/// The capabilities with which the supervisor signals a program that has changed its user, and reads its memory.
pub const REACH: u64 = 1 << 5 | 1 << 19;
pub const READ_ANY_FOLDER: u64 = 1 << 2;

/// For this thread alone. It keeps those in `permitted` in reserve.
pub fn set_capabilities(effective: u64, permitted: u64) -> Result<(), Errno> {
    const VERSION_3: u32 = 0x2008_0522;
    let halves =
        [0, 32].map(|shift| [effective & permitted, permitted, 0].map(|it| (it >> shift) as u32));
    // SAFETY: the kernel reads the header and the two halves.
    unsafe { syscall(libc::SYS_capset, &[address_of(&[VERSION_3, 0]), address_of(&halves)]) }
        .map(drop)
}

impl Credentials {
    /// Gives them to this thread alone, with [`REACH`] besides.
    pub fn assume(&self, permitted: u64) -> Result<(), Errno> {
        let set = |effective: u64| set_capabilities(effective, permitted);
        let ([user, effective_user, file_user], [group, effective_group, file_group]) =
            (self.users.map(|it| it as usize), self.groups.map(|it| it as usize));
        set(permitted)?;
        // SAFETY: only the list of groups is a pointer, which the kernel reads. libc's functions would
        // change all threads.
        unsafe {
            syscall(libc::SYS_prctl, &[libc::PR_SET_KEEPCAPS as usize, 1])?;
            syscall(
                libc::SYS_setgroups,
                &[self.further_groups.len(), address_of(&*self.further_groups)],
            )?;
            syscall(libc::SYS_setresgid, &[group, effective_group, usize::MAX])?;
            syscall(libc::SYS_setfsgid, &[file_group])?;
            syscall(libc::SYS_setresuid, &[user, effective_user, usize::MAX])?;
            set(permitted)?;
            syscall(libc::SYS_setfsuid, &[file_user])?;
        }
        set(self.capabilities | REACH)
    }
}
