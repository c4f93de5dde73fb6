//! Inside a domain: a child of it. It has the methods of the monitor's `Sandbox`.

mod brake;
mod proxy;

use std::ffi::c_int;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use sdrad_abi::mode::Access;
use sdrad_abi::nesting::{ChildRequest, Counters, Status};
use sdrad_abi::objects::{Object, Objects};
use sdrad_abi::protocol::Input;
use sdrad_abi::transfer::{Origin, Transfer};
use sdrad_base::Error;
use sdrad_policy::Options;

use crate::child::proxy::Proxy;
use crate::setup::{self, Step};
pub use brake::Brake;

pub struct Child {
    options: Options,
    init: Vec<Step>,
    /// `None` until it is first used.
    proxy: Option<Proxy>,
    /// How many steps it has been given from `configure`, and from `init`.
    sent: [usize; 2],
    objects: Objects,
    /// As of its last failure or reset.
    counters: Counters,
    brake: Option<Arc<Brake>>,
    /// Its deadline, and the one that the monitor knows.
    deadlines: [Option<Instant>; 2],
}

impl Child {
    pub fn new(options: Options, init: Vec<Step>) -> Child {
        Child {
            options,
            init,
            proxy: None,
            sent: [0; 2],
            objects: Objects::default(),
            counters: Counters::default(),
            brake: None,
            deadlines: [None; 2],
        }
    }

    pub fn is_made_from(&self, options: &Options, init: &[Step]) -> bool {
        self.options == *options && self.init == init
    }

    pub fn add_step(&mut self, step: Step) {
        self.init.push(step);
    }

    pub fn objects(&mut self) -> &mut Objects {
        &mut self.objects
    }

    pub fn discards(&self) -> u64 {
        self.counters.discards
    }

    pub fn is_disabled(&self) -> bool {
        self.options.rewind_limit.is_some_and(|limit| self.counters.rewinds >= limit)
    }

    pub fn status(&self) -> Status {
        self.proxy.as_ref().map(Proxy::status).unwrap_or_default()
    }

    pub fn counters(&self) -> Counters {
        self.status().counters
    }

    pub fn has_checkpoint(&self) -> bool {
        self.status().has_checkpoint
    }

    pub fn errno(&self) -> c_int {
        self.status().errno
    }

    /// `None` if it has not started.
    pub fn memory(&self) -> Result<Option<&dyn Origin>, Error> {
        self.options.mode.check_readable().map(|()| self.proxy.as_ref().map(|it| it as _))
    }

    fn proxy(&mut self) -> Result<&mut Proxy, Error> {
        let proxy = match self.proxy {
            Some(ref mut proxy) => proxy,
            None => {
                let proxy = Proxy::create(&self.options.to_bytes()?)?;
                self.brake.as_ref().inspect(|brake| _ = brake.attach(Some(proxy.id)));
                self.proxy.insert(proxy)
            }
        };
        proxy.start().map(|_| proxy)
    }

    /// Returns whether it cannot read this domain's memory.
    pub fn start(&mut self) -> Result<bool, Error> {
        self.proxy()?.start()
    }

    /// Gives it the steps of set-up that it has not had.
    fn send_steps(&mut self) -> Result<(), Error> {
        let unsent = [setup::steps_from(self.sent[0]), self.init[self.sent[1]..].to_vec()];
        for (kind, steps) in unsent.iter().enumerate() {
            for step in steps {
                self.proxy()?.add_step(step.function, &step.input)?;
                self.sent[kind] += 1;
            }
        }
        Ok(())
    }

    /// An error needs no reset.
    fn send_terms(&mut self) -> Result<(), Error> {
        let [deadline, sent] = self.deadlines;
        if deadline != sent {
            self.proxy()?.set_deadline(deadline)?;
            self.deadlines = [deadline; 2];
        }
        let id = self.proxy()?.id;
        match self.brake.as_ref().is_some_and(|brake| brake.attach(Some(id))) {
            true => Err(Error::cancelled()),
            false => Ok(()),
        }
    }

    pub fn brake(&mut self) -> Arc<Brake> {
        Arc::clone(self.brake.get_or_insert_default())
    }

    pub fn clear_terms(&mut self) {
        if self.brake.take().is_some_and(|brake| brake.attach(None)) {
            self.proxy.as_ref().inspect(|proxy| proxy.release());
        }
        self.set_deadline(None);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadlines[0]
    }

    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadlines[0] = deadline;
    }

    /// The input comes in parts, or else the host's fast path would have to store it too.
    #[inline(never)]
    pub fn call<R: Transfer>(
        &mut self,
        function: *const (),
        address: usize,
        size: usize,
        wire: Range<usize>,
    ) -> Result<R, Error> {
        let input = Input { address, size, wire: [wire.start, wire.end] };
        if self.sent != [setup::count(), self.init.len()] {
            self.send_steps()?;
        }
        self.send_terms()?;
        self.proxy()?.call(ChildRequest::Call, function, &input).map_err(|error| self.rewind(error))
    }

    pub fn destroy(&mut self, object: Object) -> Result<(), Error> {
        let (function, input) =
            (ptr::with_exposed_provenance(object.destructor), Input::word(object.address));
        self.proxy()?
            .call(ChildRequest::Destroy, function, &input)
            .map_err(|error| self.rewind(error))
    }

    /// Rewinds it on account of `error`, unless the monitor has.
    #[cold]
    pub fn rewind(&mut self, error: Error) -> Error {
        self.proxy.as_ref().filter(|_| !error.is_reported()).inspect(|proxy| proxy.reject());
        let resets = self.counters.resets;
        self.follow();
        if self.counters.resets == resets { error } else { error.after_reset() }.or_resume_panic()
    }

    /// Forgets the objects that it has lost.
    fn follow(&mut self) {
        let now = self.counters();
        if now.discards != self.counters.discards {
            self.objects.clear();
        } else if now.resets != self.counters.resets {
            self.objects.reset();
        }
        self.counters = now;
    }

    /// With `for_good`, that includes those in the checkpoint.
    fn destroy_objects(&mut self, for_good: bool) -> Result<(), Error> {
        while let Some(object) = self.objects.take_newest(for_good) {
            self.destroy(object)?;
        }
        Ok(())
    }

    fn end(&mut self, for_good: bool) -> Result<(), Error> {
        let destroyed = self.destroy_objects(for_good);
        let reset = self.proxy.as_ref().map_or(Ok(()), Proxy::reset);
        self.follow();
        destroyed.and(reset)
    }

    pub fn reset(&mut self) -> Result<(), Error> {
        self.end(false)
    }

    pub fn end_at_exit(&mut self) -> Result<(), Error> {
        self.end(true)
    }

    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.send_steps()?;
        let taken = self.proxy()?.checkpoint();
        self.follow();
        taken.map(|()| self.objects.checkpoint())
    }

    pub fn close(&mut self) -> Result<(), Error> {
        let destroyed = self.destroy_objects(true);
        destroyed.and(self.proxy.take().map_or(Ok(()), Proxy::close))
    }

    /// Passes on one of this domain's grants. Returns the number and address of the child's.
    pub fn grant(&mut self, grant: u64, access: Access) -> Result<(u64, usize), Error> {
        self.proxy()?.grant(grant, access)
    }
}
