//! Calls and constructors that take any mix of copies, handles and buffers, and `Error::was_reset`.

use std::cell::Cell;

use sdrad::__private::{Invalid, Reader, Writer};
use sdrad::ErrorKind::{AccessViolation, Disabled, InvalidValue, Panic, Stale};
use sdrad::{Arguments, Domain, Error, ErrorKind, HostAccess, Inside, Transfer};
use sdrad_fixtures::fx_store;

fn verdict<T>(result: Result<T, Error>) -> (ErrorKind, bool) {
    let error = result.err().expect("it fails");
    (error.kind(), error.was_reset())
}

#[test]
fn all_four_kinds_mix_with_or_without_host_access() {
    for access in [HostAccess::ReadOnly, HostAccess::None] {
        let mut domain = Domain::builder().host_access(access).build().unwrap();
        let (list, factor) = (domain.create(Vec::new).unwrap(), domain.create(|| 3_u8).unwrap());
        let (mut first, mut second) = (domain.buffer(2).unwrap(), domain.buffer(1).unwrap());
        let (long, mut text, mut bytes) = (vec![1_u8; 5000], String::from("a"), [0_u8; 5000]);

        let arguments =
            (&list, "bc", &mut first, &mut text, &factor, (&long, &mut bytes[..]), &mut second);
        let length = domain.call_using(
            arguments,
            |(list, word, first, text, factor, (long, bytes), second)| {
                list.push(word.to_owned());
                first.copy_from_slice(word.as_bytes());
                text.push_str(word);
                bytes.fill(long[4999] * *factor);
                second[0] = *factor;
                text.len()
            },
        );
        assert_eq!((length.unwrap(), &*text, bytes), (3, "abc", [3; 5000]));
        assert_eq!(domain.view(&first).unwrap(), b"bc");
        assert_eq!(domain.view(&second).unwrap(), [3]);
        assert_eq!(domain.call_using(&list, |list| list.clone()).unwrap(), ["bc"]);
    }
}

#[test]
fn one_argument_or_none_needs_no_tuple_and_callers_can_be_generic() {
    fn twice<A: Arguments + Copy>(arguments: A, f: impl Fn(Inside<'_, A>) -> u8) -> u8 {
        let mut domain = Domain::new();
        domain.call_using(arguments, &f).unwrap() + domain.call_using(arguments, &f).unwrap()
    }
    let local = 5_u8;
    assert_eq!(twice((), |()| 1), 2);
    assert_eq!(twice(&local, |n| *n), 10);
    assert_eq!(twice((&local,), |(n,)| n + 1), 12);
}

#[test]
fn only_what_is_written_back_keeps_its_capacity() {
    let (read, mut written) = (Vec::<u8>::with_capacity(99), Vec::<u8>::with_capacity(77));
    let inside =
        Domain::new().call_using((&mut written, &read), |(a, b)| (a.capacity(), b.capacity()));
    assert_eq!((inside.unwrap(), written.capacity()), ((77, 0), 77));
}

#[test]
fn crash_or_one_invalid_write_back_leaves_every_argument_unchanged() {
    let mut domain = Domain::new();
    let (mut before, mut text, mut after) = (1_u32, String::from("ok"), vec![1_u8]);
    for crashes in [true, false] {
        let arguments = (&mut before, text.as_mut_str(), &mut after);
        let result = domain.call_using(arguments, |(before, text, after)| unsafe {
            (*before, *after) = (2, vec![2]);
            text.as_bytes_mut()[0] = 0xff;
            if crashes {
                fx_store(0, 1);
            }
        });
        assert_eq!(verdict(result), (if crashes { AccessViolation } else { InvalidValue }, true));
        assert_eq!((before, &*text, &*after), (1, "ok", &[1][..]));
    }
}

/// Only a damaged domain can change the length of a slice. Two of these imitate one, around a slice:
/// the first sends an empty slice ahead, and the second takes the real one off the wire.
struct Forger<const IS_FIRST: bool>;

unsafe impl<const IS_FIRST: bool> Transfer for Forger<IS_FIRST> {
    const LEAST_WIRE: usize = 0;
    sdrad::__transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        if IS_FIRST && sdrad::in_domain() { Box::<[u8]>::default().encode(writer) } else { Ok(()) }
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        if !IS_FIRST && !sdrad::in_domain() {
            <(Vec<u8>, u8)>::decode(reader)?;
        }
        Ok(Forger)
    }
}

