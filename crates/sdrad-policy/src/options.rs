//! Host or domain: the options of a domain.

use std::num::NonZero;
use std::time::Duration;

use sdrad_abi::mode::Mode;

use crate::policy::Policy;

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
}
