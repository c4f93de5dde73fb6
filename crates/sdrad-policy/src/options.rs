//! Host or domain: the options of a domain, and how a parent sends those of its child.

use std::num::NonZero;
use std::time::Duration;

use sdrad_abi::mode::{Backend, HostAccess, Mode};
use sdrad_abi::transfer::{self, Origin};
use sdrad_base::{Error, ErrorKind};

use crate::policy::Policy;
use crate::wire::TermsWire;

sdrad_abi::record! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Limits {
        pub memory: Option<usize>,
        pub timeout: Option<Duration>,
        pub cpu_time: Option<Duration>,
        pub threads: Option<usize>,
        pub descriptors: Option<usize>,
    }
}

impl Limits {
    pub const NONE: Limits =
        Limits { memory: None, timeout: None, cpu_time: None, threads: None, descriptors: None };

    /// The tighter of each pair.
    pub fn within(self, outer: Limits) -> Limits {
        fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).min()
        }
        Limits {
            memory: least(self.memory, outer.memory),
            timeout: least(self.timeout, outer.timeout),
            cpu_time: least(self.cpu_time, outer.cpu_time),
            threads: least(self.threads, outer.threads),
            descriptors: least(self.descriptors, outer.descriptors),
        }
    }
}

/// Where a domain's standard output or standard error goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stdio {
    /// To the host's. For a child domain, to where its parent's went at first.
    #[default]
    Inherit,
    /// Nowhere.
    Discard,
    /// To memory, until the host takes it. A call that writes while 16 MiB are waiting there fails
    /// with `ResourceLimit`.
    Capture,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub mode: Mode,
    pub stack_size: usize,
    pub limits: Limits,
    /// `None` means [`Policy::standard`].
    pub policy: Option<Policy>,
    pub rewind_limit: Option<u64>,
    pub rewind_depth: usize,
    /// `None` means unless it is private.
    pub forwards_logs: Option<bool>,
    /// For standard output and standard error.
    pub streams: [Stdio; 2],
    /// The domains with the same number share one protection key.
    pub key_group: Option<NonZero<u64>>,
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
    pub const MIN_STACK: usize = 64 << 10;

    pub const DEFAULT: Options = Options {
        mode: Mode::DEFAULT,
        stack_size: 8 << 20,
        limits: Limits::NONE,
        policy: None,
        rewind_limit: None,
        rewind_depth: 1,
        forwards_logs: None,
        streams: [Stdio::Inherit; 2],
        key_group: None,
    };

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
