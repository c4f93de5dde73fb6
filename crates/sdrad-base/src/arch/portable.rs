//! Host: what the layers above need of a CPU that has no back end.

/// A multiple of the real size on all common systems.
pub fn page_size() -> usize {
    64 << 10
}

pub const fn untagged(pointer: usize) -> usize {
    pointer
}

/// It differs between any two threads that are alive.
pub fn thread_pointer() -> usize {
    thread_local!(static OWN: u8 = const { 0 });
    OWN.with(|own| std::ptr::from_ref(own).addr())
}

pub fn is_sealed_key_open() -> bool {
    false
}
