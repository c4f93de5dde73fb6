//! Host or domain: a reader or a writer of the caller's, as an argument.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::rc::Rc;

use sdrad_abi::__transfer_sized;
use sdrad_abi::protocol::callbacks;
use sdrad_abi::transfer::{Invalid, Reader, Transfer, Writer};
use sdrad_base::Error;

use super::{Arguments, Core, Inside, Lend};

/// The most that one read or write moves.
const MAX_CHUNK: usize = 1 << 20;

type Reads<T> = fn(&mut T, &mut [u8]) -> io::Result<usize>;
type Writes<T> = (fn(&mut T, &[u8]) -> io::Result<usize>, fn(&mut T) -> io::Result<()>);
type Seeks<T> = fn(&mut T, SeekFrom) -> io::Result<u64>;

/// Any [`Read`], [`Write`] or [`Seek`] of the host's, to hand to
/// [`Domain::call_using`](crate::Domain::call_using). The closure gets a [`HostStream`].
///
/// ```
/// use sdrad::{Domain, Stream};
///
/// let (upload, mut output) = (&b"some bytes"[..], Vec::new());
/// let streams = (Stream::reader(upload), Stream::writer(&mut output));
/// Domain::new().call_using(streams, |(mut from, mut to)| std::io::copy(&mut from, &mut to))??;
/// assert_eq!(output, b"some bytes");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Each operation is a [callback](crate::with_callback), so it runs on the calling thread, and what
/// it has done stays done if the call then fails. Nothing is read ahead or held back.
///
/// To let an object inside keep its [`HostStream`] for several calls, pass `&mut stream` to each.
pub struct Stream<T> {
    id: usize,
    inner: RefCell<T>,
    reads: Option<Reads<T>>,
    writes: Option<Writes<T>>,
    seeks: Option<Seeks<T>>,
}

impl<T> Stream<T> {
    fn new(inner: T) -> Stream<T> {
        let (id, inner) = (callbacks::new_id(), RefCell::new(inner));
        Stream { id, inner, reads: None, writes: None, seeks: None }
    }

    /// A stream that the domain can only read.
    pub fn reader(inner: T) -> Stream<T>
    where
        T: Read,
    {
        Stream { reads: Some(T::read), ..Stream::new(inner) }
    }

    /// A stream that the domain can only write.
    pub fn writer(inner: T) -> Stream<T>
    where
        T: Write,
    {
        Stream::new(inner).writable()
    }

    /// Lets the domain write it too.
    pub fn writable(self) -> Stream<T>
    where
        T: Write,
    {
        Stream { writes: Some((T::write, T::flush)), ..self }
    }

    /// Lets the domain seek in it too.
    pub fn seekable(self) -> Stream<T>
    where
        T: Seek,
    {
        Stream { seeks: Some(T::seek), ..self }
    }

    /// Gives back what it was made from.
    pub fn into_inner(self) -> T {
        self.inner.into_inner()
    }

    /// `buffer` holds what a read has got. It is shared only until the domain has copied that.
    fn perform(&self, request: Operation<Vec<u8>>, buffer: &mut Rc<Vec<u8>>) -> io::Result<u64> {
        let inner = &mut *self.inner.borrow_mut();
        let missing = |cure: &str| {
            let what = format!("the host's stream was made without `Stream::{cure}`");
            io::Error::new(io::ErrorKind::Unsupported, what)
        };
        let writes = || self.writes.ok_or_else(|| missing("writer` or `Stream::writable"));
        match request {
            Operation::Read(wanted) => {
                let (buffer, wanted) = (Rc::make_mut(buffer), wanted.min(MAX_CHUNK));
                buffer.resize(buffer.len().max(wanted), 0);
                let read = self.reads.ok_or_else(|| missing("reader"))?;
                read(inner, &mut buffer[..wanted]).map(|length| length.min(wanted) as u64)
            }
            Operation::Write(bytes) => writes()?.0(inner, &bytes).map(|length| length as u64),
            Operation::Flush => writes()?.1(inner).map(|()| 0),
            Operation::Seek(to) => self.seeks.ok_or_else(|| missing("seekable"))?(inner, to),
        }
    }

    fn serve(&self, call: &mut dyn FnMut()) {
        let mut buffer = Rc::new(Vec::new());
        let answer = |request: Operation<Vec<u8>>| {
            let is_read = matches!(request, Operation::Read(_));
            let result = self.perform(request, &mut buffer);
            let length = result.as_ref().map_or(0, |it| if is_read { *it as usize } else { 0 });
            Outcome { result, buffer: Rc::clone(&buffer), length }
        };
        callbacks::with_scope(self.id, answer, call)
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.id).finish()
    }
}

