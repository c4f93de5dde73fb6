//! Host: starts the steward with an empty table of descriptors, and dismisses it with the domain's
//! threads.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fs;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::Error;
use sdrad_base::kept::Kept;
use sdrad_base::os::{self, Errno};

use super::child::Child;
use super::life::Status;
use super::servant::{Order, order};
use super::threads::Stock;
use super::{filter, launch};

#[derive(Default)]
pub struct Crew {
    pub threads: Stock,
    /// `None` until the steward has started.
    pub table: Option<Table>,
}

/// The crew's descriptors.
pub struct Table {
    /// The host's end of the socket through which they come.
    pub socket: Kept,
    /// The crew's number for the other end.
    pub inlet: RawFd,
    /// All the numbers that the host has filled, the runtime's own too.
    pub open: BTreeSet<RawFd>,
    /// Set once the host may have lost track.
    pub is_spoilt: bool,
}

impl Child {
    /// The crew, with a steward.
    pub(super) fn crew(&self) -> Result<MutexGuard<'_, Crew>, Error> {
        let mut crew = os::lock(&self.crew);
        if crew.table.is_none() {
            let table = self.start_steward().map_err(|errno| self.explain("start", errno));
            crew.table = Some(table.inspect_err(|_| self.end())?);
        }
        Ok(crew)
    }

    /// Whether the domain's threads may go on when they should have stopped.
    pub(super) fn has_crew_apart(&self) -> bool {
        self.isolation.code.is_hardened() || self.isolation.reaches_kernel
    }

    fn start_steward(&self) -> Result<Table, Errno> {
        let (ours, theirs) = UnixDatagram::pair()?;
        let (is_apart, receipt) = (self.has_crew_apart(), self.receipt.as_ref().map(Kept::number));
        self.steward.open(is_apart, receipt.map(filter::hardened).as_deref());
        // With no `CLONE_FILES`, it gets a copy of the host's table.
        let sharing = match is_apart {
            true => libc::CLONE_PARENT,
            false => libc::CLONE_FS | libc::CLONE_SIGHAND | libc::CLONE_THREAD,
        };
        let flags = (libc::CLONE_VM | sharing) as usize;
        let id = self.call(libc::SYS_clone, &[flags, 0, 0, 0, 0, self.steward.address()])?;
        if is_apart {
            os::lock(&self.lives).crew = Some(Status::Alive(id as c_int));
        }

        let given = theirs.as_raw_fd();
        // A library that chooses a number takes a low one.
        let end = os::limit(os::Resource::RLIMIT_NOFILE).min(libc::FD_SETSIZE) as RawFd;
        let inlet =
            (3..end).rfind(|it| *it != given && Some(*it) != receipt).ok_or(Errno(libc::EMFILE))?;
        let open: BTreeSet<RawFd> = receipt.into_iter().chain([inlet]).collect();
        let first =
            [order(libc::SYS_dup3, &[given as usize, inlet as usize]), launch::end_with_host()];
        self.carry_out(&self.steward, &first[..1 + usize::from(is_apart)], &[])?;
        self.close_all_but(&open)?;
        Ok(Table { socket: Kept::new(ours.into()), inlet, open, is_spoilt: false })
    }

    fn close_all_but(&self, kept: &BTreeSet<RawFd>) -> Result<(), Errno> {
        let starts = [0].into_iter().chain(kept.iter().map(|it| *it as usize + 1));
        let ends = kept.iter().map(|it| *it as usize).chain([u32::MAX as usize]);
        let gaps = starts.zip(ends).filter(|(start, end)| start < end);
        let ranges: Vec<Order> =
            gaps.map(|(start, end)| order(libc::SYS_close_range, &[start, end - 1])).collect();
        let is_allowed = os::filter::Call::CloseRange.refusal().is_none();
        if is_allowed && self.carry_out(&self.steward, &ranges, &[]).is_ok() {
            return Ok(());
        }
        // Before Linux 5.9, or under a filter. The host's table never shrinks.
        let status = fs::read_to_string("/proc/thread-self/status")?;
        let size =
            status.lines().find_map(|line| line.strip_prefix("FDSize:")?.trim().parse().ok());
        let others =
            (0..size.ok_or(Errno(libc::ENOSYS))?).filter(|it| !kept.contains(&(*it as RawFd)));
        let limit = os::limit(os::Resource::RLIMIT_NOFILE);
        let (low, high): (Vec<usize>, Vec<usize>) = others.partition(|it| *it < limit);
        high.into_iter().for_each(|it| {
            _ = self.carry_out(&self.steward, &[order(libc::SYS_close, &[it])], &[])
        });
        // An order stops at a call that fails, so each number is filled first.
        let any = kept.first().copied().unwrap_or(-1) as usize;
        let close = |it: usize| [order(libc::SYS_dup3, &[any, it]), order(libc::SYS_close, &[it])];
        self.carry_out(&self.steward, &low.into_iter().flat_map(close).collect::<Vec<_>>(), &[])
            .map(drop)
    }

    /// Ends a crew that is apart, and with it whatever its threads were doing or held open. Returns
    /// whether there was one.
    pub(super) fn dismiss_crew(&self) -> bool {
        let mut crew = os::lock(&self.crew);
        let mut lives = os::lock(&self.lives);
        let Some(status @ Status::Alive(_)) = &mut lives.crew else { return false };
        status.end(&self.steward);
        (lives.crew, *crew) = (None, Crew::default());
        self.generation.fetch_add(1, Relaxed);
        true
    }
}
