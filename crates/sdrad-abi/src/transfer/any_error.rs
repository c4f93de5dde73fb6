//! Host or domain: any error, as the texts of its chain of sources.

use std::error::Error;
use std::{fmt, iter};

use super::{Invalid, Reader, Transfer, Writer};
use crate::__transfer_sized;

/// A chain of sources may be a circle.
const MAX_CHAIN: usize = 64;

/// Carries any error out of a domain, with its chain of sources, so that `?` works inside.
///
/// ```
/// use sdrad::{AnyError, Domain};
///
/// fn port(domain: &mut Domain, line: &[u8]) -> Result<u16, Box<dyn std::error::Error>> {
///     let port = domain.call(|| -> Result<u16, AnyError> {
///         let (_, port) = str::from_utf8(line)?.split_once(':').ok_or("there is no port")?;
///         Ok(port.parse()?)
///     })??;
///     Ok(port)
/// }
///
/// let mut domain = Domain::new();
/// assert_eq!(port(&mut domain, b"localhost:80")?, 80);
/// assert_eq!(port(&mut domain, b"localhost").unwrap_err().to_string(), "there is no port");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// `?` makes one from any [`Error`], a `Box<dyn Error>`, a string, or a report such as
/// `anyhow::Error`. For a `Box<dyn Error + Send + Sync>`, Rust needs
/// `.map_err(AnyError::from_boxed)`. It is an `Error` itself, so in the host `?` passes it on.
///
/// It keeps the text of the error and of its sources, 64 in all, but not their types. To match on
/// an error in the host, return a type that implements [`Transfer`]. `{}` shows the first text, and
/// `{:#}` and `{:?}` show them all, with control characters other than tabs and newlines replaced.
///
/// It is not `Unpin`, which is what lets it both be an `Error` and be made from any other.
#[derive(Clone, PartialEq, Eq)]
pub struct AnyError {
    message: String,
    source: Option<Box<AnyError>>,
}

impl AnyError {
    /// Records the texts of `error` and of its sources.
    pub fn new(error: &(impl Error + ?Sized)) -> AnyError {
        let mut sources = iter::successors(error.source(), |&error| error.source());
        let mut texts: Vec<_> =
            sources.by_ref().take(MAX_CHAIN - 1).map(|it| it.to_string()).collect();
        if sources.next().is_some() {
            texts[MAX_CHAIN - 2] = "further sources are left out".to_owned();
        }
        AnyError::link(error.to_string(), texts)
    }

    /// For `map_err`, on the one kind of box that `?` cannot convert.
    pub fn from_boxed(error: Box<dyn Error + Send + Sync + '_>) -> AnyError {
        AnyError::new(&*error)
    }

    /// Its own text, exactly as the domain gave it.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// This error, and then each of its sources.
    pub fn chain(&self) -> impl Iterator<Item = &AnyError> {
        iter::successors(Some(self), |error| error.source.as_deref())
    }

    fn link(message: String, sources: Vec<String>) -> AnyError {
        let link = |source, message| Some(Box::new(AnyError { message, source }));
        AnyError { message, source: sources.into_iter().rfold(None, link) }
    }
}

/// No type implements it.
pub trait Impossible {}

// The `From` below would overlap `From<T> for T`, unless `AnyError` fails one of its bounds.
#[doc(hidden)]
impl Unpin for AnyError where for<'a> &'a AnyError: Impossible {}

impl<'a, E: Into<Box<dyn Error + 'a>> + Unpin> From<E> for AnyError {
    fn from(error: E) -> AnyError {
        AnyError::new(&*error.into())
    }
}

impl Error for AnyError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl fmt::Display for AnyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&sdrad_base::Error::printable(&self.message))?;
        match &self.source {
            Some(source) if f.alternate() => write!(f, ": {source:#}"),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for AnyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

// SAFETY: the receiver builds its own chain, from checked strings.
unsafe impl Transfer for AnyError {
    const LEAST_WIRE: usize = 1 + String::LEAST_WIRE;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        let sources = self.chain().skip(1).take(MAX_CHAIN);
        (sources.count() as u8).encode(writer)?;
        self.chain().take(MAX_CHAIN).try_for_each(|error| error.message.encode(writer))
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        let sources = usize::from(u8::decode(reader)?);
        if sources >= MAX_CHAIN {
            return Err(Invalid("an error has too many sources"));
        }
        Ok(AnyError::link(String::decode(reader)?, reader.elements(sources)?))
    }
}
