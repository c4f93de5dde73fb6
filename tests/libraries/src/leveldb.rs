//! Runs on the host and inside a domain: LevelDB, which compacts on its own thread.

use std::ffi::{CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use crate::Bytes;

unsafe extern "C" {
    fn shim_leveldb_open(path: *const c_char) -> *mut c_void;
    fn shim_leveldb_put(store: *mut c_void, key: u32, value: *const u8, size: usize);
    fn shim_leveldb_get(store: *mut c_void, key: u32) -> Bytes;
    fn shim_leveldb_compact(store: *mut c_void, trap: *mut u8);
    fn shim_leveldb_close(store: *mut c_void);
}

/// An open database. Any error from LevelDB is printed, and aborts.
pub struct Store(*mut c_void);

impl Store {
    /// Opens or creates the database in `folder`.
    pub fn open(folder: &Path) -> Self {
        let path = CString::new(folder.as_os_str().as_bytes()).unwrap();
        // SAFETY: `CString` ends the path with a zero.
        Self(unsafe { shim_leveldb_open(path.as_ptr()) })
    }

    /// Sets a value, which has reached the kernel when this returns.
    pub fn put(&self, key: u32, value: &[u8]) {
        // SAFETY: only `drop` closes the store, and the buffer comes with its length.
        unsafe { shim_leveldb_put(self.0, key, value.as_ptr(), value.len()) }
    }

    /// Looks up a value.
    pub fn get(&self, key: u32) -> Option<Vec<u8>> {
        // SAFETY: only `drop` closes the store.
        unsafe { shim_leveldb_get(self.0, key) }.into_vec()
    }

    /// Waits while LevelDB's thread compacts the whole database.
    pub fn compact(&self) {
        // SAFETY: the shim ignores a null target.
        unsafe { self.compact_and_write_to(ptr::null_mut()) }
    }

    /// Compacts, and makes LevelDB's thread write to `target` as it does so.
    ///
    /// # Safety
    ///
    /// Outside a domain, `target` must be null, or writable while the store is open.
    pub unsafe fn compact_and_write_to(&self, target: *mut u8) {
        // SAFETY: only `drop` closes the store, and the caller vouches for `target`.
        unsafe { shim_leveldb_compact(self.0, target) }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // SAFETY: this is the last use of the store.
        unsafe { shim_leveldb_close(self.0) }
    }
}
