//! Host or domain: a child's options and policy as they cross from its parent to the monitor.
//!
//! They cross as numbers and bytes, so no parser in the host sees what a domain wrote. The monitor
//! then validates the rules as it does the host's.

use std::ffi::OsString;
use std::net::{SocketAddr, SocketAddrV6};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use sdrad_abi::mode::{Backend, HostAccess, Mode};
use sdrad_abi::transfer::{self, Origin};
use sdrad_base::{Error, ErrorKind};

use crate::address::Address;
use crate::rule::{Access, Rule};
use crate::syscall::{Syscall, Test};
use crate::terms::{Base, Terms};
use crate::{Limits, Options, Policy, Stdio};

sdrad_abi::record! {
    pub struct TermsWire {
        pub denies_all: bool,
        pub errno: Option<i32>,
        pub rules: Vec<RuleWire>,
    }
}

sdrad_abi::record! {
    /// A rule, or a test on the system call of the rule before it.
    pub struct RuleWire {
        pub kind: u8,
        pub numbers: [u64; 3],
        pub bytes: Vec<u8>,
    }
}

const ACCESSES: [Access; 6] =
    [Access::Lookup, Access::List, Access::Read, Access::Write, Access::Exec, Access::Confined];
const PATH: u8 = 0;
const CONNECT: u8 = 1;
const LISTEN: u8 = 2;
const THREADS: u8 = 3;
const SYSCALL: u8 = 4;
const EQUALS: u8 = 5;
const MASKED: u8 = 6;
const AT_MOST: u8 = 7;
const TEXT: u8 = 8;
const DEVICES: u8 = 9;
const IO_URING: u8 = 10;

impl RuleWire {
    fn new(kind: u8, numbers: [u64; 3], bytes: &[u8]) -> RuleWire {
        RuleWire { kind, numbers, bytes: bytes.to_vec() }
    }

    /// The numbers are the family, the port and the scope.
    fn with_address(kind: u8, address: &Address) -> RuleWire {
        match address {
            Address::Internet(SocketAddr::V4(it)) => {
                RuleWire::new(kind, [4, it.port().into(), 0], &it.ip().octets())
            }
            Address::Internet(SocketAddr::V6(it)) => {
                RuleWire::new(kind, [6, it.port().into(), it.scope_id().into()], &it.ip().octets())
            }
            Address::Unix(path) => RuleWire::new(kind, [0; 3], path.as_os_str().as_bytes()),
            Address::Abstract(name) => RuleWire::new(kind, [1, 0, 0], name),
        }
    }

    fn into_address(self) -> Option<Address> {
        let [family, port, scope] = self.numbers;
        let (port, scope) = (u16::try_from(port).ok()?, u32::try_from(scope).ok()?);
        Some(match family {
            0 => Address::Unix(OsString::from_vec(self.bytes).into()),
            1 => Address::Abstract(self.bytes),
            4 => Address::Internet((<[u8; 4]>::try_from(self.bytes).ok()?, port).into()),
            6 => {
                let host = <[u8; 16]>::try_from(self.bytes).ok()?.into();
                Address::internet(SocketAddrV6::new(host, port, 0, scope).into())
            }
            _ => return None,
        })
    }

    fn with_test((argument, test): &(usize, Test)) -> RuleWire {
        let argument = *argument as u64;
        match *test {
            Test::Equals(value) => RuleWire::new(EQUALS, [argument, value as u64, 0], &[]),
            Test::Masked { mask, value } => RuleWire::new(MASKED, [argument, value, mask], &[]),
            Test::AtMost(most) => RuleWire::new(AT_MOST, [argument, most, 0], &[]),
            Test::Text(ref text) => RuleWire::new(TEXT, [argument, 0, 0], text.as_bytes()),
        }
    }

    fn into_test(self) -> Option<(usize, Test)> {
        let [argument, value, mask] = self.numbers;
        let test = match self.kind {
            EQUALS => Test::Equals(value as i64),
            MASKED => Test::Masked { mask, value },
            AT_MOST => Test::AtMost(value),
            TEXT => Test::Text(OsString::from_vec(self.bytes)),
            _ => return None,
        };
        Some((argument as usize, test))
    }
}

