//! Host: the program that the tests build with each tool. Its argument says what it does.

use std::hint::black_box;
use std::{env, mem, process, thread};

use sdrad::{Domain, ErrorKind};

unsafe extern "C" {
    safe fn linked_work(rounds: u64);
    safe fn shared_work(rounds: u64);
}

#[inline(never)]
fn step() {
    black_box(());
}

fn work(rounds: u64) {
    (0..rounds).for_each(|_| step());
    linked_work(rounds);
    shared_work(rounds);
}

/// Each way to run code has a decimal digit of its own in the total.
fn count() {
    work(1);
    let mut domain = Domain::new();
    domain.call(|| work(10)).unwrap();
    domain.reset().unwrap();
    let crashed = domain.call::<()>(|| {
        work(100);
        process::abort()
    });
    assert_eq!(crashed.unwrap_err().kind(), ErrorKind::Abort);
    let exited = domain.call::<()>(|| {
        work(1_000);
        process::exit(3)
    });
    assert_eq!(exited.unwrap_err().kind(), ErrorKind::Exit);
    domain.call(|| thread::spawn(|| work(10_000)).join().unwrap()).unwrap();
    drop(domain);

    let mut domain = Domain::new();
    domain.call(|| work(100_000)).unwrap();
    domain.checkpoint().unwrap();
    for _ in 0..2 {
        domain.call(|| work(500_000)).unwrap();
        domain.reset().unwrap();
    }
    drop(domain);

    let mut domain = Domain::new();
    let variable = || env::var("LLVM_PROFILE_FILE").ok();
    assert_eq!(domain.call(variable).unwrap(), variable());
    domain.call(|| work(10_000_000)).unwrap();
    mem::forget(domain);
}

/// Overwrites LLVM's counters, as a wild store might.
#[cfg(coverage)]
fn scribble() {
    unsafe extern "C" {
        safe fn __llvm_profile_begin_counters() -> *mut u8;
        safe fn __llvm_profile_end_counters() -> *mut u8;
    }
    work(1_234);
    let fill = || {
        let (start, end) = (__llvm_profile_begin_counters(), __llvm_profile_end_counters());
        // SAFETY: they are the domain's own counters.
        unsafe { start.write_bytes(0x41, end.addr() - start.addr()) };
    };
    Domain::new().call(fill).unwrap();
}

fn main() {
    match env::args().nth(1).as_deref() {
        Some("count") => count(),
        #[cfg(coverage)]
        Some("scribble") => scribble(),
        Some("private") => {
            work(1_234);
            let call = |mut it: Domain| it.call(|| work(50_000)).and_then(|()| it.close());
            println!(
                "{:?}",
                Domain::builder().private(true).build().and_then(call).map_err(|it| it.kind())
            );
        }
        _ => match Domain::new().call(|| work(1)) {
            Ok(()) => println!("it ran"),
            Err(error) => println!("{:?}: {error}", error.kind()),
        },
    }
}
