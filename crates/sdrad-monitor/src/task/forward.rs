//! Host: the only code that gives the kernel a domain's system call.
//!
//! For a call that returns promptly, the platform confines what the kernel reads. One that may wait
//! is made with the host's rights, after a check of each buffer. It then holds no protection key,
//! so it never keeps another domain from running, and need not be interrupted to give one up.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_long, c_short};
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use sdrad_abi::arch::numbers;
use sdrad_abi::syscalls::{Action, Arg, CREATES, Handler, SENDS, SOCKET_ADDRESS, WAITS};
use sdrad_base::os;
use sdrad_platform::Forwarded;
use sdrad_platform::seam::Pointers;

use crate::files::Descriptor;
use crate::task::remainder::skip;
use crate::task::{BAD_DESCRIPTOR, Call, FAULT, INVALID, Reply, Stop};

const TIME: usize = size_of::<libc::timespec>();

/// Whether the row's checks confine what the call writes. The monitor emulates all other calls,
/// such as `munmap` and `clone`, and no handler can forward one by mistake.
#[inline]
fn is_forwardable(action: Action) -> bool {
    use Handler::*;
    match action {
        Action::Forward => true,
        Action::Handle(Send | SendVector | Receive | Socket | Bind | Accept | Epoll) => true,
        Action::Handle(Suspend | Random | Make | DirectoryName | CpuTime) => true,
        Action::Handle(Sleep | Queue | List | Watch) => true,
        // These handlers first check the command, the range or the process that the call names.
        Action::Handle(Fcntl | Ioctl | SocketOption | Prctl | Limits | Kill | Inspect) => true,
        Action::Handle(Affinity | Priority | Scheduler | MemoryPolicy) => true,
        _ => false,
    }
}

