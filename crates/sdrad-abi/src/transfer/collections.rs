//! Host or domain: [`Transfer`] for maps, sets and queues.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet, LinkedList, VecDeque};
use std::hash::{BuildHasher, Hash};

use super::stack::FRAME;
use super::{Invalid, Reader, Transfer, Writer};
use crate::__transfer_sized;

/// A value that its collection compares or hashes, which recurses as deep as the value goes.
struct Key<K>(K);

// SAFETY: it crosses as its content does.
unsafe impl<K: Transfer> Transfer for Key<K> {
    const LEAST_WIRE: usize = K::LEAST_WIRE;
    const DROP_STACK: usize = K::DROP_STACK;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        self.0.encode(writer)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        reader.key().map(Key)
    }
}

/// Writes `count` entries of a collection whose links may be forged.
fn encode_entries<'a, K: Transfer + 'a, V: Transfer + 'a>(
    writer: &mut Writer,
    count: usize,
    entries: impl Iterator<Item = (&'a K, &'a V)>,
) -> Result<(), Invalid> {
    count.encode(writer)?;
    for (key, value) in entries.take(count) {
        writer.bytes(&[0]);
        writer.owned(key)?;
        writer.owned(value)?;
    }
    Ok(())
}

/// `count_of` tells how many of the entries the collection has kept.
fn decode_entries<K: Transfer, V: Transfer, E, C: FromIterator<E>>(
    reader: &mut Reader<'_>,
    entry: fn(K, V) -> E,
    count_of: fn(&C) -> usize,
) -> Result<C, Invalid> {
    let entries: Vec<(u8, Key<K>, V)> = Vec::decode(reader)?;
    let count: usize = entries.len();
    let collection: C = entries.into_iter().map(|(_, Key(key), value)| entry(key, value)).collect();
    if count_of(&collection) == count { Ok(collection) } else { Err(Invalid("a key occurs twice")) }
}

macro_rules! collections {
    ($([$($generics:tt)*] $type:ty: $frames:literal, $pair:expr, $entry:expr;)*) => {$(
        // SAFETY: the receiver builds its own collection, from entries decoded by their own types.
        unsafe impl<$($generics)*> Transfer for $type {
            const LEAST_WIRE: usize = size_of::<usize>();
            const DROP_STACK: usize = $frames * FRAME;
            __transfer_sized!();

            fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
                encode_entries(writer, self.len(), self.iter().map($pair))
            }

            fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
                decode_entries(reader, $entry, Self::len)
            }
        }
    )*};
}
collections! {
    [K: Transfer + Eq + Hash, V: Transfer, S: BuildHasher + Default] HashMap<K, V, S>: 16, |pair| pair, |k: K, v: V| (k, v);
    [K: Transfer + Ord, V: Transfer] BTreeMap<K, V>: 16, |pair| pair, |k: K, v: V| (k, v);
    [K: Transfer + Eq + Hash, S: BuildHasher + Default] HashSet<K, S>: 16, |key| (key, &()), |k: K, (): ()| k;
    [K: Transfer + Ord] BTreeSet<K>: 16, |key| (key, &()), |k: K, (): ()| k;
    [K: Transfer + Ord] BinaryHeap<K>: 5, |key| (key, &()), |k: K, (): ()| k;
    [T: Transfer] VecDeque<T>: 6, |item| (&(), item), |(): (), item: T| item;
    [T: Transfer] LinkedList<T>: 8, |item| (&(), item), |(): (), item: T| item;
}
