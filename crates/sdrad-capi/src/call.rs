//! Host or parent domain: the forms of a call.

use std::ffi::{c_int, c_void};
use std::os::fd::{BorrowedFd, RawFd};

use sdrad::{Domain, Error, ErrorKind};

use crate::callback::{self, Line};
use crate::domain::{Entry, hold, sdrad_domain};
use crate::function::{self, sdrad_function};
use crate::pointers::{self, Out, size};
use crate::status::{Failure, run, sdrad_status};

/// A function that turns input into output in a domain. It returns how many bytes it has written, or a
/// negative number of its own.
pub type sdrad_filter = Option<
    unsafe extern "C" fn(
        input: *const c_void,
        input_size: size,
        output: *mut c_void,
        capacity: size,
    ) -> isize,
>;

/// Runs `body`, which calls `function`, with the domain's loans and callbacks.
#[inline(always)]
fn enter(
    domain: *mut sdrad_domain,
    function: usize,
    result: *mut isize,
    mut body: impl FnMut(&mut Domain, Line) -> Result<isize, Error>,
) -> Result<(), Failure> {
    let entry = &mut *hold(domain)?;
    let is_known = entry.homes.iter().any(|it| it.contains(&function));
    let value = match is_known && entry.callbacks.is_empty() && entry.loans.is_empty() {
        true => body(&mut entry.domain, Line::NONE)?,
        false => enter_slowly(entry, function, &mut body)?,
    };
    // SAFETY: C vouches for the pointer, which may be null.
    _ = unsafe { Out::new(result) }.map(|out| out.set(value));
    Ok(())
}

#[inline(never)]
fn enter_slowly(
    Entry { domain, homes, callbacks, loans }: &mut Entry,
    function: usize,
    body: &mut dyn FnMut(&mut Domain, Line) -> Result<isize, Error>,
) -> Result<isize, Failure> {
    let loans = std::mem::take(loans);
    if !homes.iter().any(|it| it.contains(&function)) {
        let home = function::home_of(function)?;
        if let Some(library) = home.library {
            domain.call(move || library.load())?.map_err(|reason| {
                Error::new(ErrorKind::Unsupported, format!("cannot load the function's library: {reason}"))
                    .help("keep its file in place, and let the policy read it; it cannot use the host's variables")
            })?;
            sdrad::__capi::add_step(domain, move || library.require());
        }
        homes.push(home.range);
    }
    Ok(callback::with_line(callbacks, |line| lending(domain, &loans, &mut |it| body(it, line)))?)
}

fn lending(
    domain: &mut Domain,
    loans: &[RawFd],
    body: &mut dyn FnMut(&mut Domain) -> Result<isize, Error>,
) -> Result<isize, Error> {
    let Some((first, rest)) = loans.split_first() else { return body(domain) };
    // SAFETY: it is not negative, and C keeps it open for the call.
    lending(&mut *domain.lend(&unsafe { BorrowedFd::borrow_raw(*first) })?, rest, body)
}

/// Runs `function(argument)` in the domain. `result` gets what it returns, and may be null.
///
/// The function can read whatever `argument` leads to in its caller's memory, and cannot write it. Globals
/// that it names are the domain's own. If it fails, the caller's memory is unchanged and the domain is reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_call(
    domain: *mut sdrad_domain,
    function: sdrad_function,
    argument: *const c_void,
    result: *mut isize,
) -> sdrad_status {
    run(|| {
        let (function, argument) =
            (function::address_of(function, |it| it as usize)?, argument.expose_provenance());
        enter(
            domain,
            function,
            result,
            #[inline(always)]
            |domain, line| domain.call(move || line.during(|| function::call(function, argument))),
        )
    })
}

/// As `sdrad_call`, on a copy of `data` that is aligned as by `malloc`. Changes to the copy are dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_call_with(
    domain: *mut sdrad_domain,
    function: sdrad_function,
    data: *const c_void,
    size: size,
    result: *mut isize,
) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for the pointer.
        let (function, data) = (function::address_of(function, |it| it as usize)?, unsafe {
            pointers::source(data, size)
        }?);
        enter(domain, function, result, |domain, line| {
            domain.call_with(data, move |copy| {
                line.during(|| function::call(function, copy.as_ptr().expose_provenance()))
            })
        })
    })
}

/// As `sdrad_call_with`, and writes the copy back if the call succeeds. Its bytes are the domain's word: check
/// any length or pointer among them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_call_mut(
    domain: *mut sdrad_domain,
    function: sdrad_function,
    data: *mut c_void,
    size: size,
    result: *mut isize,
) -> sdrad_status {
    run(|| {
        // SAFETY: C vouches for the pointer.
        let (function, data) = (function::address_of(function, |it| it as usize)?, unsafe {
            pointers::target(data, size)
        }?);
        enter(domain, function, result, |domain, line| {
            domain.call_mut(data, move |copy| {
                line.during(|| function::call(function, copy.as_mut_ptr().expose_provenance()))
            })
        })
    })
}

/// Runs `filter` in the domain on a copy of `input`, and copies as many bytes to `output` as it returns.
/// A result above `capacity` gives `SDRAD_INVALID_VALUE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sdrad_call_filter(
    domain: *mut sdrad_domain,
    filter: sdrad_filter,
    input: *const c_void,
    input_size: size,
    output: *mut c_void,
    capacity: size,
    result: *mut isize,
) -> sdrad_status {
    type Filter = unsafe extern "C-unwind" fn(*const u8, usize, *mut u8, usize) -> isize;
    run(|| {
        let filter = function::address_of(filter, |it| it as usize)?;
        // SAFETY: C vouches for the pointers. They may overlap, so the two slices are never used together.
        let (_, input) = unsafe {
            (pointers::target(output, capacity)?.len(), pointers::source(input, input_size)?)
        };
        enter(domain, filter, result, |domain, line| {
            let (count, bytes) = domain.call_with(input, move |input| {
                let mut bytes = vec![0_u8; capacity];
                // SAFETY: C has passed it as a filter, and the domain contains what it does.
                let run = || unsafe {
                    function::own::<Filter>(filter)(
                        input.as_ptr(),
                        input.len(),
                        bytes.as_mut_ptr(),
                        capacity,
                    )
                };
                let count = line.during(run);
                bytes.truncate(count.max(0) as usize);
                (count, bytes)
            })?;
            if bytes.len() > capacity || bytes.len() != count.max(0) as usize {
                _ = domain.reset();
                let what =
                    format!("the filter returned {count}, and had room for {capacity} bytes");
                return Err(Error::new(ErrorKind::InvalidValue, what).after_reset());
            }
            // SAFETY: as above.
            _ = unsafe { pointers::target(output, bytes.len()) }
                .map(|it| it.copy_from_slice(&bytes));
            Ok(count)
        })
    })
}

/// Lets the domain's next call use a descriptor of the host's, under its own number, whatever the policy.
/// Keep it open until that call has returned.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_lend(domain: *mut sdrad_domain, descriptor: c_int) -> sdrad_status {
    run(|| {
        // SAFETY: the call only asks.
        if unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0 {
            return Err(Failure::Misuse("the descriptor is not open"));
        }
        let loans = &mut hold(domain)?.loans;
        loans.extend((!loans.contains(&descriptor)).then_some(descriptor));
        Ok(())
    })
}
