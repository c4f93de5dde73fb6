//! Host or domain: checks a rule for a system call against the runtime's table.

use std::ffi::c_long;
use std::os::unix::ffi::OsStrExt;

use sdrad_abi::syscalls::{Action, Arg, Class, Row};
use syscalls::x86_64::Sysno;

use super::pattern::Pattern;
use crate::flaw::{Flaw, nearest};
use crate::syscall::{Syscall, Test};

impl Syscall {
    pub(crate) fn validate(&self) -> Result<(), Flaw> {
        self.pattern().map(drop)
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
    pub(crate) fn takes_any_name(&self) -> bool {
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
