//! Whatever a domain does to a value or to its wire, the host gets a valid value or
//! `InvalidValue`, in bounded time, memory and stack.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::ffi::{CString, OsString};
use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use common::*;
use proptest::prelude::*;
use sdrad::__private::{Invalid, Reader, Writer};
use sdrad::ErrorKind::InvalidValue;
use sdrad::{Domain, Transfer};
use sdrad_fixtures::in_child;

#[derive(Transfer, Clone, Debug, PartialEq)]
pub enum Tree {
    Leaf(char),
    Pair(Box<Tree>, Box<Tree>),
    Many { children: Vec<Tree>, flag: bool },
}

/// Sends any words as the wire of a `T`.
struct Forged<T>(Vec<u64>, usize, Option<T>);

unsafe impl<T: Transfer> Transfer for Forged<T> {
    const LEAST_WIRE: usize = T::LEAST_WIRE;
    sdrad::__transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        self.0
            .iter()
            .flat_map(|word| word.to_ne_bytes())
            .skip(self.1)
            .try_for_each(|byte| byte.encode(writer))
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        T::decode(reader).map(|value| Forged(Vec::new(), 0, Some(value)))
    }
}

/// A word that is likely to be taken for a tag, a length or a pointer.
fn word(choice: u8, noise: u64, host: usize) -> u64 {
    match choice {
        0..4 => choice.into(),
        4 => noise % 5000,
        5 => 1 << (noise % 64),
        6 => host as u64,
        7 => black_box(vec![1_u8; 5000]).leak().as_ptr() as u64,
        8 => 0x0101_0101_0101_0101,
        _ => noise,
    }
}

/// Using the value would crash the host, or break a check in `std`, if it were invalid.
fn exercise<T: std::fmt::Debug>(value: &T) {
    assert!(str::from_utf8(black_box(format!("{value:?}")).as_bytes()).is_ok());
}

/// Forges the wire, and then overwrites a word of the value itself.
fn survives<T: Transfer + std::fmt::Debug>(
    domain: &mut Domain,
    words: &[(u8, u64)],
    skip: usize,
    make: impl Fn() -> T,
) {
    let host = words.as_ptr() as usize;
    let words_inside =
        || words.iter().map(|&(choice, noise)| word(choice, noise, host)).collect::<Vec<_>>();
    match domain.call(|| Forged::<T>(words_inside(), skip, None)) {
        Ok(forged) => exercise(&forged.2),
        Err(error) => assert_eq!(error.kind(), InvalidValue, "{error}"),
    }
    let tampered = || {
        let (mut value, bytes) = (make(), words_inside()[0].to_ne_bytes());
        let (length, at) =
            (size_of::<T>().min(8), skip * 8 % size_of::<T>().saturating_sub(7).max(1));
        unsafe {
            libc::memcpy(
                black_box(&raw mut value).byte_add(at).cast(),
                bytes.as_ptr().cast(),
                length,
            )
        };
        value
    };
    match domain.call(tampered) {
        Ok(value) => exercise(&value),
        Err(error) => {
            assert_eq!(error.kind(), InvalidValue, "{}: {error}", std::any::type_name::<T>())
        }
    }
    domain.reset().unwrap();
}

fn tree() -> Tree {
    let leaf = || Box::new(Tree::Leaf('x'));
    Tree::Many { children: vec![Tree::Pair(leaf(), leaf())], flag: true }
}

fn every_type(domain: &mut Domain, words: &[(u8, u64)], skip: usize) {
    macro_rules! each {
        ($($value:expr;)*) => { $(survives(domain, words, skip, || $value);)* };
    }
    let text = || "some text".to_owned();
    each! {
        (); 1_u128; 1.0_f64; true; 'x'; [true; 9]; [7_u64; 300]; (1_u8, text(), false);
        std::ptr::null::<u8>(); std::ptr::NonNull::<u8>::dangling(); None::<extern "C" fn()>;
        Some(text()); Ok::<Vec<u32>, char>(vec![1; 1000]); Box::new(Some(true));
        vec![text(); 3]; vec![vec![1_u8; 3000]; 2]; Box::<[bool]>::from([true; 5]); Box::<str>::from(text());
        text(); CString::from(c"text"); OsString::from(text()); PathBuf::from(text()); Duration::new(1, 2);
        HashMap::<String, u8>::from([(text(), 1)]); HashSet::<u32>::from([1, 2]);
        BTreeMap::from([(1_u8, text())]); BTreeSet::from(['a', 'b']); VecDeque::from([text(), text()]);
        std::io::Error::other(text()); std::io::Error::from_raw_os_error(2); tree();
        std::sync::Arc::<str>::from(text()); std::time::Instant::now(); std::time::UNIX_EPOCH;
        String::from_utf8(vec![255]); sdrad::AnyError::from(text()); sdrad::Serde(vec![Some(text())]);
    }
}