impl TermsWire {
    pub fn new(terms: &Terms) -> Result<TermsWire, Error> {
        let refuse = |what: &str, help: &'static str| {
            Err(Error::new(
                ErrorKind::Unsupported,
                format!("a child cannot have this policy: {what}"),
            )
            .help(help))
        };
        if !terms.lent.is_empty() {
            return refuse(
                "it lends a descriptor",
                "pass the data, or let the child open the file",
            );
        }
        if matches!(terms.base, Base::Learning(_)) {
            return refuse("it is learning", "give the outermost domain the learning policy");
        }
        let mut rules = Vec::new();
        for rule in &terms.rules {
            rules.push(match rule {
                Rule::Path(access, path) => {
                    RuleWire::new(PATH, [*access as u64, 0, 0], path.as_os_str().as_bytes())
                }
                Rule::Connect(address) => RuleWire::with_address(CONNECT, address),
                Rule::Listen(address) => RuleWire::with_address(LISTEN, address),
                Rule::ConfinedTo(..) => {
                    return refuse(
                        "it has `allow_confined_to`",
                        "give that rule to the outermost domain",
                    );
                }
                Rule::Threads => RuleWire::new(THREADS, [0; 3], &[]),
                Rule::Devices => RuleWire::new(DEVICES, [0; 3], &[]),
                Rule::IoUring => RuleWire::new(IO_URING, [0; 3], &[]),
                Rule::Syscall(call) => RuleWire::new(SYSCALL, [0; 3], call.name.as_bytes()),
            });
            if let Rule::Syscall(call) = rule {
                rules.extend(call.tests.iter().map(RuleWire::with_test));
            }
        }
        Ok(TermsWire { denies_all: terms.base == Base::DenyAll, errno: terms.errno, rules })
    }

    pub fn into_terms(self) -> Option<Terms> {
        let mut rules = Vec::new();
        for wire in self.rules {
            let rule = match wire.kind {
                PATH => Rule::Path(
                    *ACCESSES.get(wire.numbers[0] as usize)?,
                    OsString::from_vec(wire.bytes).into(),
                ),
                CONNECT => Rule::Connect(wire.into_address()?),
                LISTEN => Rule::Listen(wire.into_address()?),
                THREADS => Rule::Threads,
                DEVICES => Rule::Devices,
                IO_URING => Rule::IoUring,
                SYSCALL => Rule::Syscall(Syscall::named(str::from_utf8(&wire.bytes).ok()?)),
                _ => {
                    let (Rule::Syscall(call), (argument, test)) = (rules.pop()?, wire.into_test()?)
                    else {
                        return None;
                    };
                    Rule::Syscall(call.with(argument, test))
                }
            };
            rules.push(rule);
        }
        let base = if self.denies_all { Base::DenyAll } else { Base::Standard };
        Some(Terms {
            base,
            rules: rules.into_iter().collect(),
            lent: Vec::new(),
            errno: self.errno,
        })
    }
}

sdrad_abi::record! {
    pub struct OptionsWire {
        pub backend: Backend,
        pub hardened: bool,
        pub private: bool,
        pub host_access: HostAccess,
        pub stack_size: usize,
        pub limits: Limits,
        pub policy: Option<TermsWire>,
        pub rewind_limit: Option<u64>,
        pub rewind_depth: usize,
        pub forwards_logs: Option<bool>,
    }
}

impl Options {
    /// In a parent: the options as the monitor takes them.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let Options {
            mode: Mode { backend, hardened, private, host_access },
            stack_size,
            limits,
            rewind_limit,
            rewind_depth,
            forwards_logs,
            ..
        } = *self;
        if self.streams != [Stdio::Inherit; 2] {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a child cannot have streams of its own",
            )
            .help("capture or discard those of the outermost domain"));
        }
        if self.key_group.is_some() {
            return Err(Error::new(ErrorKind::Unsupported, "children cannot share a key")
                .help("make that pool in the host"));
        }
        let policy = self.policy.as_ref().map(|it| TermsWire::new(it.terms())).transpose()?;
        let wire = OptionsWire {
            backend,
            hardened,
            private,
            host_access,
            stack_size,
            limits,
            policy,
            rewind_limit,
            rewind_depth,
            forwards_logs,
        };
        transfer::to_bytes(&wire).map_err(Error::invalid_input)
    }

    /// In the monitor: the options that the domain `origin` has sent, or `None` if they are malformed.
    pub fn from_bytes(bytes: &[u8], origin: &dyn Origin) -> Option<Options> {
        let wire: OptionsWire = transfer::from_bytes(bytes, Some(origin)).ok()?;
        let OptionsWire { backend, hardened, private, host_access, limits, rewind_limit, .. } =
            wire;
        let policy = match wire.policy {
            Some(terms) => Some(Policy::with_terms(terms.into_terms()?)),
            None => None,
        };
        Some(Options {
            mode: Mode { backend, hardened, private, host_access },
            stack_size: wire.stack_size.max(Options::MIN_STACK),
            limits,
            policy,
            rewind_limit,
            rewind_depth: wire.rewind_depth.max(1),
            forwards_logs: wire.forwards_logs,
            streams: [Stdio::Inherit; 2],
            key_group: None,
        })
    }
}
