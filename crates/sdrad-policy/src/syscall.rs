//! Host or domain: a rule for one system call.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString, c_long};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use sdrad_abi::syscalls::{Action, Arg, Class, Row};
use syscalls::x86_64::Sysno;

use crate::flaw::{Flaw, nearest};
use crate::pattern::Pattern;

/// One system call, with tests on its arguments, for
/// [`Policy::allow_syscall`](crate::Policy::allow_syscall).
///
/// All its tests must hold. For a choice of values, add a rule for each. Arguments count from
/// 0 to 5, in the kernel's order. A test that does not suit its argument, or that cannot hold,
/// fails `build`.
///
/// ```
/// use sdrad::{Policy, Syscall};
///
/// let scratch = Syscall::named("memfd_create").text(0, "scratch").at_most(1, 1);
/// Policy::deny_all().allow_syscall(scratch).check()?;
/// # Ok::<(), sdrad::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[must_use]
pub struct Syscall {
    pub(super) name: String,
    pub(super) tests: BTreeSet<(usize, Test)>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Test {
    Equals(i64),
    Masked { mask: u64, value: u64 },
    AtMost(u64),
    Text(OsString),
}

impl Syscall {
    /// The call with this name in the kernel, such as `openat`, with any arguments. A C
    /// function may make a call of another name, which a denial shows.
    pub fn named(name: &str) -> Syscall {
        Syscall { name: name.into(), tests: BTreeSet::new() }
    }

    /// The integer argument must be `value`.
    ///
    /// A negative value that fits an `i32`, such as `AT_FDCWD`, is compared in the low 32 bits,
    /// because callers differ in how they widen an `int`. Any other is compared in all 64.
    pub fn equals(self, argument: usize, value: i64) -> Syscall {
        self.with(argument, Test::Equals(value))
    }

    /// The bits of the integer argument that are in `mask` must be `value`.
    pub fn masked(self, argument: usize, mask: u64, value: u64) -> Syscall {
        self.with(argument, Test::Masked { mask, value })
    }

    /// The integer argument, read as unsigned, must not exceed `most`.
    pub fn at_most(self, argument: usize, most: u64) -> Syscall {
        self.with(argument, Test::AtMost(most))
    }

    /// The string argument must be exactly `text`.
    ///
    /// This compares bytes, and resolves no path. To confine a domain to certain files, use
    /// [`allow_read`](crate::Policy::allow_read) and its kin.
    pub fn text(self, argument: usize, text: impl AsRef<OsStr>) -> Syscall {
        self.with(argument, Test::Text(text.as_ref().into()))
    }

    pub(super) fn with(mut self, argument: usize, test: Test) -> Syscall {
        self.tests.insert((argument, test));
        self
    }

    pub(super) fn numbered(number: c_long) -> Syscall {
        Syscall::named(sdrad_abi::syscalls::name(number))
    }

    /// Validates the rule, and merges its tests.
    pub(super) fn pattern(&self) -> Result<Pattern, Flaw> {
        let row = self.identify()?;
        let strings: [bool; 6] =
            std::array::from_fn(|index| row.args.get(index) == Some(&Arg::Text));
        let mut pattern = Pattern::any(row.number);
        for (argument, test) in &self.tests {
            let is_string = *strings.get(*argument).ok_or_else(|| {
                Flaw::new(format!("there is no argument {argument}"), "count them from 0 to 5")
            })?;
            if is_string != matches!(test, Test::Text(_)) {
                let (kind, help) = match is_string {
                    true => ("a string", "test it with `text`; arguments count from 0"),
                    false => ("no string", "`text` tests only strings; arguments count from 0"),
                };
                return Err(Flaw::new(format!("argument {argument} is {kind}"), help));
            }
            let possible: bool = match *test {
                Test::Equals(value) if (i32::MIN.into()..0).contains(&value) => {
                    pattern.require_bits(*argument, u32::MAX.into(), (value as u32).into())
                }
                Test::Equals(value) => pattern.require_bits(*argument, u64::MAX, value as u64),
                Test::Masked { mask, value } => pattern.require_bits(*argument, mask, value),
                Test::AtMost(most) => pattern.require_at_most(*argument, most),
                Test::Text(ref text) => pattern.require_text(*argument, text.as_bytes()),
            };
            if !possible {
                return Err(Flaw::new(
                    format!("no value of argument {argument} passes its tests"),
                    "all tests of a rule must hold, so give each choice a rule of its own; a value \
                     must lie within its mask, and a text has no NUL",
                ));
            }
        }
        Ok(pattern)
    }

    /// Whether it leaves a string or an address untested.
    pub(super) fn takes_any_name(&self) -> bool {
        let is_tested = |index: usize| self.tests.iter().any(|(argument, _)| *argument == index);
        self.identify().is_ok_and(|row| {
            row.class.takes_address()
                || row.args.iter().enumerate().any(|(i, arg)| *arg == Arg::Text && !is_tested(i))
        })
    }

    /// Its row, if a rule can allow it.
    fn identify(&self) -> Result<&'static Row, Flaw> {
        let call = &self.name;
        // The names are x86-64's on every CPU, so that one policy serves all.
        if call.parse::<Sysno>().is_err() {
            let guess = nearest(call, Sysno::iter().map(|call| call.name()))
                .map(|name| format!("; did you mean `{name}`?"))
                .unwrap_or_default();
            return Err(Flaw::new(
                format!("no system call has this name{guess}"),
                "use the kernel's name for x86-64, as `man 2 syscalls` lists it",
            ));
        }
        match sdrad_abi::syscalls::TABLE.iter().find(|row| row.name == call) {
            Some(Row { class: Class::Program, .. }) => Err(Flaw::new(
                format!("a rule for `{call}` cannot start programs"),
                "name the program with `allow_exec`, or with `exec` in a policy file",
            )),
            Some(Row { action: Action::Never(reason), .. }) => {
                Err(Flaw::new(format!("no rule can allow `{call}`"), reason))
            }
            Some(row) => Ok(row),
            None => Err(Flaw::new(
                format!("domains do not support `{call}`"),
                "remove the rule; the call fails with ENOSYS, as on an older kernel",
            )),
        }
    }
}

/// The expression that builds it.
impl fmt::Debug for Syscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Syscall::named({:?})", self.name)?;
        self.tests.iter().try_for_each(|(argument, test)| match test {
            Test::Equals(value) => write!(f, ".equals({argument}, {value})"),
            Test::Masked { mask, value } => write!(f, ".masked({argument}, {mask:#x}, {value:#x})"),
            Test::AtMost(most) => write!(f, ".at_most({argument}, {most})"),
            Test::Text(text) => write!(f, ".text({argument}, {text:?})"),
        })
    }
}
