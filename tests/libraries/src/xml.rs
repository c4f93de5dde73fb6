//! Runs on the host and inside a domain: libxml2.

use std::ffi::c_int;

use crate::Bytes;

unsafe extern "C" {
    fn shim_xml_to_utf8(text: *const u8, size: c_int) -> Bytes;
    fn shim_xml_adopt(text: *const u8, size: c_int, node: *mut u8);
}

/// Parses a document and writes it out as UTF-8, unless it is malformed.
pub fn to_utf8(document: &[u8]) -> Option<Vec<u8>> {
    // SAFETY: the buffer comes with its own length.
    unsafe { shim_xml_to_utf8(document.as_ptr(), document.len() as c_int) }.into_vec()
}

/// Links `target` into a tree, as if it were a node.
///
/// # Safety
///
/// Outside a domain, `target` must point to [`crate::TARGET_SIZE`] writable bytes.
pub unsafe fn write_to(target: *mut u8) {
    let document = b"<root><child/></root>";
    // SAFETY: the caller vouches for `target`.
    unsafe { shim_xml_adopt(document.as_ptr(), document.len() as c_int, target) }
}
