//! Host: gives a wait that restarts after a kick only the time that it had left.
//!
//! The kernel does that itself for `ppoll` and `select`, and an absolute time needs nothing.

use std::ffi::{c_int, c_long};
use std::time::{Duration, Instant};

use sdrad_base::os;

use crate::task::{Call, Reply, Stop};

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

impl Call<'_> {
    /// Runs `wait` on `args`, in which it may have replaced the time limit by one of the monitor's.
    #[inline]
    pub(super) fn with_time_left(
        &mut self,
        number: c_long,
        mut args: [usize; 6],
        wait: impl FnOnce(&mut Self, [usize; 6]) -> Reply,
    ) -> Reply {
        let Some(limit) = limit_of(number, &args) else { return wait(self, args) };
        let point = self.task.cpu.registers.call_point();
        let began = self.task.state.waits_since.take().filter(|it| it.0 == point).map(|it| it.1);
        let left = |whole: Duration, began: Instant| whole.saturating_sub(began.elapsed());
        let time: [u64; 2];
        match (limit, began) {
            (_, None) => {}
            (Limit::Milliseconds(index), Some(began)) => {
                let whole = Duration::from_millis(args[index] as c_int as u64);
                args[index] = left(whole, began).as_micros().div_ceil(1000) as usize;
            }
            (Limit::Timespec(index), Some(began)) => {
                let [seconds, nanoseconds] = self.read::<[u64; 2]>(args[index])?;
                let whole =
                    Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds));
                let left = left(whole, began);
                time = [left.as_secs(), left.subsec_nanos().into()];
                args[index] = os::address_of(&time);
            }
        }
        let began = began.unwrap_or_else(Instant::now);
        let reply = wait(self, args);
        let restarts = match reply {
            Err(Stop::Restart) => true,
            Err(Stop::Interrupted) => self.task.deliverable() == 0,
            _ => false,
        };
        self.task.state.waits_since = restarts.then_some((point, began));
        reply
    }
}
