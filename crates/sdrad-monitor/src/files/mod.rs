//! Host: the descriptors that a domain may use.
//!
//! They are real descriptors of the process, under numbers of the domain's own. To the kernel all
//! are close-on-exec, so that none leaks into a program that the host starts.

mod carrier;
pub mod deferred;
mod description;
mod descriptor;
mod duplicates;
pub mod links;
mod streams;
mod table;

pub use carrier::Carrier;
pub use description::{Description, SignalReader, View};
pub use descriptor::Descriptor;
pub use streams::{Capture, Streams};
pub use table::{Descriptors, Slot};
