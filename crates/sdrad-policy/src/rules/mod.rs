//! Host or domain: a policy, made ready for look-ups in constant time.

mod calls;
mod learn;
pub(crate) mod paths;
mod pattern;
mod request;
mod syscall;
mod temporary;

use std::collections::{HashMap, HashSet};
use std::ffi::{c_int, c_long};
use std::os::fd::RawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sdrad_base::Error;

use self::calls::Calls;
pub use self::learn::least_rules;
use self::paths::{Grant, Resolved, Tree, before_dots, portable};
pub use self::request::AccessRequest;
pub use self::temporary::Making;
use crate::flaw::Flaw;
use crate::rule::{Access, Rule, validate_errno};
use crate::terms::{Base, Lent, Terms};
use crate::{Address, Syscall};

/// glibc reads these by itself, to count arenas and to trim them.
const READ_FOR_THREADS: [&str; 3] = [
    "/sys/devices/system/cpu/online",
    "/sys/devices/system/cpu/possible",
    "/proc/sys/vm/overcommit_memory",
];
/// Older versions of glibc count the CPUs by the names in this folder.
const LISTED_FOR_THREADS: &str = "/sys/devices/system/cpu";

#[derive(Debug, Default)]
pub struct Rules {
    base: Base,
    tree: Tree,
    /// Where the path of each rule led.
    targets: HashMap<PathBuf, PathBuf>,
    connect: HashSet<Address>,
    listen: HashSet<Address>,
    internet: bool,
    unix: bool,
    threads: bool,
    programs: bool,
    confined_programs: bool,
    /// The further policy of each program or folder that has one.
    narrower: Vec<(PathBuf, Arc<Rules>)>,
    devices: bool,
    io_uring: bool,
    calls: Calls,
    errno: Option<c_int>,
    lent: Vec<RawFd>,
    _owners: Vec<Lent>,
    /// For a child, its parent's rules, which must permit everything too.
    outer: Option<Arc<Rules>>,
}

impl Rules {
    /// Whether ordinary files, networks and threads need no check, as under the standard policy.
    pub fn is_open(&self) -> bool {
        matches!(self.base, Base::Standard)
            && self.outer.as_ref().is_none_or(|outer| outer.is_open())
    }

    pub fn is_learning(&self) -> bool {
        matches!(self.base, Base::Learning(_))
    }

    /// Whether it, or the policy of an ancestor, is learning.
    pub fn is_recorded(&self) -> bool {
        self.is_learning() || self.outer.as_ref().is_some_and(|outer| outer.is_recorded())
    }

    /// While learning it allows what the standard policy does, and takes note.
    pub fn permits(&self, request: &AccessRequest<'_>) -> bool {
        let permitted = match (&self.base, request) {
            (Base::DenyAll, _) | (_, AccessRequest::Exec(_) | AccessRequest::Confined(_)) => {
                self.has_rule_for(request)
            }
            (Base::Standard | Base::Learning(_), _) => true,
        } && self.outer.as_ref().is_none_or(|outer| outer.permits(request));
        if let (Base::Learning(record), true) = (&self.base, permitted) {
            match *request {
                // The author's own rule is narrower than the call's name.
                AccessRequest::Syscall { number, args, texts }
                    if let Some(call) = self.calls.find(number, args, texts) =>
                {
                    record.note(Rule::Syscall(call.clone()));
                }
                // The sockets of `getaddrinfo` must not bring raw ones with them.
                AccessRequest::Syscall { number: libc::SYS_socket, args, .. } => {
                    record.note(Rule::Syscall(same_socket(args)));
                }
                _ => record.note(request.least_rule()),
            }
        }
        permitted
    }

    /// Whether any rule names this system call. Only then is `AccessRequest::Syscall` worth trying
    /// before the narrower wants. Never while learning, which would note the wider one.
    pub fn names(&self, number: c_long) -> bool {
        let own = !self.is_learning() && self.calls.names(number);
        match self.outer.as_ref().filter(|outer| !outer.is_open()) {
            Some(outer) => (own || matches!(self.base, Base::Standard)) && outer.names(number),
            None => own,
        }
    }

