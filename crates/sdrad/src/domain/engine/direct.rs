//! Host: the engine with no protection, which runs each call on the calling thread.
//!
//! On a target with no back end it also stands for every other domain, and refuses to start.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;
use std::{io, mem, ptr};

use sdrad_abi::nesting::Counters;
use sdrad_abi::objects::{Object, Objects};
use sdrad_abi::protocol::Lasting;
use sdrad_abi::protocol::direct::{self, Anywhere, Registered};
use sdrad_abi::step::Step;
use sdrad_abi::transfer::{Origin, Transfer};
use sdrad_base::os::{self, page_size};
use sdrad_base::{Error, ErrorKind};
use sdrad_policy::Options;

use super::{Pages, refusals};
use crate::domain::Builder;

pub struct Direct {
    builder: Builder,
    /// The process in which it has started, or `None` if it must be checked and set up first.
    process: Option<c_int>,
    objects: Objects,
    /// Each with the serial number of its object.
    callbacks: Vec<(u64, Registered)>,
    flag: Option<Arc<Flag>>,
    deadline: Option<Instant>,
    counters: Counters,
    errno: c_int,
}

/// A cancel, which takes effect when the closure has returned.
#[derive(Default)]
pub struct Flag(AtomicU8);

const THIS_CALL: u8 = 1;
const ALL_CALLS: u8 = 2;

impl Flag {
    pub fn cancel(&self, for_good: bool) {
        self.0.fetch_or(if for_good { ALL_CALLS } else { THIS_CALL }, SeqCst);
    }
}

type Destructor = unsafe fn(usize);

pub fn destructor<T>() -> *const () {
    let function: Destructor = |object| {
        // SAFETY: `drop_object` passes what `Box::into_raw` has returned, once.
        drop(unsafe { Box::<T>::from_raw(ptr::with_exposed_provenance_mut(object)) })
    };
    function as *const ()
}

impl Direct {
    #[cold]
    pub fn new(builder: Builder) -> Direct {
        let (process, objects, callbacks, flag, deadline, counters, errno) = Default::default();
        Direct { builder, process, objects, callbacks, flag, deadline, counters, errno }
    }

    pub fn check(&self) -> Result<(), Error> {
        refusals::check(&self.builder)
    }

    /// Returns that it does not copy its input.
    pub fn start(&mut self) -> Result<bool, Error> {
        self.check()?;
        if self.is_disabled() {
            let count = self.counters.rewinds;
            let what = format!("domain is disabled: its count of failed calls is {count}");
            return Err(Error::new(ErrorKind::Disabled, what).help("see `Builder::rewind_limit`"));
        }
        Ok(false)
    }

    #[cold]
    fn set_up(&mut self) -> Result<(), Error> {
        self.start()?;
        let steps = self.builder.init.iter().filter_map(|step| step.closure.as_ref());
        let outcome = direct::run(&mut || steps.clone().for_each(|step| step.run_once()));
        outcome.map_err(|error| self.rewind(error.during_setup()))?;
        self.process = Some(os::pid());
        Ok(())
    }

    fn begin(&mut self) -> Result<(), Error> {
        if self.flag.as_ref().is_some_and(|it| it.0.fetch_and(ALL_CALLS, SeqCst) & ALL_CALLS != 0) {
            return Err(Error::cancelled());
        }
        if self.process.is_none() || self.is_disabled() {
            self.set_up()?;
        }
        if self.deadline.is_some() {
            return Err(refusals::cannot("honour a deadline"));
        }
        self.counters.calls += 1;
        Ok(())
    }

    #[inline(never)]
    pub fn call<R: Transfer>(&mut self, f: &dyn Fn() -> R) -> Result<R, Error> {
        self.begin()?;
        let call = &mut || {
            let result = f();
            (
                io::Error::last_os_error().raw_os_error().unwrap_or(0),
                direct::copy(&result, R::decode),
            )
        };
        let outcome = direct::run(call).and_then(|(errno, result)| {
            if self.flag.as_ref().is_some_and(|flag| flag.0.load(SeqCst) != 0) {
                return Err(Error::cancelled());
            }
            result.inspect(|_| self.errno = errno)
        });
        outcome.map_err(|error| self.rewind(error))
    }

