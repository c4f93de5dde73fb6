//! Host or parent domain: the forms of a call.

use std::ffi::{c_int, c_void};
use std::os::fd::{BorrowedFd, RawFd};

use sdrad::{Domain, Error, ErrorKind};

use crate::callback::{self, Line};
use crate::domain::{Entry, hold, sdrad_domain};
use crate::function::{self, sdrad_function};
use crate::library;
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

/// Runs `body`, which calls the function in `checked`, with the domain's loans and callbacks.
#[inline(always)]
fn enter<D>(
    domain: *mut sdrad_domain,
    checked: Result<(usize, D), Failure>,
    result: *mut isize,
    body: impl Fn(&mut Domain, Line, usize, &mut D) -> Result<isize, Error>,
) -> Result<(), Failure> {
    let entry = &mut *hold(domain)?;
    let (function, mut data) = checked.inspect_err(|_| entry.loans.clear())?;
    let value = match entry.plain.contains(&function) {
        true => body(&mut entry.domain, Line::NONE, function, &mut data)?,
        false => enter_slowly(entry, function, move |domain, line| {
            body(domain, line, function, &mut data)
        })?,
    };
    // SAFETY: C vouches for the pointer, which may be null.
    unsafe { Out::offer(result, value) };
    Ok(())
}

#[cold]
#[inline(never)]
fn enter_slowly(
    Entry { domain, plain, homes, callbacks, loans }: &mut Entry,
    function: usize,
    mut body: impl FnMut(&mut Domain, Line) -> Result<isize, Error>,
) -> Result<isize, Failure> {
    let loans = std::mem::take(loans);
    if !homes.iter().any(|it| it.contains(&function)) {
        let (home, libraries) = function::home_of(function)?;
        for library in libraries {
            domain.call(move || library.load())?.map_err(library::not_loaded)?;
            sdrad::__capi::add_step(domain, move || library.require());
        }
        homes.push(home);
    }
    let home = homes.iter().find(|it| it.contains(&function) && callbacks.is_empty());
    *plain = home.cloned().unwrap_or_default();
    Ok(callback::with_line(callbacks, |line| lending(domain, &loans, &mut |it| body(it, line)))?)
}

/// The address of a function, with what goes with it.
#[inline(always)]
fn checked<D>(function: sdrad_function, data: Result<D, Failure>) -> Result<(usize, D), Failure> {
    Ok((function::address_of(function, |it| it as usize)?, data?))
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
    #[inline(always)]
    fn body(
        domain: &mut Domain,
        line: Line,
        function: usize,
        &mut argument: &mut usize,
    ) -> Result<isize, Error> {
        domain.call(move || line.during(|| function::call(function, argument)))
    }
    run(|| enter(domain, checked(function, Ok(argument.expose_provenance())), result, body))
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
        let data = unsafe { pointers::source(data, size) };
        enter(domain, checked(function, data), result, |domain, line, function, data| {
            domain.call_with(*data, move |copy| {
                line.during(|| function::call(function, pointers::for_c(copy).expose_provenance()))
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
        let data = unsafe { pointers::target(data, size) };
        enter(domain, checked(function, data), result, |domain, line, function, data| {
            domain.call_mut(*data, move |copy| {
                line.during(|| function::call(function, pointers::for_c(copy).expose_provenance()))
            })
        })
    })
}

/// Runs `filter` in the domain on a copy of `input`, and copies as many bytes to `output` as it returns.
/// A result above `capacity`, or a write just beyond it, gives `SDRAD_INVALID_VALUE`.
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
    const FENCE: &[u8] = b"\xf5\xe3\xcd\xb7\xa1\x9b\x85\xfb";
    type Filter = unsafe extern "C-unwind" fn(*const c_void, usize, *mut c_void, usize) -> isize;
    // SAFETY: C vouches for the pointers. They may overlap, so the two slices are never used together.
    let input = || unsafe {
        pointers::target(output, capacity).and_then(|_| pointers::source(input, input_size))
    };
    run(|| {
        let checked =
            function::address_of(filter, |it| it as usize).and_then(|it| Ok((it, input()?)));
        enter(domain, checked, result, |domain, line, filter, input| {
            let (count, bytes, is_intact) = domain.call_with(*input, move |input| {
                let mut bytes = vec![0_u8; capacity + FENCE.len()];
                bytes[capacity..].copy_from_slice(FENCE);
                let (from, to) =
                    (pointers::for_c(input), pointers::for_c(&raw mut bytes[..capacity]));
                // SAFETY: C has passed it as a filter, and the domain contains what it does.
                let count = line.during(|| unsafe {
                    function::own::<Filter>(filter)(from, input.len(), to, capacity)
                });
                let is_intact = bytes.ends_with(FENCE);
                bytes.truncate(count.max(0) as usize);
                (count, bytes, is_intact)
            })?;
            if !is_intact {
                let what = format!("the filter wrote beyond its room of {capacity} bytes");
                return Err(sdrad::__capi::rewind(
                    domain,
                    Error::new(ErrorKind::InvalidValue, what),
                ));
            }
            if bytes.len() > capacity || bytes.len() != count.max(0) as usize {
                let what =
                    format!("the filter returned {count}, and had room for {capacity} bytes");
                return Err(sdrad::__capi::rewind(
                    domain,
                    Error::new(ErrorKind::InvalidValue, what),
                ));
            }
            // SAFETY: as above.
            _ = unsafe { pointers::target(output, bytes.len()) }
                .map(|it| it.copy_from_slice(&bytes));
            Ok(count)
        })
    })
}

/// Lets the domain's next call use a descriptor of the host's, under its own number, whatever the policy.
/// Keep it open until that call has returned, with whatever status.
#[unsafe(no_mangle)]
pub extern "C" fn sdrad_lend(domain: *mut sdrad_domain, descriptor: c_int) -> sdrad_status {
    run(|| {
        // SAFETY: the call only asks.
        if unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0 {
            return Err(Failure::Misuse("the descriptor is not open"));
        }
        let Entry { plain, loans, .. } = &mut *hold(domain)?;
        *plain = 0..0;
        loans.extend((!loans.contains(&descriptor)).then_some(descriptor));
        Ok(())
    })
}
