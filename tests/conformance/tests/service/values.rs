//! The values that a service's calls return: std's types, deep trees and trait objects.

mod errors;

use std::borrow::Cow;
use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, LinkedList, VecDeque};
use std::error::Error;
use std::ffi::{CStr, CString, OsStr};
use std::fmt::{self, Debug};
use std::io::{self, SeekFrom};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::num::{NonZero, Saturating, Wrapping};
use std::ops::{Bound, ControlFlow};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use common::*;
use sdrad::__private::{Invalid, Reader, Writer};
use sdrad::ErrorKind::{AccessViolation, InvalidValue};
use sdrad::{AnyError, Domain, Serde, Transfer, WholeSerde, translate_dyn};
use sdrad_fixtures::in_child;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Checks the way out, and the way in and out again.
#[track_caller]
fn crosses<T: Transfer + Clone + PartialEq + Debug>(domain: &mut Domain, make: impl Fn() -> T) {
    assert_eq!(domain.call(&make).unwrap(), make());
    assert_eq!(domain.call_with(&make(), |value| T::clone(value)).unwrap(), make());
}

macro_rules! all_cross {
    ($($value:expr;)*) => {
        let mut domain = Domain::new();
        $(crosses(&mut domain, || $value);)*
    };
}

// It uses that macro.
mod through_serde;

/// Sends any bytes as the wire of a `T`.
struct Forged<T>(Vec<u8>, Option<T>);

unsafe impl<T: Transfer> Transfer for Forged<T> {
    const LEAST_WIRE: usize = T::LEAST_WIRE;
    sdrad::__transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        self.0.iter().try_for_each(|byte| byte.encode(writer))
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        T::decode(reader).map(|value| Forged(Vec::new(), Some(value)))
    }
}

fn forge<T: Transfer>(domain: &mut Domain, wire: &[u8]) -> Result<T, sdrad::Error> {
    domain.call(|| Forged::<T>(wire.to_vec(), None)).map(|forged| forged.1.unwrap())
}

#[track_caller]
fn refused<T: Transfer>(domain: &mut Domain, wire: &[u8], reason: &str) {
    let error = forge::<T>(domain, wire).err().expect("the wire is refused");
    assert_eq!(error.kind(), InvalidValue, "{error}");
    // An emulator may run out of time before it runs out of memory.
    let is_slow = common::is_emulated() && error.to_string().contains("takes too long");
    assert!(is_slow || error.to_string().contains(reason), "{error}");
}

fn serde_wire(levels: u32, items: &[u8]) -> Vec<u8> {
    [&levels.to_ne_bytes()[..], &items.len().to_ne_bytes(), items].concat()
}

fn on_stack(size: usize, body: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(size).spawn(body).unwrap().join().unwrap();
}

#[test]
fn plain_types_of_std_cross_unchanged() {
    let (now, today) = (Instant::now(), SystemTime::now());
    all_cross! {
        (now, today, UNIX_EPOCH - Duration::new(5, 7));
        (IpAddr::from([10, 0, 0, 1]), SocketAddr::from(([127, 0, 0, 1], 80)));
        SocketAddr::V6(SocketAddrV6::new(Ipv6Addr::LOCALHOST, 443, 7, 9));
        (1..2, 'a'..='z', 3.., ..4, ..=5, .., Bound::Excluded("a".to_owned()), Bound::<u8>::Unbounded);
        (NonZero::<u8>::MAX, NonZero::<i128>::MIN, NonZero::new(0_usize), Wrapping(1), Saturating(2));
        (Reverse(3), Ordering::Less, ControlFlow::<u8, char>::Break(1), SeekFrom::End(-1));
        (io::ErrorKind::TimedOut, io::Error::from_raw_os_error(libc::ELOOP).kind());
        (ExitStatus::from_raw(libc::SIGKILL), LinkedList::from([1, 2]), VecDeque::from([3, 4]));
        (Arc::<str>::from("a".repeat(5000)), Rc::<[u16]>::from([1, 2]), Arc::new(Some('x')));
        (Box::<Path>::from(Path::new("/a")), Arc::<CStr>::from(c"b"), Rc::<OsStr>::from(OsStr::new("c")));
        (Cow::Borrowed("static"), Cow::<[u8]>::Owned(vec![1; 5000]), Cow::Borrowed(Path::new("/")));
    }
    assert_eq!(inside(|| BinaryHeap::from([2, 9, 2])).into_sorted_vec(), [2, 2, 9]);
    let within = inside(Instant::now);
    assert!(now <= within && within <= Instant::now());
}

