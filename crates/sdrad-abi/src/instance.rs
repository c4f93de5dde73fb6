//! Host or domain: which of the two this copy of the program is.

use std::ops::Range;

/// Whether the calling code runs inside a domain.
///
/// Constructors of the program and its libraries run again in each instance. One
/// that should run only in the host can test this. A call with no protection runs in the host.
///
/// ```
/// assert!(!sdrad::in_domain());
/// assert!(sdrad::Domain::new().call(sdrad::in_domain)?);
/// # Ok::<(), sdrad::Error>(())
/// ```
#[inline]
pub fn in_domain() -> bool {
    !bounds().is_empty()
}

/// The instance's addresses. Empty in the host.
#[inline]
pub fn bounds() -> Range<usize> {
    cfg_select! {
        has_back_end => { sdrad_sys::instance_bounds() }
        _ => { 0..0 }
    }
}
