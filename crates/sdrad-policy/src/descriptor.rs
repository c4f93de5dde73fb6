//! Host or domain: what can be lent to a domain, on each system.

#[cfg(not(windows))]
pub use std::os::fd::AsFd as AsDescriptor;
#[cfg(windows)]
pub use std::os::windows::io::AsHandle as AsDescriptor;

pub fn number_of(descriptor: &impl AsDescriptor) -> i32 {
    cfg_select! {
        windows => {
            use std::os::windows::io::AsRawHandle;
            // Only the low 32 bits of a handle count.
            descriptor.as_handle().as_raw_handle().addr() as i32
        }
        _ => {
            use std::os::fd::AsRawFd;
            descriptor.as_fd().as_raw_fd()
        }
    }
}
