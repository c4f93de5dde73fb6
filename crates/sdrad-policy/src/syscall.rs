//! Host or domain: a rule for one system call.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt;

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
