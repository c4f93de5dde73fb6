//! The back end with no protection. On Linux with glibc, most cases also run on a real one.

mod callbacks;
mod macros;
mod pools;
mod refusals;
mod state;
mod values;

use sdrad::{Backend, Builder, Domain, ErrorKind};

const DIRECT: Backend = unsafe { Backend::unprotected() };

fn builder() -> Builder {
    Domain::builder().backend(DIRECT)
}

fn direct() -> Domain {
    builder().build().unwrap()
}

/// Runs `case` with no protection, and with the usual one where there is any.
fn as_usual(case: impl Fn(&mut Domain)) {
    case(&mut direct());
    if sdrad::CAN_ISOLATE && std::env::var_os("SDRAD_TEST_SANITIZED").is_none() {
        case(&mut Domain::new());
    }
}

#[track_caller]
fn kind<T>(result: Result<T, sdrad::Error>) -> ErrorKind {
    result.map(drop).unwrap_err().kind()
}
