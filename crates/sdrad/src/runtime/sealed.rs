//! Host: the keys that the host's threads keep closed, which guard secrets and private domains.
//!
//! A key that some thread has open can never be made private again, so these are apart from
//! those of ordinary domains. They are taken at their first use, and need no runtime.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock};

use super::keys::Key;
use super::pool::Pool;
use super::{fork, machine};
use crate::error::{Error, ErrorKind};
use crate::os;

/// The most that it lends. Taken before any domain starts, they leave six for ordinary domains.
const MOST: usize = 6;

static POOL: OnceLock<Pool> = OnceLock::new();
pub static STARTING: Mutex<()> = Mutex::new(());

pub fn get() -> Result<&'static Pool, Error> {
    POOL.get().map_or_else(start, Ok)
}

pub fn if_started() -> Option<&'static Pool> {
    POOL.get()
}

#[cold]
fn start() -> Result<&'static Pool, Error> {
    // Both take a lock of libc's, under which a `fork` or a constructor may want ours.
    fork::install_handlers();
    let threads_start_sealed: bool = sdrad_sys::sdrad_threads_start_sealed();
    let _starting = os::lock(&STARTING);
    if let Some(pool) = POOL.get() {
        return Ok(pool);
    }
    machine::check_for_pku()?;
    if !threads_start_sealed {
        let what: &str = "new threads would inherit open keys: `pthread_create` is not sdrad's";
        return Err(Error::new(ErrorKind::Unsupported, what).help(
            "link sdrad into the executable, and with no other definition, such as a sanitizer's",
        ));
    }
    const HELP: &str = "secrets and private domains need two; make the first before other users";
    let parked: Key = Key::require(HELP)?;
    let mut lent: Vec<Key> = vec![Key::require(HELP)?];
    lent.extend((1..MOST).map_while(|_| Key::allocate().ok()));
    let pool: Pool = Pool::new(parked, lent);
    sdrad_sys::sdrad_sealed_keys.store(pool.bits(), Release);
    Ok(POOL.get_or_init(|| pool))
}

/// This thread's rights. The CPU must have protection keys.
#[inline]
pub fn pkru() -> u32 {
    let value: u32;
    // SAFETY: callers have a pool, and so the instruction. It changes nothing.
    unsafe {
        std::arch::asm!("rdpkru", out("eax") value, in("ecx") 0, out("edx") _, options(nostack, nomem))
    };
    value
}

/// Whether this thread can read a secret or a private domain.
#[inline]
pub fn is_any_open() -> bool {
    // The even bits deny all access.
    let denying: u32 = sdrad_sys::sdrad_sealed_keys.load(Acquire) & 0x5555_5555;
    denying != 0 && !pkru() & denying != 0
}

/// Changes this thread's rights to some sealed keys, until it is dropped.
pub struct Window {
    bits: u32,
    before: u32,
    /// Rights belong to a thread.
    thread: PhantomData<*const ()>,
}

impl Window {
    /// Makes `bits` of PKRU what they are in `value`, in which a set bit denies a right.
    #[inline]
    pub fn new(bits: u32, value: u32) -> Window {
        Window { bits, before: change(bits, value), thread: PhantomData }
    }

    /// The PKRU that the thread had.
    #[inline]
    pub fn before(&self) -> u32 {
        self.before
    }
}

impl Drop for Window {
    #[inline]
    fn drop(&mut self) {
        change(self.bits, self.before);
    }
}

/// Runs code of the user's, such as a `tracing` subscriber, from where a window may be open.
pub fn while_closed<T>(body: impl FnOnce() -> T) -> T {
    let _window: Option<Window> = if_started().map(|pool| Window::new(pool.bits(), !0));
    body()
}

/// Returns the old PKRU. Other bits stay, since the gate may have changed them meanwhile.
#[inline]
fn change(bits: u32, value: u32) -> u32 {
    let old: u32 = pkru();
    let new: u32 = old & !bits | value & bits;
    if new != old {
        // SAFETY: only sealed keys change, and no reference outlives the window that opened one.
        unsafe { sdrad_sys::sdrad_set_pkru(new) };
    }
    old
}
