//! Inside a domain: the page through which results and messages leave.

#![allow(unsafe_code)]

use std::panic::PanicHookInfo;
use std::ptr;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use sdrad_abi::hypercall::{self, SYS_SDRAD_INVALID, SYS_SDRAD_PANIC, Service};
use sdrad_abi::protocol::Mailbox;
use sdrad_abi::transfer::Invalid;
use sdrad_base::os;
use sdrad_sys::sdrad_instance;

#[inline]
pub fn mailbox() -> *mut Mailbox {
    // SAFETY: the host writes the static before the instance runs, and never again.
    ptr::with_exposed_provenance_mut(unsafe { sdrad_instance.mailbox })
}

fn leave_message(text: &'static str) {
    // SAFETY: the mailbox is always mapped.
    unsafe {
        (&raw mut (*mailbox()).message)
            .write_volatile([text.as_ptr().expose_provenance(), text.len()])
    };
}

pub fn note_panic(info: &PanicHookInfo<'_>) {
    let text = info.payload_as_str().unwrap_or("Box<dyn Any>");
    // These follow the panic that matters, when it meets an `extern "C"` frame.
    if !matches!(
        text,
        "panic in a function that cannot unwind" | "panic in a destructor during cleanup"
    ) {
        let location = info.location().map(ToString::to_string).unwrap_or_default();
        keep_message(format!("{location}\0{text}"));
    }
    if cfg!(panic = "abort") {
        end_call(SYS_SDRAD_PANIC);
    }
}

/// Leaves `text` for the host, and frees the one before it.
fn keep_message(text: String) {
    static KEPT: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());
    let mut kept = os::lock(&KEPT);
    *kept = text;
    // SAFETY: the text stays in `KEPT` until the next message replaces both.
    leave_message(unsafe { &*ptr::from_ref::<str>(&kept) });
}

#[cold]
pub fn end_call(reason: i64) -> ! {
    // SAFETY: the monitor does not return from these calls.
    let _ = unsafe { hypercall::make(reason, [0; 3]) };
    std::process::abort()
}

#[cold]
pub fn reject<T>(Invalid(reason): Invalid) -> T {
    leave_message(reason);
    end_call(SYS_SDRAD_INVALID)
}

#[inline]
pub fn set_encoding(encoding: bool) {
    // SAFETY: the mailbox is always mapped.
    unsafe { (&raw mut (*mailbox()).encoding).write_volatile(encoding.into()) };
}

/// Call this after reading shared memory. It lets the domain see what the host wrote before that.
#[inline]
pub fn catch_up() {
    fence(Acquire);
    // SAFETY: the mailbox is always mapped.
    if unsafe { (&raw const (*mailbox()).reads_copies).read_volatile() } != 0 {
        _ = Service::CatchUp.ask(0, 0);
    }
}
