//! Inside a domain: ordinary code over glibc's `regcomp` and `regexec`.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ops::Range;

/// Where `pattern` first matches. The error is glibc's message.
pub fn find(pattern: &CStr, text: &CStr) -> Result<Option<Range<usize>>, String> {
    let (mut compiled, mut found) =
        (MaybeUninit::uninit(), libc::regmatch_t { rm_so: 0, rm_eo: 0 });
    let (compiled, mut message) = (compiled.as_mut_ptr(), [0; 128]);
    // SAFETY: the texts are C strings, each size is its buffer's, and only a compiled pattern is used.
    unsafe {
        let mut status = libc::regcomp(compiled, pattern.as_ptr(), libc::REG_EXTENDED);
        if status == 0 {
            status = libc::regexec(compiled, text.as_ptr(), 1, &mut found, 0);
            libc::regfree(compiled);
        }
        match status {
            0 => Ok(Some(found.rm_so as usize..found.rm_eo as usize)),
            libc::REG_NOMATCH => Ok(None),
            _ => {
                libc::regerror(status, compiled, message.as_mut_ptr(), message.len());
                Err(CStr::from_ptr(message.as_ptr()).to_string_lossy().into_owned())
            }
        }
    }
}
