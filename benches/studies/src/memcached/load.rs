//! Host: one thread's connections, which check every byte of every value.

use std::io::Write;
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use sdrad_servers::Server;

use super::wire::Protocol;
use super::workload::{self, Operation, VALUE_SIZE};
use crate::client::{Client, fill, in_lanes};

/// Requests in one write, while filling or checking the whole cache.
const PIPELINE: u32 = 512;

/// A client that is the only one to use its keys, and so knows their values.
pub struct Load {
    protocol: Protocol,
    streams: Vec<TcpStream>,
    first_key: u32,
    versions: Vec<Versions>,
    bytes: Vec<u8>,
    /// What [`Client::run`] does, again and again.
    pub workload: Arc<[Operation]>,
    done: usize,
}

#[derive(Clone, Copy, Default)]
struct Versions {
    sent: u32,
    stored: u32,
    sets_in_flight: u32,
}

#[derive(Clone, Copy)]
struct Pending {
    operation: Operation,
    /// A read that returns an older version is stale.
    oldest: u32,
}

impl Load {
    /// Connects, and stores a value for each of `keys`.
    pub fn new(server: &Server, protocol: Protocol, connections: usize, keys: Range<u32>) -> Load {
        let mut load: Load = Load {
            protocol,
            streams: (0..connections).map(|_| server.connect()).collect(),
            first_key: keys.start,
            versions: vec![Versions::default(); keys.len()],
            bytes: Vec::new(),
            workload: Arc::default(),
            done: 0,
        };
        load.sweep(true);
        load
    }

    /// Checks that each key has the value that was last stored.
    pub fn verify_all(&mut self) {
        self.sweep(false);
    }

    fn sweep(&mut self, is_set: bool) {
        let count = self.versions.len() as u32;
        let size = self.protocol.reply_size(&workload::name(0), is_set);
        for start in (0..count).step_by(PIPELINE as usize) {
            let encode = |index: u32| self.encode(Operation { index, is_set });
            let batch: Vec<Pending> = (start..count.min(start + PIPELINE)).map(encode).collect();
            self.send(0);
            let mut replies: Vec<u8> = vec![0; batch.len() * size];
            fill(&self.streams[0], &mut replies);
            batch
                .into_iter()
                .zip(replies.chunks(size))
                .for_each(|(it, reply)| self.check(it, reply));
        }
    }

    fn encode(&mut self, operation: Operation) -> Pending {
        let key = self.first_key + operation.index;
        let versions = &mut self.versions[operation.index as usize];
        if operation.is_set {
            // Updates that race carry the same version, so their order does not matter.
            versions.sent += u32::from(versions.sets_in_flight == 0);
            versions.sets_in_flight += 1;
            let (stamp, rest) = workload::value(key, versions.sent);
            self.protocol.set(&workload::name(key), [&stamp, rest], &mut self.bytes);
        } else {
            self.protocol.get(&workload::name(key), &mut self.bytes);
        }
        Pending { operation, oldest: versions.stored }
    }

    fn send(&mut self, lane: usize) {
        self.streams[lane].write_all(&self.bytes).expect("the server takes a good request");
        self.bytes.clear();
    }

    fn receive(&mut self, lane: usize, pending: Pending) {
        let size = self.protocol.reply_size(&workload::name(0), pending.operation.is_set);
        let reply = &mut [0; VALUE_SIZE + 64][..size];
        fill(&self.streams[lane], reply);
        self.check(pending, reply);
    }

    fn check(&mut self, Pending { operation, oldest }: Pending, reply: &[u8]) {
        let key = self.first_key + operation.index;
        let versions = &mut self.versions[operation.index as usize];
        let right = if operation.is_set {
            versions.stored = versions.sent;
            versions.sets_in_flight -= 1;
            self.protocol.is_stored(reply)
        } else {
            let value = self.protocol.value(&workload::name(key), reply);
            value.is_some_and(|value| workload::is_value(value, key, oldest..=versions.sent))
        };
        assert!(right, "key {key:#x} got \"{}\"", reply.escape_ascii());
    }
}

impl Client for Load {
    fn streams(&self) -> &[TcpStream] {
        &self.streams
    }

    fn run(&mut self, count: usize, record: &mut dyn FnMut(Duration)) {
        in_lanes(self.streams.len(), count, record, |lane, pending, goes_on| {
            pending.inspect(|it| self.receive(lane, *it));
            goes_on.then(|| {
                self.done += 1;
                let pending = self.encode(self.workload[self.done % self.workload.len()]);
                self.send(lane);
                pending
            })
        });
    }
}
