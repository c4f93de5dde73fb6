//! Host: a domain's own umask.
//!
//! The kernel applies the host's to each new file. So the monitor takes the domain's bits away
//! before, and afterwards gives back those that only the host's has taken.

use std::fs::{self, Permissions};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::PermissionsExt;

use sdrad_abi::syscalls::{Class, Operand};
use sdrad_base::os::{self, Errno};

use crate::task::{Call, Reply, Stop};

const ALL: usize = 0o777;

/// The `umask` call cannot read the host's mask without changing it.
fn hosts() -> Result<usize, Errno> {
    let status = fs::read("/proc/thread-self/status")?;
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    mask.and_then(|it| usize::from_str_radix(it.trim(), 8).ok()).ok_or(Errno(libc::ENOSYS))
}

pub fn set(call: &mut Call<'_>) -> Reply {
    let own = call.task.resources().settings.umask;
    let old = own.map_or_else(hosts, Ok)?;
    call.task.resources().settings.umask = Some(call.args[0] & ALL);
    Ok(old)
}

/// The permissions that a new file must have, where the host's umask withholds some of them.
#[derive(Clone, Copy)]
pub struct Shortfall {
    wanted: u32,
    given: u32,
}

impl Shortfall {
    pub fn of(call: &Call<'_>, mode: usize) -> Result<Option<Shortfall>, Stop> {
        let Some(own) = call.task.resources().settings.umask else { return Ok(None) };
        let wanted = mode & ALL & !own;
        let given = wanted & !hosts()?;
        Ok((given != wanted).then_some(Shortfall { wanted: wanted as u32, given: given as u32 }))
    }

    /// Other permissions come from a default ACL, under which no umask applies, or belong to another
    /// file that has taken the name. Some file systems have no permissions to change.
    pub fn make_up(self, fd: RawFd) {
        if let Ok(libc::stat { st_mode, .. }) = os::status(fd)
            && st_mode & ALL as u32 == self.given
            && st_mode & libc::S_IFMT != libc::S_IFLNK
        {
            let mode = Permissions::from_mode(st_mode & !libc::S_IFMT | self.wanted);
            let _ = fs::set_permissions(os::link_to(fd), mode);
        }
    }

    fn make_up_at(self, directory: RawFd, path: &[u8]) {
        // With a slash after it, a link would be followed.
        let end = path.iter().rposition(|byte| *byte != b'/').map_or(0, |at| at + 1);
        let path = std::ffi::CString::new(&path[..end]).unwrap_or_default();
        if let Ok(file) = os::locate(directory, &path, libc::O_NOFOLLOW, 0) {
            self.make_up(file.as_raw_fd());
        }
    }
}

/// `mkdir`, `mknod` and their `at` forms.
pub fn make(call: &mut Call<'_>) -> Reply {
    let Class::Make(operand) = call.row.class else { unreachable!("the table pairs the two") };
    let index = operand.index();
    let Some(shortfall) = Shortfall::of(call, call.args[index + 1])? else { return call.forward() };
    let path = call.text(index)?;
    call.substitute_text(index, path.clone(), None);
    call.forward()?;
    let directory = match operand {
        Operand::Plain(_) => libc::AT_FDCWD,
        Operand::At(_) => call.hold_directory(call.int(index - 1))?,
    };
    shortfall.make_up_at(directory, path.as_bytes());
    Ok(0)
}
