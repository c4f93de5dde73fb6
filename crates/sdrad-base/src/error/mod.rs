//! Host or domain: what went wrong, where, and what to do about it.

mod kind;
mod nested;
mod place;
mod text;

use std::any::Any;
use std::borrow::Cow;
use std::io;
use std::sync::{Mutex, PoisonError};

use crate::os::Errno;
use crate::report::{Backtrace, Capture, Location};
pub use kind::ErrorKind;
pub use nested::Summary;
pub use place::{Access, CAPTURES_ARE_READ_ONLY, Place};

/// What is wrong with a value.
#[derive(Debug)]
pub struct Invalid(pub &'static str);

/// A call that failed, or a domain that could not start.
///
/// `Display` says what happened, where, and what to do. `Debug` adds the backtrace.
///
/// Code in a domain can return one, such as a child's. It then has no backtrace, and says only
/// what that code claims.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    cause: Cause,
    help: Option<Cow<'static, str>>,
    address: Option<usize>,
    place: Option<Place>,
    capture: Option<Box<Capture>>,
    last_words: Option<String>,
    phase: Phase,
    /// Whether the call has run to its end, or unwound, so that nothing suggests damage.
    is_orderly: bool,
    was_reset: bool,
    /// How many more domains around the one that failed must fail too.
    ancestors: usize,
}

