//! What `call_using` costs, beside the same call written by hand with no tuple.

use std::hint::black_box;

use sdrad::Domain;
use sdrad_bench::{Side, Suite};

fn handle(suite: &mut Suite) {
    let [mut one, mut other] = [Domain::new(), Domain::new()];
    let [first, second] =
        [&mut one, &mut other].map(|it| it.create(|| 0_u64).expect("this machine runs domains"));
    let by_hand = Side::of("`address_of` and `call`", || {
        let counter = one.address_of(black_box(&first)).expect("it is live");
        // SAFETY: this runs in the domain that holds the object.
        one.call(move || unsafe { *counter += 1 }).expect("it succeeds")
    });
    let tuple = Side::of("`call_using`", || {
        other.call_using((black_box(&second),), |(counter,)| *counter += 1).expect("it succeeds")
    });
    suite.compare("Tuple of a handle", by_hand, tuple);
}

fn handle_and_buffer(suite: &mut Suite) {
    let prepare = || {
        let mut domain = Domain::new();
        let (byte, buffer) = (domain.create(|| 7_u8), domain.buffer(64));
        (domain, byte.expect("it is made"), buffer.expect("it is mapped"))
    };
    let (mut domain, byte, mut buffer) = prepare();
    let by_hand = Side::of("`address_of` and `call_into`", move || {
        let byte = domain.address_of(black_box(&byte)).expect("it is live");
        // SAFETY: this runs in the domain that holds the object.
        domain
            .call_into(&mut buffer, move |bytes| bytes[0] = unsafe { *byte })
            .expect("it succeeds")
    });
    let (mut domain, byte, mut buffer) = prepare();
    let tuple = Side::of("`call_using`", move || {
        let arguments = (black_box(&byte), &mut buffer);
        domain.call_using(arguments, |(byte, bytes)| bytes[0] = *byte).expect("it succeeds")
    });
    suite.compare("Tuple of a handle and a buffer", by_hand, tuple);
}

fn handle_and_copy(suite: &mut Suite) {
    let prepare = || {
        let mut domain = Domain::new();
        let byte = domain.create(|| 7_u8).expect("it is made");
        (domain, byte, [0_u8; 256])
    };
    let (mut domain, byte, mut bytes) = prepare();
    let by_hand = Side::of("`address_of` and `call_mut`", move || {
        let byte = domain.address_of(black_box(&byte)).expect("it is live");
        // SAFETY: this runs in the domain that holds the object.
        let update = move |bytes: &mut [u8]| bytes[0] ^= unsafe { *byte };
        domain.call_mut(&mut bytes[..], update).expect("it succeeds")
    });
    let (mut domain, byte, mut bytes) = prepare();
    let tuple = Side::of("`call_using`", move || {
        let arguments = (black_box(&byte), &mut bytes[..]);
        domain.call_using(arguments, |(byte, bytes)| bytes[0] ^= *byte).expect("it succeeds")
    });
    suite.compare("Tuple of a handle and 256 bytes that are written back", by_hand, tuple);
}

fn main() {
    let suite = &mut Suite::new("details");
    handle(suite);
    handle_and_buffer(suite);
    handle_and_copy(suite);
}
