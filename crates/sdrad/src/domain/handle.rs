//! Host or parent domain: typed handles to objects that live in a domain.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, ptr};

use sdrad_abi::objects::Object;
use sdrad_abi::protocol::Lasting;
use sdrad_abi::transfer::{Invalid, Reader, Transfer};
use sdrad_base::Error;

use super::arguments::{Arguments, Inside, Lend};
use super::core::Core;
use crate::domain::Domain;
use crate::domain::drops::{DropQueue, Dropped};
use crate::native;

/// Names a `T` that lives in a [`Domain`], from [`Domain::create`].
///
/// The host never touches the object. After the domain is reset, or with another
/// domain, using the handle gives [`Stale`](crate::ErrorKind::Stale).
///
/// When the handle is dropped, the object is dropped inside the domain: at once, or during a call
/// when that ends. If its destructor fails, the next call or [`Domain::close`] reports that. A
/// [reset](Domain::reset) or drop of the domain runs the destructor too, and a failed call does not.
pub struct Handle<T> {
    drops: Arc<DropQueue>,
    serial: u64,
    /// As the domain reported it, so only the domain may follow it.
    address: usize,
    object: PhantomData<fn(T) -> T>,
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        self.drops.push(Dropped::Object { serial: self.serial });
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle<{}>({:#x})", std::any::type_name::<T>(), self.address)
    }
}

impl<'a, T> Lend<'a> for &Handle<T> {
    type Inside = &'a mut T;
}

impl<T> Arguments for &Handle<T> {
    const HANDLES: usize = 1;
    type Places = *mut T;
    type Copies = ();
    type Changes = ();

    #[inline]
    fn locate(&self, core: &mut Core) -> Result<*mut T, Error> {
        core.address_of(self)
    }

    #[inline]
    fn visit_handles(&self, visit: &mut impl FnMut(u64)) {
        visit(self.serial);
    }

    #[inline]
    fn decode(_: Option<&mut Reader<'_>>) -> Result<(), Invalid> {
        Ok(())
    }

    #[inline]
    unsafe fn lend<'a>(object: *mut T, (): &'a mut ()) -> Inside<'a, Self> {
        // SAFETY: the caller runs this in the domain, where `create` boxed the object, and lends
        // it once. It is dropped only after its handle, and a domain has one call at a time.
        unsafe { &mut *object }
    }

    #[inline]
    fn changes((): ()) {}
}

impl Domain {
    /// Runs `f` in the domain, and leaves its result there. It keeps its address.
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let list = domain.create(Vec::<u32>::new)?;
    /// domain.call_on(&list, |list| list.push(7))?;
    /// assert_eq!(domain.call_on(&list, |list| list.len())?, 1);
    ///
    /// domain.reset()?;
    /// let error = domain.call_on(&list, |list| list.len()).unwrap_err();
    /// assert_eq!(error.kind(), sdrad::ErrorKind::Stale);
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Domain::call`].
    pub fn create<T: 'static>(&mut self, f: impl Fn() -> T) -> Result<Handle<T>, Error> {
        let mut core = self.core_for(&f);
        let address = core.call(move || Box::into_raw(Box::new(f())))?;
        Ok(core.handle_for(address))
    }

    /// As [`Domain::create`], for a constructor that can fail. Its error is copied out.
    ///
    /// # Errors
    /// As for [`Domain::call`].
    pub fn try_create<T: 'static, E: Transfer>(
        &mut self,
        f: impl Fn() -> Result<T, E>,
    ) -> Result<Result<Handle<T>, E>, Error> {
        let mut core = self.core_for(&f);
        let address = core.call(move || f().map(|object| Box::into_raw(Box::new(object))))?;
        Ok(address.map(|address| core.handle_for(address)))
    }

    /// As [`Domain::create`], for a constructor that takes [`Arguments`].
    ///
    /// ```
    /// let mut domain = sdrad::Domain::new();
    /// let words = domain.create(|| vec!["zero", "one", "two"])?;
    /// let chosen = domain.create_using((&words, &2_usize), |(words, at)| words[*at].to_owned())?;
    /// assert_eq!(domain.call_on(&chosen, |word| word.clone())?, "two");
    /// # Ok::<(), sdrad::Error>(())
    /// ```
    ///
    /// Copies last only for the call, so the object must not keep a pointer to one.
    ///
    /// # Errors
    /// As for [`Domain::call_using`].
    pub fn create_using<A: Arguments, T: 'static>(
        &mut self,
        arguments: A,
        f: impl Fn(Inside<'_, A>) -> T,
    ) -> Result<Handle<T>, Error> {
        let mut core = self.core_for(&f);
        let address =
            core.call_using(arguments, move |inside| Box::into_raw(Box::new(f(inside))))?;
        Ok(core.handle_for(address))
    }

    /// As [`Domain::create_using`], for a constructor that can fail. Its error is copied out, and
    /// each `&mut T` is written back then too.
    ///
    /// # Errors
    /// As for [`Domain::call_using`].
    pub fn try_create_using<A: Arguments, T: 'static, E: Transfer>(
        &mut self,
        arguments: A,
        f: impl Fn(Inside<'_, A>) -> Result<T, E>,
    ) -> Result<Result<Handle<T>, E>, Error> {
        let mut core = self.core_for(&f);
        let address = core.call_using(arguments, move |inside| {
            f(inside).map(|object| Box::into_raw(Box::new(object)))
        })?;
        Ok(address.map(|address| core.handle_for(address)))
    }

    /// Runs `f` in the domain, on the object that `handle` names.
    ///
    /// # Errors
    /// As for [`Domain::address_of`] and [`Domain::call`].
    #[inline]
    pub fn call_on<T, R: Transfer>(
        &mut self,
        handle: &Handle<T>,
        f: impl Fn(&mut T) -> R,
    ) -> Result<R, Error> {
        self.call_using(handle, f)
    }

    /// The address of the object that `handle` names, to pass to C or to capture
    /// in a closure. It is valid only inside the domain, and until a reset.
    ///
    /// # Errors
    /// [`Stale`](crate::ErrorKind::Stale) if the object is gone, or is another domain's.
    /// The domain is not reset.
    #[inline]
    pub fn address_of<T>(&self, handle: &Handle<T>) -> Result<*mut T, Error> {
        self.core().address_of(handle)
    }
}

impl Core {
    fn handle_for<T>(&mut self, address: *mut T) -> Handle<T> {
        let address = address.expose_provenance();
        let destructor = self.engine.destructor::<T>();
        let serial = self.engine.objects().issue(Object {
            serial: 0,
            address,
            destructor,
            generation: native::generation(),
        });
        Handle { drops: self.drop_queue(), serial, address, object: PhantomData }
    }

    /// Keeps `callback` for as long as the object that `handle` names.
    pub(crate) fn tie<T>(&mut self, handle: &Handle<T>, callback: Lasting) -> Result<(), Error> {
        self.address_of(handle)?;
        self.engine.tie(handle.serial, callback)
    }

    #[inline]
    fn address_of<T>(&mut self, handle: &Handle<T>) -> Result<*mut T, Error> {
        self.check_owner(&handle.drops, "handle")?;
        if !self.engine.objects().is_live(handle.serial) {
            // Another handle's destructor may have caused the reset.
            self.unreported.take().map_or(Ok(()), Err)?;
            return Err(Error::stale("handle is from before the domain's last reset").help(
                "create the object again, or keep it across resets with `Domain::checkpoint`; \
                 a handle also ends when its domain goes back to a pool",
            ));
        }
        Ok(ptr::with_exposed_provenance_mut(handle.address))
    }
}
