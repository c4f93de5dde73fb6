//! Host or parent domain: the domain in which the serde values of one wire are rehearsed.

use std::time::Duration;

use sdrad_abi::transfer::Invalid;
use sdrad_abi::transfer::serde::{Allowance, Stage, Trial};
use sdrad_base::{Error, ErrorKind};
use sdrad_policy::Stdio;
use serde::de::DeserializeOwned;

use crate::domain::Domain;
use crate::native::cpu_time;

/// The receiver must then find as much stack, so the small one comes first.
const SMALL_STACK: usize = 256 << 10;
const LARGE_STACK: usize = 64 << 20;
/// The CPU time for any wire, and for each of its bytes.
const TIME: Duration = Duration::from_secs(2);
const TIME_PER_BYTE: Duration = Duration::from_micros(if cfg!(debug_assertions) { 20 } else { 2 });
/// The sender chooses the size, so more bytes than this get no more time.
const MOST_BYTES: usize = 30 << 20;

const TOO_SLOW: Invalid = Invalid("the type's `Deserialize` takes too long over it");

pub struct Throwaway {
    domain: Option<Domain>,
    stack: usize,
    memory: usize,
    time_left: Duration,
}

impl Throwaway {
    fn start(&self) -> Result<Domain, Error> {
        let builder = Domain::builder().stack_size(self.stack).forward_logs(false);
        // The stack counts towards the limit.
        let builder = builder.memory_limit(self.memory.saturating_add(self.stack));
        // A child cannot have streams of its own.
        let output = if sdrad_abi::in_domain() { Stdio::Inherit } else { Stdio::Discard };
        builder.cpu_limit(self.time_left).stdout(output).stderr(output).build()
    }

    fn run<T: DeserializeOwned>(
        &mut self,
        trial: Trial,
        items: &[u8],
    ) -> Result<(Option<u8>, Duration), Error> {
        let (mut domain, size) = (self.domain.take().map_or_else(|| self.start(), Ok)?, self.stack);
        let outcome = domain.call_with(items, move |items| {
            let start = cpu_time();
            (trial.run::<T>(items, size), cpu_time().saturating_sub(start))
        })?;
        self.domain = Some(domain);
        Ok(outcome)
    }
}

impl Stage for Throwaway {
    fn new(Allowance { memory, wire }: Allowance) -> Throwaway {
        let time_left = TIME + TIME_PER_BYTE * wire.min(MOST_BYTES) as u32;
        Throwaway { domain: None, stack: SMALL_STACK, memory, time_left }
    }

    fn rehearse<T: DeserializeOwned>(
        &mut self,
        trial: Trial,
        items: &[u8],
    ) -> Result<(Option<u8>, usize), Invalid> {
        let mut outcome = self.run::<T>(trial, items);
        let overflows = |error: &Error| error.kind() == ErrorKind::StackOverflow;
        if self.stack == SMALL_STACK && outcome.as_ref().is_err_and(overflows) {
            self.stack = LARGE_STACK;
            outcome = self.run::<T>(trial, items);
        }
        let (reason, time) = outcome.map_err(|error| explain(&error))?;
        self.time_left = self.time_left.checked_sub(time).ok_or(TOO_SLOW)?;
        Ok((reason, self.stack))
    }
}

fn explain(error: &Error) -> Invalid {
    Invalid(match error.kind() {
        ErrorKind::StackOverflow | ErrorKind::AccessViolation => {
            "it is nested too deeply to be built or dropped, or the type's `Deserialize` has crashed"
        }
        ErrorKind::OutOfMemory => "it is larger than the domain's memory",
        ErrorKind::Timeout => TOO_SLOW.0,
        ErrorKind::Panic | ErrorKind::Abort => "the type's `Deserialize` has panicked",
        ErrorKind::Setup => "the type's `Deserialize` misses set-up; do that in `sdrad::configure`",
        _ => "it must be tried in a domain of its own first, which has failed to run",
    })
}
