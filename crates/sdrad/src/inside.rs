//! Inside a domain: the instance's `main`, and the code around each call.
//!
//! Each function here runs at its address in the instance, so the statics that
//! it names are the instance's. The host trusts nothing that it produces.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_int;
use std::hint::black_box;
use std::io::{self, Write};
use std::mem::{self, offset_of};
use std::ops::Range;
use std::panic::{self, PanicHookInfo};
use std::ptr;

use sdrad_sys::{SYS_SDRAD_PANIC, sdrad_instance, sdrad_instance_yield};

use crate::os::{self, Errno, PAGE};
use crate::transfer::{Invalid, Reader, Transfer, Writer};

/// The system call by which an instance says that it has booted.
pub const SYS_SDRAD_READY: i64 = SYS_SDRAD_PANIC + 1;
/// The system call that maps an address in the host's code to the instance's.
pub const SYS_SDRAD_TWIN: i64 = SYS_SDRAD_PANIC + 2;
/// The system call that tells how much memory the instance can write.
pub const SYS_SDRAD_SIZE: i64 = SYS_SDRAD_PANIC + 3;
/// The system call that ends a call over a malformed value, with `Mailbox::message`.
pub const SYS_SDRAD_INVALID: i64 = SYS_SDRAD_PANIC + 4;
/// The system call that ends a call in which a library's thread used a callback.
pub const SYS_SDRAD_WRONG_THREAD: i64 = SYS_SDRAD_PANIC + 5;
/// The system call with a request for a data domain.
pub const SYS_SDRAD_DATA: i64 = SYS_SDRAD_PANIC + 6;
/// The system call with an order for a child.
pub const SYS_SDRAD_CHILD: i64 = SYS_SDRAD_PANIC + 7;

/// Untouched pages cost nothing, and count towards no limit.
const SPARE_HEAP: usize = 3 << 20;

/// The low bits of what the gate returns. The rest is the length of the wire.
pub mod status {
    pub const BITS: u32 = 2;
    pub const MASK: usize = 0b11;
    /// The call is over, and the wire is in the mailbox.
    pub const DONE: usize = 0;
    /// The wire is at `Mailbox::wire`. The value is dropped when the host continues.
    pub const HELD: usize = 1;
    /// The wire holds the argument for `Mailbox::callback`. The host continues
    /// with the address of a `Request` that holds the result.
    pub const CALLBACK: usize = 2;
}

/// The page through which results leave. The domain cannot unmap it.
#[repr(C)]
pub struct Mailbox {
    /// Nonzero while a value is on its way out. A fault then means a forged value.
    pub encoding: usize,
    /// Where a yielded value's wire is, or 0 for `inline`.
    pub wire: usize,
    pub callback: usize,
    /// The address and length of the last panic's text, or of a complaint.
    pub message: [usize; 2],
    pub inline: [u8; INLINE],
}

pub const INLINE: usize = PAGE - 40;
const _: () = assert!(offset_of!(Mailbox, inline) + INLINE == PAGE);

thread_local! {
    static IS_CALLER: Cell<bool> = const { Cell::new(false) };
}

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
    IS_CALLER.set(true);
    // Whatever starts lazily would otherwise start again after every reset.
    drop(black_box(Box::new(0_u8)));
    // SAFETY: plain libc calls. The monitor does not return from the last one.
    unsafe {
        libc::free(black_box(libc::malloc(1)));
        // Once it has freed a block this large, glibc keeps such blocks on its heap
        // and trims the heap less often, as in any program that has run for a while.
        libc::free(black_box(libc::malloc(4 << 20)));
        // So this one grows the heap. Calls then have room, and need not ask the kernel.
        libc::free(black_box(libc::malloc(SPARE_HEAP)));
        drop(black_box(Vec::<u8>::with_capacity(SPARE_HEAP)));
        fill_size_classes(libc::sbrk(0).addr());
        flush(0);
        libc::syscall(SYS_SDRAD_READY, libc::__errno_location());
    }
    0
}

