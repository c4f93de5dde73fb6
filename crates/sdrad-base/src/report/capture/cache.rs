//! Host: keeps what was read from the files of recent crashes.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use super::source::Version;

const MAX_FILES: usize = 32;
const ATTEMPTS: usize = 16;

/// Tries briefly, and never waits: in the child of a `fork` the holder may be gone.
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    (0..ATTEMPTS).find_map(|_| mutex.try_lock().inspect_err(|_| thread::yield_now()).ok())
}

struct Entry<T> {
    version: Version,
    bytes: usize,
    value: Arc<T>,
}

pub struct Cache<T> {
    /// In LRU order, the most recent last.
    entries: Mutex<Vec<Entry<T>>>,
    /// The newest entry stays even if it alone exceeds this.
    max_bytes: usize,
}

impl<T> Cache<T> {
    pub const fn new(max_bytes: usize) -> Cache<T> {
        Cache { entries: Mutex::new(Vec::new()), max_bytes }
    }

    /// `load` gives the value and its size. It runs with no lock held.
    pub fn get(
        &self,
        version: Version,
        load: impl FnOnce() -> Option<(T, usize)>,
    ) -> Option<Arc<T>> {
        if let Some(mut entries) = try_lock(&self.entries)
            && let Some(index) = entries.iter().position(|entry| entry.version == version)
        {
            entries[index..].rotate_left(1);
            return entries.last().map(|entry| Arc::clone(&entry.value));
        }
        let (value, bytes) = load()?;
        let value = Arc::new(value);
        if let Some(mut entries) = try_lock(&self.entries) {
            entries.retain(|entry| entry.version != version);
            while entries.len() >= MAX_FILES
                || !entries.is_empty()
                    && entries.iter().map(|e| e.bytes).sum::<usize>() + bytes > self.max_bytes
            {
                entries.remove(0);
            }
            entries.push(Entry { version, bytes, value: Arc::clone(&value) });
        }
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::FileId;

    fn loads(cache: &Cache<()>, inode: u64, bytes: usize) -> bool {
        let version = Version { file: FileId { device: 0, inode }, changed: (0, 0), size: 0 };
        let mut loaded = false;
        let load = || {
            loaded = true;
            Some(((), bytes))
        };
        cache.get(version, load).unwrap();
        loaded
    }

    #[test]
    fn least_recently_used_file_makes_room() {
        let cache = Cache::new(100);
        let loaded = [1, 2, 1, 3, 1, 2].map(|inode| loads(&cache, inode, 40));
        assert_eq!(loaded, [true, true, false, true, false, true]);
    }

    #[test]
    fn lock_that_is_never_released_blocks_nobody() {
        let cache = Cache::new(100);
        std::mem::forget(cache.entries.lock());
        assert!(loads(&cache, 1, 1) && loads(&cache, 1, 1));
    }
}