    /// Whether a learning policy's record has become full since this was last asked.
    pub fn take_overflow(&self) -> bool {
        matches!(&self.base, Base::Learning(record) if record.take_overflow())
            || self.outer.as_ref().is_some_and(|outer| outer.take_overflow())
    }

    /// What a denied call fails with, if it does not rewind.
    pub fn errno(&self) -> Option<c_int> {
        self.errno.or_else(|| self.outer.as_ref()?.errno())
    }

    /// The host's descriptors that the domain may use. They stay open as long as `self` lives.
    pub fn lent(&self) -> &[RawFd] {
        &self.lent
    }

    pub fn starts_programs(&self) -> bool {
        (self.programs || self.confined_programs)
            && self.outer.as_ref().is_none_or(|outer| outer.starts_programs())
    }

    /// Whether it lets some program run outside the policy.
    pub fn frees_programs(&self) -> bool {
        self.programs && self.outer.as_ref().is_none_or(|outer| outer.frees_programs())
    }

    /// Whether it, or the policy of an ancestor, has a rule for a confined program.
    pub fn confines_programs(&self) -> bool {
        self.confined_programs || self.outer.as_ref().is_some_and(|outer| outer.confines_programs())
    }

    pub fn confines_every_program(&self) -> bool {
        self.tree.exactly(Path::new("/")).is_some_and(|root| root.confines_below)
            && !self.has_narrower()
            && self.outer.as_ref().is_none_or(|outer| outer.confines_every_program())
    }

    /// Whether some program gets a further policy.
    pub fn has_narrower(&self) -> bool {
        !self.narrower.is_empty() || self.outer.as_ref().is_some_and(|outer| outer.has_narrower())
    }

    /// The further policies that `program` gets.
    pub fn narrower_for(&self, program: &Path) -> Vec<Arc<Rules>> {
        let own = self.narrower.iter().filter(|(path, _)| program.starts_with(path));
        let outer = self.outer.iter().flat_map(|outer| outer.narrower_for(program));
        own.map(|(_, rules)| Arc::clone(rules)).chain(outer).collect()
    }

    /// Whether `test` holds for it, and for each further policy that a program can get.
    pub fn holds_throughout(&self, test: fn(&Rules) -> bool) -> bool {
        let ancestors = std::iter::successors(Some(self), |rules| rules.outer.as_deref());
        let mut narrower = ancestors.flat_map(|rules| &rules.narrower);
        test(self) && narrower.all(|(_, rules)| rules.holds_throughout(test))
    }

    pub fn allows_threads(&self) -> bool {
        (self.threads || self.base == Base::Standard)
            && self.outer.as_ref().is_none_or(|outer| outer.allows_threads())
    }

    /// Tells a learning policy that a file or folder has been made at `path`.
    pub fn note_making(&self, path: &Path, making: &Making<'_>) {
        if let Base::Learning(record) = &self.base {
            record.note_made(path, making.lifetime(path));
        }
        self.outer.iter().for_each(|outer| outer.note_making(path, making));
    }

    pub fn allows_devices(&self) -> bool {
        self.devices && self.outer.as_ref().is_none_or(|outer| outer.allows_devices())
    }

    pub fn allows_io_uring(&self) -> bool {
        self.io_uring && self.outer.as_ref().is_none_or(|outer| outer.allows_io_uring())
    }

    /// Whether it allows system calls that the monitor cannot check.
    pub fn reaches_kernel(&self) -> bool {
        self.allows_devices() || self.allows_io_uring()
    }

    pub(super) fn new(terms: &Terms, outer: Option<Arc<Rules>>) -> Result<Rules, Error> {
        if let Some(errno) = terms.errno {
            validate_errno(errno)
                .map_err(|flaw| flaw.in_rule(format_args!("deny_with_errno({errno})")))?;
        }
        let mut lent: Vec<RawFd> = terms.lent.iter().map(|lent| lent.number).collect();
        lent.sort_unstable();
        lent.dedup();
        let mut rules = Rules {
            base: terms.base.clone(),
            errno: terms.errno,
            lent,
            _owners: terms.lent.clone(),
            outer,
            ..Rules::default()
        };
        // Rules for paths sort first, so a socket finds the one that lets its folder be made.
        for rule in &terms.rules {
            rules.add(rule).map_err(|flaw| flaw.in_rule(rule))?;
            if let Rule::ConfinedTo(path, narrower) = rule {
                let inner = Rules::new(&Terms::of(narrower), None)?;
                rules.narrower.push((rules.targets[path].clone(), Arc::new(inner)));
            }
        }
        Ok(rules)
    }

