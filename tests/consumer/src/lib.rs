//! Runs on the host: a few calls, with one line of output for each.

mod secret;

use std::ffi::{c_char, c_int};
use std::fmt::Debug;
use std::hint::black_box;

use sdrad::{Domain, Error, ErrorKind};

unsafe extern "C" {
    fn atoi(text: *const c_char) -> c_int;
}

/// The whole program. It is exported so that C can call it in a `cdylib`.
#[unsafe(no_mangle)]
pub extern "C" fn consumer_main() {
    std::thread::spawn(|| ()).join().expect("threads start in every shape of program");
    if std::env::args().any(|argument| argument == "secret") {
        return report(secret::readers());
    }
    let mut domain = Domain::new();
    let (valid, wild) = (c"42".as_ptr(), std::ptr::without_provenance(8));
    for text in [valid, wild, valid, wild] {
        // SAFETY: the domain contains the fault.
        report(domain.call(|| unsafe { atoi(black_box(text)) }));
    }
    report(domain.call(|| assert!(black_box(false), "out of cheese")));
    report(domain.call(|| format!("still {}", black_box("alive"))));
}

fn report(result: Result<impl Debug, Error>) {
    match result {
        Ok(value) => println!("Ok: {value:?}"),
        Err(error) if matches!(error.kind(), ErrorKind::Panic | ErrorKind::Unsupported) => {
            println!("{:?}: {}", error.kind(), error.to_string().replace('\n', " "));
        }
        Err(error) => println!("{:?}", error.kind()),
    }
}
