//! Host: hides a kick from a call that waits. It goes on with the time or the bytes that it had left.
//!
//! The kernel does that itself for `ppoll` and `select`, and an absolute time needs nothing.

use std::ffi::{c_int, c_long};
use std::time::{Duration, Instant};

use sdrad_base::os;

use crate::task::{Call, Reply, Stop};

/// A signal handler may wait while the call that it has interrupted has a remainder too.
const MAX_REMAINDERS: usize = 8;

/// Which argument holds a relative time limit.
#[derive(Clone, Copy)]
enum Limit {
    Milliseconds(usize),
    Timespec(usize),
}

fn limit_of(number: c_long, args: &[usize; 6]) -> Option<Limit> {
    let limit = match number {
        libc::SYS_poll => Limit::Milliseconds(2),
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => Limit::Milliseconds(3),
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

/// What is left of a call that a kick has cut short, and where the thread made it.
#[derive(Clone)]
pub struct Remainder {
    point: [usize; 2],
    left: Left,
}

#[derive(Clone, Copy)]
enum Left {
    /// Its time limit, and when it began. The kernel may have overwritten the argument since.
    Time(Duration, Instant),
    /// All of its buffer, but so many bytes.
    After(usize),
}

impl Call<'_> {
    /// Runs `wait` on `args`, which it may have shortened. A new time limit is the monitor's.
    #[inline]
    pub(super) fn finish_after_kicks(
        &mut self,
        number: c_long,
        args: [usize; 6],
        wait: impl FnOnce(&mut Self, [usize; 6]) -> Reply,
    ) -> Reply {
        match limit_of(number, &args) {
            Some(limit) => self.wait_for_time_left(limit, args, wait),
            None => self.move_bytes_left(number, args, wait),
        }
    }

    #[inline]
    fn take_remainder(&mut self) -> Option<Left> {
        let (all, registers) = (&mut self.task.state.remainders, &self.task.cpu.registers);
        all.iter().position(|it| it.point == registers.call_point()).map(|at| all.remove(at).left)
    }

    /// Has the thread make the call again, for what is `left`.
    fn restart_for(&mut self, left: Left) -> Reply {
        let point = self.task.cpu.registers.call_point();
        let all = &mut self.task.state.remainders;
        all.drain(..all.len().saturating_sub(MAX_REMAINDERS));
        all.push(Remainder { point, left });
        Err(Stop::Restart)
    }

    /// Whether the call would be made again, and the library see nothing of it.
    fn restarts_unseen(&self, reply: &Reply) -> bool {
        matches!(reply, Err(Stop::Restart))
            || matches!(reply, Err(Stop::Interrupted)) && self.task.deliverable() == 0
    }

    fn wait_for_time_left(
        &mut self,
        limit: Limit,
        mut args: [usize; 6],
        wait: impl FnOnce(&mut Self, [usize; 6]) -> Reply,
    ) -> Reply {
        let time: [u64; 2];
        let (whole, began) = match (self.take_remainder(), limit) {
            (Some(Left::Time(whole, began)), _) => {
                let left = whole.saturating_sub(began.elapsed());
                time = [left.as_secs(), left.subsec_nanos().into()];
                match limit {
                    Limit::Milliseconds(at) => args[at] = left.as_micros().div_ceil(1000) as usize,
                    Limit::Timespec(at) => args[at] = os::address_of(&time),
                }
                (whole, began)
            }
            (_, Limit::Milliseconds(at)) => {
                (Duration::from_millis(args[at] as c_int as u64), Instant::now())
            }
            (_, Limit::Timespec(at)) => match self.read::<[u64; 2]>(args[at])? {
                [seconds, nanoseconds @ 0..1_000_000_000] if seconds as i64 >= 0 => {
                    (Duration::new(seconds, nanoseconds as u32), Instant::now())
                }
                _ => return wait(self, args),
            },
        };
        let reply = wait(self, args);
        if self.restarts_unseen(&reply) {
            self.restart_for(Left::Time(whole, began))
        } else {
            reply
        }
    }

    #[inline]
    fn move_bytes_left(
        &mut self,
        number: c_long,
        mut args: [usize; 6],
        wait: impl FnOnce(&mut Self, [usize; 6]) -> Reply,
    ) -> Reply {
        let waits_for_all = number == libc::SYS_recvfrom
            && args[3] as c_int & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
            && os::socket_option(args[0] as c_int, libc::SO_TYPE) == Ok(libc::SOCK_STREAM);
        if !waits_for_all && !matches!(number, libc::SYS_write | libc::SYS_sendto) {
            return wait(self, args);
        }
        let done = match self.take_remainder() {
            Some(Left::After(done)) if done < args[2] && args[1] != 0 => done,
            _ => 0,
        };
        (args[1], args[2]) = (args[1] + done, args[2] - done);
        let reply = wait(self, args);
        let is_kicked = || self.task.cpu.control().is_interrupted() && self.task.deliverable() == 0;
        match reply {
            Ok(moved) if (1..args[2]).contains(&moved) && is_kicked() => {
                self.restart_for(Left::After(done + moved))
            }
            Ok(moved) => Ok(done + moved),
            _ if done == 0 => reply,
            _ if self.restarts_unseen(&reply) => self.restart_for(Left::After(done)),
            Err(stop @ Stop::Halt(_)) => Err(stop),
            Err(_) => Ok(done),
        }
    }
}