    pub(super) fn target(&self, path: &Path) -> Option<&Path> {
        self.targets.get(path).map(PathBuf::as_path)
    }

    /// Whether a rule allows a call of this name with any arguments.
    pub(super) fn allows_any(&self, call: &Syscall) -> bool {
        self.calls.allows_any(call)
    }

    /// Whatever the base.
    pub(super) fn has_rule_for(&self, request: &AccessRequest<'_>) -> bool {
        let tree = &self.tree;
        let read = |grant: &Grant| grant.read_below;
        let write = |grant: &Grant| grant.write_below;
        match *request {
            AccessRequest::Lookup(path) => {
                let path = portable(before_dots(path));
                tree.exactly(&path).is_some() || tree.covers(&path, read)
            }
            AccessRequest::List(path) => {
                let path = portable(path);
                tree.covers(&path, read) || tree.exactly(&path).is_some_and(|it| it.list)
            }
            AccessRequest::Read(path) => tree.covers(&portable(path), read),
            AccessRequest::Write(path) => {
                let path = portable(path);
                tree.covers(&path, write) || tree.exactly(&path).is_some_and(|it| it.write_itself)
            }
            AccessRequest::Replace(path) => path
                .file_name()
                .and(path.parent())
                .is_some_and(|it| tree.covers(&portable(it), write)),
            AccessRequest::Exec(path) => {
                tree.exactly(&portable(path)).is_some_and(|grant| grant.exec)
            }
            AccessRequest::Confined(path) => {
                self.has_rule_for(&AccessRequest::Exec(path))
                    || tree.covers(&portable(path), |grant| grant.confines_below)
            }
            AccessRequest::Connect(address) => self.connect.contains(&address.portable()),
            AccessRequest::Listen(address) => self.listen.contains(&address.portable()),
            AccessRequest::Socket(libc::AF_INET | libc::AF_INET6) => self.internet,
            AccessRequest::Socket(libc::AF_UNIX) => self.unix,
            AccessRequest::Socket(_) => false,
            AccessRequest::Threads => self.threads,
            AccessRequest::Syscall { number, args, texts } => {
                self.calls.find(number, args, texts).is_some()
            }
        }
    }

    /// A bad rule changes nothing.
    pub(super) fn add(&mut self, rule: &Rule) -> Result<(), Flaw> {
        rule.validate()?;
        let mut resolved = rule.clone();
        if let Some(path) = rule.path() {
            let target = paths::resolve(path).map_err(|error| {
                Flaw::new(format!("there is no current folder: {error}"), "use an absolute path")
            })?;
            // Or else the answer would tell the parent what is there.
            if self
                .outer
                .as_ref()
                .is_some_and(|outer| !outer.permits(&AccessRequest::Lookup(&target.path)))
            {
                return Err(Flaw::new(
                    "the parent's policy does not allow that path",
                    "a child's policy can only be narrower",
                ));
            }
            self.suits(rule, &target)?;
            for step in target.way.iter().chain([&target.path]) {
                self.tree.entry(step);
            }
            self.targets.insert(path.into(), paths::spelt(&target.path));
            resolved = resolved.map_path(|_| target.path);
        }
        if let Rule::Connect(address) | Rule::Listen(address) = &resolved {
            match address {
                Address::Internet(_) => self.internet = true,
                Address::Unix(_) | Address::Abstract(_) => self.unix = true,
            }
        }
        match resolved {
            Rule::Path(Access::Confined, path) | Rule::ConfinedTo(path, _) => {
                self.tree.entry(&path).confines_below = true;
                self.confined_programs = true;
            }
            Rule::Path(access, path) => {
                let grant = self.tree.entry(&path);
                grant.list |= access == Access::List;
                grant.read_below |= matches!(access, Access::Read | Access::Write);
                grant.write_below |= access == Access::Write;
                grant.exec |= access == Access::Exec;
                self.programs |= access == Access::Exec;
            }
            Rule::Connect(address) => self.connect.extend([address]),
            Rule::Listen(address) => {
                if let Address::Unix(path) = &address {
                    self.tree.entry(path).write_itself = true;
                }
                self.listen.insert(address);
            }
            Rule::Threads => {
                self.threads = true;
                for path in READ_FOR_THREADS {
                    self.tree.entry(Path::new(path)).read_below = true;
                }
                self.tree.entry(Path::new(LISTED_FOR_THREADS)).list = true;
            }
            Rule::Syscall(call) => self.calls.add(&call)?,
            Rule::Devices => self.devices = true,
            Rule::IoUring => self.io_uring = true,
        }
        Ok(())
    }

