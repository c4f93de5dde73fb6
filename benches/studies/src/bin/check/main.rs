//! Host: the isolated servers contain their planted bugs, and otherwise answer as the stock ones do.
//!
//! Usage: `studies-check [FILTER]`. `tests/studies/run` builds the servers, and runs this.

#![forbid(unsafe_code)]

mod memcached;
mod nginx;

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use sdrad_servers::Server;

/// A name, and a function that panics if the check fails.
type Check = (&'static str, fn());

macro_rules! checks {
    ($($name:ident),* $(,)?) => {
        pub const CHECKS: &[crate::Check] = &[$((concat!(module_path!(), "::", stringify!($name)), $name)),*];
    };
}
use checks;

/// Changes a few bytes of one of `seeds`, often to one of `special`.
fn damage(random: &mut Rng, seeds: &[Vec<u8>], special: &[u8]) -> Vec<u8> {
    let mut bytes = seeds[random.usize(..seeds.len())].clone();
    for _ in 0..random.usize(..4) {
        let byte =
            if random.bool() { random.u8(..) } else { special[random.usize(..special.len())] };
        let (at, removed) = (random.usize(..bytes.len() - 2), random.usize(..3));
        let copies = if random.u8(..3) == 0 { random.usize(..40) } else { removed };
        bytes.splice(at..at + removed, vec![byte; copies]);
    }
    bytes
}

/// Sends `requests` in pieces of `size`, and reads until the server hangs up.
fn ask_in_pieces(server: &Server, requests: &[u8], size: usize) -> Vec<u8> {
    let (mut stream, mut answer) = (server.connect(), Vec::new());
    for piece in requests.chunks(size) {
        stream.write_all(piece).expect("the requests are good");
        thread::sleep(Duration::from_millis(1));
    }
    stream.read_to_end(&mut answer).expect("the last request ends the connection");
    answer
}

fn main() {
    let filter = std::env::args().nth(1).unwrap_or_default();
    for (name, check) in [memcached::CHECKS, nginx::CHECKS].concat() {
        if name.contains(&filter) {
            check();
            println!("{name} ... ok");
        }
    }
}
