//! Host: a domain's call, as the checks of its policy see it.

use std::ffi::{CStr, CString, c_int, c_long};
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use libc::{AT_FDCWD, O_NOFOLLOW, O_PATH, O_TMPFILE};
use sdrad_base::os;
use sdrad_policy::{AccessRequest, Making};

use super::handlers::open::{self, Opened};
use crate::authorise::{Asker, Held, Opener, View, through};
use crate::log;
use crate::task::{Call, Stop};

impl Asker for Call<'_> {
    const WORDS: [&'static str; 3] = ["domain", "library", "`Policy::learning`"];
    const IS_SERIAL: bool = false;

    fn view(&self) -> View {
        View::Own
    }

    fn has_moved(&self) -> bool {
        self.task.resources().settings.directory.is_some()
    }

    fn text(&self, index: usize) -> Result<CString, Stop> {
        Call::text(self, index)
    }

    fn bytes(&self, address: usize, length: usize) -> Result<Vec<u8>, Stop> {
        self.read_many(address, length)
    }

    fn hold(&mut self, fd: c_int) -> Result<Held, Stop> {
        Call::hold(self, fd).map(|it| Held { number: it.number(), is_hosts: it.is_hosts() })
    }

    fn hold_directory(&mut self, fd: c_int) -> Result<RawFd, Stop> {
        Call::hold_directory(self, fd)
    }

    fn is_bound(&mut self, fd: c_int) -> Result<bool, Stop> {
        Ok(Call::hold(self, fd)?.description.bound.load(SeqCst))
    }

    fn permits(&self, request: &AccessRequest<'_>) -> bool {
        let Some(rules) = &self.task.rules else {
            return !matches!(request, AccessRequest::Exec(_) | AccessRequest::Confined(_));
        };
        let is_permitted = rules.permits(request);
        if rules.take_overflow() {
            log::record_is_full();
        }
        is_permitted
    }

    #[inline]
    fn is_narrow(&self) -> bool {
        self.task.rules.as_ref().is_some_and(|rules| !rules.is_open())
    }

    fn is_learning(&self) -> bool {
        self.task.rules.as_ref().is_some_and(|rules| rules.is_learning())
    }

    fn is_named(&self, number: c_long) -> bool {
        self.task.rules.as_ref().is_some_and(|rules| rules.names(number))
    }

    fn errno(&self) -> Option<c_int> {
        self.task.rules.as_ref()?.errno()
    }

    fn note_making(&self, path: &Path, is_exclusive: bool, mode: usize) {
        let making = Making { is_exclusive, mode, is_own_id: &|id| id == os::pid() };
        self.task.rules.iter().for_each(|rules| rules.note_making(path, &making));
    }
}

impl Opener for Call<'_> {
    type Opened = Opened;

    fn create(
        &mut self,
        folder: RawFd,
        name: &CStr,
        flags: c_int,
        mode: usize,
    ) -> Result<Opened, Stop> {
        open::open_at(self, folder, name, flags, mode, libc::RESOLVE_NO_SYMLINKS)
    }

    fn open_found(
        &mut self,
        found: OwnedFd,
        status: libc::stat,
        flags: c_int,
        mode: usize,
    ) -> Result<Opened, Stop> {
        if flags & O_PATH != 0 {
            return Ok(Opened::new(found, status, flags));
        }
        let link = through(&found);
        if flags & O_TMPFILE != O_TMPFILE
            && let Some(opened) = open::reuse(AT_FDCWD, &link, status, flags)
        {
            return Ok(opened);
        }
        open::open_at(self, AT_FDCWD, &link, flags & !O_NOFOLLOW, mode, 0)
    }

    fn reopen(&mut self, fd: c_int, flags: c_int) -> Result<Opened, Stop> {
        let original = Call::hold(self, fd)?;
        open::reopen(self, &original, flags)
    }

    fn open_program(&mut self, flags: c_int) -> Result<(Opened, RawFd), Stop> {
        let opened = open::program(self, flags)?;
        let number = opened.descriptor.number();
        Ok((opened, number))
    }
}