macro_rules! argument {
    ($($stream:ty),*) => {$(
        impl<T> Lend<'_> for $stream {
            type Inside = HostStream;
        }

        impl<T> Arguments for $stream {
            const STREAMS: bool = true;
            type Places = usize;
            type Copies = ();
            type Changes = ();

            fn locate(&self, _: &mut Core) -> Result<usize, Error> {
                Ok(self.id)
            }

            fn surround(&self, call: &mut dyn FnMut()) {
                self.serve(call)
            }

            fn decode(_: Option<&mut Reader<'_>>) -> Result<(), Invalid> {
                Ok(())
            }

            unsafe fn lend<'a>(id: usize, (): &'a mut ()) -> Inside<'a, Self> {
                HostStream { id }
            }

            fn changes((): ()) {}
        }
    )*};
}

argument!(Stream<T>, &mut Stream<T>);

/// Inside a domain, the other end of a [`Stream`]. Any thread of the domain may use it.
///
/// An operation that the `Stream` does not allow fails with [`io::ErrorKind::Unsupported`]. Using it
/// in a call that was not given the `Stream` ends that call with [`Stale`](crate::ErrorKind::Stale).
/// Each operation crosses to the host, so put a `BufReader` or `BufWriter` around it for tiny ones.
#[derive(Clone, Debug)]
pub struct HostStream {
    id: usize,
}

impl HostStream {
    fn ask(&self, request: Operation<&[u8]>, buffer: &mut [u8]) -> io::Result<u64> {
        crate::native::call_host(self.id, &request, |reader| {
            let result = Transfer::decode(reader)?;
            reader.fill(buffer).map(|_| result)
        })
    }
}

impl Read for HostStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.ask(Operation::Read(buffer.len()), buffer).map(|length| length as usize)
    }
}

impl Write for HostStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(MAX_CHUNK)];
        // A wire may name only the domain's own memory, and these may be the caller's.
        let is_own = sdrad_abi::instance::bounds().contains(&bytes.as_ptr().addr());
        let copy = (!is_own).then(|| bytes.to_vec());
        let request = Operation::Write(copy.as_deref().unwrap_or(bytes));
        self.ask(request, &mut []).map(|length| length as usize)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.ask(Operation::Flush, &mut []).map(drop)
    }
}

impl Seek for HostStream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.ask(Operation::Seek(to), &mut [])
    }
}

/// The domain sends borrowed bytes, and the host gets its own.
enum Operation<B> {
    Read(usize),
    Write(B),
    Flush,
    Seek(SeekFrom),
}

const ONE_WAY: Invalid = Invalid("a stream's message went the wrong way");

// SAFETY: it decodes nothing.
unsafe impl Transfer for Operation<&[u8]> {
    const LEAST_WIRE: usize = 1;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        match self {
            Operation::Read(wanted) => (0_u8, *wanted).encode(writer),
            Operation::Write(bytes) => 1_u8.encode(writer).and_then(|()| (**bytes).encode(writer)),
            Operation::Flush => 2_u8.encode(writer),
            Operation::Seek(to) => (3_u8, *to).encode(writer),
        }
    }

    fn decode(_: &mut Reader<'_>) -> Result<Self, Invalid> {
        Err(ONE_WAY)
    }
}

// SAFETY: each part is decoded by its own type.
unsafe impl Transfer for Operation<Vec<u8>> {
    const LEAST_WIRE: usize = 1;
    __transfer_sized!();

    fn encode(&self, _: &mut Writer) -> Result<(), Invalid> {
        Err(ONE_WAY)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Invalid> {
        Ok(match u8::decode(reader)? {
            0 => Operation::Read(usize::decode(reader)?),
            1 => Operation::Write(<[u8]>::decode_boxed(reader)?.into()),
            2 => Operation::Flush,
            3 => Operation::Seek(SeekFrom::decode(reader)?),
            _ => return Err(Invalid("it is no operation on a stream")),
        })
    }
}

/// An operation's result, and the first `length` bytes of `buffer`. [`HostStream::ask`] reads it.
struct Outcome {
    result: io::Result<u64>,
    buffer: Rc<Vec<u8>>,
    length: usize,
}

// SAFETY: it decodes nothing.
unsafe impl Transfer for Outcome {
    const LEAST_WIRE: usize = 1;
    __transfer_sized!();

    fn encode(&self, writer: &mut Writer) -> Result<(), Invalid> {
        self.result.encode(writer).and_then(|()| self.buffer[..self.length].encode(writer))
    }

    fn decode(_: &mut Reader<'_>) -> Result<Self, Invalid> {
        Err(ONE_WAY)
    }
}
