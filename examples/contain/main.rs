//! A good call, a crash that is contained, and the next good call.
//!
//! The C parser is `tests/fixtures/c/record.c`. It trusts a length byte.

use sdrad::{Domain, Error};
use sdrad_fixtures::record_count_words;

fn count_words(domain: &mut Domain, record: &[u8]) -> Result<i32, Error> {
    // SAFETY: none is claimed. The parser has a bug, which the domain contains.
    domain.call(|| unsafe { record_count_words(record.as_ptr().cast()) })
}

fn main() -> Result<(), Error> {
    let mut domain = Domain::new();
    println!("good record: {} words", count_words(&mut domain, b"\x0dthe first one")?);

    // A length of -1 makes the parser copy 4 GiB.
    match count_words(&mut domain, b"\xffoverflow") {
        Ok(words) => println!("bad record:  {words} words"),
        Err(error) => println!("bad record:  {:?}: {error}", error.kind()),
    }

    println!("good record: {} words", count_words(&mut domain, b"\x0estill running!")?);
    Ok(())
}
