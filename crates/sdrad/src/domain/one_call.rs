//! Host or parent domain: a deadline or a descriptor for one call.

use std::ops::{Deref, DerefMut};
use std::time::Instant;

use sdrad_base::Error;
use sdrad_policy::{AsDescriptor, number_of};

use crate::domain::Domain;

/// A [`Domain`] with a [deadline](Domain::deadline) or a [lent descriptor](Domain::lend), which
/// ends when this is dropped. It has all of the domain's methods.
#[derive(Debug)]
#[must_use = "make the call on it, as in `domain.deadline(at).call(..)`"]
pub struct OneCall<'a> {
    domain: &'a mut Domain,
    before: Before,
}

#[derive(Debug)]
enum Before {
    Deadline(Option<Instant>),
    Loans(usize),
}

impl Domain {
    /// Gives the next call a deadline, after which it fails with
    /// [`Timeout`](crate::ErrorKind::Timeout). The domain's other limits hold too.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let mut domain = sdrad::Domain::new();
    /// let soon = Instant::now() + Duration::from_millis(20);
    /// let hung = domain.deadline(soon).call(|| unsafe { libc::pause() });
    /// assert_eq!(hung.unwrap_err().kind(), sdrad::ErrorKind::Timeout);
    /// assert_eq!(domain.call(|| 7)?, 7);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// Keep the result in a variable to give several calls one deadline. A call whose deadline has
    /// passed already does not start, and the domain keeps its state.
    pub fn deadline(&mut self, at: Instant) -> OneCall<'_> {
        let before = self.core().engine.deadline();
        self.core().engine.set_deadline(Some(before.map_or(at, |before| before.min(at))));
        OneCall { domain: self, before: Before::Deadline(before) }
    }

    /// Lets the next call use a descriptor of the host's, under its own number, whatever the policy.
    ///
    /// ```
    /// use std::io::{Read, Write};
    ///
    /// let (mut reader, writer) = std::io::pipe()?;
    /// let mut domain = sdrad::Domain::new();
    /// domain.lend(&writer)?.call(|| (&writer).write_all(b"lent"))??;
    /// assert!(domain.call(|| (&writer).write_all(b"late"))?.is_err());
    ///
    /// drop(writer);
    /// assert_eq!(std::io::read_to_string(&mut reader)?, "lent");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// The two sides share its offset. The domain cannot change its flags, and closing it there
    /// leaves the host's open. Afterwards the domain loses its duplicates too, but keeps any mapping
    /// of the file until it is reset.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) for a child domain. The call gives
    /// [`Busy`](crate::ErrorKind::Busy) if the domain has another descriptor at that number.
    pub fn lend<'a>(&'a mut self, descriptor: &'a impl AsDescriptor) -> Result<OneCall<'a>, Error> {
        let before = self.core().engine.lend(number_of(descriptor))?;
        Ok(OneCall { domain: self, before: Before::Loans(before) })
    }
}

impl Deref for OneCall<'_> {
    type Target = Domain;

    fn deref(&self) -> &Domain {
        self.domain
    }
}

impl DerefMut for OneCall<'_> {
    fn deref_mut(&mut self) -> &mut Domain {
        self.domain
    }
}

impl Drop for OneCall<'_> {
    fn drop(&mut self) {
        let engine = &mut self.domain.core().engine;
        match self.before {
            Before::Deadline(before) => engine.set_deadline(before),
            Before::Loans(kept) => engine.end_loans(kept),
        }
    }
}
