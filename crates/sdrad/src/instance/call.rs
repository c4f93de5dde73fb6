//! Host: makes a call into an instance, and takes its result out.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use libc::REG_RSP;
use sdrad_sys::{Entry, Thread};

use super::task::Mode;
use super::{Instance, Shared};
use crate::error::{Error, ErrorKind};
use crate::inside::{self, INLINE, Mailbox, status};
use crate::memory::arena;
use crate::runtime::{program, thread};
use crate::transfer::{Invalid, Origin, Reader, Transfer};
use crate::{monitor, os};

const LONGEST_MESSAGE: usize = 64 << 10;

impl Origin for Shared {
    fn holds(&self, range: &Range<usize>) -> bool {
        os::encloses(&self.arena.mailbox(), range) || self.memory().is_readable(range)
    }

    fn size(&self) -> usize {
        self.memory().writable_size()
    }
}

impl Shared {
    #[inline]
    fn mailbox(&self) -> *mut Mailbox {
        ptr::with_exposed_provenance_mut(self.arena.whole.start)
    }

    /// The text that the instance last left in its mailbox.
    pub fn message(&self) -> Option<String> {
        // SAFETY: the mailbox is always mapped, and the gate has opened its key.
        let [address, length] = unsafe { (&raw const (*self.mailbox()).message).read_volatile() };
        let mut text: Vec<u8> = vec![0; length.min(LONGEST_MESSAGE)];
        let valid: bool =
            self.arena.owns(&os::span(address, text.len())) && arena::read(address, &mut text);
        valid.then(|| String::from_utf8_lossy(&text).into_owned())
    }
}

impl Instance {
    /// Fails if `function` has no twin in the instance. No code has run then.
    #[inline]
    pub fn check_reachable(&self, function: *const ()) -> Result<(), Error> {
        if self.executable.contains(&function.addr()) {
            Ok(())
        } else {
            Err(program::outside_executable())
        }
    }

    #[inline]
    fn twin(&self, function: *const ()) -> usize {
        function.addr().wrapping_add(self.task.shared.shift)
    }

    /// Runs one of the functions in `inside` that send no value.
    pub(super) fn run(&mut self, function: *const (), argument: usize) -> Result<usize, Error> {
        self.task.seat.begin_call(thread::armed()?.tid.load(Relaxed));
        let result: Result<usize, Error> =
            self.task.enter(&self.entry, self.twin(function), argument);
        self.task.seat.end_call();
        result
    }

    /// Runs `function(argument)`, which sends an `R`. An error needs a reset.
    #[inline(always)]
    pub fn call<R: Transfer>(
        &mut self,
        thread: &Thread,
        function: *const (),
        argument: usize,
    ) -> Result<R, Error> {
        self.used = true;
        self.task.seat.begin_call(thread.tid.load(Relaxed));
        let result: Result<R, Error> = self
            .task
            .enter(&self.entry, self.twin(function), argument)
            .and_then(|status| self.receive(status));
        self.task.seat.end_call();
        result.map_err(|error| self.diagnose(error))
    }

    #[inline(always)]
    fn receive<R: Transfer>(&mut self, status: usize) -> Result<R, Error> {
        let (shared, length): (&Shared, usize) = (&self.task.shared, status >> status::BITS);
        if status & status::MASK != status::DONE || length > INLINE {
            return self.receive_held(status);
        }
        // SAFETY: the mailbox is always mapped, and the gate has opened its key.
        let reader: Reader<'_> = unsafe {
            Reader::new((&raw const (*shared.mailbox()).inline).cast(), length, Some(shared))
        };
        reader.read_all().map_err(Error::from)
    }

    /// Takes a value that is too large for the mailbox, and then lets the instance drop it.
    #[inline(never)]
    fn receive_held<R: Transfer>(&mut self, status: usize) -> Result<R, Error> {
        let wire: Vec<u8> = self.held_wire(status)?;
        // SAFETY: `wire` outlives the reader.
        let value: R =
            unsafe { Reader::new(wire.as_ptr(), wire.len(), Some(self.shared())) }.read_all()?;
        match self.proceed(0)? {
            status::DONE => Ok(value),
            _ => Err(Invalid("it did not end its call").into()),
        }
    }

    fn held_wire(&self, status: usize) -> Result<Vec<u8>, Error> {
        let shared: &Shared = self.shared();
        if status & status::MASK != status::HELD {
            let reason: Option<String> = shared.message().filter(|_| status == status::INVALID);
            return Err(Error::invalid(
                reason.as_deref().unwrap_or("it left the gate with no result"),
            ));
        }
        // SAFETY: the mailbox is always mapped, and the gate has opened its key.
        let address: usize = unsafe { (&raw const (*shared.mailbox()).wire).read_volatile() };
        Ok(Reader::copy_out(Some(shared), address, status >> status::BITS)?)
    }

    /// Returns `answer` from the instance's `sdrad_instance_yield`.
    fn proceed(&mut self, answer: usize) -> Result<usize, Error> {
        let call: usize = self.twin(sdrad_sys::sdrad_instance_continue as *const ());
        thread::armed()?;
        self.task.enter(&Entry { call, ..self.entry }, 0, answer)
    }

    /// Refines an error with what the instance can still tell.
    #[cold]
    fn diagnose(&mut self, error: Error) -> Error {
        if self.shared().is_orphaned() || thread::with_keys_open().is_err() {
            return error;
        }
        let in_thread: bool =
            monitor::stop_threads(self.shared()).is_some() || error.is_from_thread();
        let error: Error = error.with_last_words(self.shared().process().last_words.take());
        if in_thread {
            return error;
        }
        // SAFETY: the mailbox is always mapped, and its key is open.
        let encoding: bool =
            unsafe { (&raw const (*self.shared().mailbox()).encoding).read_volatile() } != 0;
        match error.kind() {
            ErrorKind::AccessViolation
            | ErrorKind::Abort
            | ErrorKind::IllegalInstruction
            | ErrorKind::Panic
                if encoding =>
            {
                error.reword(Error::invalid("reading or freeing it crashed"))
            }
            ErrorKind::Abort => match self.shared().message() {
                Some(message) if self.is_panicking() => {
                    error.reword(Error::panicked(Some(message)))
                }
                _ => error,
            },
            _ => error,
        }
    }

    /// A panic that may not unwind ends in `abort`. So does C code that runs after
    /// a panic was caught. Only the instance's `std` knows which this was.
    fn is_panicking(&mut self) -> bool {
        let stack: usize = self.task.context[REG_RSP].wrapping_sub(256) & !15;
        let entry: Entry = self.entry;
        (self.entry.stack, self.task.mode) = (stack, Mode::Epilogue);
        let answer: Result<usize, Error> = self.run(inside::is_panicking as *const (), 0);
        (self.entry, self.task.mode) = (entry, Mode::Normal);
        answer.is_ok_and(|answer| answer == 1)
    }
}
