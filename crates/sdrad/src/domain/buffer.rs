//! Host: memory that the host and one domain both use, with no copy.
//!
//! The same pages are mapped twice: in the instance with its key, and in the host
//! with key 0. Rights belong to a thread but a slice is `Send`, so a view of the
//! instance's mapping would not work everywhere.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, ptr, slice};

use sdrad_abi::transfer::{Invalid, Reader, Transfer};
use sdrad_base::Error;

use super::Handle;
use super::arguments::{Arguments, Inside, Lend};
use super::core::Core;
use crate::domain::Domain;
use crate::domain::drops::{DropQueue, Dropped};
use crate::domain::engine::Pages;

/// Bytes that a [`Domain`] writes and the host reads in place, from [`Domain::buffer`].
///
/// It outlasts resets, which leave its contents as they are. So after an `Err` it
/// may hold partial output. Like all of the host's memory, other domains can read it.
pub struct Buffer {
    drops: Arc<DropQueue>,
    in_host: Pages,
    in_domain: Range<usize>,
    length: usize,
}

impl Buffer {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether its size is zero.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Its address inside the domain, aligned to a page, to pass to C.
    pub fn as_mut_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.in_domain.start)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.drops.push(Dropped::Buffer(self.in_domain.clone()));
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.length).finish_non_exhaustive()
    }
}

impl<'a> Lend<'a> for &mut Buffer {
    type Inside = &'a mut [u8];
}

impl Arguments for &mut Buffer {
    type Places = *mut [u8];
    type Copies = ();
    type Changes = ();

    #[inline]
    fn locate(&self, core: &mut Core) -> Result<*mut [u8], Error> {
        core.check_owner(&self.drops, "buffer")?;
        Ok(ptr::slice_from_raw_parts_mut(self.as_mut_ptr(), self.length))
    }

    #[inline]
    fn decode(_: Option<&mut Reader<'_>>) -> Result<(), Invalid> {
        Ok(())
    }

    #[inline]
    unsafe fn lend<'a>(bytes: *mut [u8], (): &'a mut ()) -> Inside<'a, Self> {
        // SAFETY: the caller runs this in the domain, where the buffer is mapped for as long as it
        // lives. `&mut Buffer` rules out a second loan.
        unsafe { &mut *bytes }
    }

    #[inline]
    fn changes((): ()) {}
}

impl Domain {
    /// Makes a buffer of `length` zero bytes, for output that is too large to copy.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let mut pixels = domain.buffer(1 << 20)?;
    /// domain.call_into(&mut pixels, |pixels| pixels.fill(0xff))?;
    /// assert_eq!(domain.view(&pixels)?[12345], 0xff);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`ResourceLimit`](crate::ErrorKind::ResourceLimit) if the memory cannot be mapped.
    /// A domain's buffers can total about 4 GiB, and do not count towards its memory limit.
    pub fn buffer(&mut self, length: usize) -> Result<Buffer, Error> {
        let mut core = self.core();
        core.get_ready()?;
        let (in_host, in_domain) = core.engine.attach_buffer(length)?;
        Ok(Buffer { drops: core.drop_queue(), in_host, in_domain, length })
    }

    /// Runs `f` in the domain, on the bytes of `buffer`.
    ///
    /// # Errors
    /// [`Stale`](crate::ErrorKind::Stale) if the buffer is another domain's, and otherwise
    /// as for [`Domain::call`].
    #[inline]
    pub fn call_into<R: Transfer>(
        &mut self,
        buffer: &mut Buffer,
        f: impl Fn(&mut [u8]) -> R,
    ) -> Result<R, Error> {
        self.call_using(buffer, f)
    }

    /// Runs `f` in the domain, on the object that `handle` names and the bytes of `buffer`.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let (counter, mut output) = (domain.create(|| 6_u8)?, domain.buffer(1)?);
    /// domain.call_on_into(&counter, &mut output, |counter, bytes| bytes[0] = *counter + 1)?;
    /// assert_eq!(domain.view(&output)?, [7]);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Domain::call_on`] and [`Domain::call_into`].
    #[inline]
    pub fn call_on_into<T, R: Transfer>(
        &mut self,
        handle: &Handle<T>,
        buffer: &mut Buffer,
        f: impl Fn(&mut T, &mut [u8]) -> R,
    ) -> Result<R, Error> {
        self.core_for(&f).call_using((handle, buffer), move |(object, bytes)| f(object, bytes))
    }

    /// Shows the host the bytes of `buffer`. The view borrows the domain, so it ends
    /// before the next call. It works on any thread, and in system calls. Until that call, buffers
    /// are read-only to the domain's threads, and to the destructor of a handle that is dropped.
    ///
    /// # Errors
    /// [`Stale`](crate::ErrorKind::Stale) if the buffer is another domain's.
    /// [`Unsupported`](crate::ErrorKind::Unsupported) while one of its threads is in a system call
    /// that reads into a buffer. [`Domain::read_slice`] copies them even then.
    #[inline]
    pub fn view<'a>(&'a self, buffer: &'a Buffer) -> Result<&'a [u8], Error> {
        // SAFETY: `quiet_start` has checked that nothing writes the bytes for `'a`.
        Ok(unsafe { slice::from_raw_parts(self.core().quiet_start(buffer)?, buffer.length) })
    }

    /// As [`Domain::view`], to fill the buffer from the host.
    ///
    /// # Errors
    /// As for [`Domain::view`].
    #[inline]
    pub fn view_mut<'a>(&'a self, buffer: &'a mut Buffer) -> Result<&'a mut [u8], Error> {
        // SAFETY: as in `view`, and `&mut Buffer` rules out other views.
        Ok(unsafe { slice::from_raw_parts_mut(self.core().quiet_start(buffer)?, buffer.length) })
    }
}

impl Core {
    /// The host's address of `buffer`, if no code of the domain can write it until the next call.
    #[inline]
    fn quiet_start(&mut self, buffer: &Buffer) -> Result<*mut u8, Error> {
        self.check_owner(&buffer.drops, "buffer")?;
        self.is_viewed = true;
        if self.engine.may_change()? {
            self.freeze_viewed_buffers()?;
            self.engine.check_frozen()?;
        }
        Ok(ptr::with_exposed_provenance_mut(buffer.in_host.start()))
    }
}