#[test]
fn cow_may_borrow_from_the_host() {
    let (text, words) = (vec![b'a'; 5000], ["a".to_owned()]);
    let (lossy, list) = inside(|| (String::from_utf8_lossy(&text), Cow::Borrowed(&words[..])));
    assert_eq!((lossy.as_bytes(), &*list), (&text[..], &words[..]));
}

#[test]
fn borrowed_cow_goes_in_and_a_changed_path_stops_every_write_back() {
    let (long, mut domain) = ("x".repeat(5000), Domain::new());
    let words = [long.clone()];
    let mut cows =
        (Cow::from(&long[..]), Cow::from(&words[..]), Cow::from(c"c"), Cow::Borrowed(&words[0]));
    let expected = cows.clone();
    assert!(domain.call_with(&cows, |cows| *cows == expected).unwrap());
    assert!(domain.call_mut(&mut cows, |cows| *cows == expected).unwrap() && cows == expected);

    let (mut number, mut path) = (0, Path::new("a").to_owned());
    let changed = domain.call_using((&mut number, &mut *path), |(number, path)| {
        *number = 7;
        path.as_mut_os_str().make_ascii_uppercase()
    });
    assert_eq!((changed.unwrap_err().kind(), number), (InvalidValue, 0));
}

#[test]
fn errors_of_std_cross_unchanged() {
    all_cross! {
        ["", "x", "999", "-999", "0"].map(str::parse::<NonZero<i8>>);
        (["", "x"].map(str::parse::<f64>), "".parse::<bool>(), ["", "ab"].map(str::parse::<char>));
        ("".parse::<IpAddr>(), "".parse::<SocketAddrV6>(), u8::try_from(-1), char::try_from(0xd800_u32));
        [&b"ab\xff"[..], b"\xe2\x82", b"a\xe2\x82a", b"\xf0\x9f\x92a"].map(|it| str::from_utf8(it).err());
        (String::from_utf8(vec![b'a', 0xff]), CString::new("a\0b"), CString::from_vec_with_nul(vec![1]));
        (CStr::from_bytes_with_nul(b"a\0b").err(), CString::new([0xff]).unwrap().into_string());
        (Duration::try_from_secs_f64(-1.0), Path::new("a").strip_prefix("b").err(), fmt::Error);
    }
    let late = inside(|| UNIX_EPOCH.duration_since(UNIX_EPOCH + Duration::new(3, 4)));
    assert_eq!(late.unwrap_err().duration(), Duration::new(3, 4));
}

#[test]
fn forged_values_of_std_are_invalid() {
    let domain = &mut Domain::new();
    refused::<NonZero<u32>>(domain, &[0; 4], "zero");
    refused::<Ordering>(domain, &[3], "none of its variants");
    refused::<io::ErrorKind>(domain, &[255], "ErrorKind");
    refused::<SystemTime>(domain, &[&[1][..], &[255; 8], &[0; 4]].concat(), "SystemTime");
    refused::<std::num::ParseIntError>(domain, &[5], "ParseIntError");
    refused::<std::str::Utf8Error>(domain, &[&[255; 8][..], &[1]].concat(), "more than 1 GiB");
    refused::<std::ffi::NulError>(domain, &[0; 8], "NulError");
    refused::<Arc<str>>(domain, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 255], "UTF-8");
    refused::<AnyError>(domain, &[255], "too many sources");
}

#[test]
fn exhausted_range_does_not_come_back_to_life() {
    let error = fails(InvalidValue, || {
        let mut range = 1..=1;
        range.next();
        range
    });
    assert!(error.to_string().contains("iterated to its end"), "{error}");
}

#[test]
fn host_makes_no_copy_of_a_borrowed_cow() {
    static COPIES: AtomicU32 = AtomicU32::new(0);
    #[derive(Transfer)]
    struct Key(pub [u8; 32]);
    impl Clone for Key {
        fn clone(&self) -> Key {
            COPIES.fetch_add(1, Relaxed);
            Key(self.0)
        }
    }
    let key = Key([7; 32]);
    assert_eq!(Domain::new().call_with(&Cow::Borrowed(&key), |key| key.0).unwrap(), [7; 32]);
    assert_eq!(COPIES.load(Relaxed), 0);
}

#[derive(Transfer, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    pub kind: u16,
    pub children: Vec<Node>,
}

fn tree(levels: usize) -> Node {
    (1..levels).fold(Node { kind: 0, children: Vec::new() }, |below, _| Node {
        kind: 1,
        children: vec![below],
    })
}

fn height(node: &Node) -> usize {
    std::iter::successors(Some(node), |node| node.children.first()).count()
}

