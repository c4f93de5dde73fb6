//! Host: the runtime's own threads.
//!
//! They are plain pthreads, because a `std::thread` aborts the process if it starts
//! when no mapping is left, and takes the loader's lock as it starts.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int, c_void};
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr};

use sdrad_base::Error;
use sdrad_base::os::{self, ForkLock, Rank};

use crate::mailbox::{Helper, Job};

/// A thread that waits in [`Worker::stand_in`], and its stack.
type Principal = (c_int, Range<usize>);

/// The thread that starts the others once a domain has changed a thread's scheduling.
static NURSERY: ForkLock<Option<Helper>> = ForkLock::new(Rank::Nursery, None);

// None has a destructor, for the reason that `mailbox` gives. The thread's body empties them.
thread_local! {
    /// The threads that wait for this one, outermost first.
    static PRINCIPALS: ManuallyDrop<RefCell<Vec<Principal>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
    /// Whether [`Worker::spawn`] has started this thread.
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
    /// The thread that runs [`apart`] for this one, and ends with it.
    static READER: ManuallyDrop<Cell<Option<Helper>>> = const { ManuallyDrop::new(Cell::new(None)) };
}

fn nursery() -> Option<Helper> {
    Helper::own(&mut NURSERY.lock()).clone()
}

/// Call this before a real thread gets scheduling that a domain has asked for. New threads would
/// inherit that, and a lower priority cannot be undone.
pub fn note_rescheduling() -> Result<(), Error> {
    if nursery().is_none() {
        let started = Helper::start(|serve| Worker::spawn_inheriting(c"sdrad-nursery", serve))?;
        Helper::own(&mut NURSERY.lock()).get_or_insert(started);
    }
    Ok(())
}

/// Runs `read`, which opens files and uses no other descriptor.
///
/// A background thread would take, at any moment, the number that the host expects from its next `open`,
/// and would fail when the host has none left. So for such a thread `read` runs on another, which has an
/// empty descriptor table of its own. Where that cannot be had, it runs here.
pub fn apart<R: Send + 'static>(read: impl FnOnce() -> R + Send + 'static) -> R {
    let is_due = IS_BACKGROUND.get() && os::filter::Call::CloseRange.refusal().is_none();
    match is_due.then(reader).flatten() {
        Some(reader) => reader.run(read),
        None => read(),
    }
}

fn reader() -> Option<Helper> {
    let spawn = |serve: Job| {
        Worker::spawn_inheriting(c"sdrad-reader", || {
            let all = [0, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize];
            // SAFETY: the call takes no pointer, and closes only this thread's copies.
            let _ = unsafe { os::syscall(libc::SYS_close_range, &all) };
            serve();
        })
    };
    READER.with(|slot| {
        let reader = Helper::own(&mut slot.take()).take().or_else(|| Helper::start(spawn).ok());
        slot.set(reader.clone());
        reader
    })
}

/// Whether thread `tid` waits for this one, which stands in for it.
pub fn stands_in_for(tid: c_int) -> bool {
    PRINCIPALS.with(|all| all.borrow().iter().any(|it| it.0 == tid))
}

/// The stack of this thread, or of the user's thread for which it stands in.
pub fn principals_stack() -> Range<usize> {
    let outermost = PRINCIPALS.with(|all| all.borrow().first().map(|it| it.1.clone()));
    outermost.unwrap_or_else(os::own_stack)
}

/// Dropping it detaches the thread.
pub struct Worker {
    thread: libc::pthread_t,
    /// The thread holds a clone until its body has returned.
    running: Arc<()>,
}

impl Worker {
    /// Starts a thread that never takes a signal meant for the host's threads. The calling thread may
    /// have a domain's scheduling, which a thread that serves all domains must not inherit.
    pub fn spawn(
        name: &'static CStr,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<Worker, Error> {
        let body = || {
            IS_BACKGROUND.set(true);
            body();
            READER.with(|slot| Helper::own(&mut slot.take()).take());
        };
        match nursery() {
            Some(nursery) => nursery.run(move || Worker::spawn_inheriting(name, body)),
            None => Worker::spawn_inheriting(name, body),
        }
    }

    /// As [`Worker::spawn`], with the calling thread's scheduling.
    pub fn spawn_inheriting(
        name: &'static CStr,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<Worker, Error> {
        extern "C" fn start(body: *mut c_void) -> *mut c_void {
            // SAFETY: `spawn` has given this thread the box.
            unsafe { Box::from_raw(body.cast::<Job>())() };
            ptr::null_mut()
        }

        let running = Arc::new(());
        let token = Arc::clone(&running);
        let body: *mut Job = Box::into_raw(Box::new(Box::new(move || {
            let _ = nix::sys::prctl::set_name(name);
            body();
            drop(token);
        })));
        let [mut all, mut old] = [MaybeUninit::<libc::sigset_t>::zeroed(); 2];
        let mut thread: libc::pthread_t = 0;
        // SAFETY: the sets are live. The box goes to the thread, or is freed here.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), old.as_mut_ptr());
            let errno: c_int = libc::pthread_create(&mut thread, ptr::null(), start, body.cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), ptr::null_mut());
            if errno != 0 {
                drop(Box::from_raw(body));
                return Err(Error::no_thread(&io::Error::from_raw_os_error(errno)));
            }
        }
        Ok(Worker { thread, running })
    }

    /// Runs `body` on a new thread, and waits for it.
    pub fn run<R: Send>(name: &'static CStr, body: impl FnOnce() -> R + Send) -> Result<R, Error> {
        Worker::wait_for(body, |job| Worker::spawn(name, job))
    }

    /// As [`Worker::run`], on a thread that does this one's work, and starts with its scheduling.
    pub fn stand_in<R: Send>(body: impl FnOnce() -> R + Send) -> Result<R, Error> {
        let mut all = PRINCIPALS.with(|all| all.borrow().clone());
        all.push((os::tid(), os::own_stack()));
        let body = || {
            PRINCIPALS.with(|slot| slot.replace(all));
            let result = body();
            PRINCIPALS.with(|slot| slot.take());
            result
        };
        Worker::wait_for(body, |job| Worker::spawn_inheriting(c"sdrad-caller", job))
    }

    fn wait_for<R: Send>(
        body: impl FnOnce() -> R + Send,
        spawn: impl FnOnce(Job) -> Result<Worker, Error>,
    ) -> Result<R, Error> {
        unsafe extern "C" {
            fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
        }
        const DISABLE: c_int = 1;
        let (mut result, mut state) = (None, 0);
        let job: Box<dyn FnOnce() + Send + '_> = Box::new(|| result = Some(body()));
        // SAFETY: the thread has ended, or never began, before what the job borrows goes away. No
        // cancellation can cut the wait short.
        unsafe {
            pthread_setcancelstate(DISABLE, &mut state);
            let joined =
                spawn(mem::transmute::<Box<dyn FnOnce() + Send + '_>, Job>(job)).map(Worker::join);
            pthread_setcancelstate(state, &mut state);
            joined?;
        }
        // A handler has forked meanwhile, and this is the new process.
        result.ok_or_else(Error::orphaned)
    }

    pub fn is_finished(&self) -> bool {
        Arc::strong_count(&self.running) == 1
    }

    pub fn join(mut self) {
        // SAFETY: the thread is neither joined nor detached yet, and `drop` will not.
        unsafe { libc::pthread_join(mem::take(&mut self.thread), ptr::null_mut()) };
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.thread != 0 {
            // SAFETY: the thread is neither joined nor detached yet.
            unsafe { libc::pthread_detach(self.thread) };
        }
    }
}
