//! Host: the files that are mapped as code, and the host's own code.

#[cfg_attr(not(target_arch = "x86_64"), path = "host/absent.rs")]
pub(crate) mod host;
pub mod loaded;
pub mod scan_cache;
