//! Host: the supervisor's first thread. It follows each thread of the program from its start to its end.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{c_int, c_long};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use libc::{PTRACE_EVENT_CLONE, PTRACE_EVENT_FORK, PTRACE_EVENT_VFORK, pid_t};
use sdrad_abi::arch::numbers;
use sdrad_abi::syscalls;
use sdrad_base::os::{self, Errno};
use sdrad_base::{Error, ErrorKind};
use sdrad_sys::layout::TRAP_ARCH;

use super::kernel::{self, ERESTARTNOHAND, ERESTARTNOINTR, ERESTARTSYS, Event, Tracee};
use super::limits::Meter;
use super::report::{self, LastWords};
use super::status::Status;
use super::tree::{Image, Thread, Tree};
use super::ways::Way;
use super::{Owner, arch, exec, serve};

/// How often it looks at the limits, and at the calls that wait.
const TICK: Duration = Duration::from_millis(10);

pub struct Tracer {
    tree: Arc<Tree>,
    owner: Owner,
    /// The process that has entered, until it ends.
    first: Option<pid_t>,
    /// Whether that has run a program.
    has_begun: bool,
    /// New threads that stay stopped until their parents' events tell what they are.
    unclaimed: HashMap<pid_t, Instant>,
    last_words: HashMap<pid_t, LastWords>,
    meter: Meter,
}

impl Tracer {
    pub fn new(tree: Arc<Tree>, first: pid_t, owner: Owner) -> Tracer {
        let (layers, is_command) =
            (vec![Arc::clone(&tree.confinement.rules)], matches!(owner, Owner::Command(_)));
        os::lock(&tree.threads).insert(
            first,
            Thread::new(first, Arc::new(Image { layers, program: None, is_command })),
        );
        let (meter, (unclaimed, last_words)) =
            (Meter::new(tree.confinement.limits), Default::default());
        Tracer { tree, owner, first: Some(first), has_begun: false, unclaimed, last_words, meter }
    }

    /// Returns when no process is left, or when those that are left are to end with the supervisor.
    pub fn run(mut self) {
        loop {
            let is_watched = self.tree.is_watched.load(SeqCst);
            let is_idle = match kernel::next_event() {
                Ok(Some((thread, Event::Stopped { signal, event }))) => {
                    self.stopped(thread, signal, event);
                    false
                }
                Ok(Some((thread, Event::Ended))) if self.ended(thread) => false,
                Ok(None) => true,
                _ => return,
            };
            if self.meter.is_due(TICK) {
                self.settle_orphans();
                if is_watched {
                    serve::cut_waits(&self.tree);
                }
                if let Err(error) = self.meter.check(&self.tree) {
                    self.end_all(&error);
                }
            }
            if is_idle {
                let ticks = is_watched || self.meter.needs_ticks() || !self.unclaimed.is_empty();
                kernel::await_event(ticks.then_some(TICK));
            }
        }
    }

    /// Goes on tracing, so that the owner hears of the end.
    fn end_all(&mut self, error: &Error) {
        let processes = self.tree.processes();
        let subject = self.first.or(processes.first().copied());
        let print = subject.map(|process| report::prepare(&self.tree, process, error));
        processes
            .into_iter()
            .for_each(|process| _ = kernel::signal_process(process, libc::SIGKILL));
        print.into_iter().for_each(|print| print());
    }

    /// A parent that is killed within its `fork` has no event for that. Where a program can have a narrower policy,
    /// nothing then tells which one the child has, so it ends too.
    fn settle_orphans(&mut self) {
        let rules = Arc::clone(&self.tree.confinement.rules);
        let patience = if rules.has_narrower() { 500 * TICK } else { 5 * TICK };
        let orphans = self.unclaimed.extract_if(|_, since| since.elapsed() > patience);
        for id in Vec::from_iter(orphans.map(|it| it.0)) {
            let process = Status::of(id).map_or(id, |it| it.number("Tgid", 10) as pid_t);
            let image =
                Image { layers: vec![Arc::clone(&rules)], program: None, is_command: false };
            os::lock(&self.tree.threads).insert(id, Thread::new(process, Arc::new(image)));
            if self.meter.has_run_out() {
                let _ = kernel::signal_process(process, libc::SIGKILL);
            } else if rules.has_narrower() {
                let what = "its parent was killed within `fork`, so its policy is not known";
                report::end(&self.tree, process, &Error::new(ErrorKind::SyscallDenied, what));
            } else {
                Tracee(id).resume(0);
            }
        }
    }

    /// Returns whether the supervisor goes on.
    fn ended(&mut self, thread: Tracee) -> bool {
        let id = thread.0;
        self.unclaimed.remove(&id);
        let mut threads = os::lock(&self.tree.threads);
        let (is_process, is_last) =
            (threads.remove(&id).is_some_and(|it| it.process == id), threads.is_empty());
        drop(threads);
        if is_process {
            self.meter.note_end(id);
            self.last_words.remove(&id);
        }
        let was_first = self.first.take_if(|first| *first == id).is_some();
        match &mut self.owner {
            Owner::Domain if was_first => return false,
            Owner::Command(at_end) if (was_first || is_last) && self.has_begun => {
                if let Err(what) = at_end() {
                    report::print(&self.tree, id, &Error::new(ErrorKind::Io, what));
                }
            }
            _ => {}
        }
        if was_first {
            // Whoever reads the other end must not wait for a daemon that the program has left.
            *os::lock(&self.tree.stderr) = None;
        }
        thread.reap();
        true
    }

