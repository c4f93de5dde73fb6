//! Host: `wait4` and `waitid`, which see only the processes that the domain has started.

use std::ffi::c_int;
use std::time::Duration;

use libc::{WCONTINUED, WEXITED, WNOHANG, WNOWAIT, WSTOPPED, pollfd};

use crate::programs::{Change, Selection};
use crate::task::{Call, INVALID, Reply, Stop};

/// These flags choose among threads and clones, and a domain's processes are all alike.
const IGNORED: c_int = libc::__WALL | libc::__WNOTHREAD;
/// How often to look for what no pidfd announces: a stop, or another thread's new process.
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub fn wait(call: &mut Call<'_>) -> Reply {
    if call.number() == libc::SYS_wait4 { wait4(call) } else { waitid(call) }
}

fn wait4(call: &mut Call<'_>) -> Reply {
    let ([_, status, _, usage, ..], options) = (call.args, call.int(2) & !IGNORED);
    let selection = match call.int(0) {
        _ if options & !(WNOHANG | WSTOPPED | WCONTINUED) != 0 => return Err(INVALID),
        -1 => Selection::Any,
        pid @ 1.. => Selection::One(pid),
        group => Selection::Group(group.wrapping_neg()),
    };
    let Some(change) = next_change(call, selection, options | WEXITED)? else {
        return Ok(0);
    };
    let value = change.info[Change::STATUS];
    let encoded = match change.info[Change::CODE] {
        libc::CLD_EXITED => value << 8,
        libc::CLD_KILLED => value,
        libc::CLD_DUMPED => value | 0x80,
        libc::CLD_CONTINUED => 0xffff,
        _ => value << 8 | 0x7f,
    };
    call.write_optional(status, encoded)?;
    call.write_optional(usage, change.usage).map(|()| change.info[Change::PID] as usize)
}

fn waitid(call: &mut Call<'_>) -> Reply {
    const EVENTS: c_int = WEXITED | WSTOPPED | WCONTINUED;
    let options = call.int(3) & !IGNORED;
    let selection = match (call.int(0) as libc::idtype_t, call.int(1)) {
        _ if options & EVENTS == 0 || options & !(EVENTS | WNOHANG | WNOWAIT) != 0 => {
            return Err(INVALID);
        }
        (libc::P_ALL, _) => Selection::Any,
        (libc::P_PID, pid @ 1..) => Selection::One(pid),
        (libc::P_PGID, group @ 0..) => Selection::Group(group),
        _ => return Err(INVALID),
    };
    let change = next_change(call, selection, options)?.unwrap_or(Change::NONE);
    call.write_optional(call.args[2], change.info)?;
    call.write_optional(call.args[4], change.usage).map(|()| 0)
}

fn next_change(
    call: &mut Call<'_>,
    selection: Selection,
    options: c_int,
) -> Result<Option<Change>, Stop> {
    loop {
        let mut process = call.instance().process();
        let change = process.children.poll(selection, options)?;
        if change.is_some() || options & WNOHANG != 0 {
            return Ok(change);
        }
        // A pidfd stays readable once its process has ended.
        let handles =
            if options & WEXITED != 0 { process.children.handles(selection) } else { Vec::new() };
        drop(process);
        let mut entries: Vec<pollfd> = handles
            .iter()
            .map(|handle| pollfd { fd: handle.number(), events: libc::POLLIN, revents: 0 })
            .collect();
        let is_announced = options & (WSTOPPED | WCONTINUED) == 0
            && (matches!(selection, Selection::One(_)) || !call.instance().threads.any_live());
        // `handles` keeps the descriptors open.
        match call.watch(&mut entries, (!is_announced).then_some(LOOK_EVERY)) {
            // Unlike `poll`, a wait goes on after a handler with `SA_RESTART`.
            Err(Stop::Errno(libc::EINTR)) => return Err(Stop::Interrupted),
            reply => reply?,
        };
    }
}
