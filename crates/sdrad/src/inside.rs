//! Inside a domain: the instance's `main`, and the code around each call.
//!
//! Each function here runs at its address in the instance, so the statics that
//! it names are the instance's. The host trusts nothing that it produces.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::hint::black_box;
use std::io::{self, Write};
use std::mem::{self, offset_of};
use std::ops::Range;
use std::panic::{self, PanicHookInfo};
use std::ptr;

use sdrad_sys::{SYS_SDRAD_PANIC, sdrad_instance, sdrad_instance_yield};

use crate::os::PAGE;
use crate::transfer::{Invalid, Transfer, Writer};

/// The system call by which an instance says that it has booted.
pub const SYS_SDRAD_READY: i64 = SYS_SDRAD_PANIC + 1;
/// The system call that maps an address in the host's code to the instance's.
pub const SYS_SDRAD_TWIN: i64 = SYS_SDRAD_PANIC + 2;

/// The low bits of what the gate returns. The rest is the length of the wire.
pub mod status {
    pub const BITS: u32 = 2;
    pub const MASK: usize = 0b11;
    /// The call is over, and the wire is in the mailbox.
    pub const DONE: usize = 0;
    /// The wire is at `Mailbox::wire`. The value is dropped when the host continues.
    pub const HELD: usize = 1;
    /// The value is malformed, and `Mailbox::message` says how.
    pub const INVALID: usize = 2;
}

/// The page through which results leave. The domain cannot unmap it.
#[repr(C)]
pub struct Mailbox {
    /// Nonzero while a value is on its way out. A fault then means a forged value.
    pub encoding: usize,
    pub wire: usize,
    /// The address and length of the last panic's text, or of a complaint.
    pub message: [usize; 2],
    pub inline: [u8; INLINE],
}

pub const INLINE: usize = PAGE - 32;
const _: () = assert!(offset_of!(Mailbox, inline) + INLINE == PAGE);

#[inline]
fn mailbox() -> *mut Mailbox {
    // SAFETY: the host writes the static before the instance runs, and never again.
    ptr::with_exposed_provenance_mut(unsafe { sdrad_instance.mailbox })
}

/// The instance's addresses. Empty in the host.
#[inline]
pub fn bounds() -> Range<usize> {
    // SAFETY: as in `mailbox`.
    unsafe { sdrad_instance.start..sdrad_instance.end }
}

fn leave_message(text: &'static str) {
    // SAFETY: the mailbox is always mapped.
    unsafe {
        (&raw mut (*mailbox()).message)
            .write_volatile([text.as_ptr().expose_provenance(), text.len()])
    };
}

pub extern "C" fn main() -> c_int {
    panic::set_hook(Box::new(note_panic));
    // Whatever starts lazily would otherwise start again after every reset.
    drop(black_box(Box::new(0_u8)));
    // SAFETY: plain libc calls. The monitor does not return from the last one.
    unsafe {
        libc::free(black_box(libc::malloc(1)));
        // Once it has freed a block this large, glibc keeps such blocks on its heap
        // and trims the heap less often, as in any program that has run for a while.
        libc::free(black_box(libc::malloc(4 << 20)));
        flush(0);
        libc::syscall(SYS_SDRAD_READY, libc::__errno_location());
    }
    0
}

fn note_panic(info: &PanicHookInfo<'_>) {
    let text: &str = info.payload_as_str().unwrap_or("Box<dyn Any>");
    // These follow the panic that matters, when it meets an `extern "C"` frame.
    if !matches!(
        text,
        "panic in a function that cannot unwind" | "panic in a destructor during cleanup"
    ) {
        let location: String = info.location().map(ToString::to_string).unwrap_or_default();
        keep_message(format!("{location}\0{text}"));
    }
    if cfg!(panic = "abort") {
        // SAFETY: the monitor does not return from this.
        unsafe { libc::syscall(SYS_SDRAD_PANIC) };
    }
}

/// Leaves `text` for the host, and frees the one before it.
fn keep_message(text: String) {
    static KEPT: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());
    let mut kept = crate::os::lock(&KEPT);
    *kept = text;
    // SAFETY: the text stays in `KEPT` until the next message replaces both.
    leave_message(unsafe { &*ptr::from_ref::<str>(&kept) });
}

/// Tells the host whether an abort came from a panic that could not unwind.
pub extern "C-unwind" fn is_panicking(_: usize) -> usize {
    std::thread::panicking().into()
}

pub extern "C-unwind" fn flush(_: usize) -> usize {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
    let _ = io::stdout().flush();
    status::DONE
}

/// Runs the user's closure, which stays in the host, and sends its result.
pub extern "C-unwind" fn call<R: Transfer, F: Fn() -> R>(closure: &F) -> usize {
    send(closure())
}

#[inline]
fn send<R: Transfer>(value: R) -> usize {
    if size_of::<R>() == 0 && R::LEAST_WIRE == 0 && !mem::needs_drop::<R>() {
        return status::DONE;
    }
    let mailbox: *mut Mailbox = mailbox();
    // SAFETY: the mailbox and errno are always mapped, and only the calling
    // thread sends. `sdrad_instance_yield` returns as a C function does.
    unsafe {
        let errno: c_int = if mem::needs_drop::<R>() { *libc::__errno_location() } else { 0 };
        (&raw mut (*mailbox).encoding).write_volatile(1);
        let mut writer: Writer = Writer::new((&raw mut (*mailbox).inline).cast(), INLINE, bounds());
        if let Err(Invalid(reason)) = value.encode(&mut writer) {
            mem::forget(value);
            leave_message(reason);
            return status::INVALID;
        }
        let mut status: usize = writer.wire().len() << status::BITS;
        if writer.borrows() {
            (*mailbox).wire = writer.wire().start;
            sdrad_instance_yield(status | status::HELD);
            status = status::DONE;
        }
        drop((writer, value));
        (&raw mut (*mailbox).encoding).write_volatile(0);
        if mem::needs_drop::<R>() {
            *libc::__errno_location() = errno;
        }
        status
    }
}
