//! Host: data domains, which are memory with an allocator and no code.
//!
//! A data domain takes no protection key. Its pages are mapped once more in each domain that has
//! a grant, with that domain's key and with page rights of its own. So any number can be live, a
//! call pays nothing for them, and both back ends mean the same.

mod grantee;
mod heap;
mod locks;
mod region;
mod robust;
mod zone;

pub use grantee::Grantee;
pub use region::Region;
pub use robust::RobustList;

/// The help for a use of a data domain that is not allowed.
pub(crate) const HELP: &str = "its grant does not allow that, has been revoked, or is another domain's; \
                        or the host has frozen or stashed the data domain";