impl Call<'_> {
    /// Checks the arguments as the call's row describes them, and makes it.
    #[inline]
    pub fn forward(&mut self) -> Reply {
        assert!(!self.row.has(CREATES));
        self.forward_by_row()
    }

    /// As [`Call::forward`], for a call that returns a new descriptor.
    pub fn forward_for_descriptor(&mut self) -> Result<OwnedFd, Stop> {
        assert!(self.row.has(CREATES));
        self.check_room()?;
        // SAFETY: the kernel has just made it.
        self.forward_by_row().map(|fd| unsafe { os::own(fd) })
    }

    fn forward_by_row(&mut self) -> Reply {
        assert!(is_forwardable(self.row.action), "the kernel must never get `{}`", self.row.name);
        let (mut args, mut unchecked, mut vector) = (self.args, 0_u8, None);
        for (index, &arg) in self.row.args.iter().enumerate() {
            match self.substitute_at(index) {
                Some(bytes) => self.check_substitute(index, arg, bytes)?,
                None if matches!(arg, Arg::InVector | Arg::OutVector) => {
                    let buffers =
                        self.steady_buffers(args[index], args[index + 1], arg == Arg::OutVector)?;
                    self.check_capture(
                        buffers.iter().fold(0, |sum, it| it[1].saturating_add(sum)),
                    )?;
                    args[index] = os::address_of(&**vector.insert(buffers));
                }
                None => {
                    args[index] = self.check(index, arg)?;
                    unchecked |=
                        u8::from(arg.may_point() && args[index] == self.args[index]) << index;
                }
            }
        }
        if self.row.has(WAITS) {
            // SAFETY: `check` has passed each pointer and descriptor, and refuses one that the row
            // leaves open.
            return unsafe { self.wait_for_all(args, vector.as_deref_mut()) };
        }
        // SAFETY: `check` has passed what the kernel writes, the platform confines what it reads,
        // and `is_forwardable` admits no call that changes anything else of the host's.
        unsafe { self.issue(self.number(), args, Pointers::Unchecked(unchecked)) }
    }

    /// # Safety
    /// As for [`Call::wait`]. `vector` is the array that `args` points to, if any.
    #[inline]
    unsafe fn wait_for_all(
        &mut self,
        mut args: [usize; 6],
        vector: Option<&mut [[usize; 2]]>,
    ) -> Reply {
        let number = self.number();
        let moves_all = match number {
            libc::SYS_write | libc::SYS_sendto | libc::SYS_writev | numbers::SYS_sendfile => true,
            libc::SYS_pwritev2 => args[3] as isize == -1,
            _ => number == libc::SYS_recvfrom && Call::waits_for_all(args[0], args[3]),
        };
        if !moves_all {
            // SAFETY: passed on to the caller.
            return unsafe { self.wait(number, args) };
        }
        self.move_all(|call, done| {
            let left = match vector {
                Some(vector) => {
                    let left = skip(vector, done);
                    args[1] = os::address_of(vector);
                    left
                }
                // The kernel has moved the offset.
                None if number == numbers::SYS_sendfile => {
                    args[3] = args[3].saturating_sub(done);
                    args[3]
                }
                None => skip(args[1..3].as_chunks_mut().0, done),
            };
            // SAFETY: what is left of a buffer lies within it.
            (unsafe { call.wait(number, args) }, left)
        })
    }

    fn check_substitute(&self, index: usize, arg: Arg, bytes: &[u8]) -> Result<(), Stop> {
        let fits = match arg {
            Arg::Text => bytes.last() == Some(&0),
            Arg::InAddress => self.args[index + 1] <= bytes.len(),
            Arg::Dir => bytes.is_empty(),
            _ => false,
        };
        if fits { Ok(()) } else { Err(FAULT) }
    }

    /// Returns what the kernel gets for the argument.
    #[inline]
    fn check(&mut self, index: usize, arg: Arg) -> Result<usize, Stop> {
        let (value, int, args) = (self.args[index], self.int(index), self.args);
        let real = |descriptor: Arc<Descriptor>| descriptor.number() as usize;
        match arg {
            Arg::Int => {}
            Arg::Text if self.needs_copy(value) => {
                return Ok(self.keep_copy(self.text(index)?.into_bytes_with_nul()));
            }
            Arg::Ptr if self.number() == libc::SYS_setsockopt && self.needs_copy(value) => {
                return self
                    .steady_source(value, usize::try_from(self.int(4)).map_err(|_| INVALID)?);
            }
            Arg::Ptr | Arg::Text if value == 0 || !self.row.has(WAITS) => {}
            Arg::Ptr | Arg::Text | Arg::InVector | Arg::OutVector => return Err(FAULT),
            Arg::OwnFd => return self.hold_own(int).map(real),
            Arg::ResizedFd if self.hold(int)?.description.stream => return Err(BAD_DESCRIPTOR),
            Arg::SeekFd => return self.hold_seekable(int).map(real),
            Arg::MovedFd if (args[1], self.int(2)) != (0, libc::SEEK_CUR) => {
                return self.hold_seekable(int).map(real);
            }
            Arg::WrittenFd if args[index + 1] != 0 => return self.hold_seekable(int).map(real),
            Arg::Fd | Arg::ResizedFd | Arg::MovedFd | Arg::WrittenFd => {
                return self.hold(int).map(real);
            }
            Arg::Dir => return Ok(self.hold_directory(int)? as usize),
            Arg::Mode => return Ok(self.apply_umask(value)),
            Arg::Thread => return Ok(self.instance().threads.real_id(int) as usize),
            Arg::Clock => return Ok(self.instance().threads.real_clock(int)? as usize),
            Arg::In(length) => return self.steady_source(value, length),
            Arg::InBytes => {
                self.check_capture(args[index + 1])?;
                return self.steady_source(value, args[index + 1]);
            }
            Arg::InAddress => {
                return self
                    .steady_source(value, SOCKET_ADDRESS.min(args[index + 1] as u32 as usize));
            }
            Arg::Out(length) => self.target(value, length)?,
            Arg::OutBytes(length) => self.target(value, args[length])?,
            Arg::OutArray(count, size) => {
                self.target(value, size * self.int(count).max(0) as usize)?
            }
            Arg::OutAddressLength if args[index - 1] == 0 => return Ok(0),
            Arg::OutAddressLength => self.target(value, size_of::<libc::socklen_t>())?,
        }
        Ok(value)
    }

    /// Makes the `futex` call.
    pub fn futex(&mut self) -> Reply {
        assert_eq!(self.number(), libc::SYS_futex);
        let [word, _, _, timeout, second, _] = self.args;
        // Waiting on a word of the host's could swallow a wake-up meant for the host.
        self.target(word, 4)?;
        match self.int(1) & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => self.source(timeout, TIME)?,
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => {}
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE | libc::FUTEX_WAKE_OP => {
                self.target(second, 4)?
            }
            // Priority inheritance needs the thread ids that the kernel knows.
            _ => return Err(Stop::Errno(libc::ENOSYS)),
        }
        // SAFETY: every pointer of these operations is checked above.
        unsafe { self.wait(libc::SYS_futex, self.args) }
    }

    /// Waits while a word of the monitor's holds `value`.
    pub fn wait_on(&mut self, word: &AtomicU32, value: u32) -> Reply {
        // SAFETY: the kernel only reads the word.
        unsafe {
            self.wait(
                libc::SYS_futex,
                [os::address_of(word), libc::FUTEX_WAIT as usize, value as usize, 0, 0, 0],
            )
        }
    }

    /// Waits for a signal, or until `time` has passed.
    pub fn sleep(&mut self, time: Option<Duration>) -> Reply {
        let mut time = time.map(|it| [it.as_secs().min(i64::MAX as u64), it.subsec_nanos().into()]);
        // SAFETY: the time is the monitor's.
        unsafe {
            self.wait(libc::SYS_ppoll, [0, 0, time.as_mut().map_or(0, os::address_of_mut), 0, 0, 0])
        }
    }

    /// Waits for `events` on a descriptor that the call holds. Returns 0 if `time` passes first.
    pub(super) fn await_event(&mut self, fd: RawFd, events: c_short, time: Duration) -> Reply {
        let mut entry = libc::pollfd { fd, events, revents: 0 };
        let mut time = [time.as_secs(), time.subsec_nanos().into()];
        let args = [os::address_of_mut(&mut entry), 1, os::address_of_mut(&mut time), 0, 0, 0];
        // SAFETY: both are the monitor's.
        unsafe { self.issue(libc::SYS_ppoll, args, Pointers::Checked) }
    }

    /// `SIOCGIFCONF`, whose argument holds the length and address of a buffer.
    pub fn list_interfaces(&mut self) -> Reply {
        let socket = self.hold(self.int(0))?.number();
        // Another kind of file could give the request another meaning.
        os::socket_option(socket, libc::SO_TYPE).map_err(|_| Stop::Errno(libc::ENOTTY))?;
        let mut list: [usize; 2] = self.read(self.args[2])?;
        self.target(list[1], usize::try_from(list[0] as c_int).map_err(|_| INVALID)?)?;
        let args =
            [socket as usize, libc::SIOCGIFCONF as usize, os::address_of_mut(&mut list), 0, 0, 0];
        // SAFETY: `list` is the monitor's, and its buffer has passed its check.
        unsafe { self.wait(libc::SYS_ioctl, args) }?;
        self.write(self.args[2], list[0] as c_int).map(|()| 0)
    }

    /// Waits for the monitor's own sake, on descriptors that stay open meanwhile.
    pub fn watch(&mut self, entries: &mut [libc::pollfd], limit: Option<Duration>) -> Reply {
        let mut time = limit.map(|it| [it.as_secs(), it.subsec_nanos().into()]);
        let time = time.as_mut().map_or(0, os::address_of_mut);
        let args = [os::address_of_mut(entries), entries.len(), time, 0, 0, 0];
        // SAFETY: both are the monitor's.
        unsafe { self.wait(libc::SYS_ppoll, args) }
    }

    /// The domain's `poll`, on descriptors that stay open meanwhile.
    pub fn poll(&mut self, entries: &mut [libc::pollfd], milliseconds: c_int) -> Reply {
        // SAFETY: the array is the monitor's.
        unsafe {
            self.wait(
                numbers::SYS_poll,
                [os::address_of_mut(entries), entries.len(), milliseconds as usize, 0, 0, 0],
            )
        }
    }

    /// As [`Call::poll`], with the time left at `timeout` in the domain.
    pub fn ppoll(&mut self, entries: &mut [libc::pollfd], timeout: usize) -> Reply {
        self.target(timeout, TIME)?;
        // SAFETY: the array is the monitor's, and the time has passed its check.
        unsafe {
            self.wait(
                libc::SYS_ppoll,
                [os::address_of_mut(entries), entries.len(), timeout, 0, 0, 0],
            )
        }
    }

    /// Makes the `select` or `pselect6` call on copies of its sets, and with no signal mask.
    pub fn select(&mut self, count: usize, sets: &mut [Vec<u64>; 3]) -> Reply {
        assert!(matches!(self.number(), numbers::SYS_select | libc::SYS_pselect6));
        assert!(sets.iter().all(|set| set.len() >= count.div_ceil(64)));
        self.target(self.args[4], TIME)?;
        let [read, write, except] = sets.each_mut().map(|set| os::address_of_mut(&mut **set));
        // SAFETY: the sets are the monitor's and large enough, and the time has passed its check.
        unsafe { self.wait(self.number(), [count, read, write, except, self.args[4], 0]) }
    }

    /// `openat2`. The call must hold `directory`.
    pub fn open_at(
        &mut self,
        directory: RawFd,
        path: &CStr,
        flags: c_int,
        mode: usize,
        resolve: u64,
    ) -> Result<OwnedFd, Stop> {
        if os::filter::Call::Openat2.refusal().is_some() {
            return os::open_in_steps(directory, path, flags, resolve, |folder, name, flags| {
                let flags = (flags | libc::O_CLOEXEC) as usize;
                let args = [folder as usize, os::address_of(name), flags, mode, 0, 0];
                // SAFETY: the name is the monitor's, and the result is a new descriptor.
                match unsafe { self.wait(libc::SYS_openat, args).map(|fd| os::own(fd)) } {
                    Err(Stop::Errno(errno)) => Ok(Err(os::Errno(errno))),
                    result => result.map(Ok),
                }
            });
        }
        let how = [(flags | libc::O_CLOEXEC) as u64, mode as u64, resolve];
        let args = [
            directory as usize,
            os::address_of(path),
            os::address_of(&how),
            size_of_val(&how),
            0,
            0,
        ];
        // SAFETY: both buffers are the monitor's, and the result is a new descriptor.
        unsafe { self.wait(libc::SYS_openat2, args).map(|fd| os::own(fd)) }
    }

    /// `bind`, in the domain's own directory and under its own umask. The call must hold both
    /// descriptors.
    pub fn bind_apart(&self, apart: os::Apart, socket: &Descriptor, address: &[u8]) -> Reply {
        let arguments = [socket.number() as usize, os::address_of(address), address.len()];
        // SAFETY: the address is the monitor's.
        Ok(unsafe { apart.syscall(libc::SYS_bind, &arguments) }?)
    }

    /// Makes the `mq_open` call under `umask`.
    pub fn open_queue(&self, umask: usize) -> Result<OwnedFd, Stop> {
        self.check_room()?;
        let (name, apart) = (self.text(0)?, os::Apart { directory: None, umask: Some(umask) });
        let attributes: Option<[u8; size_of::<libc::mq_attr>()]> =
            self.read_optional(self.args[3])?;
        let attributes = attributes.as_ref().map_or(0, os::address_of);
        let arguments = [os::address_of(&*name), self.args[1], self.args[2], attributes];
        // SAFETY: both buffers are the monitor's, and the result is a new descriptor.
        Ok(unsafe { apart.syscall(libc::SYS_mq_open, &arguments).map(|fd| os::own(fd)) }?)
    }

    /// Runs an open-file-description lock `command`. The call must hold `fd`.
    pub fn lock_record(&mut self, fd: RawFd, command: c_int, lock: &mut libc::flock) -> Reply {
        assert!((libc::F_OFD_GETLK..=libc::F_OFD_SETLKW).contains(&command));
        // SAFETY: `lock` is the monitor's.
        unsafe {
            self.wait(
                libc::SYS_fcntl,
                [fd as usize, command as usize, os::address_of_mut(lock), 0, 0, 0],
            )
        }
    }

    /// `ftruncate`, as a step of a call that is too far on to restart.
    pub fn resize(&self, descriptor: &Descriptor, length: usize) -> Reply {
        let args = [descriptor.number() as usize, length, 0, 0, 0, 0];
        // SAFETY: the call takes no pointer, and the descriptor is the domain's.
        Ok(unsafe { self.task.cpu.finish(self.guard, libc::SYS_ftruncate, args) }?)
    }

    /// Makes a call that may wait, with the host's rights.
    ///
    /// # Safety
    /// Each buffer has passed [`Call::source`] or [`Call::target`], or is a live one of the monitor's.
    pub(super) unsafe fn wait(&mut self, number: c_long, args: [usize; 6]) -> Reply {
        if self.task.cpu.control().is_interrupted() {
            return Err(Stop::Restart);
        }
        // A device would go on writing the pages after the host had frozen them.
        let is_direct = |(_, held): &(c_int, Arc<Descriptor>)| {
            os::flags(held.number()).is_ok_and(|it| it & libc::O_DIRECT != 0)
        };
        if self.writes_data.get() && self.held.iter().any(is_direct) {
            return Err(FAULT);
        }
        let sends_from_host =
            self.reads_host.get() && self.row.has(SENDS) && number != libc::SYS_ppoll;
        let pointers = if sends_from_host { Pointers::CheckedInHost } else { Pointers::Checked };
        // As in a direct call, a signal of the host's that the library has blocked must wait.
        let _blocked = os::BlockedSignals::new(self.task.blocked_in_host());
        // A futex may lie in a buffer, and no device writes that.
        let writes_buffer = self.writes_buffer.get() && !self.held.is_empty();
        writes_buffer.then(|| self.instance().threads.buffer_writers.fetch_add(1, SeqCst));
        let polls_signals = matches!(
            number,
            numbers::SYS_epoll_wait | libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2
        ) || self.held.iter().any(|it| it.1.description.may_lead_to_signals());
        polls_signals.then(|| self.instance().note_polling(&self.task.thread, true));
        // SAFETY: passed on to the caller.
        let reply = self
            .keep_time(number, args, |call, args| unsafe { call.issue(number, args, pointers) });
        polls_signals.then(|| self.instance().note_polling(&self.task.thread, false));
        writes_buffer.then(|| self.instance().threads.buffer_writers.fetch_sub(1, SeqCst));
        reply
    }

    /// # Safety
    /// The call changes nothing of the host's, given `pointers`.
    #[inline]
    unsafe fn issue(&mut self, number: c_long, args: [usize; 6], pointers: Pointers) -> Reply {
        // SAFETY: passed on to the caller.
        match unsafe { self.task.cpu.forward(self.guard, number, args, pointers) }? {
            Forwarded::Returned(result) => Ok(result?),
            Forwarded::NotStarted => Err(Stop::Restart),
            Forwarded::Interrupted => Err(Stop::Interrupted),
        }
    }
}
