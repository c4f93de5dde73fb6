//! Host: the supervisor's threads that answer calls.
//!
//! One at a time has the *turn*, and takes one call after another. So no call of the program's can change a
//! path between another's check and its effect. A thread gives the turn up before a call that may wait.

#![forbid(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};

use libc::{pid_t, seccomp_notif};
use sdrad_base::os::{self, Errno};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::worker::Worker;

use super::answer::{self, Outcome};
use super::call::ProgramCall;
use super::kernel::{self, Credentials, ERESTARTSYS, Listener, Tracee};
use super::report;
use super::status::Status;
use super::tree::{Tree, Wait};
use crate::task::{Halt, Stop};

/// Ends a wait of the supervisor's.
pub const CUT: c_int = libc::SIGUSR1;

struct Service {
    tree: Arc<Tree>,
    listener: Listener,
    turn: Mutex<()>,
    /// How many threads wait for the turn.
    spare: AtomicUsize,
    /// The capabilities that the supervisor can use. Without any, no thread of the program has other credentials.
    permitted: u64,
}

/// One thread of the supervisor.
pub struct Servant<'a> {
    service: &'a Arc<Service>,
    turn: Option<MutexGuard<'a, ()>>,
    credentials: Option<Arc<Credentials>>,
}

pub fn start(
    tree: Arc<Tree>,
    listener: impl FnOnce() -> Result<Listener, Errno> + Send + 'static,
) -> Result<(), Errno> {
    let first = move || {
        let status = Status::of(os::pid());
        // If the process has no listener, it has said why, and ends.
        let Ok(listener) = listener() else { return };
        let permitted = status.as_ref().map_or(u64::MAX, |it| it.number("CapPrm", 16));
        let credentials = status.and_then(|it| it.credentials()).ok().map(Arc::new);
        let (turn, spare) = (Mutex::new(()), AtomicUsize::new(1));
        serve(&Arc::new(Service { tree, listener, turn, spare, permitted }), credentials);
    };
    Worker::spawn_inheriting(c"sdrad-run", first).map(drop).map_err(|_| Errno(libc::EAGAIN))
}

fn serve(service: &Arc<Service>, credentials: Option<Arc<Credentials>>) {
    let mut servant = Servant { service, turn: None, credentials };
    loop {
        servant.turn = Some(os::lock(&service.turn));
        service.spare.fetch_sub(1, SeqCst);
        while servant.turn.is_some() {
            match service.listener.receive() {
                Ok(notice) => servant.reply(&notice),
                Err(_) if service.listener.is_deserted() => return,
                // A signal has taken the call back.
                Err(_) => {}
            }
        }
        service.spare.fetch_add(1, SeqCst);
    }
}

