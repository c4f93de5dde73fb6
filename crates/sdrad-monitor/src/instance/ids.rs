//! Host: the ids by which a domain knows its threads, and what the kernel gets for them.

use std::ffi::c_int;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use sdrad_base::os;

use crate::instance::{Thread, Threads};

/// No real thread has an id this large, which is the kernel's `PID_MAX_LIMIT`.
const FIRST: u32 = 1 << 22;
/// The id of a thread's clock has room for no larger one.
const END: u32 = 1 << 28;

/// An id for a thread that is not always the same real thread, such as an instance's caller.
/// Process-shared mutexes need it to differ between instances.
pub fn virtual_tid() -> c_int {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let mixed =
        (os::pid() as u32).wrapping_mul(2_654_435_761).wrapping_add(COUNT.fetch_add(1, Relaxed));
    (FIRST + mixed % (END - FIRST)) as c_int
}

impl Threads {
    /// The caller is the main thread, so it also goes by the id of the process.
    pub fn find(&self, id: c_int) -> Option<Arc<Thread>> {
        let has_id = |thread: &&Arc<Thread>| id > 0 && thread.tid.load(Acquire) == id;
        let found = [&self.caller].into_iter().find(has_id).cloned();
        found
            .or_else(|| self.others().live().find(has_id).cloned())
            .or_else(|| (id == os::pid()).then(|| Arc::clone(&self.caller)))
    }

    /// An id that is none of the domain's stays as it is.
    pub fn real_id(&self, id: c_int) -> c_int {
        if id == 0 { 0 } else { self.find(id).map_or(id, |thread| thread.control.host_tid()) }
    }

    /// The ids that `gettid` gives the threads, in order.
    pub fn ids(&self) -> Vec<c_int> {
        let mut ids: Vec<c_int> = self.others().live().map(|it| it.tid.load(Acquire)).collect();
        ids.push(os::pid());
        ids.sort_unstable();
        ids
    }

    /// Whether `path` is the real path of the name of a thread that the domain has started.
    pub fn is_name_file(&self, path: &Path) -> bool {
        let name = |tid: c_int| format!("/proc/{}/task/{tid}/comm", os::pid());
        self.others().live().any(|thread| *path == *name(thread.control.host_tid()))
    }
}
