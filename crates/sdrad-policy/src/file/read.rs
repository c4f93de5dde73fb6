//! Host or domain: from the text of a policy file to its terms. Whatever is not understood is an error.

use std::net::SocketAddr;
use std::path::Path;

use toml::de::DeTable;

use super::error::excerpt;
use super::value::{Value, entries};
use super::{PolicyError, VERSION, check_size};
use crate::flaw::nearest;
use crate::rule::{Access, Rule, validate_errno};
use crate::syscall::Test;
use crate::terms::{Base, Terms};
use crate::{Address, Syscall};

#[rustfmt::skip]
const KEYS: [&str; 18] = [
    "version", "base", "errno", "threads", "devices", "io_uring", "lookup", "list", "read", "write",
    "exec", "connect", "listen", "connect_unix", "listen_unix", "syscall", "confined", "confined_to",
];
const TEST_KEYS: [&str; 6] = ["argument", "equals", "mask", "value", "at_most", "text"];
const TEST_EXAMPLE: &str = "{ argument = 0, equals = 1 }";

/// Relative paths start from `folder`.
pub(crate) fn parse(text: &str, folder: &Path) -> Result<Terms, PolicyError> {
    check_size(text.len())?;
    // TOML lets a parser keep the CR in a string of several lines.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let table = DeTable::parse(&text).map_err(|error| not_toml(&text, &error))?;
    let entries = entries(table.get_ref(), &text);
    check_version(&entries)?;
    terms(entries.into_iter().filter(|entry| entry.key != "version"), folder)
}

fn terms<'a>(
    entries: impl Iterator<Item = Value<'a>>,
    folder: &Path,
) -> Result<Terms, PolicyError> {
    let mut terms = Terms { base: Base::DenyAll, ..Terms::default() };
    for entry in entries {
        match entry.key {
            "version" => {
                return Err(entry.error("`version` is inside a rule", "move it to the top"));
            }
            "base" => terms.base = base(entry)?,
            "errno" => terms.errno = Some(errno(entry)?),
            "threads" => terms.rules.extend(entry.boolean()?.then_some(Rule::Threads)),
            "devices" => terms.rules.extend(entry.boolean()?.then_some(Rule::Devices)),
            "io_uring" => terms.rules.extend(entry.boolean()?.then_some(Rule::IoUring)),
            key if KEYS.contains(&key) => {
                for item in entry.list()? {
                    let rule = rule(item, folder)?;
                    rule.validate().map_err(|flaw| item.flawed(flaw))?;
                    terms.rules.insert(rule.map_path(|path| folder.join(path)));
                }
            }
            key => return Err(entry.unknown("key", key, &KEYS)),
        }
    }
    Ok(terms)
}

fn not_toml(text: &str, error: &toml::de::Error) -> PolicyError {
    let what = format!("this is not valid TOML: {}", error.message());
    let help = match text.contains('\r') {
        true => "end each line with LF or CRLF, not with CR alone",
        false => "give each key once, with plain spaces and straight quotes: read = [\"/a\"]",
    };
    match error.span() {
        Some(span) => PolicyError::new(what, help).at(text, span.start),
        None => PolicyError::new(what, help),
    }
}

