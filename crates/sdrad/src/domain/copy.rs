//! Host or parent domain: copies data into a domain and out of it.

use std::ffi::{CStr, CString, c_char, c_int};

use sdrad_abi::transfer::Transfer;
use sdrad_base::arch::untagged;
use sdrad_base::os::{self, page_size};
use sdrad_base::{Error, ErrorKind};

use crate::domain::Domain;

fn not_its_own(what: &str, address: usize) -> Error {
    if address == 0 {
        return Error::new(ErrorKind::InvalidValue, format!("the pointer to the {what} is null"));
    }
    Error::new(
        ErrorKind::InvalidValue,
        format!("the {what} at {address:#x} does not lie within the domain's memory"),
    )
    .help("a pointer is valid only in the domain that made it, and only until that is reset")
}

impl Domain {
    /// Copies `input` into the domain, and runs `f` on the copy.
    ///
    /// A captured reference is cheaper. This is for a library that writes to its
    /// input, or that must not be given an address in the host. Within a scope, it is also the
    /// way to give a domain a copy of a [`Secret`](crate::Secret).
    ///
    /// # Errors
    /// As for [`Domain::call`].
    pub fn call_with<T: Transfer + ?Sized, R: Transfer>(
        &mut self,
        input: &T,
        f: impl Fn(&T) -> R,
    ) -> Result<R, Error> {
        self.call_using(input, f)
    }

    /// Copies `data` into the domain, runs `f` on the copy, and writes it back if
    /// all went well.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let mut bytes = [0_u8; 4];
    /// domain.call_mut(&mut bytes[..], |bytes| bytes.fill(1))?;
    /// let failed = domain.call_mut(&mut bytes[..], |bytes| {
    ///     bytes.fill(2);
    ///     std::process::abort()
    /// });
    /// assert!(failed.is_err() && bytes == [1; 4]);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// The copy lasts for one call. For an object whose address the library keeps,
    /// use [`Domain::create`]. A `Vec` or `String` keeps its capacity, and an optional function
    /// pointer may stay as it is, move or become `None`.
    ///
    /// # Errors
    /// As for [`Domain::call`]. After an error `data` is unchanged.
    pub fn call_mut<T: Transfer + ?Sized, R: Transfer>(
        &mut self,
        data: &mut T,
        f: impl Fn(&mut T) -> R,
    ) -> Result<R, Error> {
        self.call_using(data, f)
    }

    /// `errno` inside the domain, as the last successful call left it.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// assert_eq!(domain.call(|| unsafe { libc::rmdir(c"/no/such/folder".as_ptr()) })?, -1);
    /// assert_eq!(domain.errno(), libc::ENOENT);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn errno(&self) -> c_int {
        self.core().engine.errno()
    }

    /// Copies a C string out of the domain's memory.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let text = domain.call(|| unsafe { libc::strdup(c"copied".as_ptr()) })?;
    /// assert_eq!(domain.read_c_str(text)?.as_c_str(), c"copied");
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) if the string is null, or does not
    /// begin and end in the domain's memory. The domain is not reset.
    pub fn read_c_str(&self, pointer: *const c_char) -> Result<CString, Error> {
        let refuse = || not_its_own("C string", pointer.addr());
        let core = self.core();
        let memory = core.engine.memory()?.ok_or_else(refuse)?;
        if memory.is_trusted() && !pointer.is_null() {
            let start = std::ptr::with_exposed_provenance(pointer.expose_provenance());
            // SAFETY: whoever chose to have no protection vouches for the pointer.
            return Ok(unsafe { CStr::from_ptr(start) }.into());
        }
        let mut text = Vec::new();
        loop {
            // The string may end just before an unmapped page.
            let at = untagged(pointer.addr()) + text.len();
            let length = (page_size() - at % page_size()).min(text.len() + 128);
            let chunk = memory.copy_out(at, length).map_err(|_| refuse())?;
            text.try_reserve(length).map_err(|_| refuse())?;
            let end = chunk.iter().position(|&byte| byte == 0);
            text.extend_from_slice(&chunk[..end.unwrap_or(length)]);
            if end.is_some() {
                return CString::new(text).map_err(|_| refuse());
            }
        }
    }

    /// Copies `count` values out of the domain's memory, and validates them.
    ///
    /// # Errors
    /// [`InvalidValue`](ErrorKind::InvalidValue) if they are misaligned or not all in the
    /// domain's memory, or if one is not a valid `T`. Only that last case resets the domain.
    pub fn read_slice<T: Transfer + Copy>(
        &mut self,
        pointer: *const T,
        count: usize,
    ) -> Result<Vec<T>, Error> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let refuse = || not_its_own("slice", pointer.addr());
        let range = os::span(untagged(pointer.addr()), count.saturating_mul(size_of::<T>().max(1)));
        let mut core = self.core();
        let memory =
            core.engine.memory()?.filter(|memory| memory.holds(&range)).ok_or_else(refuse)?;
        if T::PLAIN {
            return memory.copy_out(range.start, count).map_err(|_| refuse());
        }
        if !pointer.is_aligned() {
            return Err(Error::new(
                ErrorKind::InvalidValue,
                format!("the slice at {pointer:p} is misaligned"),
            ));
        }
        // Only the domain can take the values apart, since they may be invalid.
        core.get_ready()?;
        // SAFETY: the slice has passed both checks.
        unsafe { core.engine.copy_slice(std::ptr::slice_from_raw_parts(pointer, count)) }
    }

    /// Copies one value out of the domain's memory, as [`Domain::read_slice`] does.
    ///
    /// # Errors
    /// As for [`Domain::read_slice`].
    pub fn read<T: Transfer + Copy>(&mut self, pointer: *const T) -> Result<T, Error> {
        self.read_slice(pointer, 1)?.pop().ok_or_else(|| not_its_own("value", pointer.addr()))
    }
}
