//! Host or domain: status codes, and each thread's last error.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use sdrad::{Error, ErrorKind};

use crate::advice;

/// What a function returns. After any but `SDRAD_OK`, `sdrad_error_message` says more.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum sdrad_status {
    SDRAD_OK = 0,
    /// The caller broke a rule of this API, as with a null pointer or a closed handle. Nothing has changed.
    SDRAD_MISUSE = 1,
    /// The domain used a null or wild pointer, or wrote outside its memory.
    SDRAD_ACCESS_VIOLATION = 2,
    SDRAD_STACK_OVERFLOW = 3,
    /// `abort`, a failed `assert`, a stack protector or heap check, or an uncaught C++ exception.
    SDRAD_ABORT = 4,
    /// `SIGFPE`, as from a division by zero.
    SDRAD_ARITHMETIC = 5,
    SDRAD_ILLEGAL_INSTRUCTION = 6,
    /// The domain called `exit` or `_exit`.
    SDRAD_EXIT = 7,
    /// Rust code panicked.
    SDRAD_PANIC = 8,
    SDRAD_TIMEOUT = 9,
    SDRAD_OUT_OF_MEMORY = 10,
    /// The domain made a system call that could harm the host, or that its policy does not allow.
    SDRAD_SYSCALL_DENIED = 11,
    /// The domain tried to change its own rights, or has code that cannot be made safe.
    SDRAD_UNSAFE_CODE = 12,
    /// A pointer, a length or a policy is not valid.
    SDRAD_INVALID_VALUE = 13,
    /// A callback or grant is gone, or the domain stayed with the parent of a `fork`.
    SDRAD_STALE = 14,
    /// This machine or program does not allow it.
    SDRAD_UNSUPPORTED = 15,
    SDRAD_RESOURCE_LIMIT = 16,
    /// The domain has reached its `rewind_limit`.
    SDRAD_DISABLED = 17,
    /// The domain's process was killed.
    SDRAD_KILLED = 18,
    /// The domain is in a call, on another thread or further up this one's stack.
    SDRAD_BUSY = 19,
    /// Set-up has failed, or the call relied on some that only the host has done. See `sdrad_configure`.
    SDRAD_SETUP = 20,
    /// Output that the call had buffered could not be written.
    SDRAD_IO = 21,
    SDRAD_CANCELLED = 22,
}
use sdrad_status::*;

/// From `SDRAD_ACCESS_VIOLATION` on.
const KINDS: [(ErrorKind, sdrad_status, &CStr); 21] = {
    macro_rules! rows {
        ($($kind:ident $status:ident),*) => {[$((ErrorKind::$kind, $status, {
            let Ok(name) = CStr::from_bytes_with_nul(concat!(stringify!($status), "\0").as_bytes()) else {
                unreachable!()
            };
            name
        })),*]};
    }
    rows!(
        AccessViolation SDRAD_ACCESS_VIOLATION, StackOverflow SDRAD_STACK_OVERFLOW, Abort SDRAD_ABORT,
        Arithmetic SDRAD_ARITHMETIC, IllegalInstruction SDRAD_ILLEGAL_INSTRUCTION, Exit SDRAD_EXIT,
        Panic SDRAD_PANIC, Timeout SDRAD_TIMEOUT, OutOfMemory SDRAD_OUT_OF_MEMORY,
        SyscallDenied SDRAD_SYSCALL_DENIED, UnsafeCode SDRAD_UNSAFE_CODE, InvalidValue SDRAD_INVALID_VALUE,
        Stale SDRAD_STALE, Unsupported SDRAD_UNSUPPORTED, ResourceLimit SDRAD_RESOURCE_LIMIT,
        Disabled SDRAD_DISABLED, Killed SDRAD_KILLED, Busy SDRAD_BUSY, Setup SDRAD_SETUP, Io SDRAD_IO,
        Cancelled SDRAD_CANCELLED
    )
};