/// An allocator such as jemalloc sets up each size at its first use, and would do that again
/// after every reset. glibc's, whose blocks lie below `program_break`, has no need.
fn fill_size_classes(program_break: usize) {
    let mut size: usize = 8;
    while size <= 8 << 10 {
        let block: Vec<u8> = black_box(Vec::with_capacity(size));
        if block.as_ptr().addr() < program_break {
            return;
        }
        size += (size.next_power_of_two() / 8).max(8);
    }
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

/// Tells the host whether an abort came from a panic that could not unwind.
pub extern "C-unwind" fn is_panicking(_: usize) -> usize {
    std::thread::panicking().into()
}

pub extern "C-unwind" fn flush(_: usize) -> usize {
    // SAFETY: null means every stream. A thread that is still running could only make this crash,
    // which the domain contains.
    unsafe {
        if sdrad_sys::sdrad_streams_have_output() {
            libc::fflush(ptr::null_mut());
        }
    }
    let _ = io::stdout().flush();
    status::DONE
}

/// Runs the user's closure, which stays in the host, and sends its result.
extern "C-unwind" fn call<R: Transfer, F: Fn() -> R>(closure: &F) -> usize {
    send(closure())
}

#[inline(always)]
pub fn entry_for<R: Transfer, F: Fn() -> R>(_: &F) -> *const () {
    call::<R, F> as *const ()
}

/// Sends a copy of values that C left in the instance's memory.
pub extern "C-unwind" fn send_slice<T: Transfer>(slice: &*const [T]) -> usize {
    // SAFETY: the host has checked that it is aligned and mapped. Only `encode`
    // looks at the values, and it expects them to be malformed.
    let status: usize = deliver(unsafe { &**slice });
    set_encoding(false);
    status
}

/// Drops an object that `Domain::create` made.
pub extern "C-unwind" fn destroy<T>(object: *mut T) -> usize {
    // SAFETY: the host calls this once, when the object's handle is gone.
    drop(unsafe { Box::from_raw(object) });
    status::DONE
}

/// How much memory the instance can write. In the host there is no bound.
pub fn size() -> usize {
    // SAFETY: the monitor answers this call itself, and changes nothing.
    crate::in_domain()
        .then(|| unsafe { os::syscall(SYS_SDRAD_SIZE, &[]) }.ok())
        .flatten()
        .unwrap_or(usize::MAX)
}

/// Makes one of the runtime's own system calls, through libc, which has a shortcut to the gate.
pub fn ask_monitor(number: i64, [a, b, c]: [usize; 3]) -> Result<usize, Errno> {
    // SAFETY: the monitor answers the call itself, and checks each pointer. errno is always mapped.
    unsafe {
        let before: c_int = *libc::__errno_location();
        let value: i64 = libc::syscall(number, a, b, c);
        let errno: c_int = ptr::replace(libc::__errno_location(), before);
        usize::try_from(value).map_err(|_| Errno(errno))
    }
}

#[cold]
fn end_call(reason: i64) -> ! {
    // SAFETY: the monitor does not return from these calls.
    unsafe { libc::syscall(reason) };
    std::process::abort()
}

#[cold]
fn reject<T>(Invalid(reason): Invalid) -> T {
    leave_message(reason);
    end_call(SYS_SDRAD_INVALID)
}

/// A wire from the caller. It has no padding, which would carry bytes of the caller's along.
#[derive(Clone, Copy)]
pub struct Request {
    /// 0 for the start of the inbox.
    start: usize,
    length: usize,
    /// Nonzero if it gives long plain runs by address.
    borrows: usize,
}

impl Request {
    #[inline]
    pub fn in_place(wire: &Range<usize>) -> Request {
        Request { start: wire.start, length: wire.len(), borrows: 1 }
    }

    pub fn whole(start: usize, length: usize) -> Request {
        Request { start, length, borrows: 0 }
    }

    pub fn in_inbox(length: usize) -> Request {
        Request::whole(0, length)
    }

    #[inline]
    pub fn read<T>(&self, decode: impl FnOnce(&mut Reader<'_>) -> Result<T, Invalid>) -> T {
        // SAFETY: the caller keeps the wire until the instance next leaves the gate, and the
        // static is as in `mailbox`.
        let reader: Reader<'_> = unsafe {
            let start: usize = if self.start == 0 { sdrad_instance.inbox } else { self.start };
            Reader::new(ptr::with_exposed_provenance(start), self.length, None)
        };
        reader.borrowing(self.borrows != 0).read_all(decode).unwrap_or_else(reject)
    }
}

#[inline]
fn set_encoding(encoding: bool) {
    // SAFETY: the mailbox is always mapped.
    unsafe { (&raw mut (*mailbox()).encoding).write_volatile(encoding.into()) };
}

/// Writes a wire, using at most `room` bytes of the mailbox, and tells the host where
/// it is. Only the calling thread does this.
#[inline]
fn post<T: Transfer + ?Sized>(value: &T, room: usize) -> Writer {
    set_encoding(true);
    // SAFETY: the mailbox is always mapped, and holds one wire at a time.
    unsafe {
        let mut writer: Writer = Writer::new((&raw mut (*mailbox()).inline).cast(), room, bounds());
        value.encode(&mut writer).unwrap_or_else(reject);
        (*mailbox()).wire = writer.spilled().unwrap_or(0);
        writer
    }
}

/// Sends the result of a call, and returns once the host has no more need of it.
#[inline]
fn deliver<T: Transfer + ?Sized>(value: &T) -> usize {
    let writer: Writer = post(value, INLINE);
    let status: usize = writer.wire().len() << status::BITS;
    if !writer.borrows() {
        return status;
    }
    // SAFETY: it returns as a C function does.
    unsafe { sdrad_instance_yield(status | status::HELD) };
    status::DONE
}

#[inline]
fn send<R: Transfer>(value: R) -> usize {
    if size_of::<R>() == 0 && R::LEAST_WIRE == 0 && !mem::needs_drop::<R>() {
        return status::DONE;
    }
    // SAFETY: errno is always mapped.
    let errno: Option<c_int> = mem::needs_drop::<R>().then(|| unsafe { *libc::__errno_location() });
    let status: usize = deliver(&value);
    drop(value);
    set_encoding(false);
    if let Some(errno) = errno {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = errno };
    }
    status
}

/// Runs one of the host's callbacks.
#[inline]
pub fn call_host<A: Transfer, R: Transfer>(id: usize, argument: A) -> R {
    if !IS_CALLER.get() {
        end_call(SYS_SDRAD_WRONG_THREAD);
    }
    // A result's destructor may call back while the result waits in the mailbox.
    // SAFETY: the mailbox is always mapped.
    let occupied: bool = unsafe { (*mailbox()).encoding } != 0;
    let writer: Writer = post(&argument, if occupied { 0 } else { INLINE });
    set_encoding(occupied);
    // SAFETY: the mailbox is always mapped, and the host answers with the address of a `Request`.
    unsafe {
        (*mailbox()).callback = id;
        let reply: usize =
            sdrad_instance_yield(writer.wire().len() << status::BITS | status::CALLBACK);
        (*ptr::with_exposed_provenance::<Request>(reply)).read(R::decode)
    }
}
