//! Host: hides a kick from a call that waits. It goes on with the time or the bytes that it had left.
//!
//! The kernel does that itself for `ppoll` and `select`, and an absolute time needs nothing.

use std::ffi::{c_int, c_long, c_short};
use std::time::{Duration, Instant};

use sdrad_abi::arch::numbers;
use sdrad_base::os;

use crate::task::{Call, Reply, Stop, ThreadState};

/// A signal handler may wait while the call that it has interrupted has a remainder too.
const MAX_REMAINDERS: usize = 16;

/// Which argument holds a relative time limit.
#[derive(Clone, Copy)]
enum Limit {
    Milliseconds(usize),
    Timespec(usize),
}

fn limit_of(number: c_long, args: &[usize; 6]) -> Option<Limit> {
    let limit = match number {
        numbers::SYS_poll => Limit::Milliseconds(2),
        numbers::SYS_epoll_wait | libc::SYS_epoll_pwait => Limit::Milliseconds(3),
        libc::SYS_epoll_pwait2 => Limit::Timespec(3),
        libc::SYS_nanosleep => Limit::Timespec(0),
        libc::SYS_clock_nanosleep if args[1] as c_int & libc::TIMER_ABSTIME == 0 => {
            Limit::Timespec(2)
        }
        libc::SYS_futex if args[1] as c_int & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAIT => {
            Limit::Timespec(3)
        }
        _ => return None,
    };
    match limit {
        Limit::Milliseconds(index) => (args[index] as c_int > 0).then_some(limit),
        Limit::Timespec(index) => (args[index] != 0).then_some(limit),
    }
}

/// The option that limits how long a call waits for a socket, and the event that ends the wait.
fn socket_limit_of(number: c_long) -> Option<(c_int, c_short)> {
    use sdrad_abi::arch::numbers::*;
    const RECEIVES: [c_long; 7] =
        [SYS_read, SYS_readv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg, SYS_accept, SYS_accept4];
    const SENDS: [c_long; 7] =
        [SYS_write, SYS_writev, SYS_pwritev2, SYS_sendto, SYS_sendmsg, SYS_sendfile, SYS_connect];
    let sends = SENDS.contains(&number).then_some((SO_SNDTIMEO, POLLOUT));
    RECEIVES.contains(&number).then_some((SO_RCVTIMEO, POLLIN)).or(sends)
}

/// What is left of a call that a kick has cut short, and where and how the thread made it.
#[derive(Clone)]
pub struct Remainder {
    point: [usize; 2],
    args: [usize; 3],
    left: Left,
}

#[derive(Clone, Copy)]
enum Left {
    /// Its time limit, and when it began. The kernel may have overwritten the argument since.
    Time(Duration, Instant),
    /// The time until a CPU clock reads this.
    Until(Duration),
    /// All of its buffers, but so many bytes.
    Bytes(usize),
    /// All of its messages, but so many, and when it began.
    Messages(usize, Instant),
}

/// Takes this call's remainder of one kind, if it has one.
macro_rules! take {
    ($call:ident, $kind:pat => $value:expr) => {
        $call.take_remainder(|left| if let $kind = left { Some($value) } else { None })
    };
}

/// Drops the first `done` bytes of `buffers`. Returns how many are left.
pub(super) fn skip(buffers: &mut [[usize; 2]], mut done: usize) -> usize {
    buffers.iter_mut().fold(0, |left: usize, [address, length]| {
        let part = done.min(*length);
        // A null buffer has passed its check, and what follows it has not.
        *address += if *address == 0 { 0 } else { part };
        (*length, done) = (*length - part, done - part);
        left.saturating_add(*length)
    })
}

impl ThreadState {
    /// Call this when a handler starts, since it may jump out of the wait.
    pub(super) fn forget_times_left(&mut self) {
        self.remainders.retain(|it| matches!(it.left, Left::Bytes(_) | Left::Messages(..)));
    }
}

