//! Host: what the clients of both servers share.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use sdrad_servers::TIMEOUT;

/// One thread's connections, which check every byte that they get.
pub trait Client: Send {
    /// Its connections.
    fn streams(&self) -> &[TcpStream];

    /// Makes its next `count` requests, with one in flight on each connection, and tells `record` each one's latency.
    fn run(&mut self, count: usize, record: &mut dyn FnMut(Duration));

    /// Polls for replies from now on, so that the server never pays for waking the client.
    fn never_sleep(&self) {
        self.streams().iter().for_each(|it| it.set_nonblocking(true).expect("the socket is open"));
    }
}

/// Keeps `width` lanes busy with `count` requests. `turn` takes a lane's reply if it is given what it returned
/// last, and then sends a request if it is told to.
pub(crate) fn in_lanes<P>(
    width: usize,
    count: usize,
    record: &mut dyn FnMut(Duration),
    mut turn: impl FnMut(usize, Option<P>, bool) -> Option<P>,
) {
    let mut in_flight: Vec<Option<(P, Instant)>> = (0..width).map(|_| None).collect();
    for (step, lane) in (0..count + width).zip((0..width).cycle()) {
        let (pending, start) = in_flight[lane].take().unzip();
        let next = turn(lane, pending, step < count);
        let now = Instant::now();
        start.inspect(|start| record(now - *start));
        in_flight[lane] = next.map(|it| (it, now));
    }
}

pub(crate) fn fill(mut stream: &TcpStream, reply: &mut [u8]) {
    let (mut length, mut waiting_since): (usize, Option<Instant>) = (0, None);
    while length < reply.len() {
        match stream.read(&mut reply[length..]) {
            Ok(count @ 1..) => length += count,
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
                    && waiting_since.get_or_insert_with(Instant::now).elapsed() < TIMEOUT => {}
            result => {
                panic!("got only \"{}\", and then {result:?}", reply[..length].escape_ascii())
            }
        }
    }
}
