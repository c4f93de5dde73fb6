//! Host: triggers the planted bug again and again, while other clients work.

use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use sdrad_servers::{Server, os};

use super::{Load, Protocol, stat, wire, workload, workload_b};
use crate::Client;

const KEYS: u32 = 2000;

/// Sends `count` of them to a planted build, and panics if that does any harm. `idle` has stored the keys below
/// `items`. Returns how long they took, and how many verified operations other clients made meanwhile.
pub fn survive_bad_requests(
    server: &Server,
    idle: &mut Load,
    items: u32,
    count: u32,
) -> (Duration, usize) {
    let mut loads =
        [(Protocol::Text, items), (Protocol::Binary, items + KEYS)].map(|(protocol, first)| {
            let mut load = Load::new(server, protocol, 4, first..first + KEYS);
            load.workload = workload_b(KEYS, 1 << 14).into();
            load
        });
    let (start, mut operations) = (Instant::now(), 0);
    thread::scope(|scope| {
        let sender = scope.spawn(|| (0..count).for_each(|number| send_one(server, number, items)));
        while !sender.is_finished() {
            loads.iter_mut().for_each(|load| load.run(4, &mut |_| operations += 1));
            thread::sleep(Duration::from_millis(1));
        }
    });
    let elapsed = start.elapsed();
    loads.iter_mut().chain([idle]).for_each(Load::verify_all);
    assert_eq!(stat(server, "curr_items"), u64::from(items + 2 * KEYS));
    (elapsed, operations)
}

/// The server would answer the same request with an error, had its parser not crashed.
fn send_one(server: &Server, number: u32, items: u32) {
    let request = wire::negative_set(&workload::name(number % items), 1 + number as usize % 12);
    let mut stream = server.connect();
    stream.write_all(&request).expect("the connection is new");
    assert_eq!(
        stream.read(&mut [0]).ok(),
        Some(0),
        "bad request {number} must close its connection"
    );
    os::abort(stream);
}
