//! Host: takes over a large result with no copy, which is SDRaD's merge of heaps.

#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};
use std::{fmt, ptr, slice};

use sdrad_base::Error;
use sdrad_base::os::{self, page_size};

use super::Handle;
use super::engine::Pages;
use crate::domain::Domain;

/// Bytes that a domain made and the host now owns, from [`Domain::take_over`].
///
/// It is independent of the domain, which can no longer write it.
pub struct Output {
    /// `None` if there are no bytes.
    _pages: Option<Pages>,
    bytes: Range<usize>,
}

impl Domain {
    /// Takes the bytes of the object that `handle` names, without copying them. The object is
    /// dropped inside the domain, and may find zeros in their place.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let image = domain.create(|| vec![0xff_u8; 8 << 20])?;
    /// let pixels = domain.take_over(image)?;
    /// drop(domain);
    /// assert_eq!(pixels[12345], 0xff);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// Whole pages move, and only the two ends are copied. The process back end copies all, and so
    /// does a domain that has threads of its own, or an object that is not on its heap.
    ///
    /// # Errors
    /// [`Stale`](crate::ErrorKind::Stale) after a fault or a reset, so no damaged domain's output is ever
    /// taken over. [`InvalidValue`](crate::ErrorKind::InvalidValue) if the bytes are not the domain's.
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a child domain. Otherwise as for [`Domain::call`].
    pub fn take_over<T: AsMut<[u8]>>(&mut self, handle: Handle<T>) -> Result<Output, Error> {
        let mut core = self.core();
        core.engine.check_taking_over()?;
        let (start, length) = core.call_using(&handle, |object| {
            let bytes = object.as_mut();
            (os::address_of_mut(bytes), bytes.len())
        })?;
        let pages = match length {
            0 => return Ok(Output { _pages: None, bytes: 1..1 }),
            _ => core.engine.hand_over(&os::span(start, length))?,
        };
        drop(handle);
        let output = Output {
            bytes: os::span(pages.start() + start % page_size(), length),
            _pages: Some(pages),
        };
        // A destructor that crashes is a sign of damage.
        core.collect().map(|()| output)
    }
}

impl Deref for Output {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the pages are this value's alone, and have key 0.
        unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(self.bytes.start), self.bytes.len())
        }
    }
}

impl DerefMut for Output {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe {
            slice::from_raw_parts_mut(
                ptr::with_exposed_provenance_mut(self.bytes.start),
                self.bytes.len(),
            )
        }
    }
}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Output {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("len", &self.bytes.len()).finish_non_exhaustive()
    }
}
