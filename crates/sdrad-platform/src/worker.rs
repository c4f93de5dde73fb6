//! Host: the runtime's own threads.
//!
//! They are plain pthreads, because a `std::thread` aborts the process if it starts
//! when no mapping is left.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::{io, ptr};

use sdrad_base::{Error, os};

type Body = Box<dyn FnOnce() + Send>;

static IS_RESCHEDULED: AtomicBool = AtomicBool::new(false);

/// Call this before a real thread gets an affinity or a priority that a domain has asked for.
pub fn note_rescheduling() {
    IS_RESCHEDULED.store(true, Relaxed);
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
        if !IS_RESCHEDULED.load(Relaxed) {
            return Worker::spawn_inheriting(name, body);
        }
        // It stays until its turn, since glibc takes a thread that has ended for the calling one.
        let (turn, wait) = mpsc::sync_channel::<()>(0);
        let worker = Worker::spawn_inheriting(name, move || {
            let _ = wait.recv();
            // Without a privilege it cannot go down.
            let _ = os::nice(os::pid()).and_then(|nice| os::set_nice(0, nice));
            body();
        })?;
        // From here, since the new thread may not get to run beside this one.
        let set = sdrad_sys::sdrad_first_affinity();
        let [policy, sched_priority] = os::scheduler(os::pid()).unwrap_or_default();
        // SAFETY: the thread is neither joined nor detached, and both calls only read.
        unsafe {
            libc::pthread_setaffinity_np(worker.thread, set.len(), set.as_ptr().cast());
            libc::pthread_setschedparam(
                worker.thread,
                policy,
                &libc::sched_param { sched_priority },
            );
        }
        drop(turn);
        Ok(worker)
    }

    /// As [`Worker::spawn`], with the calling thread's scheduling.
    pub fn spawn_inheriting(
        name: &'static CStr,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<Worker, Error> {
        extern "C" fn start(body: *mut c_void) -> *mut c_void {
            // SAFETY: `spawn` has given this thread the box.
            unsafe { Box::from_raw(body.cast::<Body>())() };
            ptr::null_mut()
        }

        let running = Arc::new(());
        let token = Arc::clone(&running);
        let body: *mut Body = Box::into_raw(Box::new(Box::new(move || {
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

    /// Runs `body` on a new thread with the calling thread's scheduling, and waits for it.
    pub fn run<R: Send>(name: &'static CStr, body: impl FnOnce() -> R + Send) -> Result<R, Error> {
        let mut result = None;
        let job: Box<dyn FnOnce() + Send + '_> = Box::new(|| result = Some(body()));
        // SAFETY: the thread has ended, or never began, before what the job borrows goes away.
        let job = unsafe { mem::transmute::<Box<dyn FnOnce() + Send + '_>, Body>(job) };
        Worker::spawn_inheriting(name, job)?.join();
        Ok(result.expect("a panic on that thread aborts"))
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
