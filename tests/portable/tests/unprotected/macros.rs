use std::ffi::{c_char, c_int};

use sdrad::ErrorKind::{Panic, Unsupported};

use crate::{DIRECT, direct, kind};

#[sdrad::isolate(backend = DIRECT)]
fn share(total: &str, ways: u32, shares: &mut Vec<u32>) {
    shares.push(0);
    shares.push(total.parse::<u32>().unwrap() / ways);
}

#[sdrad::library(Libc)]
unsafe extern "C" {
    fn strlen(text: *const c_char) -> usize;
}

#[sdrad::library(Absent, load = "libsdrad-has-no-such.so")]
unsafe extern "C" {
    fn anything(number: c_int) -> c_int;
}

#[test]
fn isolate_takes_the_back_end() {
    let mut shares = Vec::new();
    share("42", 6, &mut shares).unwrap();
    assert_eq!((kind(share("42", 0, &mut shares)), shares), (Panic, vec![0, 7]));
}

#[test]
fn library_takes_the_domain() {
    assert_eq!(unsafe { Libc::from(direct()).strlen(c"four".as_ptr()) }.unwrap(), 4);
    let error = Absent::from(direct()).anything(0).unwrap_err();
    assert!(error.kind() == Unsupported && error.to_string().contains("cannot load"), "{error}");
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
fn library_is_loaded_by_name() {
    #[sdrad::library(Maths, load = "libm.so.6")]
    mod maths {
        unsafe extern "C" {
            pub fn cbrt(number: f64) -> f64;
        }
    }
    let mut library = maths::Maths::from(direct());
    let on_a_thread = || std::thread::spawn(|| unsafe { maths::cbrt(8.0) }).join().unwrap();
    assert_eq!((library.call(on_a_thread).unwrap(), library.cbrt(8.0).unwrap()), (2.0, 2.0));
    crate::as_usual(|domain| assert_eq!(domain.call(|| unsafe { maths::cbrt(8.0) }).unwrap(), 2.0));
}