/// This comes first, because a later version may have other keys.
fn check_version(entries: &[Value<'_>]) -> Result<(), PolicyError> {
    let Some(entry) = entries.iter().find(|entry| entry.key == "version") else {
        return Err(match entries.iter().find(|it| nearest(it.key, ["version"]).is_some()) {
            Some(entry) => entry.unknown("key", entry.key, &KEYS),
            None => PolicyError::new("the policy has no version", "start it with `version = 1`"),
        });
    };
    match entry.integer::<i64>()? {
        VERSION => Ok(()),
        later if later > VERSION => Err(entry.error(
            format!("the policy is of version {later}, and this sdrad reads version {VERSION}"),
            "use a later release of sdrad",
        )),
        other => Err(entry.error(format!("there is no version {other}"), "write `version = 1`")),
    }
}

fn base(entry: Value<'_>) -> Result<Base, PolicyError> {
    match entry.string()? {
        "deny-all" => Ok(Base::DenyAll),
        "standard" => Ok(Base::Standard),
        other => Err(entry.unknown("base", other, &["deny-all", "standard"])),
    }
}

fn errno(entry: Value<'_>) -> Result<i32, PolicyError> {
    let Some(name) = entry.value.as_str() else {
        let errno = entry.integer()?;
        return validate_errno(errno).map(|()| errno).map_err(|flaw| entry.flawed(flaw));
    };
    let known: Vec<(&str, i32)> = crate::errno::names().collect();
    known.iter().find(|(known, _)| *known == name).map(|(_, errno)| *errno).ok_or_else(|| {
        match nearest(name, known.iter().map(|(name, _)| *name)) {
            Some(guess) => entry.unknown("errno", name, &[guess]),
            None => entry.error(
                format!("unknown errno `{}`", excerpt(name)),
                "use a name such as \"EACCES\", or a number without quotes",
            ),
        }
    })
}

fn rule(item: Value<'_>, folder: &Path) -> Result<Rule, PolicyError> {
    let path = || item.string().map(Path::new);
    Ok(match item.key {
        "lookup" => Rule::Path(Access::Lookup, path()?.into()),
        "list" => Rule::Path(Access::List, path()?.into()),
        "read" => Rule::Path(Access::Read, path()?.into()),
        "write" => Rule::Path(Access::Write, path()?.into()),
        "exec" => Rule::Path(Access::Exec, path()?.into()),
        "confined" => Rule::Path(Access::Confined, path()?.into()),
        "confined_to" => confined_to(item, folder)?,
        "connect" => Rule::Connect(internet(item)?),
        "listen" => Rule::Listen(internet(item)?),
        "connect_unix" => Rule::Connect(Address::unix(path()?)),
        "listen_unix" => Rule::Listen(Address::unix(path()?)),
        _ => Rule::Syscall(syscall(item)?),
    })
}

/// Beside `program`, the table has the keys of a policy.
fn confined_to(item: Value<'_>, folder: &Path) -> Result<Rule, PolicyError> {
    let entries = item.table("{ program = \"/usr/bin/vi\", read = [\"/usr/share\"] }")?;
    let program = entries.iter().find(|entry| entry.key == "program");
    let missing = || item.error("this rule names no program", "add `program = \"...\"`");
    let program = program.ok_or_else(missing)?.string()?;
    let narrower = terms(entries.into_iter().filter(|entry| entry.key != "program"), folder)?;
    Ok(Rule::ConfinedTo(program.into(), narrower.to_narrower()))
}

fn internet(item: Value<'_>) -> Result<Address, PolicyError> {
    let text = item.string()?;
    text.parse::<SocketAddr>().map(Address::internet).map_err(|_| {
        let help = format!(
            "write it like \"127.0.0.1:80\" or \"[::1]:80\"; host names are not looked up, and a \
             Unix socket goes in `{}_unix`",
            item.key
        );
        item.error(format!("`{}` is not an IP address with a port", excerpt(text)), help)
    })
}

fn syscall(item: Value<'_>) -> Result<Syscall, PolicyError> {
    let mut name: Option<Value<'_>> = None;
    let mut tests = Vec::new();
    for entry in item.table("{ name = \"pipe2\" }")? {
        match entry.key {
            "name" => name = Some(entry),
            "tests" => tests.extend(entry.list()?),
            key if KEYS.contains(&key) => {
                let what = format!("`{key}` is inside a rule for a system call");
                return Err(entry.error(what, "move it above the first [[syscall]]"));
            }
            key => return Err(entry.unknown("key", key, &["name", "tests"])),
        }
    }
    let name = name.ok_or_else(|| item.error("this rule names no call", "add `name = \"...\"`"))?;
    let bare = Syscall::named(name.string()?);
    bare.validate().map_err(|flaw| name.flawed(flaw))?;
    tests.into_iter().try_fold(bare.clone(), |call, item| {
        let (argument, test) = test(item)?;
        // Trying it alone gives the error this test's own line.
        bare.clone().with(argument, test.clone()).validate().map_err(|flaw| item.flawed(flaw))?;
        Ok(call.with(argument, test))
    })
}

fn test(item: Value<'_>) -> Result<(usize, Test), PolicyError> {
    let entries = item.table(TEST_EXAMPLE)?;
    if let Some(entry) = entries.iter().find(|entry| !TEST_KEYS.contains(&entry.key)) {
        return Err(entry.unknown("key", entry.key, &TEST_KEYS));
    }
    let [argument, rest @ ..] =
        TEST_KEYS.map(|key| entries.iter().copied().find(|entry| entry.key == key));
    let malformed = || {
        item.error(
            "a test needs `argument` and one of `equals`, `at_most`, `text`, or `mask` with `value`",
            format!("write it like {TEST_EXAMPLE}"),
        )
    };
    let test: Test = match rest {
        [Some(value), None, None, None, None] => Test::Equals(value.integer()?),
        [None, Some(mask), Some(value), None, None] => {
            Test::Masked { mask: mask.integer()?, value: value.integer()? }
        }
        [None, None, None, Some(most), None] => Test::AtMost(most.integer()?),
        [None, None, None, None, Some(text)] => Test::Text(text.string()?.into()),
        _ => return Err(malformed()),
    };
    Ok((argument.ok_or_else(malformed)?.integer()?, test))
}
