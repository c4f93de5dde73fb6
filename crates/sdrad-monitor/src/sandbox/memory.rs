//! Host: the caller's ways into a sandbox's memory, other than a call.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use sdrad_abi::transfer::Origin;
use sdrad_base::os::{self, WRITABLE};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::{OwnedPages, thread};

use crate::data::Grantee;
use crate::instance::Instance;
use crate::sandbox::Sandbox;

impl Sandbox {
    fn instance(&self) -> Option<&Arc<Instance>> {
        self.runner.as_ref().map(|runner| runner.instance())
    }

    /// The instance's memory, to copy from. `None` if there is no instance, or it is an orphan.
    pub fn memory(&self) -> Result<Option<&dyn Origin>, Error> {
        self.options.mode.check_readable()?;
        thread::armed()?;
        Ok(self.instance().filter(|it| !it.space().is_orphaned()).map(|it| &**it as _))
    }

    /// Its instance, ready for a buffer or a grant.
    fn attachable(&mut self) -> Result<&Instance, Error> {
        thread::armed()?;
        if self.is_orphaned() {
            self.discard();
            return Err(Error::orphaned());
        }
        Ok(self.runner()?.instance())
    }

    pub fn grantee(&mut self) -> Result<&Arc<Grantee>, Error> {
        Ok(&self.attachable()?.grantee)
    }

    /// Maps `length` new bytes twice. Returns the host's pages, and their addresses in the domain.
    pub fn attach_buffer(&mut self, length: usize) -> Result<(OwnedPages, Range<usize>), Error> {
        self.attachable()?.vm.with_memory(|memory| memory.attach(os::page_up(length.max(1))))?.map_err(|errno| {
Error::new(ErrorKind::ResourceLimit, format!("cannot map a buffer of {length} bytes: {errno}")).help("drop other buffers, or raise `Builder::memory_limit`, which widens the room for them")
})
    }

    pub fn detach_buffer(&self, range: &Range<usize>) {
        self.instance().inspect(|it| _ = it.vm.with_memory(|memory| memory.detach(range)));
    }

    fn protect_buffers(&self, protection: c_int) -> Result<(), Error> {
        match self.instance().filter(|_| !self.is_orphaned()) {
            Some(it) => it
                .vm
                .with_memory(|memory| memory.protect_buffers(protection))?
                .map_err(Error::no_mapping),
            None => Ok(()),
        }
    }

    /// Afterwards no code of the domain can write a buffer, even if this fails.
    pub fn freeze_buffers(&mut self) -> Result<(), Error> {
        self.protect_buffers(libc::PROT_READ).inspect_err(|_| self.discard())
    }

    pub fn thaw_buffers(&self) -> Result<(), Error> {
        self.protect_buffers(WRITABLE)
    }

    /// Whether its memory may be written between calls, so that a view needs frozen buffers.
    #[inline]
    pub fn may_change(&self) -> Result<bool, Error> {
        // After a `fork` the pages belong to the original process. Arming the thread finds that
        // out.
        thread::armed()?;
        match self.instance() {
            Some(it) if it.space().is_orphaned() => Err(Error::orphaned()),
            // A wild store by another domain with the same key would reach the buffer too.
            Some(_) if self.options.key_group.is_some() => Ok(true),
            it => Ok(it.is_some_and(|it| it.space().features.may_run_on || it.threads.any_live())),
        }
    }

    /// Fails if the kernel may still write a frozen buffer, as in a direct read.
    pub fn check_frozen(&self) -> Result<(), Error> {
        if self.instance().is_some_and(|it| it.resources().descriptors.is_mirrored) {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a device or an io_uring may still write the domain's buffers",
            )
            .help("copy the bytes with `Domain::read_slice`, or return them from the call"));
        }
        if self.instance().is_none_or(|it| it.threads.buffer_writers.load(SeqCst) == 0) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unsupported, "a thread of the domain is reading into a buffer")
            .help("let it finish first, or copy the bytes with `Domain::read_slice`"))
    }

    /// Moves `bytes` to new pages of the host's, at the same offset within the first page. The
    /// domain may find zeros in their place. If that fails, the sandbox has been rewound.
    pub fn hand_over(&mut self, bytes: &Range<usize>) -> Result<OwnedPages, Error> {
        let instance = self.runner()?.instance();
        // A thread could have the kernel write the pages later.
        let moves = !instance.threads.any_live();
        let taken = instance.vm.with_memory(|memory| {
            // Read-only pages count towards no limit, so the host must not copy them without a
            // bound.
            if !memory.is_readable(bytes) || bytes.len() > memory.writable_size() {
                return Err(Error::new(
                    ErrorKind::InvalidValue,
                    "the output does not lie within the domain's memory",
                ));
            }
            Ok(memory.hand_over(bytes, moves)?)
        });
        taken.and_then(|pages| pages).map_err(|error| self.rewind(error))
    }
}
