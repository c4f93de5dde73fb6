//! Inside a domain: the hypercalls for one of its children, which the monitor holds.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::time::Instant;

use sdrad_abi::hypercall::{self, SYS_SDRAD_CHILD};
use sdrad_abi::mode::Access;
use sdrad_abi::nesting::{ChildRequest, FAILED, Status};
use sdrad_abi::protocol::{self, Callee, Input, Link, Mailbox};
use sdrad_abi::transfer::{self, Origin, Transfer};
use sdrad_base::os::{self, Errno};
use sdrad_base::{Error, ErrorKind};

use crate::output;

pub struct Proxy {
    pub id: usize,
    /// `None` until the child has started.
    copies_input: Option<bool>,
    /// The monitor copies the child's mailbox here.
    mailbox: Box<MaybeUninit<Mailbox>>,
}

/// # Safety
/// If the request writes to an address among `words`, that has room.
unsafe fn request(request: ChildRequest, id: usize, words: &[usize]) -> Result<usize, Error> {
    let words: [usize; 6] = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
    // SAFETY: passed on to the caller.
    match unsafe {
        hypercall::make(SYS_SDRAD_CHILD, [request as usize, id, os::address_of(&words)])
    } {
        Ok(value) if value & FAILED == 0 => Ok(value),
        Ok(value) => Err(fetch(value & !FAILED)?),
        Err(Errno(libc::EPERM | libc::ENOSYS)) => Err(Error::new(
            ErrorKind::Unsupported,
            "a constructor or a forked process cannot use child domains",
        )
        .help("create them during a call")),
        Err(errno) => Err(Error::new(
            ErrorKind::InvalidValue,
            format!("the monitor refused a request for a child: {errno}"),
        )),
    }
}

/// Takes the answer of `length` bytes that the last request left.
fn fetch<T: Transfer>(length: usize) -> Result<T, Error> {
    let mut wire = vec![0_u8; length];
    // SAFETY: the monitor writes at most `length` bytes.
    unsafe { request(ChildRequest::Fetch, 0, &[os::address_of_mut(&mut *wire), length]) }?;
    Ok(transfer::from_bytes(&wire, None)?)
}

pub fn cancel(id: usize, for_good: bool) {
    // SAFETY: the request writes nothing.
    let _ = unsafe { request(ChildRequest::Cancel, id, &[for_good.into()]) };
}

impl Proxy {
    /// `options` come from `Options::to_bytes`.
    pub fn create(options: &[u8]) -> Result<Proxy, Error> {
        // SAFETY: the request only reads.
        let id =
            unsafe { request(ChildRequest::Create, 0, &[os::address_of(options), options.len()]) }?;
        Ok(Proxy { id, copies_input: None, mailbox: Box::new_uninit() })
    }

    /// Gives a request that writes nothing.
    fn ask(&self, what: ChildRequest, words: &[usize]) -> Result<usize, Error> {
        // SAFETY: no caller in this file passes an address to write to.
        unsafe { request(what, self.id, words) }
    }

    /// Starts the child if need be. Returns whether it cannot read this domain's memory.
    pub fn start(&mut self) -> Result<bool, Error> {
        if self.copies_input.is_none() {
            self.copies_input = Some(self.ask(ChildRequest::Start, &[])? != 0);
        }
        Ok(self.copies_input == Some(true))
    }

    /// Adds `function(input)` to the child's set-up. `input` must last as long as the child.
    pub fn add_step(&self, function: usize, input: &Input) -> Result<(), Error> {
        self.ask(ChildRequest::SetUp, &[input.address, input.size, function]).map(drop)
    }

    /// Runs `function(input)` in the child. `kind` is [`ChildRequest::Call`] or [`ChildRequest::Destroy`].
    pub fn call<R: Transfer>(
        &mut self,
        kind: ChildRequest,
        function: *const (),
        input: &Input,
    ) -> Result<R, Error> {
        assert!(matches!(kind, ChildRequest::Call | ChildRequest::Destroy));
        output::flush_stdout();
        let status = self.step(kind, input, function.addr())?;
        protocol::receive(self, status)
    }

    fn step(&mut self, step: ChildRequest, input: &Input, function: usize) -> Result<usize, Error> {
        let Input { address, size, wire: [start, end] } = *input;
        let mailbox = os::address_of_mut(&mut *self.mailbox);
        // SAFETY: the monitor writes only the mailbox.
        unsafe { request(step, self.id, &[address, size, start, end, mailbox, function]) }
    }

    /// Rewinds the child, because this domain has found fault with what it sent.
    pub fn reject(&self) {
        let _ = self.ask(ChildRequest::Reject, &[]);
    }

    pub fn release(&self) {
        let _ = self.ask(ChildRequest::Release, &[]);
    }

    pub fn set_deadline(&self, deadline: Option<Instant>) -> Result<(), Error> {
        let left = deadline.map(|it| it.saturating_duration_since(Instant::now()).as_nanos());
        let left = left.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        self.ask(ChildRequest::Deadline, &[left]).map(drop)
    }

    pub fn reset(&self) -> Result<(), Error> {
        self.ask(ChildRequest::Reset, &[]).map(drop)
    }

    pub fn checkpoint(&self) -> Result<(), Error> {
        self.ask(ChildRequest::Checkpoint, &[]).map(drop)
    }

    pub fn close(self) -> Result<(), Error> {
        self.ask(ChildRequest::Drop, &[]).map(drop)
    }

    pub fn status(&self) -> Status {
        self.ask(ChildRequest::Status, &[]).and_then(fetch).unwrap_or_default()
    }

    /// Passes on one of this domain's grants. Returns the number and address of the child's.
    pub fn grant(&self, grant: u64, access: Access) -> Result<(u64, usize), Error> {
        self.ask(ChildRequest::Grant, &[grant as usize, access as usize]).and_then(fetch)
    }
}

// SAFETY: the monitor copies all of the range, or fails.
unsafe impl Origin for Proxy {
    fn holds(&self, range: &Range<usize>) -> bool {
        self.ask(ChildRequest::Copy, &[range.start, range.len()]).is_ok()
    }

    fn size(&self) -> usize {
        self.ask(ChildRequest::Size, &[]).unwrap_or(0)
    }

    unsafe fn copy(&self, from: &Range<usize>, to: usize) -> bool {
        // SAFETY: passed on to the caller.
        from.is_empty()
            || unsafe { request(ChildRequest::Copy, self.id, &[from.start, from.len(), to]) }
                .is_ok()
    }
}

// SAFETY: each step copies as much of the mailbox as its status says.
unsafe impl Callee for Proxy {
    fn link(&self) -> Link {
        Link {
            mailbox: self.mailbox.as_ptr(),
            copies_input: self.copies_input == Some(true),
            opens_keys: false,
            has_callbacks: true,
        }
    }

    fn proceed(&mut self, answer: &Input) -> Result<usize, Error> {
        self.step(ChildRequest::Proceed, answer, 0)
    }
}
