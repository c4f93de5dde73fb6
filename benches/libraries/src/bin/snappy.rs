//! What a domain adds to a small call that copies nothing.

use std::ffi::c_int;
use std::hint::black_box;

use sdrad::Domain;
use sdrad_bench::{Side, Suite};

#[link(name = "snappy")]
unsafe extern "C" {
    fn snappy_compress(from: *const u8, size: usize, to: *mut u8, room: &mut usize) -> c_int;
}

fn compress(input: &[u8], output: &mut [u8]) -> usize {
    let mut size = output.len();
    // SAFETY: each buffer comes with its own length.
    let status =
        unsafe { snappy_compress(input.as_ptr(), input.len(), output.as_mut_ptr(), &mut size) };
    assert_eq!(status, 0);
    size
}

fn main() {
    let input = sdrad_libraries::text(0, 256);
    let mut domain = Domain::new();
    let mut buffer = domain.buffer(1024).expect("this machine runs domains");
    let mut output: Vec<u8> = vec![0; 1024];
    let direct = Side::of("direct", || {
        let size = compress(black_box(&input), &mut output);
        output[size - 1]
    });
    let inside = Side::of("domain", || {
        let size =
            domain.call_into(&mut buffer, |output| compress(&input, output)).expect("it succeeds");
        domain.view(&buffer).expect("it has no threads")[size - 1]
    });
    let name = "What a domain adds to snappy on 256 bytes, into a `Buffer`";
    let sides: [Side<'_>; 3] = [Side::empty_call(Domain::new()), inside, direct];
    let mut suite = Suite::new("details");
    if let Some(turns) = suite.take_turns(name, sides) {
        suite.add(turns.row(|[_, inside, direct]| inside - direct));
    }
}
