//! Host: the calls that tell CPU time, which is the domain's own.

#![allow(non_upper_case_globals)]

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use libc::*;
use sdrad_base::os;

use super::timers::read_time;
use crate::instance::{PROCESS_TIME, Timers, thread_time};
use crate::task::{Call, FAULT, Reply, Stop};

/// The clock as any other thread would name it.
pub fn name(call: &Call<'_>, clock: c_int) -> c_int {
    match clock {
        CLOCK_PROCESS_CPUTIME_ID => PROCESS_TIME,
        _ if clock == CLOCK_THREAD_CPUTIME_ID || clock == thread_time(0) => {
            thread_time(call.task.thread.tid.load(Relaxed))
        }
        _ => clock,
    }
}

/// `clock_gettime`, `getrusage` and `times`. All of a domain's time counts as user time, since the
/// monitor does much of the kernel's work for it.
pub fn read(call: &mut Call<'_>) -> Reply {
    let (clock, address) = match (call.number(), call.int(0)) {
        (SYS_clock_gettime, clock) => (clock, call.args[1]),
        (SYS_getrusage, RUSAGE_THREAD) => (CLOCK_THREAD_CPUTIME_ID, call.args[1]),
        (SYS_getrusage, RUSAGE_SELF) => (CLOCK_PROCESS_CPUTIME_ID, call.args[1]),
        (SYS_times, _) if call.args[0] != 0 => (CLOCK_PROCESS_CPUTIME_ID, call.args[0]),
        _ => return call.forward(),
    };
    let clock = name(call, clock);
    if call.instance().threads.subject_of(clock).is_none() {
        return call.forward();
    }
    let result = if call.number() == SYS_clock_gettime { 0 } else { call.forward()? };
    let time = call.instance().threads.time(clock)?;
    match call.number() {
        SYS_clock_gettime => call.write(address, timespec(time)),
        SYS_getrusage => call.write(address, [time.as_secs(), time.subsec_micros().into(), 0, 0]),
        _ => call.write(address, [time.as_millis() as usize * os::auxiliary(AT_CLKTCK) / 1000, 0]),
    }
    .map(|()| result)
}

fn timespec(time: Duration) -> [u64; 2] {
    [time.as_secs(), time.subsec_nanos().into()]
}

/// `clock_nanosleep`, which may wait for the domain's other threads to use CPU time.
pub fn sleep(call: &mut Call<'_>) -> Reply {
    let (clock, is_absolute) = (name(call, call.int(0)), call.int(1) & TIMER_ABSTIME != 0);
    let is_own = clock == name(call, CLOCK_THREAD_CPUTIME_ID);
    if is_own || call.instance().threads.subject_of(clock).is_none() {
        return call.forward();
    }
    let (time, now) =
        (read_time(call, call.args[2])?.ok_or(FAULT)?, call.instance().threads.time(clock)?);
    let end = if is_absolute { time } else { now.saturating_add(time) };
    call.until_first_end(end, |call, end| {
        loop {
            let left = end.saturating_sub(call.instance().threads.time(clock)?);
            if left.is_zero() {
                return Ok(0);
            }
            match call.sleep(Some(Timers::pause_for_cpu_time(left))) {
                Ok(_) => {}
                Err(stop @ Stop::Halt(_)) => return Err(stop),
                Err(_) if call.task.deliverable() != 0 => {
                    call.write_optional(
                        if is_absolute { 0 } else { call.args[3] },
                        timespec(left),
                    )?;
                    return Err(Stop::Errno(EINTR));
                }
                Err(_) => return Err(Stop::Restart),
            }
        }
    })
}
