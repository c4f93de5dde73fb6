//! Host: YCSB's operations, and the record of what the server should hold.

use std::array;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use sdrad_memcached_client::Client;

use crate::Result;

/// The keys in a multi-get.
pub const BATCH: usize = 16;
/// YCSB's constant.
const SKEW: f64 = 0.99;
/// Odd, so that multiplying by it scatters numbers and keeps them distinct.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy)]
pub enum Mix {
    /// This share of the operations are reads, and the rest are updates.
    Reads(f64),
    MultiGet,
}

/// Each number is a record's.
pub enum Operation {
    Read(usize),
    Update(usize),
    ReadMany([usize; BATCH]),
}

/// An endless sequence that is the same in every run.
pub fn operations(mix: Mix, records: usize) -> impl Iterator<Item = Operation> {
    let zipf = Zipf::new(records as f64, SKEW).expect("there are records");
    let pick = move |random: &mut SmallRng| random.sample(zipf) as usize - 1;
    let mut random = SmallRng::seed_from_u64(0);
    std::iter::repeat_with(move || match mix {
        Mix::Reads(share) if random.random_bool(share) => Operation::Read(pick(&mut random)),
        Mix::Reads(_) => Operation::Update(pick(&mut random)),
        Mix::MultiGet => Operation::ReadMany(array::from_fn(|_| pick(&mut random))),
    })
}

/// All sides share it, so each also checks what the others wrote.
pub struct Records {
    keys: Vec<String>,
    versions: Vec<u32>,
    /// Room for one value.
    value: Vec<u8>,
}

impl Records {
    /// Stores `count` records in the server.
    pub fn load(client: &mut dyn Client, count: usize, value_size: usize) -> Result<Records> {
        let key =
            |record: usize| format!("sdrad-bench:{:016x}", (record as u64).wrapping_mul(SCATTER));
        let mut records: Records = Records {
            keys: (0..count).map(key).collect(),
            versions: vec![0; count],
            value: vec![0; value_size],
        };
        (0..count).try_for_each(|record| records.apply(client, &Operation::Update(record)))?;
        Ok(records)
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// Carries out `operation`, and checks every byte that it reads.
    pub fn apply(&mut self, client: &mut dyn Client, operation: &Operation) -> Result<()> {
        match *operation {
            Operation::Read(record) => self.verify(record, client.get(self.key(record))?),
            Operation::Update(record) => {
                self.versions[record] += 1;
                self.make_value(record);
                Ok(client.set(self.key(record), &self.value)?)
            }
            Operation::ReadMany(records) => client
                .get_many(&records.map(|record| self.key(record)))?
                .zip(records)
                .try_for_each(|(value, record)| self.verify(record, value)),
        }
    }

    fn key(&self, record: usize) -> &[u8] {
        self.keys[record].as_bytes()
    }

    /// Cheap to make, so that checking does not dilute the difference between the sides.
    fn make_value(&mut self, record: usize) {
        let identity = (record as u64) << 32 | u64::from(self.versions[record]);
        let seed = identity.wrapping_mul(SCATTER);
        let (words, rest) = self.value.as_chunks_mut::<8>();
        words
            .iter_mut()
            .zip(0..)
            .for_each(|(word, at)| *word = seed.wrapping_add(at).to_ne_bytes());
        rest.copy_from_slice(&seed.to_ne_bytes()[..rest.len()]);
    }

    fn verify(&mut self, record: usize, value: Option<&[u8]>) -> Result<()> {
        self.make_value(record);
        if value == Some(&self.value) {
            return Ok(());
        }
        let got = if value.is_some() {
            "another value"
        } else {
            "a miss; the server needs room for all values"
        };
        let (key, version) = (&self.keys[record], self.versions[record]);
        Err(format!("expected version {version} of {key}, and got {got}").into())
    }
}
