//! Host: stands in for `trace` without the feature `tracing`.

use sdrad_base::Error;

pub fn rewind(_: &Error, _: u64) {}

pub fn record_is_full() {}

pub fn level() -> usize {
    0
}

pub fn epoch() -> u32 {
    0
}

pub struct Scope;

impl Scope {
    pub fn current() -> Scope {
        Scope
    }

    #[cfg(feature = "log")]
    pub fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        body()
    }
}

#[derive(Default)]
pub struct Spans {}

impl Spans {
    pub fn clear(&self) {}
}

#[derive(Default)]
pub struct Entered {}

impl Entered {
    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn resume(&mut self) {}

    pub fn suspend(&mut self) {}
}
