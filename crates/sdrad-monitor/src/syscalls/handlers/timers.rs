//! Host: `alarm`, `setitimer`, and the POSIX timers.

#![allow(non_upper_case_globals)]

use std::time::Duration;

use sdrad_abi::arch::numbers::*;

use super::clocks;
use crate::instance::{PROCESS_TIME, Schedule, Timer, TimerId};
use crate::signals::Info;
use crate::task::{Call, FAULT, INVALID, Reply, Stop};

const NANOS: u64 = 1_000_000_000;
const MICROS: u64 = 1_000_000;

/// A `timespec` or a `timeval`, of which a second has `parts`.
fn duration([seconds, part]: [u64; 2], parts: u64) -> Result<Duration, Stop> {
    let is_valid = seconds as i64 >= 0 && part < parts;
    is_valid.then(|| Duration::new(seconds, (part * (NANOS / parts)) as u32)).ok_or(INVALID)
}

pub fn read_time(call: &Call<'_>, address: usize) -> Result<Option<Duration>, Stop> {
    call.read_optional(address)?.map(|time| duration(time, NANOS)).transpose()
}

fn read_schedule(call: &Call<'_>, address: usize, parts: u64) -> Result<Option<Schedule>, Stop> {
    let Some([a, b, c, d]) = call.read_optional::<[u64; 4]>(address)? else { return Ok(None) };
    Ok(Some(Schedule { period: duration([a, b], parts)?, next: duration([c, d], parts)? }))
}

/// It rounds up, since zero would mean that the timer is off.
fn encode(Schedule { next, period }: Schedule, parts: u64) -> [u64; 4] {
    let [period, next] =
        [period, next].map(|time| time.as_nanos().div_ceil((NANOS / parts).into()));
    let parts = u128::from(parts);
    [period / parts, period % parts, next / parts, next % parts].map(|it| it as u64)
}

fn swap(
    call: &Call<'_>,
    id: TimerId,
    new: Option<Schedule>,
    flags: c_int,
) -> Result<Schedule, Stop> {
    call.task.instance.swap_schedule(id, new, flags & TIMER_ABSTIME != 0)?.ok_or(INVALID)
}

fn swap_interval(call: &Call<'_>, which: c_int, new: Option<Schedule>) -> Result<Schedule, Stop> {
    let (clock, signal) = match which {
        ITIMER_REAL => (CLOCK_MONOTONIC, SIGALRM),
        ITIMER_VIRTUAL => (PROCESS_TIME, SIGVTALRM),
        ITIMER_PROF => (PROCESS_TIME, SIGPROF),
        _ => return Err(INVALID),
    };
    let id = TimerId::Interval(which);
    call.instance()
        .provide_timer(id, Timer::new(clock, Some(Info::new(signal, SI_KERNEL, 0)), None));
    swap(call, id, new, 0)
}

/// `alarm`, `getitimer` and `setitimer`.
pub fn interval(call: &mut Call<'_>) -> Reply {
    let [seconds, second, third, ..] = call.args;
    match call.number() {
        SYS_alarm => {
            let next = Duration::from_secs((seconds as u32).into());
            let old =
                swap_interval(call, ITIMER_REAL, Some(Schedule { next, ..Schedule::default() }))?;
            Ok((old.next.as_secs_f64().round() as usize).max(usize::from(!old.next.is_zero())))
        }
        SYS_getitimer => {
            call.write(second, encode(swap_interval(call, call.int(0), None)?, MICROS)).map(|()| 0)
        }
        _ => {
            let new = read_schedule(call, second, MICROS)?.unwrap_or_default();
            let old = swap_interval(call, call.int(0), Some(new))?;
            call.write_optional(third, encode(old, MICROS)).map(|()| 0)
        }
    }
}

/// `timer_create` and its kin.
pub fn posix(call: &mut Call<'_>) -> Reply {
    let ([_, second, third, fourth, ..], id) = (call.args, TimerId::Posix(call.int(0)));
    match call.number() {
        SYS_timer_create => create(call),
        SYS_timer_delete => call.instance().delete_timer(id).map(|()| 0).ok_or(INVALID),
        SYS_timer_gettime => {
            call.write(second, encode(swap(call, id, None, 0)?, NANOS)).map(|()| 0)
        }
        SYS_timer_getoverrun => {
            swap(call, id, None, 0).map(|_| call.instance().overruns(id) as usize)
        }
        _ => {
            let new = read_schedule(call, third, NANOS)?.ok_or(INVALID)?;
            let old = swap(call, id, Some(new), call.int(1))?;
            call.write_optional(fourth, encode(old, NANOS)).map(|()| 0)
        }
    }
}

fn create(call: &mut Call<'_>) -> Reply {
    let threads = &call.instance().threads;
    // Another thread reads the clock, so each must name whose time it counts.
    let clock = match call.int(0) {
        CLOCK_MONOTONIC_RAW | CLOCK_REALTIME_COARSE | CLOCK_MONOTONIC_COARSE => {
            return Err(Stop::Errno(EOPNOTSUPP));
        }
        CLOCK_REALTIME_ALARM | CLOCK_BOOTTIME_ALARM => return Err(Stop::Errno(EPERM)),
        clock => clocks::name(call, clock),
    };
    threads.time(clock)?;
    // The start of a `sigevent`.
    let event = call.read_optional::<[usize; 3]>(call.args[1])?;
    let (signal, notify) =
        event.map_or((SIGALRM, SIGEV_SIGNAL), |it| (it[1] as c_int, (it[1] >> 32) as c_int));
    let target = match (notify, event) {
        (SIGEV_NONE, _) => None,
        _ if !(1..=64).contains(&signal) => return Err(INVALID),
        (SIGEV_SIGNAL | SIGEV_THREAD, _) => None,
        (SIGEV_THREAD_ID, Some([.., tid])) => Some(threads.find(tid as pid_t).ok_or(INVALID)?),
        _ => return Err(INVALID),
    };
    if call.args[2] == 0 {
        return Err(FAULT);
    }
    let id = call.instance().create_timer(|id| {
        let info = Info::from_timer(signal, id, event.map_or(id as usize, |it| it[0]));
        Timer::new(clock, (notify != SIGEV_NONE).then_some(info), target)
    })?;
    let undo = |_: &Stop| _ = call.instance().delete_timer(TimerId::Posix(id));
    call.write(call.args[2], id).map(|()| 0).inspect_err(undo)
}
