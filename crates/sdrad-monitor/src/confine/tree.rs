//! Host: the threads of a program and of all that it has started, as the supervisor's own threads share them.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ffi::c_long;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use libc::pid_t;
use sdrad_base::os::{self, FileId};
use sdrad_policy::Rules;

use super::Confinement;
use super::kernel::{Credentials, Handle};
use super::ways::Ways;

/// What a process runs, and under which rules. Its threads and its children have the same, until an `execve`.
pub struct Image {
    /// Each must allow what it does.
    pub layers: Vec<Arc<Rules>>,
    /// The real path of the program or script. `None` for sdrad's own code, and under no policy.
    pub program: Option<Box<Path>>,
    /// Whether it is the command, whose own `execve` needs no rule.
    pub is_command: bool,
}

pub struct Thread {
    pub process: pid_t,
    pub image: Arc<Image>,
    /// What its last `execve` was allowed to start, with the file that the kernel will map.
    pub next: Option<(FileId, Arc<Image>)>,
    /// These two are filled when they are first needed.
    pub handle: Option<Arc<Handle>>,
    pub credentials: Option<Arc<Credentials>>,
    /// Its last call that the supervisor has seen, if that could wait until a signal ended it.
    pub last_wait: Option<(c_long, [usize; 6])>,
}

impl Thread {
    pub fn new(process: pid_t, image: Arc<Image>) -> Thread {
        Thread { process, image, next: None, handle: None, credentials: None, last_wait: None }
    }
}

/// A call in which a thread of the supervisor waits on behalf of `thread`.
pub struct Wait {
    pub thread: pid_t,
    /// Whether it is to end, so that `thread` can take a signal.
    pub is_cut: bool,
}

pub struct Tree {
    pub confinement: Confinement,
    pub ways: Ways,
    pub threads: Mutex<HashMap<pid_t, Thread>>,
    /// By the id of the supervisor's thread.
    pub waits: Mutex<HashMap<pid_t, Wait>>,
    /// Whether the tracer looks at the waits from time to time.
    pub is_watched: AtomicBool,
    /// Whether some process may have another umask than the supervisor began with.
    pub has_own_umask: AtomicBool,
    /// Where reports go. Without it, each goes to the standard error of the process that it is about.
    pub stderr: Mutex<Option<File>>,
}

impl Tree {
    pub fn with_thread<T>(&self, id: pid_t, body: impl FnOnce(&mut Thread) -> T) -> Option<T> {
        os::lock(&self.threads).get_mut(&id).map(body)
    }

    pub fn has(&self, id: pid_t) -> bool {
        os::lock(&self.threads).contains_key(&id)
    }

    pub fn processes(&self) -> Vec<pid_t> {
        let threads = os::lock(&self.threads);
        threads.iter().filter(|(id, thread)| **id == thread.process).map(|(id, _)| *id).collect()
    }
}