    pub fn copy_slice<T: Transfer>(&mut self, slice: &[T]) -> Result<Vec<T>, Error> {
        self.start()?;
        direct::copy(slice, <[T]>::decode_boxed).map(Vec::from).map_err(|error| self.rewind(error))
    }

    /// Only their destructors can release what the objects hold, so those run after a failure too.
    #[cold]
    pub fn rewind(&mut self, error: Error) -> Error {
        self.counters.rewinds += 1;
        // The panic hook has reported a destructor's panic.
        let _ = self.reset();
        error.or_resume_panic().after_reset()
    }

    fn drop_object(&mut self, object: Object) -> Result<(), Error> {
        let function = ptr::with_exposed_provenance::<()>(object.destructor);
        // SAFETY: the function comes from `destructor`, for this object, which has left the list.
        let outcome = direct::run(&mut || unsafe {
            mem::transmute::<*const (), Destructor>(function)(object.address)
        });
        self.callbacks.retain(|(serial, _)| *serial != object.serial);
        outcome.map_err(Error::during_end)
    }

    pub fn destroy(&mut self, object: Object) -> Result<(), Error> {
        self.drop_object(object).map_err(|error| self.rewind(error))
    }

    pub fn reset(&mut self) -> Result<(), Error> {
        let mut outcome = Ok(());
        while let Some(object) = self.objects.take_newest(true) {
            outcome = outcome.and(self.drop_object(object));
        }
        self.objects.clear();
        self.counters.resets += 1;
        outcome.map_err(|error| error.or_resume_panic().after_reset())
    }

    pub fn close(&mut self) -> Result<(), Error> {
        self.reset()
    }

    /// In the child of a `fork`, the objects are the parent's to end.
    pub fn end_at_exit(&mut self) -> Result<(), Error> {
        if self.process.is_some_and(|it| it != os::pid()) { Ok(()) } else { self.reset() }
    }

    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.check().and(Err(refusals::cannot("have a checkpoint")))
    }

    pub fn buffer(&mut self, length: usize) -> Result<(Pages, Range<usize>), Error> {
        self.start()?;
        let pages = Pages::allocate(length)?;
        let range = os::span(pages.start(), length);
        Ok((pages, range))
    }

    pub fn hand_over(&self, bytes: &Range<usize>) -> Result<Pages, Error> {
        let offset = bytes.start % page_size();
        let pages = Pages::allocate(offset + bytes.len())?;
        // SAFETY: the pages have room, and the bytes are those of a live object.
        unsafe { Anywhere.copy(bytes, pages.start() + offset) };
        Ok(pages)
    }

    pub fn tie(&mut self, serial: u64, callback: Lasting) -> Result<(), Error> {
        self.callbacks.push((serial, Registered::new(callback)));
        Ok(())
    }

    pub fn brake(&mut self) -> Arc<Flag> {
        Arc::clone(self.flag.get_or_insert_default())
    }

    pub fn clear_terms(&mut self) {
        (self.flag, self.deadline) = (None, None);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    pub fn add_step(&mut self, step: Step) {
        self.builder.init.push(step);
        self.process = None;
    }

    pub fn objects(&mut self) -> &mut Objects {
        &mut self.objects
    }

    pub fn memory(&self) -> Result<Option<&dyn Origin>, Error> {
        self.check().map(|()| Some(&Anywhere as &dyn Origin))
    }

    pub fn discards(&self) -> u64 {
        0
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn errno(&self) -> c_int {
        self.errno
    }

    pub fn has_checkpoint(&self) -> bool {
        false
    }

    pub fn is_disabled(&self) -> bool {
        self.builder.options.rewind_limit.is_some_and(|limit| self.counters.rewinds >= limit)
    }

    pub fn is_made_from(&self, options: &Options, init: &[Step]) -> bool {
        self.builder.options == *options && self.builder.init == init
    }
}