fn peak_memory_kib() -> i64 {
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    unsafe { libc::getrusage(libc::RUSAGE_SELF, &mut usage) };
    usage.ru_maxrss
}

/// Runs `body` in a process of its own, on a small stack, and bounds its memory.
fn bounded(body: impl FnOnce() + Send + 'static) {
    in_child(|| {
        std::thread::Builder::new().stack_size(512 << 10).spawn(body).unwrap().join().unwrap();
        assert!(peak_memory_kib() < 256 << 10, "{} KiB", peak_memory_kib());
    })
    .assert_finished();
}

#[test]
fn every_type_survives_corrupt_bytes_lengths_and_pointers() {
    bounded(|| {
        proptest!(seeded(150), |(words in prop::collection::vec((0..10_u8, any::<u64>()), 1..6), skip in 0..8_usize)| {
            every_type(&mut Domain::new(), &words, skip);
        });
    });
}

#[test]
fn cycles_and_shared_subtrees_are_invalid() {
    let alias = |tree: *mut Tree| unsafe { Box::from_raw(tree) };
    bounded(move || {
        fails(InvalidValue, || unsafe {
            let root = Box::into_raw(Box::new(Tree::Leaf('x')));
            root.write(Tree::Pair(alias(root), alias(root)));
            alias(root)
        });
        // 2^100 leaves, in a hundred nodes.
        let double =
            |below: *mut Tree, _| Box::into_raw(Box::new(Tree::Pair(alias(below), alias(below))));
        let error = Domain::new()
            .call(|| alias((0..100).fold(Box::into_raw(Box::new(tree())), double)))
            .unwrap_err();
        assert_eq!(error.kind(), InvalidValue);
        // A wire that nests without end.
        fails(InvalidValue, || Forged::<Box<Chain>>(vec![0x0101_0101_0101_0101; 100_000], 0, None));
    });
}

#[derive(Transfer)]
pub struct Chain(pub Option<Box<Chain>>);

#[test]
fn value_nested_too_deeply_is_refused_before_entry() {
    let chain = |links: usize| (0..links).fold(Chain(None), |rest, _| Chain(Some(Box::new(rest))));
    let mut domain = Domain::new();
    domain.call_mut(&mut chain(100), |_| ()).unwrap();
    assert_eq!(domain.call_with(&chain(9000), |_| ()).unwrap_err().kind(), InvalidValue);
    assert_eq!(domain.stats().resets, 0);
}

#[test]
fn deep_value_with_large_levels_crosses_on_a_small_stack() {
    #[derive(Transfer)]
    pub struct Node(pub [u8; 16384], pub Option<Box<Node>>);
    let list =
        |length: usize| (0..length).fold(None, |rest, _| Some(Box::new(Node([1; 16384], rest))));
    bounded(move || {
        let first = inside(|| list(120));
        assert_eq!(std::iter::successors(first.as_ref(), |node| node.1.as_ref()).count(), 120);
    });
}

#[test]
fn host_panic_while_decoding_resets_the_domain() {
    #[derive(Transfer, PartialEq, Eq)]
    pub struct Key(pub u8);
    impl std::hash::Hash for Key {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {
            assert!(sdrad::in_domain());
        }
    }
    let mut domain = Domain::new();
    let call = || domain.call(|| (vec![0_u8; 5000], HashSet::<Key>::from([Key(1)]))).is_ok();
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).is_err());
    assert_eq!(domain.stats().resets, 1);
    crash(&mut domain);
}