    /// Whether what is at the rule's path, or is not, fits the rule.
    fn suits(&self, rule: &Rule, target: &Resolved) -> Result<(), Flaw> {
        let error = match &target.found {
            Err(error) => error,
            Ok(found) => {
                let is_program = found.is_file() && found.permissions().mode() & 0o111 != 0;
                return match rule {
                    Rule::Path(Access::Exec, _) if !is_program => Err(Flaw::new(
                        format!("{:?} is not an executable file", target.path),
                        "name each program by its own path",
                    )),
                    Rule::Path(Access::Confined, _) | Rule::ConfinedTo(..)
                        if !is_program && !found.is_dir() =>
                    {
                        Err(Flaw::new(
                            format!("{:?} is not an executable file", target.path),
                            "name a program, or a folder of programs",
                        ))
                    }
                    Rule::Path(Access::List, _) if !found.is_dir() => Err(Flaw::new(
                        format!("{:?} is not a folder", target.path),
                        "for a file, use `allow_read`, or `read` in a policy file",
                    )),
                    Rule::Connect(_) | Rule::Listen(_) if found.is_dir() => Err(Flaw::new(
                        format!("{:?} is a folder", target.path),
                        "name each socket by its own path",
                    )),
                    _ => Ok(()),
                };
            }
        };
        let help = match rule {
            Rule::Path(Access::List | Access::Read, _) => {
                "correct the path; if the library only looks for it, use `allow_lookup`, or \
                 `lookup` in a policy file"
            }
            Rule::Path(Access::Exec | Access::Confined, _) | Rule::ConfinedTo(..) => {
                "give the program's whole path; PATH is not searched"
            }
            Rule::Listen(_) if self.tree.covers(&target.path, |it| it.write_below) => return Ok(()),
            Rule::Path(Access::Write, _) | Rule::Listen(_) if !target.has_folder => {
                "correct the path, or make its folder first"
            }
            _ => return Ok(()),
        };
        Err(Flaw::new(format!("cannot find {:?}: {error}", target.path), help))
    }
}

/// A rule for sockets of the family, type and protocol that `args` ask for.
fn same_socket(args: &[usize; 6]) -> Syscall {
    const TYPE: u64 = 0xf;
    Syscall::named("socket")
        .equals(0, (args[0] as c_int).into())
        .masked(1, TYPE, args[1] as u64 & TYPE)
        .equals(2, (args[2] as c_int).into())
}

/// Whether `rule` is [`same_socket`] for a kind that comes with any rule for an address.
pub(super) fn is_plain_socket(rule: &Syscall, family: c_int) -> bool {
    use libc::{IPPROTO_TCP, IPPROTO_UDP, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM};
    let others: &[_] = match family {
        libc::AF_UNIX => &[(SOCK_SEQPACKET, 0)],
        _ => &[(SOCK_STREAM, IPPROTO_TCP), (SOCK_DGRAM, IPPROTO_UDP)],
    };
    [(SOCK_STREAM, 0), (SOCK_DGRAM, 0)].iter().chain(others).any(|&(kind, protocol)| {
        *rule == same_socket(&[family as usize, kind as usize, protocol as usize, 0, 0, 0])
    })
}