#[test]
fn slice_that_changes_its_length_stops_the_write_backs_before_it() {
    let (mut before, mut bytes) = (1_u32, [1_u8; 4]);
    let arguments = (&mut before, &mut Forger::<true>, &mut bytes[..], &mut Forger::<false>);
    let result = Domain::new().call_using(arguments, |(before, ..)| *before = 2);
    let error = result.unwrap_err();
    assert!(error.was_reset() && error.to_string().contains("changed its length"), "{error}");
    assert_eq!((before, bytes), (1, [1; 4]));
}

#[test]
fn handle_given_twice_is_refused_without_a_reset() {
    let mut domain = Domain::new();
    let [one, other] = [(); 2].map(|()| domain.create(|| ()).unwrap());
    let calls = domain.stats().calls;
    let error = domain.call_using((&one, &other, (&0_u8, &one)), |_| ()).unwrap_err();
    assert!(error.to_string().contains("twice"), "{error}");
    assert_eq!((error.kind(), error.was_reset()), (InvalidValue, false));
    assert_eq!(verdict(domain.create_using((&one, &one), |_| ())), (InvalidValue, false));
    assert_eq!((domain.stats().calls, domain.stats().resets), (calls, 0));
    // These two share an address, having no size.
    domain.call_using((&one, &other), |_| ()).unwrap();
}

#[test]
fn handle_or_buffer_of_another_domain_is_refused_in_any_place() {
    let (mut domain, mut other) = (Domain::new(), Domain::new());
    let (own, foreign) = (domain.create(|| 1).unwrap(), other.create(|| 2).unwrap());
    let mut buffer = other.buffer(1).unwrap();
    assert_eq!(verdict(domain.call_using((&own, &foreign), |_| ())), (Stale, false));
    assert_eq!(verdict(domain.call_using((&own, "", &mut buffer), |_| ())), (Stale, false));
    assert_eq!(domain.call_on(&own, |own| *own).unwrap(), 1);
}

#[test]
fn constructors_take_arguments_and_write_back_on_either_result() {
    let mut domain = Domain::new();
    let base = domain.create_using("40", |text| text.parse::<u32>().unwrap()).unwrap();
    let mut tries = 0_u8;
    let mut add = |text: &str| {
        let made = domain.try_create_using((&base, text, &mut tries), |(base, text, tries)| {
            *tries += 1;
            text.parse::<u32>().map(|n| Cell::new(*base + n)).map_err(|_| text.len())
        });
        made.unwrap()
    };
    let (sum, refused) = (add("2").unwrap(), add("two").unwrap_err());
    assert_eq!((domain.call_on(&sum, |sum| sum.get()).unwrap(), refused, tries), (42, 3, 2));
}

#[test]
fn was_reset_says_whether_the_state_is_lost() {
    let mut domain = Domain::builder().rewind_limit(2).build().unwrap();
    let handle = domain.create(|| 1).unwrap();
    assert_eq!(verdict(domain.read_c_str(std::ptr::null())), (InvalidValue, false));
    assert_eq!(verdict(domain.call_on(&handle, |_| -> u8 { panic!() })), (Panic, true));
    assert_eq!(verdict(domain.call_on(&handle, |_| ())), (Stale, false));
    assert_eq!(verdict(domain.call(|| unsafe { fx_store(0, 1) })), (AccessViolation, true));
    assert_eq!(verdict(domain.call(|| ())), (Disabled, false));
}

#[test]
fn child_takes_arguments_and_its_errors_say_whether_it_was_reset() {
    let outcome = Domain::new().call(|| {
        let mut child = Domain::new();
        let (handle, mut sum) = (child.create(|| 40_u8).unwrap(), 0_u8);
        child.call_using((&handle, &2_u8, &mut sum), |(a, b, sum)| *sum = *a + b).unwrap();
        let errors = [
            child.call_using((&handle, &handle), |_| ()).unwrap_err(),
            child.call(|| unsafe { fx_store(0, 1) }).unwrap_err(),
            child.call_on(&handle, |_| ()).unwrap_err(),
            // The parent finds this fault, and not the monitor.
            child.call(|| unsafe { String::from_utf8_unchecked(vec![0xff]) }).unwrap_err(),
        ];
        (sum, errors.each_ref().map(Error::was_reset), errors)
    });
    let (sum, inside, errors) = outcome.unwrap();
    assert_eq!((sum, inside), (42, [false, true, false, true]));
    assert_eq!(errors.each_ref().map(Error::was_reset), inside);
}
