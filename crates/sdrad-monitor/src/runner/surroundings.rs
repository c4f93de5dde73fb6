//! Host: the environment and the locale, which a domain has from the host.
//!
//! Each start and each reset asks whether they have changed, so that must cost next to nothing.
//! libc never changes a variable in place, and so comparing addresses is nearly enough.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::ptr;

use sdrad_base::os;
use sdrad_guest::life::Changes;
use sdrad_platform::MemoryGuard;

unsafe extern "C" {
    static environ: *const usize;
}

#[derive(Default)]
pub struct Surroundings {
    /// As `NAME=value`.
    pub variables: Vec<Vec<u8>>,
    /// `None` for the "C" locale, in which every program starts.
    locale: Option<CString>,
    /// The address of `environ`, and what it held, with its terminator.
    table: (usize, Vec<[u8; 8]>),
    /// Whether that is the table that the program started with, which nothing can free.
    is_first_table: bool,
    /// The strings added since the start. The program can still change one that it gave to
    /// `putenv`.
    changeable: Vec<(usize, CString)>,
}

fn table_address() -> usize {
    // SAFETY: it reads one word of libc's.
    unsafe { (&raw const environ).read_volatile() }.expose_provenance()
}

/// Another thread's `set_var` may free the table, so each read of it survives a fault.
fn table(guard: &MemoryGuard) -> (usize, Vec<[u8; 8]>) {
    let address = table_address();
    let entries = (0..)
        .take_while(|_| address != 0)
        .map_while(|index| guard.read::<[u8; 8]>(address + 8 * index));
    let entries = entries.take_while(|&entry| entry != [0; 8]);
    (address, entries.chain((address != 0).then_some([0; 8])).collect())
}

/// # Safety
/// `address` is that of a C string, which outlives `'a`.
unsafe fn text<'a>(address: usize) -> &'a CStr {
    // SAFETY: passed on to the caller.
    unsafe { CStr::from_ptr(ptr::with_exposed_provenance::<c_char>(address)) }
}

/// The name lasts until the next `setlocale`, which no program may call while it has other threads.
fn locale<'a>() -> Option<&'a CStr> {
    // SAFETY: with null it only asks, and never fails.
    Some(unsafe { CStr::from_ptr(libc::setlocale(libc::LC_ALL, ptr::null())) })
        .filter(|it| *it != c"C")
}

impl Surroundings {
    pub fn now(guard: &MemoryGuard) -> Surroundings {
        let (table, variables) = loop {
            let before = table(guard);
            // It waits for any `set_var` in progress.
            let variables = std::env::vars_os()
                .map(|(name, value)| [name.into_vec(), value.into_vec()].join(&b'='));
            if before == table(guard) {
                break (before, variables.collect());
            }
        };
        // The kernel puts the first strings between these two.
        let first = os::auxiliary(libc::AT_RANDOM)..os::auxiliary(libc::AT_EXECFN);
        let entries = table.1.iter().map(|entry| usize::from_ne_bytes(*entry));
        let later = entries.filter(|entry| *entry != 0 && !first.contains(entry));
        // SAFETY: each has been in the environment, and libc frees none.
        let changeable = later.map(|entry| (entry, unsafe { text(entry) }.to_owned())).collect();
        // Only the auxiliary vector lies between the first table and the first strings.
        let is_first_table =
            first.start.wrapping_sub(table.0 + 8 * table.1.len()) < os::page_size();
        let locale = locale().map(CStr::to_owned);
        Surroundings { variables, locale, table, is_first_table, changeable }
    }

    /// The surroundings of a program that has just started with `variables`.
    pub fn at_start(variables: Vec<Vec<u8>>) -> Surroundings {
        Surroundings { variables, ..Surroundings::default() }
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        const PART: usize = 512;
        let (address, entries) = &self.table;
        let is_alike = |(index, was): (usize, &[u8])| {
            if self.is_first_table {
                let now = ptr::with_exposed_provenance::<u8>(address + index * PART);
                // SAFETY: it is on the main thread's stack, above all frames.
                return unsafe { std::slice::from_raw_parts(now, was.len()) } == was;
            }
            let now = &mut [0; PART][..was.len()];
            MemoryGuard::host().is_ok_and(|guard| guard.read_into(address + index * PART, now))
                && now == was
        };
        table_address() == *address
            && entries.as_flattened().chunks(PART).enumerate().all(is_alike)
            // SAFETY: the table is unchanged, so its strings are still in the environment.
            && self.changeable.iter().all(|(entry, was)| unsafe { text(*entry) } == was.as_c_str())
            && locale() == self.locale.as_deref()
    }

    /// The changes that turn `old` into `self`, or `None` if they are alike.
    pub fn changes_from(&self, old: &Surroundings) -> Option<Changes> {
        let (before, after) = (old.by_name(), self.by_name());
        let removed =
            before.keys().filter(|name| !after.contains_key(*name)).map(|name| (*name, None));
        let set = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
        let owned = |bytes: &[u8]| CString::new(bytes).unwrap_or_default();
        let variables: Vec<_> = (removed.chain(set.map(|(name, value)| (*name, Some(*value)))))
            .map(|(name, value)| (owned(name), value.map(owned)))
            .collect();
        let locale =
            (self.locale != old.locale).then(|| self.locale.clone().unwrap_or(c"C".into()));
        (!variables.is_empty() || locale.is_some()).then_some((variables, locale))
    }

    /// Of two variables with one name, `getenv` gives the first. `setenv` takes no empty name.
    fn by_name(&self) -> BTreeMap<&[u8], &[u8]> {
        let pairs = self.variables.iter().rev().filter_map(|variable| {
            let (name, rest) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
            (!name.is_empty()).then(|| (name, &rest[1..]))
        });
        pairs.collect()
    }
}
