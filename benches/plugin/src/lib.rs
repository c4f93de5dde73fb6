//! Host: empty calls from Rust in a shared library.

use std::sync::{LazyLock, Mutex};

use sdrad::Domain;

/// Makes so many. `host.c` calls it.
#[unsafe(no_mangle)]
pub extern "C" fn empty_calls(rounds: u64) {
    static DOMAIN: LazyLock<Mutex<Domain>> = LazyLock::new(Mutex::default);
    let domain = &mut *DOMAIN.lock().expect("no call has failed");
    (0..rounds).for_each(|_| domain.call(|| ()).expect("the call succeeds"));
}
