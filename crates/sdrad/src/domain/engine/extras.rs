//! Host or parent domain: what only some kinds of engine can do, or need to.

use std::ops::Range;

use sdrad_abi::mode::Access;
use sdrad_abi::protocol::Lasting;
use sdrad_base::Error;

#[cfg(has_back_end)]
use super::not_in_domain;
use super::{Engine, Pages};
use crate::domain::Protection;
use crate::domain::cancel::Brake;
use crate::native::{MemoryGauge, Region};

/// Defines methods of a sandbox, each with what the other engines answer.
macro_rules! of_sandbox {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $other:expr;)*) => {$(
        #[inline]
        #[cfg_attr(not(has_back_end), allow(unused_variables))]
        pub fn $name(&mut self, $($argument: $type),*) -> $result {
            match self {
                #[cfg(has_back_end)]
                Engine::Host(sandbox) => sandbox.$name($($argument),*),
                _ => $other,
            }
        }
    )*};
}

/// Defines methods that a parent cannot use on its child. Each has what a sandbox does, what an engine
/// with no protection does, and the action and the cure for a parent.
macro_rules! of_host {
    ($(
        $(#[$meta:meta])*
        fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty {
            $sandbox:ident => $protected:expr, $direct:pat => $unprotected:expr, $refusal:expr $(,)?
        }
    )*) => {$(
        $(#[$meta])*
        #[inline]
        #[cfg_attr(not(has_back_end), allow(unused_variables))]
        pub fn $name(&mut self, $($argument: $type),*) -> Result<$result, Error> {
            match self {
                #[cfg(has_back_end)]
                Engine::Host($sandbox) => $protected,
                #[cfg(has_back_end)]
                Engine::Parent(_) => Err(not_in_domain($refusal.0, $refusal.1)),
                Engine::Direct($direct) => $unprotected,
            }
        }
    )*};
}

#[cfg(has_back_end)]
const SHARING: (&str, &str) = ("share memory with a child in this way", "use `Grant::pass_on`");
#[cfg(has_back_end)]
const TAKING: (&str, &str) = ("take over a child's output", "return it from a call, as a copy");

impl Engine {
    of_sandbox! {
        fn is_orphaned() -> bool = false;
        fn is_inherited() -> bool = false;
        fn has_failed_thread() -> bool = false;
        fn shares_memory() -> bool = false;
        fn keys_of_choice() -> usize = 0;
        fn newer_gauge(old: &MemoryGauge) -> Option<MemoryGauge> = None;
        fn detach_buffer(range: &Range<usize>) -> () = {};
        fn freeze_buffers() -> Result<(), Error> = Ok(());
        fn thaw_buffers() -> Result<(), Error> = Ok(());
        fn check_frozen() -> Result<(), Error> = Ok(());
        fn end_loans(kept: usize) -> () = {};
        fn close_and_unmap() -> Result<(), Error> = Ok(());
    }

    of_host! {
        fn protection() -> Protection {
            sandbox => sandbox.protection().map(Protection::of),
            direct => direct.check().map(|()| Protection::none()),
            ("ask what a child enforces", "ask in the host"),
        }

        /// Returns the host's view of a new buffer, and the domain's.
        fn attach_buffer(length: usize) -> (Pages, Range<usize>) {
            sandbox => sandbox.attach_buffer(length).map(|(pages, own)| (pages.into(), own)),
            direct => direct.buffer(length),
            SHARING,
        }

        /// Whether the domain may write its buffers between calls.
        fn may_change() -> bool {
            sandbox => sandbox.may_change(),
            _ => Ok(false),
            SHARING,
        }

        /// Returns the grant's number, and its place in the domain.
        fn grant(region: &std::sync::Arc<Region>, access: Access) -> (u64, Range<usize>) {
            sandbox => region.grant(sandbox.grantee()?, access, None),
            _ => Err(super::refusals::cannot("limit its access to a data domain")),
            SHARING,
        }

        fn check_taking_over() -> () {
            _sandbox => Ok(()),
            _ => Ok(()),
            TAKING,
        }

        /// The bytes are as far into the result as they were into their page.
        fn hand_over(bytes: &Range<usize>) -> Pages {
            sandbox => sandbox.hand_over(bytes).map(Pages::from),
            direct => direct.hand_over(bytes),
            TAKING,
        }

        /// Keeps `callback` for as long as the object `serial`.
        fn tie(serial: u64, callback: Lasting) -> () {
            sandbox => sandbox.tie(serial, callback),
            direct => direct.tie(serial, callback),
            ("give a child a lasting callback", "use `sdrad::with_callback` around each call"),
        }

        /// Returns how many loans there were before.
        fn lend(descriptor: i32) -> usize {
            sandbox => sandbox.lend(descriptor),
            _ => Ok(0),
            ("lend a descriptor to a child", "give it a `Stream`"),
        }

        fn take_output(index: usize) -> Vec<u8> {
            sandbox => sandbox.take_output(index),
            _ => Err(super::refusals::cannot("capture its output")),
            ("capture a child's output", "capture that of the outermost domain"),
        }
    }

    /// Gives a child a part of its parent's grant `id`. `None` if this is no child.
    #[cfg_attr(not(has_back_end), expect(unused_variables, reason = "there are no children"))]
    pub fn pass_on(&mut self, id: u64, access: Access) -> Option<Result<(u64, usize), Error>> {
        match self {
            #[cfg(has_back_end)]
            Engine::Parent(child) => Some(child.grant(id, access)),
            _ => None,
        }
    }

    /// Starts a sandbox ahead of its first call, which will report a failure.
    pub fn prepare(&mut self) {
        #[cfg(has_back_end)]
        if let Engine::Host(sandbox) = self {
            let _ = sandbox.start();
        }
    }

    pub fn keeps_stray_threads(&self) -> bool {
        match self {
            #[cfg(has_back_end)]
            Engine::Host(sandbox) => sandbox.keeps_stray_threads(),
            #[cfg(has_back_end)]
            Engine::Parent(child) => child.status().has_stray_threads,
            Engine::Direct(_) => false,
        }
    }

    #[cfg_attr(not(has_back_end), expect(unused_variables, reason = "only a sandbox prepares"))]
    pub fn brake(&mut self, for_good: bool) -> Brake {
        match self {
            #[cfg(has_back_end)]
            Engine::Host(sandbox) => Brake::Host(sandbox.brake(for_good)),
            #[cfg(has_back_end)]
            Engine::Parent(child) => Brake::Parent(child.brake()),
            Engine::Direct(direct) => Brake::Direct(direct.brake()),
        }
    }
}
