//! Host or domain: says in plain words what a policy allows.

use std::fmt::{self, Formatter};
use std::path::Path;

use super::rule::{Access, Rule};
use super::syscall::Test;
use super::{Address, Rules, Syscall};
use crate::spelling;
use crate::terms::{Base, Terms};

/// With `compiled`, it also tells where the paths lead.
pub fn explain(terms: &Terms, compiled: Option<&Rules>, f: &mut Formatter<'_>) -> fmt::Result {
    let is_open = terms.base != Base::DenyAll;
    f.write_str("A domain may:\n  manage its memory, tell the time and get random numbers\n")?;
    f.write_str("  use the descriptors that it holds\n")?;
    if is_open {
        f.write_str("  use any file or address that the process may, and start threads\n")?;
    }
    let mut warnings = Vec::new();
    for rule in &terms.rules {
        let target =
            rule.path().map(|path| compiled.and_then(|rules| rules.target(path)).unwrap_or(path));
        write!(f, "  {}", describe(rule, target))?;
        match target.filter(|_| target != rule.path()) {
            Some(target) => writeln!(f, " (that is {target:?})")?,
            None => writeln!(f)?,
        }
        if let Rule::ConfinedTo(_, narrower) = rule {
            let inner = fmt::from_fn(|f| explain(&Terms::of(narrower), None, f)).to_string();
            let inner = inner.replacen("A domain", "By that one, it", 1);
            inner.lines().try_for_each(|line| writeln!(f, "    {line}"))?;
        }
        let warning = match rule {
            Rule::Path(Access::Exec, _) => Some(
                "a domain's program runs outside the policy, with any arguments, and a hardened domain \
                 refuses this rule; see `confined`",
            ),
            Rule::Path(Access::Confined, _) | Rule::ConfinedTo(..) => None,
            _ if terms.base == Base::Standard => Some("the standard base allows this anyway"),
            _ => breadth(rule, target),
        };
        warnings.extend(warning.map(|warning| format!("`{}`: {warning}", spelling::line(rule))));
    }
    for lent in &terms.lent {
        writeln!(f, "  use the host's descriptor {}", lent.number)?;
    }

    f.write_str("It may not:\n")?;
    let has = |keys: &[&str]| terms.rules.iter().any(|rule| keys.contains(&rule.key()));
    let other = |keys: &[&str]| if has(keys) { "any other" } else { "any" };
    if !is_open {
        writeln!(f, "  use {} file", other(&["lookup", "list", "read", "write", "syscall"]))?;
        let keys: [&str; 5] = ["connect", "listen", "connect_unix", "listen_unix", "syscall"];
        writeln!(f, "  use {} address or socket", other(&keys))?;
        let clones = |rule: &Rule| matches!(rule, Rule::Syscall(call) if call.name == "clone");
        if !has(&["threads"]) && !terms.rules.iter().any(clones) {
            f.write_str("  start threads\n")?;
        }
        writeln!(f, "  make {} system call that needs a rule of its own", other(&["syscall"]))?;
    }
    writeln!(f, "  start {} program", other(&["exec", "confined", "confined_to"]))?;
    f.write_str("  make the system calls that no policy allows, such as ptrace\n")?;

    match terms.errno {
        Some(errno) => {
            let name = crate::errno::name(errno).map_or(errno.to_string(), str::to_owned);
            write!(f, "A system call that lacks a rule fails with errno {name}.")?;
        }
        None => f.write_str("A system call that lacks a rule rewinds with SyscallDenied, or kills a confined process.")?,
    }
    if matches!(terms.base, Base::Learning(_)) {
        f.write_str("\nWhat a domain uses is recorded.")?;
    }
    warnings.iter().try_for_each(|warning| write!(f, "\nwarning: {warning}"))
}

fn describe(rule: &Rule, target: Option<&Path>) -> String {
    let subject = format!("{:?}", rule.subject().unwrap_or_default());
    let below = if target.is_some_and(Path::is_dir) { " and all below it" } else { "" };
    match rule {
        Rule::Path(Access::Lookup, _) => format!("see whether {subject} exists, and its metadata"),
        Rule::Path(Access::List, _) => format!("list the names in {subject}"),
        Rule::Path(Access::Read, _) => format!("read {subject}{below}"),
        Rule::Path(Access::Write, _) => format!("read, create, change and remove {subject}{below}"),
        Rule::Path(Access::Exec, _) => format!("start the program {subject}"),
        Rule::Path(Access::Confined, _) => format!("start {subject}{below}, under this policy"),
        Rule::ConfinedTo(..) => {
            format!("start {subject}{below}, under this policy and a narrower one")
        }
        Rule::Connect(Address::Internet(address)) => format!("connect to {address}"),
        Rule::Connect(_) => format!("connect to the Unix socket {subject}"),
        Rule::Listen(Address::Internet(address)) => format!("listen on {address}"),
        Rule::Listen(_) => format!("listen on the Unix socket {subject}"),
        Rule::Threads => "start threads".into(),
        Rule::Devices => {
            "make any `ioctl` on the files that it holds, in a process of its own".into()
        }
        Rule::IoUring => {
            "use io_uring, and through it any file or address, in a process of its own".into()
        }
        Rule::Syscall(call) => describe_call(call),
    }
}

fn describe_call(call: &Syscall) -> String {
    let describe = |(argument, test): &(usize, Test)| match test {
        Test::Equals(value) => format!("argument {argument} is {value}"),
        Test::Masked { mask, value } => format!("argument {argument} & {mask:#x} is {value:#x}"),
        Test::AtMost(most) => format!("argument {argument} is at most {most}"),
        Test::Text(text) => format!("argument {argument} is {text:?}"),
    };
    let name = call.name.escape_debug();
    match call.tests.iter().map(describe).collect::<Vec<String>>().join(" and ") {
        tests if tests.is_empty() => format!("call {name} with any arguments"),
        tests => format!("call {name} if {tests}"),
    }
}

/// Why a rule may allow more than its author thinks.
fn breadth(rule: &Rule, target: Option<&Path>) -> Option<&'static str> {
    let is_root = target == Some(Path::new("/"));
    match rule {
        Rule::Path(Access::Write, _) if is_root => Some("this allows changing every file"),
        Rule::Path(Access::Read, _) if is_root => Some("this allows reading every file"),
        Rule::Listen(Address::Internet(address)) if address.ip().is_unspecified() => {
            Some("this accepts peers on every network interface")
        }
        Rule::Syscall(call) if call.takes_any_name() => {
            Some("this allows the call with any path, name or address")
        }
        _ => None,
    }
}
