//! Host: what the user's environment says about the server and the workload.

use std::env;
use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::str::FromStr;

use sdrad_memcached_client::REPLY_LIMIT;

use crate::Result;
use crate::workload::BATCH;

pub struct Settings {
    /// `None` for a server that the benchmark starts.
    pub server: Option<SocketAddr>,
    pub keys: Option<usize>,
    pub value_size: Option<usize>,
    /// The share of reads, which replaces the usual workloads.
    pub reads: Option<f64>,
}

fn variable(name: &str) -> Option<String> {
    Some(env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|it| !it.is_empty())
}

fn number<T: FromStr + PartialOrd + Display>(
    name: &str,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    let parse = |text: String| {
        let wrong = || {
            format!("{name} is {text:?}; give a number from {} to {}", range.start(), range.end())
        };
        Ok(text.parse().ok().filter(|it| range.contains(it)).ok_or_else(wrong)?)
    };
    variable(name).map(parse).transpose()
}

impl Settings {
    pub fn read() -> Result<Settings> {
        let resolve = |text: String| {
            let wrong = || {
                format!(
                    "SDRAD_BENCH_SERVER is {text:?}; give a host and port, such as localhost:11211"
                )
            };
            // Memcached is more often bound to the IPv4 address of a name.
            text.to_socket_addrs()
                .ok()
                .and_then(|all| all.min_by_key(SocketAddr::is_ipv6))
                .ok_or_else(wrong)
        };
        Ok(Settings {
            server: variable("SDRAD_BENCH_SERVER").map(resolve).transpose()?,
            keys: number("SDRAD_BENCH_KEYS", 1..=100_000_000)?,
            value_size: number("SDRAD_BENCH_VALUE_SIZE", 1..=1_000_000.min(REPLY_LIMIT - 64))?,
            reads: number("SDRAD_BENCH_READS", 0.0..=1.0)?,
        })
    }

    /// Whether the rows would differ from those in the manual.
    pub fn is_custom(&self) -> bool {
        self.server.is_some() || self.keys.or(self.value_size).is_some() || self.reads.is_some()
    }

    pub fn fits_multi_get(&self) -> bool {
        self.value_size.is_none_or(|size| (size + 64) * BATCH <= REPLY_LIMIT)
    }
}
