//! Host: the table of per-thread gate state and signal stacks, which the signal entry reads.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use sdrad_abi::syscalls::{self, Action, Arg, CACHED, Handler};
use sdrad_base::os::{self, Errno, ForkLock, Key, LARGEST_PAGE, Rank, WRITABLE, page_size};
use sdrad_base::{Error, ErrorKind, Place, reserved};
use sdrad_sys::{GATE_PAGE_OFFSET, STACK_SLOT, Thread, layout};

use crate::arch::features;
use crate::arch::pkru::read_bit;
use crate::keys::Keys;
use crate::machine;

const MAX_THREADS: usize = GATE_PAGE_OFFSET / LARGEST_PAGE * LARGEST_PAGE / size_of::<Thread>();
/// The slot that no thread gets, so its selector never says that a domain runs.
const IDLE: usize = 0;

/// Set if the kernel cannot blank the blocks in the child of a `fork`.
pub(super) static KEPT_BY_FORK: AtomicBool = AtomicBool::new(false);

/// A block and a signal stack for each thread that calls domains.
pub(super) struct Slots {
    blocks: &'static [Thread],
    stacks: Range<usize>,
    /// The slots given back, and the first one never used.
    free: ForkLock<(Vec<usize>, usize)>,
    /// This key's destructor runs after those of Rust's thread-locals, which may hold domains.
    pub exit_hook: libc::pthread_key_t,
}

/// How the gate checks system call `number` before it makes the call without the monitor.
pub(crate) fn cache_kind(number: usize) -> u8 {
    let Some(row) = syscalls::row(number as libc::c_long).filter(|row| row.has(CACHED)) else {
        return layout::CACHE_NONE;
    };
    match (row.args, row.action) {
        ([_, Arg::InBytes, _, _, Arg::InAddress, _], _) => layout::CACHE_SEND,
        ([_, Arg::InBytes, _] | [_, Arg::InBytes, _, Arg::Int], _) => layout::CACHE_SOURCE,
        ([_, Arg::OutBytes(2), _, _, _, Arg::OutAddressLength], _) => layout::CACHE_RECEIVE,
        ([_, Arg::OutBytes(2), _] | [_, Arg::OutBytes(2), _, Arg::Int], _) => layout::CACHE_TARGET,
        ([_, _, Arg::Int], Action::Handle(Handler::Poll)) => layout::CACHE_POLL,
        _ => unreachable!("the gate cannot check `{}`", row.name),
    }
}

fn no_thread_key() -> Error {
    Error::new(ErrorKind::ResourceLimit, "the process has used up the keys of `pthread_key_create`")
        .help("delete one, or start the first domain earlier")
}

impl Slots {
    /// Hands the slots to the signal entry, and installs it. An armed thread runs `retire` at exit.
    pub fn publish(
        keys: Option<&Keys>,
        retire: extern "C" fn(*mut c_void),
    ) -> Result<Slots, Error> {
        let count = os::fair_size(MAX_THREADS * STACK_SLOT, 64 * STACK_SLOT, 16) / STACK_SLOT;
        let stacks =
            os::map_anonymous(count * STACK_SLOT, libc::PROT_NONE).map_err(Error::no_mapping)?;
        let size = os::page_up(GATE_PAGE_OFFSET + count * size_of::<Thread>());
        let gate_page_key = keys.and_then(Keys::gate);
        // SAFETY: both mappings are new, and are unmapped only on failure. Zeros
        // are a valid `Thread`. Until its `keep_mask` is set, nothing else of `sdrad_runtime` is
        // read.
        unsafe {
            let blocks = os::map_anonymous(size, WRITABLE)
                .inspect_err(|_| os::unmap(&stacks))
                .map_err(Error::no_mapping)?;
            let mut exit_hook: libc::pthread_key_t = 0;
            // Dispatch is not inherited by `fork`. Blank blocks make the child arm again.
            os::advise(&blocks, libc::MADV_WIPEONFORK)
                .inspect_err(|_| KEPT_BY_FORK.store(true, Relaxed))
                .or_else(|errno| if keys.is_some() { Err(errno) } else { Ok(()) })
                .and_then(|()| {
                    let gate_pages = blocks.start + os::page_down(GATE_PAGE_OFFSET)..blocks.end;
                    os::protect(&gate_pages, WRITABLE, gate_page_key)
                })
                .and_then(|()| match libc::pthread_key_create(&mut exit_hook, Some(retire)) {
                    0 => Ok(()),
                    errno => Err(Errno(errno)),
                })
                .inspect_err(|_| [&stacks, &blocks].into_iter().for_each(|range| os::unmap(range)))
                .map_err(|errno| match errno.0 {
                    libc::EAGAIN => no_thread_key(),
                    _ => machine::kernel_lacks("per-thread state", errno),
                })?;
            let threads: *const Thread = ptr::with_exposed_provenance(blocks.start);
            (&raw mut sdrad_sys::sdrad_runtime).write(sdrad_sys::Runtime {
                threads,
                stacks: stacks.start,
                stacks_size: stacks.len(),
                keep_mask: 0,
                pkru_offset: keys.map_or(0, |_| features::pkru_offset()),
                gate_page_bit: gate_page_key.map_or(0, read_bit),
                proof: false,
                cache_kinds: std::array::from_fn(cache_kind),
            });
            let keep_mask = AtomicU32::from_ptr(&raw mut sdrad_sys::sdrad_runtime.keep_mask);
            keep_mask.store(keys.map_or(!0, Keys::keep_mask), SeqCst);
            sdrad_sys::sdrad_actions_adopt_all(keys.is_some_and(Keys::guard_signal_stacks));
            reserved::add(&stacks, Place::OtherDomain);
            let blocks = std::slice::from_raw_parts(threads, count);
            Ok(Slots {
                blocks,
                stacks,
                free: ForkLock::new(Rank::ThreadSlots, (Vec::new(), IDLE + 1)),
                exit_hook,
            })
        }
    }

    fn index(&self, thread: &Thread) -> usize {
        (os::address_of(thread) - os::address_of(self.blocks)) / size_of::<Thread>()
    }

    /// A slot's signal stack, above its guard page.
    fn stack(&self, index: usize) -> Range<usize> {
        os::span(self.stacks.start + index * STACK_SLOT + page_size(), STACK_SLOT - page_size())
    }

    pub fn stack_of(&self, thread: &Thread) -> Range<usize> {
        self.stack(self.index(thread))
    }

    /// The block of threads that call no domain.
    pub fn idle(&self) -> &'static Thread {
        &self.blocks[IDLE]
    }

    /// # Safety
    /// `thread` came from [`Slots::take`], and no thread uses it or its signal stack any more.
    pub unsafe fn give_back(&self, thread: &Thread) {
        self.free.lock().0.push(self.index(thread));
    }

    pub fn take(&self, key: Option<Key>) -> Result<&'static Thread, Error> {
        let (returned, unused) = &mut *self.free.lock();
        if let Some(index) = returned.pop() {
            return Ok(&self.blocks[index]);
        }
        let Some(thread) = self.blocks.get(*unused) else {
            let what = format!("more than {unused} live threads have called a domain");
            return Err(Error::new(ErrorKind::ResourceLimit, what).help("use fewer threads"));
        };
        // SAFETY: the slot is part of our reservation, and no thread has it.
        unsafe { os::protect(&self.stack(*unused), WRITABLE, key) }.map_err(Error::no_mapping)?;
        *unused += 1;
        Ok(thread)
    }
}