pub enum Failure {
    Misuse(&'static str),
    Failed(Error),
}

/// Keeps the failure off a call's path.
#[cold]
pub fn misuse(what: &'static str) -> Failure {
    Failure::Misuse(what)
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Failure {
        let reason =
            error.panic_message().filter(|it| it.starts_with(SET_UP_FAILED)).map(str::to_owned);
        Failure::Failed(reason.map_or(error, |it| Error::new(ErrorKind::Setup, it).after_reset()))
    }
}

/// cbindgen:ignore
const SET_UP_FAILED: &str = "set-up has failed: ";

/// In a domain: ends the call with `SDRAD_SETUP`. A step of set-up has no other way to fail.
#[cold]
pub fn fail_set_up(reason: &str) -> ! {
    panic!("{SET_UP_FAILED}{reason}")
}

impl Failure {
    fn status(&self) -> sdrad_status {
        let Failure::Failed(error) = self else { return SDRAD_MISUSE };
        KINDS.iter().find(|it| it.0 == error.kind()).map_or(SDRAD_UNSUPPORTED, |it| it.1)
    }
}

/// Most errors are never read, so their texts are made on demand.
struct Last {
    failure: Failure,
    message: Option<CString>,
    report: Option<CString>,
}

thread_local! {
    /// It has no destructor, since exit handlers and other destructors may still fail and ask why.
    static LAST: ManuallyDrop<RefCell<Option<Last>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    static TIDY: Tidy = const { Tidy };
}

/// Frees the last error when its thread ends.
struct Tidy;

impl Drop for Tidy {
    fn drop(&mut self) {
        LAST.with(|last| last.take());
    }
}

/// Runs the body of a function of the API.
#[inline(always)]
pub fn run(body: impl FnOnce() -> Result<(), Failure>) -> sdrad_status {
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SDRAD_OK,
        Ok(Err(failure)) => record(failure),
        Err(_) => record(Error::new(ErrorKind::Panic, "sdrad itself has panicked").into()),
    }
}

#[cold]
fn record(failure: Failure) -> sdrad_status {
    let status = failure.status();
    _ = TIDY.try_with(|_| ());
    LAST.with(|last| last.replace(Some(Last { failure, message: None, report: None })));
    status
}

fn with_last<T>(read: impl FnOnce(&mut Last) -> Option<T>) -> Option<T> {
    LAST.with(|last| read(last.try_borrow_mut().ok()?.as_mut()?))
}

fn with_error<T>(read: impl FnOnce(&Error) -> Option<T>) -> Option<T> {
    with_last(|last| match &last.failure {
        Failure::Failed(error) => read(error),
        Failure::Misuse(_) => None,
    })
}

pub fn c_text(text: String) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

fn last_text(with_backtrace: bool) -> *const c_char {
    let text = with_last(|Last { failure, message, report }| {
        let write = || match &*failure {
            Failure::Misuse(what) => what.to_string(),
            Failure::Failed(error) if with_backtrace => format!("{error:?}"),
            Failure::Failed(error) => error.to_string(),
        };
        let place = if with_backtrace { report } else { message };
        Some(place.get_or_insert_with(|| c_text(advice::for_c(&write()))).as_ptr())
    });
    text.unwrap_or(c"no error".as_ptr())
}

/// The name of a status, such as `"SDRAD_ABORT"`.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_status_name(status: c_int) -> *const c_char {
    let name = match status {
        0 => c"SDRAD_OK",
        1 => c"SDRAD_MISUSE",
        _ => {
            KINDS.iter().find(|it| it.1 as c_int == status).map_or(c"an unknown status", |it| it.2)
        }
    };
    name.as_ptr()
}

/// This thread's last error: what happened and where, the library's last words, and any cure.
/// The text lasts until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_error_message() -> *const c_char {
    last_text(false)
}

/// As `sdrad_error_message`, followed by the domain's backtrace.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_error_report() -> *const c_char {
    last_text(true)
}

/// Whether this thread's last error has reset the domain, so that its memory is gone.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_error_was_reset() -> bool {
    with_error(|error| Some(error.was_reset())).unwrap_or(false)
}

/// The address at which this thread's last error faulted, or null.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_error_address() -> *mut c_void {
    ptr::without_provenance_mut(with_error(Error::address).unwrap_or(0))
}

/// After `SDRAD_EXIT`, what the domain passed to `exit`. Otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_error_exit_status() -> c_int {
    with_error(Error::exit_status).unwrap_or(0)
}