/// Kept unformatted, so that a rewind does not pay for text that nobody reads.
enum Cause {
    Text(Cow<'static, str>),
    Access(Access),
    Exit(i32),
    Panic {
        message: String,
        location: String,
    },
    /// A child's error, as its parent gets it.
    Reported {
        text: String,
        status: Option<i32>,
        message: Option<String>,
    },
    /// A panic of the host's during a call, on its way to the caller. No user sees this error.
    HostPanic(Mutex<Box<dyn Any + Send>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Call,
    Thread,
    Child,
    Boot,
    Setup,
    End,
}

impl Error {
    /// What kind of failure it was.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the domain lost its state by this failure. If so, its globals are as they were at
    /// the start or at the checkpoint, and the handles made since then are stale.
    ///
    /// It is `false` for a request that was refused before the domain ran, such as a call with a
    /// stale handle. For an error that a call has returned as a value, it is about the child that
    /// failed.
    pub fn was_reset(&self) -> bool {
        self.0.was_reset
    }

    /// The address of a bad access, where the CPU reports one.
    pub fn address(&self) -> Option<usize> {
        self.0.address
    }

    /// What lies at [`Error::address`].
    pub fn place(&self) -> Option<Place> {
        self.0.place
    }

    /// The instruction at which the domain stopped, if it is in a program or library.
    pub fn location(&self) -> Option<&Location> {
        self.0.capture.as_ref()?.location()
    }

    /// The calls that were in progress in the domain, if it was running.
    ///
    /// The first use reads symbols and debug information from disk, which can take
    /// a while. A file that has changed since the crash gives no names.
    /// Without the Cargo feature `backtrace` it is always `None`.
    pub fn backtrace(&self) -> Option<&Backtrace> {
        self.0.capture.as_deref().filter(|_| cfg!(feature = "backtrace")).map(Capture::backtrace)
    }

    /// The status that the domain passed to `exit` or `_exit`.
    pub fn exit_status(&self) -> Option<i32> {
        match self.0.cause {
            Cause::Exit(status) => Some(status),
            Cause::Reported { status, .. } => status,
            _ => None,
        }
    }

    /// The message of a Rust panic.
    pub fn panic_message(&self) -> Option<&str> {
        match &self.0.cause {
            Cause::Panic { message, .. } => Some(message),
            Cause::Reported { message, .. } => message.as_deref(),
            _ => None,
        }
    }

    /// The start and end of what the domain wrote to standard error during the call, such as
    /// the text of an `assert`, an exception's `what()`, or glibc's heap message.
    pub fn last_words(&self) -> Option<&str> {
        self.0.last_words.as_deref()
    }
}

/// For the runtime alone.
#[doc(hidden)]
impl Error {
    fn with_cause(kind: ErrorKind, cause: Cause) -> Error {
        let phase = Phase::Call;
        Error(Box::new(Details {
            kind,
            cause,
            help: None,
            address: None,
            place: None,
            capture: None,
            last_words: None,
            phase,
            is_orderly: false,
            was_reset: false,
            ancestors: 0,
        }))
    }

    pub fn new(kind: ErrorKind, what: impl Into<Cow<'static, str>>) -> Error {
        Error::with_cause(kind, Cause::Text(what.into()))
    }

    pub fn access(access: Access, address: usize, place: Place) -> Error {
        Error::with_cause(ErrorKind::AccessViolation, Cause::Access(access)).at(address, place)
    }

    pub fn exited(status: i32) -> Error {
        Error::with_cause(ErrorKind::Exit, Cause::Exit(status))
    }

    /// `note` is the source location and the message, with a NUL between them.
    pub fn panicked(note: Option<String>) -> Error {
        let (location, message) =
            note.as_deref().and_then(|note| note.split_once('\0')).unwrap_or_default();
        Error::with_cause(
            ErrorKind::Panic,
            Cause::Panic { message: message.into(), location: location.into() },
        )
    }

    pub fn invalid(reason: &str) -> Error {
        Error::new(ErrorKind::InvalidValue, format!("domain produced an invalid value: {reason}"))
            .help("return only valid values that the closure built in the domain's own memory")
    }

    pub fn invalid_input(Invalid(reason): Invalid) -> Error {
        Error::new(
            ErrorKind::InvalidValue,
            format!("a value cannot be copied into the domain: {reason}"),
        )
    }

    /// A copy of the kind, headline and help. The evidence is not copied.
    pub fn again(&self) -> Error {
        let mut error = Error::new(self.0.kind, self.headline().to_string());
        error.0.help.clone_from(&self.0.help);
        error
    }

    pub fn stale(what: impl Into<Cow<'static, str>>) -> Error {
        Error::new(ErrorKind::Stale, what)
    }

    pub fn host_panic(payload: Box<dyn Any + Send>) -> Error {
        Error::with_cause(ErrorKind::Stale, Cause::HostPanic(Mutex::new(payload)))
    }

    /// Resumes the host's panic, if this error carries one.
    pub fn or_resume_panic(self) -> Error {
        if let Cause::HostPanic(payload) = self.0.cause {
            std::panic::resume_unwind(payload.into_inner().unwrap_or_else(PoisonError::into_inner));
        }
        self
    }

    /// The target is none that a back end is written for.
    pub fn no_back_end(action: &str) -> Error {
        use std::env::consts::{ARCH, OS};
        let libc = if cfg!(target_env = "musl") { " with musl" } else { "" };
        let what = format!("cannot {action}: sdrad has no back end for {ARCH} {OS}{libc}");
        Error::new(ErrorKind::Unsupported, what).help(
            "it contains crashes on 64-bit x86 and Arm Linux with glibc; to develop elsewhere, with no \
             protection, see `Backend::unprotected`",
        )
    }

    pub fn cancelled() -> Error {
        Error::new(ErrorKind::Cancelled, "the call was cancelled")
    }

    pub fn orphaned() -> Error {
        Error::stale("domain had a call, thread, file lock, buffer, grant, child or process when the host forked")
            .help("its state stayed with the parent, so it starts afresh")
    }

    pub fn no_mapping(errno: Errno) -> Error {
        if errno == Errno(libc::EFBIG) {
            return Error::new(ErrorKind::Unsupported, "the size of files is limited").help(
                "the process back end keeps its memory in a sparse file; use `ulimit -f unlimited`",
            );
        }
        if matches!(errno.0, libc::EMFILE | libc::ENFILE) {
            return Error::no_descriptor();
        }
        if matches!(errno.0, libc::EACCES | libc::EPERM) {
            let what = format!("the system forbids a mapping that a domain needs: {errno}");
            return Error::new(ErrorKind::Unsupported, what).help(
                "memory must be able to become executable; look for `MemoryDenyWriteExecute`, a \
                 `noexec` mount, or a denial by SELinux or AppArmor",
            );
        }
        Error::new(ErrorKind::ResourceLimit, format!("cannot map memory for a domain: {errno}"))
            .help("use fewer domains, or raise vm.max_map_count or RLIMIT_AS")
    }

    pub fn no_thread(error: &io::Error) -> Error {
        Error::new(ErrorKind::ResourceLimit, format!("cannot start a thread: {error}"))
            .help("raise RLIMIT_NPROC, or the cgroup's pids.max")
    }

    pub fn no_descriptor() -> Error {
        Error::new(ErrorKind::ResourceLimit, "the process has run out of file descriptors")
            .help("raise RLIMIT_NOFILE, or bound a leak with `Builder::descriptor_limit`")
    }

    pub fn help(mut self, help: impl Into<Cow<'static, str>>) -> Error {
        self.0.help = Some(help.into());
        self
    }

    pub fn at(mut self, address: usize, place: Place) -> Error {
        (self.0.address, self.0.place) = (Some(address), Some(place));
        self
    }

    /// A panic keeps the place where it began.
    pub fn with_capture(mut self, capture: Box<Capture>) -> Error {
        if !self.0.is_orderly {
            self.0.capture = Some(capture);
        }
        self
    }

    pub fn with_last_words(mut self, words: Option<String>) -> Error {
        self.0.last_words = self.0.last_words.take().or(words);
        self
    }

    /// Redacts whatever came from a private domain's memory or registers. `call` names the
    /// domain's system call.
    pub fn without_contents(mut self, call: impl FnOnce() -> &'static str) -> Error {
        self.0.address = None;
        if self.0.kind == ErrorKind::SyscallDenied {
            let name = call();
            let what = format!("private domain tried to call {name} in a way that is not allowed");
            self.0.cause = Cause::Text(what.into());
            self.0.help =
                Some("to see the arguments, run it once without `Builder::private`".into());
        }
        self
    }

    /// Keeps the evidence, and takes the kind and message from `other`.
    pub fn reword(self, mut other: Error) -> Error {
        (other.0.capture, other.0.last_words) = (self.0.capture, self.0.last_words);
        other
    }

    pub fn in_thread(mut self) -> Error {
        (self.0.phase, self.0.is_orderly) = (Phase::Thread, false);
        self
    }

    pub fn orderly(mut self) -> Error {
        self.0.is_orderly = true;
        self
    }

    pub fn after_reset(mut self) -> Error {
        self.0.was_reset = true;
        self
    }

    pub fn is_orderly(&self) -> bool {
        self.0.is_orderly
    }

    /// Gives what `other` says as the likely cause.
    pub fn hinted_by(self, other: &Error) -> Error {
        self.help(format!("{}; {}", other.headline(), other.0.help.as_deref().unwrap_or_default()))
    }

    /// Adds how the library's own handler for this crash has ended.
    pub fn handled_with(self, end: &Error) -> Error {
        let own = self.0.help.as_deref().map(|help| format!("{help}; ")).unwrap_or_default();
        self.help(format!("{own}its own signal handler then ran, and the {}", end.headline()))
    }

    /// Adds to the help, if the domain failed in a step of its set-up.
    pub fn with_setup_help(self, more: &str) -> Error {
        if self.0.phase != Phase::Setup {
            return self;
        }
        let own = self.0.help.as_deref().map(|help| format!("{help}; ")).unwrap_or_default();
        self.help(own + more)
    }

    pub fn during_setup(self) -> Error {
        self.during(Phase::Setup)
    }

    pub fn during_end(self) -> Error {
        self.during(Phase::End)
    }

    fn during(mut self, phase: Phase) -> Error {
        if self.0.phase == Phase::Call && !self.is_reported() {
            self.0.phase = phase;
        }
        self
    }

    pub fn is_from_thread(&self) -> bool {
        self.0.phase == Phase::Thread
    }

    /// A program that fails to start is one that domains do not support.
    pub fn during_boot(mut self, words: Option<String>) -> Error {
        use ErrorKind::{Cancelled, Killed, ResourceLimit, Timeout, Unsupported};
        if !matches!(self.0.kind, Cancelled | Killed | ResourceLimit | Timeout | Unsupported) {
            (self.0.kind, self.0.phase) = (ErrorKind::Unsupported, Phase::Boot);
            self.0.help = Some(
                "constructors run again in each domain, where they cannot write files or use sockets; \
                 turn that feature of the library off, load it with `dlopen` in `Builder::init`, or \
                 guard a constructor of your own with `sdrad::in_domain()`"
                    .into(),
            );
        }
        self.with_last_words(words)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<Invalid> for Error {
    #[cold]
    fn from(Invalid(reason): Invalid) -> Error {
        Error::invalid(reason)
    }
}