impl Call<'_> {
    /// A call can fail before it has looked at its remainder, as when its descriptor is gone. It then
    /// returns what it had moved.
    #[cold]
    pub fn settle_remainders(&mut self, errno: c_int) -> Reply {
        let moved = take!(self, Left::Bytes(done) | Left::Messages(done, _) => done);
        while self.take_remainder(Some).is_some() {}
        moved.ok_or(Stop::Errno(errno))
    }

    #[inline]
    fn take_remainder<T>(&mut self, pick: impl Fn(Left) -> Option<T>) -> Option<T> {
        if self.task.state.remainders.is_empty() {
            return None;
        }
        let place = self.place();
        let all = &mut self.task.state.remainders;
        let own = all.iter().enumerate().filter(|(_, it)| (it.point, it.args) == place);
        let (index, value) = own.filter_map(|(at, it)| Some((at, pick(it.left)?))).next()?;
        all.remove(index);
        Some(value)
    }

    fn place(&self) -> ([usize; 2], [usize; 3]) {
        let registers = &self.task.cpu.registers;
        (registers.call_point(), std::array::from_fn(|index| registers.syscall_argument(index)))
    }

    /// Has the thread make the call again, for what is `left`.
    fn restart_for(&mut self, left: Left) -> Reply {
        let (point, args) = self.place();
        let all = &mut self.task.state.remainders;
        all.drain(..all.len().saturating_sub(MAX_REMAINDERS));
        all.push(Remainder { point, args, left });
        Err(Stop::Restart)
    }

    /// Whether a kick has come that brings the library no signal.
    pub fn is_kicked(&self) -> bool {
        self.task.cpu.control().is_interrupted() && self.task.deliverable() == 0
    }

    /// Whether the call would be made again, and the library see nothing of it.
    fn restarts_unseen(&self, reply: &Reply) -> bool {
        match reply {
            Err(Stop::Restart) => true,
            Err(Stop::Interrupted) => self.task.deliverable() == 0,
            Err(Stop::Errno(libc::EINTR)) => self.is_kicked(),
            _ => false,
        }
    }

    /// Runs `wait` on `args`, whose time limit it may have replaced by one of the monitor's.
    #[inline]
    pub(super) fn keep_time(
        &mut self,
        number: c_long,
        args: [usize; 6],
        wait: impl FnOnce(&mut Self, [usize; 6]) -> Reply,
    ) -> Reply {
        let reply = match (limit_of(number, &args), socket_limit_of(number)) {
            (Some(limit), _) => self.keep_own_limit(limit, args, wait),
            (_, Some(limit)) => self.keep_sockets_limit(limit, args, wait),
            _ => wait(self, args),
        };
        match reply {
            Err(Stop::Errno(libc::EINTR)) if self.is_kicked() => Err(Stop::Restart),
            reply => reply,
        }
    }

    /// Runs `wait` on what is left of `whole`.
    pub fn for_time_left(
        &mut self,
        whole: Duration,
        wait: impl FnOnce(&mut Self, Duration) -> Reply,
    ) -> Reply {
        let kept = take!(self, Left::Time(whole, began) => (whole, began));
        let (whole, began) = kept.unwrap_or_else(|| (whole, Instant::now()));
        let reply = wait(self, kept.map_or(whole, |_| whole.saturating_sub(began.elapsed())));
        if self.restarts_unseen(&reply) {
            self.restart_for(Left::Time(whole, began))
        } else {
            reply
        }
    }

    /// Runs `wait` on the reading of a CPU clock at which the call first meant to end.
    pub fn until_first_end(
        &mut self,
        end: Duration,
        wait: impl FnOnce(&mut Self, Duration) -> Reply,
    ) -> Reply {
        let end = take!(self, Left::Until(end) => end).unwrap_or(end);
        let reply = wait(self, end);
        if self.restarts_unseen(&reply) { self.restart_for(Left::Until(end)) } else { reply }
    }

    fn keep_own_limit(
        &mut self,
        limit: Limit,
        mut args: [usize; 6],
        wait: impl FnOnce(&mut Self, [usize; 6]) -> Reply,
    ) -> Reply {
        let whole = match limit {
            Limit::Milliseconds(at) => Duration::from_millis(args[at] as c_int as u64),
            Limit::Timespec(at) => match self.read::<[u64; 2]>(args[at])? {
                [seconds, nanoseconds @ 0..1_000_000_000] if seconds as i64 >= 0 => {
                    Duration::new(seconds, nanoseconds as u32)
                }
                _ => return wait(self, args),
            },
        };
        self.for_time_left(whole, |call, left| {
            let time: [u64; 2] = [left.as_secs(), left.subsec_nanos().into()];
            match limit {
                Limit::Milliseconds(at) => args[at] = left.as_micros().div_ceil(1000) as usize,
                Limit::Timespec(at) => args[at] = os::address_of(&time),
            }
            wait(call, args)
        })
    }

    /// The kernel would start a socket's timeout afresh, so the rest of it passes in a poll.
    #[inline]
    fn keep_sockets_limit(
        &mut self,
        (option, events): (c_int, c_short),
        args: [usize; 6],
        wait: impl FnOnce(&mut Self, [usize; 6]) -> Reply,
    ) -> Reply {
        let (fd, kept) =
            (args[0] as c_int, take!(self, Left::Time(whole, began) => (whole, began)));
        let Some((whole, began)) = kept else {
            let began = Instant::now();
            let reply = wait(self, args);
            // Only a wait with a timeout gives EINTR for the kick's handler.
            let was_cut = matches!(reply, Err(Stop::Errno(libc::EINTR))) && self.is_kicked();
            return match was_cut.then(|| os::socket_timeout(fd, option)).flatten() {
                Some(whole) => self.restart_for(Left::Time(whole, began)),
                None => reply,
            };
        };
        let is_connecting = self.number() == libc::SYS_connect
            && os::socket_option(fd, libc::SO_DOMAIN) != Ok(libc::AF_UNIX);
        let reply = self.await_event(fd, events, whole.saturating_sub(began.elapsed()));
        let reply = reply.and_then(|ready| match ready {
            0 if is_connecting => Err(Stop::Errno(libc::EINPROGRESS)),
            0 => Err(Stop::Errno(libc::EAGAIN)),
            _ => wait(self, args),
        });
        if self.restarts_unseen(&reply) {
            self.restart_for(Left::Time(whole, began))
        } else {
            reply
        }
    }

    /// Whether a receive with `flags` waits until its buffers are full.
    pub(super) fn waits_for_all(fd: usize, flags: usize) -> bool {
        flags as c_int & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
            && os::socket_option(fd as c_int, libc::SO_TYPE) == Ok(libc::SOCK_STREAM)
    }

    /// For a call that waits until it has moved all of its bytes. `move_after` gets how many have been
    /// moved, and returns its reply and how many would have made that the last.
    #[inline]
    pub(super) fn move_all(
        &mut self,
        move_after: impl FnOnce(&mut Self, usize) -> (Reply, usize),
    ) -> Reply {
        let done = take!(self, Left::Bytes(done) => done).unwrap_or(0);
        match move_after(self, done) {
            (Ok(moved), left) if (1..left).contains(&moved) && self.is_kicked() => {
                self.restart_for(Left::Bytes(done + moved))
            }
            (Ok(moved), _) => Ok(done + moved),
            (reply, _) if done == 0 => reply,
            (reply, _) if self.restarts_unseen(&reply) => self.restart_for(Left::Bytes(done)),
            (Err(stop @ Stop::Halt(_)), _) => Err(stop),
            (Err(_), _) => Ok(done),
        }
    }

    /// Runs `pass` on each index below `count` and the time of the start, while it returns `true`. Returns how many
    /// messages have passed.
    pub fn pass_all(
        &mut self,
        count: usize,
        mut pass: impl FnMut(&mut Self, usize, Instant) -> Result<bool, Stop>,
    ) -> Reply {
        let kept = take!(self, Left::Messages(done, began) => (done, began));
        let (done, began) = kept.unwrap_or_else(|| (0, Instant::now()));
        for index in done..count {
            let reply = match pass(self, index, began) {
                Ok(true) => continue,
                Ok(false) => return Ok(index + 1),
                Err(stop) => Err(stop),
            };
            return match reply {
                _ if index == 0 => reply,
                _ if self.restarts_unseen(&reply) => self.restart_for(Left::Messages(index, began)),
                Err(Stop::Errno(_) | Stop::Interrupted) => Ok(index),
                _ => reply,
            };
        }
        Ok(count)
    }
}
