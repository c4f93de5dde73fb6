//! Host or parent domain: the life of a domain.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ops::Range;
use std::os::fd::RawFd;
use std::ptr;

use sdrad::{Canceller, Domain, Error, ErrorKind};

use crate::function::{self, sdrad_function};
use crate::handles::{Exclusive, Held, Shared};
use crate::library;
use crate::options::sdrad_options;
use crate::pointers::{self, Out, size};
use crate::status::{Failure, c_text, run, sdrad_status};

/// A compartment for code that may crash. One thread uses it at a time.
pub struct sdrad_domain(());

/// A function of the host's that a domain may call. `data` is a copy, of a size that the domain
/// has chosen, so check both. It must not throw or jump out.
pub type sdrad_host_function =
    Option<unsafe extern "C" fn(context: *mut c_void, data: *mut c_void, size: size) -> isize>;

/// What a handle stands for.
pub struct Entry {
    pub domain: Domain,
    /// The one of `homes` that it used last, while there are no callbacks or loans.
    pub plain: Range<usize>,
    /// The executables and libraries whose functions it can run.
    pub homes: Vec<Range<usize>>,
    /// Each has its ticket and its context.
    pub callbacks: Vec<(usize, sdrad_host_function, usize)>,
    /// For the next call.
    pub loans: Vec<RawFd>,
}

/// cbindgen:ignore
static DOMAINS: Exclusive<Entry> = Exclusive::new();
/// cbindgen:ignore
static CANCELLERS: Shared<Canceller> = Shared::new();

#[inline(always)]
pub fn hold(domain: *mut sdrad_domain) -> Result<Held<'static, Entry>, Failure> {
    DOMAINS.hold(domain.addr())
}

/// Starts a domain, and runs its `init`. `options` may be null. Inside a domain it makes a child.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_domain_new(
    options: *const sdrad_options,
    domain: *mut *mut sdrad_domain,
) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for the pointers.
        let (out, options) = unsafe { (Out::new(domain)?, options.as_ref()) };
        out.set(ptr::null_mut());
        library::refuse_while_loading()?;
        sdrad::__capi::include_host();
        // SAFETY: as above.
        let mut domain =
            options.map_or(Ok(Domain::builder()), |it| unsafe { it.builder() })?.build()?;
        if options.is_some_and(|it| it.init.is_some()) {
            domain.call(|| ())?;
        }
        let canceller = domain.canceller();
        let handle = DOMAINS.add(Entry {
            domain,
            plain: 0..0,
            homes: Vec::new(),
            callbacks: Vec::new(),
            loans: Vec::new(),
        })?;
        CANCELLERS.add(handle, canceller);
        out.set(ptr::without_provenance_mut(handle));
        Ok(())
    })
}

/// Runs the domain's exit handlers, and frees it. The handle is closed even if they fail. Null is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_domain_close(domain: *mut sdrad_domain) -> sdrad_status {
    run(|| {
        if domain.is_null() {
            return Ok(());
        }
        let entry = DOMAINS.remove(domain.addr())?;
        CANCELLERS.remove(domain.addr())?;
        Ok(entry.domain.close()?)
    })
}

/// Runs the domain's exit handlers, and returns it to its first state, or to its checkpoint.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_reset(domain: *mut sdrad_domain) -> sdrad_status {
    run(|| Ok(hold(domain)?.domain.reset()?))
}

/// Makes the domain's present state, with all that it has allocated, the one that a reset returns to.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_checkpoint(domain: *mut sdrad_domain) -> sdrad_status {
    run(|| Ok(hold(domain)?.domain.checkpoint()?))
}

/// Makes the call in progress fail with `SDRAD_CANCELLED`, and does nothing if there is none. Any thread may
/// call it, but no signal handler.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_cancel(domain: *mut sdrad_domain) -> sdrad_status {
    run(|| CANCELLERS.get(domain.addr()).map(|it| it.cancel()))
}

/// Runs `set_up` now, and in every domain, old or new, before its next call. It must return 0, or else this
/// gives `SDRAD_SETUP`. What `argument` points to must last as long as the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_configure(
    set_up: sdrad_function,
    argument: *mut c_void,
) -> sdrad_status {
    run(|| {
        let address = function::address_of(set_up, |it| it as usize)?;
        let steps = function::steps(address, argument.expose_provenance())?;
        Ok(sdrad::__capi::configure_after(|| {
            // SAFETY: C vouches for the function and its argument.
            match set_up.map_or(0, |it| unsafe { it(argument) }) {
                0 => Ok(steps.into_iter().map(sdrad::__capi::step)),
                result => Err(Error::new(
                    ErrorKind::Setup,
                    format!("set-up has failed: the function returned {result}"),
                )),
            }
        })?)
    })
}

/// Says that the host and its domains are meant to differ in the library `name`, as `SDRAD_SETUP` gives it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_allow_difference(name: *const c_char) -> sdrad_status {
    // SAFETY: C vouches for the pointer.
    let name = unsafe { pointers::text(name) }.ok_or(Failure::Misuse("the name is null"));
    run(|| name.map(|it| sdrad::allow_difference(&it.to_string_lossy())))
}

/// Whether this code runs inside a domain.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_in_domain() -> bool {
    sdrad::in_domain()
}

/// The domain's `errno`, as its last successful call left it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_errno(domain: *mut sdrad_domain, value: *mut c_int) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for the pointer.
        unsafe { Out::new(value) }.and_then(|out| hold(domain).map(|it| out.set(it.domain.errno())))
    })
}

/// What a domain has done since it was made.
#[repr(C)]
pub struct sdrad_stats {
    pub calls: u64,
    /// The calls that failed.
    pub rewinds: u64,
    pub resets: u64,
    pub system_calls: u64,
}

/// The domain's counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_get_stats(
    domain: *mut sdrad_domain,
    stats: *mut sdrad_stats,
) -> sdrad_status {
    run(|| {
        let sdrad::Stats { calls, rewinds, resets, system_calls, .. } =
            hold(domain)?.domain.stats();
        // SAFETY: C vouches for the pointer.
        unsafe { Out::new(stats) }
            .map(|out| out.set(sdrad_stats { calls, rewinds, resets, system_calls }))
    })
}

/// Describes what the domain enforces on this machine, and what is weaker than it could be. The text lasts
/// until this thread asks again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_protection(
    domain: *mut sdrad_domain,
    text: *mut *const c_char,
) -> sdrad_status {
    thread_local!(static TEXT: RefCell<CString> = RefCell::default());
    run(|| {
        // SAFETY: C vouches for the pointer.
        let out = unsafe { Out::new(text) }?;
        let new = c_text(hold(domain)?.domain.protection()?.to_string());
        let keep = |text: &RefCell<CString>| (text.replace(new), out.set(text.borrow().as_ptr())).1;
        TEXT.try_with(keep).or(Err(Failure::Misuse("the thread is ending")))
    })
}