#[test]
fn tree_of_thousands_of_levels_crosses_on_a_usual_thread() {
    on_stack(2 << 20, || {
        let mut domain = Domain::new();
        let mut root = domain.call(|| tree(5000)).unwrap();
        assert_eq!(height(&root), 5000);
        domain.call_mut(&mut root, |root| root.kind = height(root) as u16).unwrap();
        assert_eq!((root.kind, height(&root)), (5000, 5000));
        let in_child = || Domain::new().call(|| tree(3000)).map(|root| height(&root));
        assert_eq!(domain.call(in_child).unwrap().unwrap(), 3000);
    });
}

/// Lowers the depth until a value crosses, and drops that one. Returns its depth.
fn deepest<T: Transfer>(domain: &mut Domain, from: usize, make: impl Fn(usize) -> T) -> usize {
    let depths = std::iter::successors(Some(from), |depth| Some(depth * 7 / 8));
    let mut crosses = |depth: &usize| {
        domain
            .call(|| make(*depth))
            .inspect_err(|error| assert_eq!(error.kind(), InvalidValue))
            .is_ok()
    };
    depths.take_while(|depth| *depth > 0).find(&mut crosses).unwrap()
}

#[test]
fn deepest_result_that_crosses_can_be_dropped() {
    macro_rules! through {
        ($from:literal, $type:ty, $wrap:expr) => {{
            #[derive(Transfer)]
            struct Level(pub Option<$type>);
            let make = |depth| (0..depth).fold(Level(None), |below, _| Level(Some($wrap(below))));
            let depth = deepest(&mut Domain::new(), $from, make);
            assert!(($from / 3..$from).contains(&depth), "{}: {depth}", stringify!($type));
        }};
    }
    let cross = || {
        through!(1700, Box<Level>, Box::new);
        through!(1700, Box<[Level]>, |it| [it].into());
        through!(1200, Vec<Level>, |it| vec![it]);
        through!(1000, Rc<[Level]>, |it| [it].into());
        through!(900, VecDeque<Level>, |it| [it].into());
        through!(700, LinkedList<Level>, |it| [it].into());
        through!(400, BTreeMap<u8, Level>, |it| [(0, it)].into());
        through!(400, HashMap<u8, Level>, |it| [(0, it)].into());
        let domain = &mut Domain::new();
        let object = |below, _| Value::Object([(String::new(), below)].into_iter().collect());
        assert!(deepest(domain, 400, |depth| Serde((0..depth).fold(Value::Null, object))) > 200);
        assert!(deepest(domain, 200, |depth| BTreeSet::from([tree(depth), tree(depth + 1)])) > 100);
    };
    // glibc reuses a larger stack if it has one, such as another test's 2 MiB.
    in_child(|| on_stack(500 << 10, cross)).assert_finished();
}

#[test]
fn half_decoded_tree_is_dropped_within_the_stack() {
    on_stack(2 << 20, || {
        let node = |children: usize| [&[0; 2][..], &children.to_ne_bytes()].concat();
        let domain = &mut Domain::new();
        // Far down, a deep child is finished, and then the wire ends.
        for above in [0, 300, 2500] {
            let wire = [node(1).repeat(above), node(2), node(1).repeat(5000 - above), node(0)];
            refused::<Node>(domain, &wire.concat(), "larger than the data");
        }
        refused::<Node>(domain, &node(1).repeat(20_000), "too deeply");
    });
}

trait Counter {
    fn count(&self) -> Vec<u32>;
}

static COUNT: AtomicU32 = AtomicU32::new(0);

impl Counter for usize {
    fn count(&self) -> Vec<u32> {
        vec![COUNT.fetch_add(1, Relaxed); *self]
    }
}

#[test]
fn captured_trait_object_runs_the_domains_code_once_translated() {
    let counter: Arc<dyn Counter + Send + Sync> = Arc::new(2_usize);
    let function: &dyn Fn(usize) -> Vec<u32> = &|length| length.count();
    let mut domain = Domain::new();
    let error = fails_in(&mut domain, AccessViolation, || counter.count());
    assert!(error.to_string().contains("`sdrad::translate_dyn`"), "{error}");
    assert_eq!(domain.call(|| translate_dyn(&*counter).unwrap().count()).unwrap(), [0, 0]);
    let twice = || translate_dyn(function).and_then(translate_dyn).unwrap()(1);
    assert_eq!(domain.call(twice).unwrap(), [1]);
    assert_eq!(translate_dyn(function).unwrap()(1), [0], "the host's static is untouched");
}

#[test]
#[should_panic = "not a `&[u8]`"]
fn slice_is_not_taken_for_a_trait_object() {
    translate_dyn(b"bytes".as_slice());
}