impl<'a> Servant<'a> {
    pub fn tree(&self) -> &'a Tree {
        &self.service.tree
    }

    fn reply(&mut self, notice: &seccomp_notif) {
        let (service, thread) = (self.service, notice.pid as pid_t);
        let (number, args) = (notice.data.nr.into(), notice.data.args.map(|it| it as usize));
        let outcome =
            self.imitate(thread).and_then(|()| answer::answer(self, Tracee(thread), number, args));
        let has_waited = match outcome {
            Ok(Outcome::Proceed) => ProgramCall::may_wait(number),
            _ => matches!(outcome, Err(Stop::Interrupted)),
        };
        let process = service.tree.with_thread(thread, |it| {
            it.last_wait = has_waited.then_some((number, args));
            it.process
        });
        let result = match outcome {
            Ok(Outcome::Proceed) => None,
            Ok(Outcome::Value(value)) => Some(Ok(value)),
            Ok(Outcome::Descriptor(fd, closes_on_exec)) => {
                let Err(errno) = service.listener.reply_with(notice.id, &fd, closes_on_exec) else {
                    return;
                };
                Some(Err(errno))
            }
            Err(Stop::Errno(errno)) => Some(Err(Errno(errno))),
            Err(Stop::Interrupted) => Some(Err(Errno(ERESTARTSYS))),
            Err(stop) => {
                if let (Stop::Halt(Halt::Failed(error)), Some(process)) = (stop, process) {
                    report::end(&service.tree, process, &error);
                }
                Some(Err(Errno(libc::EPERM)))
            }
        };
        service.listener.reply(notice.id, result);
    }

    /// Takes the credentials of `thread`, so that the kernel allows the supervisor no more than it.
    fn imitate(&mut self, thread: pid_t) -> Result<(), Stop> {
        let Service { tree, permitted, .. } = &**self.service;
        if *permitted == 0 || !tree.ways.guards {
            return Ok(());
        }
        let wanted = match tree.with_thread(thread, |it| it.credentials.clone()).flatten() {
            Some(known) => known,
            None => Arc::new(Status::of(thread)?.credentials()?),
        };
        tree.with_thread(thread, |it| it.credentials = Some(Arc::clone(&wanted)));
        if self.credentials.take().as_ref() != Some(&wanted) {
            wanted.assume(*permitted).map_err(|errno| {
                Error::new(
                    ErrorKind::Unsupported,
                    format!("sdrad cannot act as the program's new user: {errno}"),
                )
                .help("start `sdrad` as that user")
            })?;
        }
        self.credentials = Some(wanted);
        Ok(())
    }

    /// Whether the supervisor has capabilities that the thread which it imitates lacks.
    pub fn has_spare_rights(&self) -> bool {
        self.credentials.as_ref().is_some_and(|it| self.service.permitted & !it.capabilities != 0)
    }

    /// Runs `body` with the capabilities of that thread, and `more`.
    pub fn with_rights<T>(
        &self,
        more: u64,
        body: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let own = self.credentials.as_ref().map_or(0, |it| it.capabilities);
        let set = |more: u64| kernel::set_capabilities(own | more, self.service.permitted);
        let result = set(more).and_then(|()| body());
        // It has had these before. To go on with others would lend them to the next call.
        set(kernel::REACH).unwrap_or_else(|_| std::process::abort());
        result
    }

    /// Makes a call that may wait, on behalf of `thread`. A signal for that ends the wait.
    pub fn wait<T>(
        &mut self,
        thread: Tracee,
        mut call: impl FnMut() -> Result<T, Errno>,
    ) -> Result<T, Stop> {
        let (service, tree) = (self.service, self.tree());
        if self.turn.is_some() && service.spare.load(SeqCst) == 0 {
            let (shared, credentials) = (Arc::clone(service), self.credentials.clone());
            Worker::spawn_inheriting(c"sdrad-run", move || serve(&shared, credentials))?;
            service.spare.fetch_add(1, SeqCst);
        }
        self.turn = None;
        let (own, mask) = (os::tid(), os::swap_signal_mask(!(1 << (CUT - 1))));
        os::lock(&tree.waits).insert(own, Wait { thread: thread.0, is_cut: false });
        if !tree.is_watched.swap(true, SeqCst) {
            kernel::wake_tracer();
        }
        let result = loop {
            match call() {
                Err(Errno(libc::EINTR)) if os::lock(&tree.waits)[&own].is_cut => {
                    break Err(Stop::Interrupted);
                }
                Err(Errno(libc::EINTR)) => {}
                result => break result.map_err(|errno| Stop::Errno(errno.0)),
            }
        };
        os::lock(&tree.waits).remove(&own);
        os::swap_signal_mask(mask);
        result
    }
}

/// In the tracer: ends each wait whose thread has a signal to take, or has gone.
pub fn cut_waits(tree: &Tree) {
    let mut waits = os::lock(&tree.waits);
    tree.is_watched.store(!waits.is_empty(), SeqCst);
    for (servant, wait) in waits.iter_mut() {
        let is_due = || {
            !tree.has(wait.thread)
                || Status::of(wait.thread).is_ok_and(|it| it.has_signal_to_take())
        };
        if !wait.is_cut && is_due() {
            // Another thread may take the signal, and this one must restart its call all the same.
            Tracee(wait.thread).interrupt();
            wait.is_cut = true;
        }
        if wait.is_cut {
            let _ = kernel::signal_thread(os::pid(), *servant, CUT);
        }
    }
}