    fn stopped(&mut self, thread: Tracee, signal: c_int, event: c_int) {
        let Some(process) = self.tree.with_thread(thread.0, |it| it.process) else {
            self.unclaimed.insert(thread.0, Instant::now());
            return;
        };
        let outcome = match event {
            0 => {
                self.before_signal(thread, process, signal);
                return thread.resume(signal);
            }
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => return thread.listen(),
            PTRACE_EVENT_FORK | PTRACE_EVENT_VFORK | PTRACE_EVENT_CLONE => {
                if let Err(error) = self.claim_child(thread, process) {
                    self.end_all(&error);
                }
                Ok(())
            }
            libc::PTRACE_EVENT_EXEC => {
                self.has_begun = true;
                self.last_words.remove(&process);
                exec::verify(&self.tree, thread)
            }
            libc::PTRACE_EVENT_SECCOMP => self.before_call(thread, process),
            _ => Ok(()),
        };
        match outcome {
            Ok(()) => thread.resume(0),
            Err(error) => report::end(&self.tree, process, &error),
        }
    }

    fn claim_child(&mut self, parent: Tracee, parents_process: pid_t) -> Result<(), Error> {
        let Some(child) = parent.other_id().ok().map(Tracee).filter(|it| it.is_traced()) else {
            return Ok(());
        };
        let is_thread =
            kernel::signal_thread(parents_process, child.0, 0) != Err(Errno(libc::ESRCH));
        let process = if is_thread { parents_process } else { child.0 };
        let mut threads = os::lock(&self.tree.threads);
        let image = Arc::clone(&threads[&parent.0].image);
        threads.entry(child.0).or_insert_with(|| Thread::new(process, image));
        let count = threads.len();
        drop(threads);
        if self.meter.has_run_out() {
            let _ = kernel::signal_process(process, libc::SIGKILL);
        }
        self.meter.check_threads(count)?;
        if self.unclaimed.remove(&child.0).is_some() {
            child.resume(0);
        }
        Ok(())
    }

    fn before_call(&mut self, thread: Tracee, process: pid_t) -> Result<(), Error> {
        let denied = |what: String, help: &'static str| {
            Err(Error::new(ErrorKind::SyscallDenied, format!("program tried to {what}")).help(help))
        };
        let Ok((interface, number, args)) = thread.call() else {
            return denied("make an unknown call".into(), "");
        };
        match self.tree.ways.of(number, &args) {
            _ if interface != TRAP_ARCH => {
                return denied(
                    "make a 32-bit system call".into(),
                    "only 64-bit programs can be confined",
                );
            }
            Way::Refuse => {
                let help =
                    "it could reach other processes, or get past the policy, so no rule allows it";
                return denied(format!("call {}", syscalls::name(number)), help);
            }
            // Anything else comes from a filter of the program's own.
            Way::Note => {}
            _ => return Ok(()),
        }
        match number {
            libc::SYS_write | libc::SYS_writev => {
                self.last_words.entry(process).or_default().push(thread, number, &args)
            }
            libc::SYS_umask => self.tree.has_own_umask.store(true, SeqCst),
            _ => _ = self.tree.with_thread(thread.0, |it| it.credentials = None),
        }
        Ok(())
    }

    fn before_signal(&mut self, thread: Tracee, process: pid_t, signal: c_int) {
        let Ok(mut registers) = thread.registers() else { return };
        if report::is_crash(thread, signal) {
            let words = self.last_words.remove(&process).and_then(LastWords::into_text);
            if matches!(self.owner, Owner::Command(_)) {
                report::crash(&self.tree, thread, signal, &registers, words);
            }
            return;
        }
        let Some((number, args, errno)) = arch::interrupted_call(&registers) else { return };
        let has_waited = || {
            self.tree.with_thread(thread.0, |it| it.last_wait == Some((number, args))) == Some(true)
        };
        let errno = match errno {
            // The call was still on its way to the supervisor. Natively it would have been too quick for the signal.
            ERESTARTSYS if self.tree.ways.of(number, &args) == Way::Ask && !has_waited() => {
                ERESTARTNOINTR
            }
            // The kernel drops an ignored signal, unless the thread is traced.
            libc::EINTR if waits_for_ever(number, &args) && is_ignored(thread, signal) => {
                ERESTARTNOHAND
            }
            _ => return,
        };
        arch::set_errno(&mut registers, errno);
        thread.set_registers(&registers);
    }
}

/// Among the calls that no signal restarts.
fn waits_for_ever(number: c_long, args: &[usize; 6]) -> bool {
    match number {
        numbers::SYS_epoll_wait | libc::SYS_epoll_pwait => (args[3] as c_int) < 0,
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => args[3] == 0,
        libc::SYS_rt_sigtimedwait => args[2] == 0,
        _ => number == libc::SYS_semop,
    }
}

fn is_ignored(thread: Tracee, signal: c_int) -> bool {
    let by_default = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH].contains(&signal);
    Status::of(thread.0)
        .is_ok_and(|it| it.has("SigIgn", signal) || by_default && !it.has("SigCgt", signal))
}
