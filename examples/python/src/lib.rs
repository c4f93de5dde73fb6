//! Host: a Python module around glibc's regular expressions. A deep pattern overflows their stack, and
//! another can take hours.

mod regex;

use std::ffi::CString;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use sdrad::{Pool, Transfer};

pyo3::create_exception!(
    posix_regex,
    DomainError,
    PyException,
    "The library has failed in its domain."
);

static POOL: LazyLock<Pool> = LazyLock::new(Pool::new);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `work` in a domain, without Python's lock. An exception from a signal handler, such as Ctrl-C's, drops
/// the future, which cancels the call.
fn isolate<R: Transfer + Send + 'static>(
    py: Python<'_>,
    work: impl Fn() -> R + Send + 'static,
) -> PyResult<R> {
    let (mut call, waker) =
        (pin!(POOL.call_async(work)), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        if let Poll::Ready(result) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result.map_err(|error| DomainError::new_err(format!("{error:?}")));
        }
        py.detach(|| thread::park_timeout(Duration::from_millis(20)));
        py.check_signals()?;
    }
}

/// The first match of the extended regular expression `pattern` in `text`, or `None`.
#[pyfunction]
fn search<'a>(py: Python<'_>, pattern: &str, text: &'a str) -> PyResult<Option<&'a str>> {
    let (pattern, copy) = (CString::new(pattern)?, CString::new(text)?);
    let found =
        isolate(py, move || regex::find(&pattern, &copy))?.map_err(PyValueError::new_err)?;
    found
        .map(|it| text.get(it).ok_or_else(|| PyValueError::new_err("the match splits a character")))
        .transpose()
}

/// Shows a mistake: a domain has no interpreter, so this raises an error that names what it tried to use.
#[pyfunction]
fn use_python_inside(py: Python<'_>) -> PyResult<()> {
    isolate(py, || Python::attach(|_| ()))
}

#[pymodule]
mod posix_regex {
    #[pymodule_export]
    use super::{DomainError, search, use_python_inside};
}
