//! Host: captures or discards a domain's standard output and standard error.

use sdrad_base::Error;
use sdrad_policy::Stdio;

use crate::domain::{Builder, Domain};

impl Builder {
    /// Decides where descriptor 1 leads, for the domain, its children and the programs that it starts.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::builder().stdout(sdrad::Stdio::Capture).build()?;
    /// domain.call(|| unsafe { libc::puts(c"from C".as_ptr()) })?;
    /// assert_eq!(domain.take_stdout()?, b"from C\n");
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    pub fn stdout(mut self, to: Stdio) -> Builder {
        self.options.streams[0] = to;
        self
    }

    /// As [`Builder::stdout`], for descriptor 2. An error has its [last words](Error::last_words) in
    /// any case.
    pub fn stderr(mut self, to: Stdio) -> Builder {
        self.options.streams[1] = to;
        self
    }
}

impl Domain {
    /// What the domain has written to standard output since the last time. A reset keeps it.
    ///
    /// # Errors
    /// [`Unsupported`](crate::ErrorKind::Unsupported) without [`Stdio::Capture`].
    pub fn take_stdout(&mut self) -> Result<Vec<u8>, Error> {
        self.core().engine.take_output(0)
    }

    /// As [`Domain::take_stdout`], for standard error.
    ///
    /// # Errors
    /// As for [`Domain::take_stdout`].
    pub fn take_stderr(&mut self) -> Result<Vec<u8>, Error> {
        self.core().engine.take_output(1)
    }
}
