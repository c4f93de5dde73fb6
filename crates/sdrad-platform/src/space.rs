//! Host: an instance's memory as the monitor sees it, whatever the platform.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::num::NonZero;
use std::ops::{Deref, Range};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use sdrad_base::Error;
use sdrad_base::os::{self, Errno, FileId, Key, WRITABLE, page_size};

use crate::arch::Registers;
use crate::arena::{Arena, OwnedPages, Source};
use crate::cpu::Cpu;
use crate::guard::{MemoryGuard, Plain};
use crate::interrupt::ThreadControl;
use crate::registry::{self, Member};
use crate::runtime;
use crate::seam::{AddressSpace, Features, Isolation, Life, OwnTable, Parts, Secrecy, Visibility};

/// What the layer above knows of an instance.
pub trait Owner: Send + Sync {
    /// Whether the child of a `fork` has a whole copy of the instance. This must not wait for a
    /// lock.
    fn survives_fork(&self) -> bool;

    fn has_loaded(&self, file: FileId) -> bool;
}

pub struct Space {
    parts: Parts,
    inner: Arc<dyn AddressSpace>,
    pub features: Features,
    pub own_table: Option<Box<dyn OwnTable>>,
    /// The key for pages that only the monitor may reach.
    monitor_key: Option<Key>,
    owner: OnceLock<Weak<dyn Owner>>,
    /// Set in the child of a `fork`, if the instance cannot go on there.
    orphaned: AtomicBool,
}

impl Deref for Space {
    type Target = Parts;

    #[inline(always)]
    fn deref(&self) -> &Parts {
        &self.parts
    }
}

impl Space {
    /// `shift` is the distance from the host's executable to where the instance's will be.
    pub fn new(arena: Arena, isolation: Isolation, shift: usize) -> Result<Arc<Space>, Error> {
        let host_key = runtime::get()?.host_key();
        let monitor_key = isolation.secrecy.seal().map(|seal| seal.parked).or(host_key);
        let arena = Arc::new(arena);
        let visibility = Arc::new(Visibility::new(Arc::clone(&arena), isolation.reads_host));
        let parts = Parts { arena, isolation, visibility, caller: Arc::default(), shift };
        let inner = isolation.platform.create(parts.clone())?;
        let (features, owner, orphaned) = (inner.features(), OnceLock::new(), false.into());
        let own_table = Arc::clone(&inner).own_table();
        let space =
            Arc::new(Space { parts, inner, features, own_table, monitor_key, owner, orphaned });
        space
            .conceal(&space.arena.whole)
            .map_err(Error::no_mapping)
            .inspect_err(|_| space.close())?;
        registry::add(space.arena.whole.start, Arc::<Space>::downgrade(&space));
        Ok(space)
    }

    pub fn set_owner(&self, owner: Weak<dyn Owner>) {
        let _ = self.owner.set(owner);
    }

    /// Arms this thread, and opens the instance's memory and registers to it.
    #[inline]
    pub fn open(&self) -> Result<MemoryGuard, Error> {
        // Arming the thread finds out about a `fork`.
        let guard = MemoryGuard::new(self.isolation.secrecy.seal())?;
        if self.is_orphaned() { Err(Error::orphaned()) } else { Ok(guard) }
    }

    /// The answer is up to date once this thread is armed.
    #[inline]
    pub fn is_orphaned(&self) -> bool {
        self.orphaned.load(Relaxed)
    }

    /// A thread with no registers set. The first is the caller's.
    pub fn new_cpu(&self, guard: &MemoryGuard, control: Arc<ThreadControl>) -> Cpu {
        self.assert_open(guard);
        let mut registers = Registers::new(self.isolation.secrecy.seal());
        let context = Arc::clone(&self.inner).new_context(&control, &mut registers);
        Cpu::new(&self.parts, self.features, registers, control, context)
    }

    /// Lets the instance read `ancestors`, nearest first. None of its threads may be running.
    pub fn set_ancestors(&self, ancestors: &[Arc<Space>]) {
        if self.visibility.has_ancestors() || !ancestors.is_empty() {
            self.visibility
                .set_ancestors(ancestors.iter().map(|it| Arc::clone(&it.arena)).collect());
            let inner: Vec<_> = ancestors.iter().map(|it| Arc::clone(&it.inner)).collect();
            Arc::clone(&self.inner).set_ancestors(&inner);
        }
    }

    #[inline]
    pub fn life(&self) -> Life {
        self.inner.life()
    }

    /// Fails if something outside has destroyed the instance.
    pub fn check(&self) -> Result<(), Error> {
        self.inner.check()
    }

    /// See [`AddressSpace::share_key`].
    pub fn share_key(&self, group: Option<NonZero<u64>>) -> Result<(), Error> {
        Arc::clone(&self.inner).share_key(group)
    }

    /// See [`AddressSpace::halt`].
    #[inline]
    pub fn halt(&self) {
        if self.features.may_run_on {
            self.inner.halt();
        }
    }

    /// See [`AddressSpace::show`].
    pub fn show(&self, range: &Range<usize>) -> Result<(), Errno> {
        self.inner.show(range)
    }

    /// See [`AddressSpace::outdate_copies`].
    pub fn outdate_copies(&self) {
        self.inner.outdate_copies();
    }

    pub fn key_misses(&self) -> u64 {
        self.inner.key_misses()
    }

    /// Frees everything but the addresses. The instance's threads must have ended.
    pub fn close(&self) {
        registry::remove(self.arena.whole.start);
        self.inner.close();
    }

    /// Gives the instance an extent of `length` inaccessible bytes.
    pub fn add_extent(&self, length: usize) -> Result<Range<usize>, Errno> {
        let extent = self.arena.extents.add(length)?;
        self.inner.add_extent(&self.arena.pages(&extent))?;
        self.conceal(&extent).map(|()| extent)
    }

    /// Takes away all extents but the first `count`. The instance's threads and its children must
    /// have ended, and no system call of theirs may be under way.
    pub fn keep_extents(&self, count: usize) -> Result<(), Errno> {
        for extent in self.arena.extents.iter().skip(count) {
            self.inner.remove_extent(&self.arena.pages(&extent))?;
        }
        self.arena.extents.truncate(count);
        Ok(())
    }

    /// See [`AddressSpace::touched`].
    pub fn touched(&self, range: &Range<usize>) -> Option<Vec<Range<usize>>> {
        self.inner.touched(&self.arena.pages(range))
    }

    /// Another instance's guard would leave a private instance closed.
    #[inline]
    fn assert_open(&self, guard: &MemoryGuard) {
        debug_assert!(self.isolation.secrecy.discloses() || guard.opens_sealed_keys());
    }

    /// `None` for the snapshot's store, which is the same on every platform.
    fn platform_for(&self, range: &Range<usize>) -> Option<&dyn AddressSpace> {
        (!os::encloses(&self.arena.store, range)).then_some(&*self.inner)
    }

    /// Keeps a new mapping of a private instance out of core dumps.
    fn conceal(&self, range: &Range<usize>) -> Result<(), Errno> {
        match self.isolation.secrecy {
            Secrecy::Open => Ok(()),
            Secrecy::Private(_) => self.arena.pages(range).advise(libc::MADV_DONTDUMP),
        }
    }

    pub fn protect(&self, range: &Range<usize>, protection: c_int) -> Result<(), Errno> {
        let pages = self.arena.pages(range);
        match self.platform_for(range) {
            Some(platform) => platform.protect(&pages, protection),
            None => pages.protect(protection, self.monitor_key),
        }
    }

    /// See [`AddressSpace::protect_pristine`].
    pub fn protect_pristine(&self, range: &Range<usize>, protection: c_int) -> Result<(), Errno> {
        assert_eq!(protection & libc::PROT_WRITE, 0);
        self.inner.protect_pristine(&self.arena.pages(range), protection)
    }

    /// See [`AddressSpace::note_pristine`].
    pub fn note_pristine(&self, range: &Range<usize>) {
        self.inner.note_pristine(&self.arena.pages(range));
    }

    /// See [`AddressSpace::protect_for_monitor`].
    pub fn protect_for_monitor(
        &self,
        range: &Range<usize>,
        protection: c_int,
    ) -> Result<(), Errno> {
        self.inner.protect_for_monitor(&self.arena.pages(range), protection)
    }

    pub fn advise(&self, range: &Range<usize>, advice: c_int) -> Result<(), Errno> {
        if advice == libc::MADV_DODUMP && !self.isolation.secrecy.discloses() {
            return Ok(());
        }
        self.inner.advise(&self.arena.pages(range), advice)
    }

    /// Turns `range` back into inaccessible zero pages.
    pub fn clear(&self, range: &Range<usize>) -> Result<(), Errno> {
        let pages = self.arena.pages(range);
        self.platform_for(range).map_or_else(|| pages.clear(), |it| it.clear(&pages))?;
        self.conceal(range)
    }

    pub fn map(
        &self,
        range: &Range<usize>,
        source: &Source<'_>,
        protection: c_int,
    ) -> Result<(), Errno> {
        self.inner.map(&self.arena.pages(range), source, protection)?;
        self.conceal(range)
    }

    /// Maps the shared pages that start at `from` over `to` as well.
    pub fn alias(&self, from: usize, to: &Range<usize>) -> Result<(), Errno> {
        self.inner.alias(&self.arena.pages(&os::span(from, page_size())), &self.arena.pages(to))
    }

    /// See [`AddressSpace::move_file`].
    pub fn move_file(&self, from: &Range<usize>, to: &Range<usize>) -> Result<(), Errno> {
        self.inner.move_file(&self.arena.pages(from), &self.arena.pages(to))?;
        self.conceal(to)
    }

    /// Maps new writable pages over `range`, and a second time as ordinary memory of the host's.
    pub fn share(&self, range: &Range<usize>) -> Result<OwnedPages, Errno> {
        self.map(range, &Source::SHARED_ZEROS, libc::PROT_NONE)?;
        let mut in_host = self.arena.pages(range).duplicate(range.len())?;
        in_host.protect(WRITABLE, self.monitor_key.map(|_| Key::DEFAULT))?;
        self.protect(range, WRITABLE).map(|()| in_host)
    }

    /// Copies `from`, which may be anywhere, to `to`. Returns `false` if that faults.
    #[inline]
    pub fn copy_in(&self, guard: &MemoryGuard, from: &Range<usize>, to: usize) -> bool {
        self.assert_open(guard);
        let target = self.arena.pages(&os::span(to, from.len()));
        // SAFETY: no reference points into an arena, and the runtime has started.
        unsafe { os::copy(target.start, from.start, from.len()) }
    }

    /// Copies `values` in. Returns `false` if that faults.
    #[inline]
    pub fn write<T: Plain>(&self, guard: &MemoryGuard, address: usize, values: &[T]) -> bool {
        self.copy_in(guard, &os::span(os::address_of(values), size_of_val(values)), address)
    }

    /// Whether a frequent `syscall` instruction is patched while the instance runs. Only the gate of
    /// protection keys keeps all registers. A hardened instance's code never changes, and the gate would
    /// show a private one's registers to handlers.
    #[inline]
    pub fn patches_running_code(&self) -> bool {
        let Isolation { code, secrecy, .. } = self.isolation;
        self.features.confines_kernel && secrecy.discloses() && !code.is_hardened()
    }

    /// Makes `page` equal to the one at `from`, or to zeros. Returns `false` if that faults.
    #[inline]
    pub fn restore_page(&self, guard: &MemoryGuard, page: usize, from: Option<usize>) -> bool {
        #[repr(align(64))]
        struct Zeros(#[expect(dead_code, reason = "it is read by address")] [u8; os::LARGEST_PAGE]);
        static ZEROS: Zeros = Zeros([0; _]);
        self.copy_in(guard, &os::span(from.unwrap_or(os::address_of(&ZEROS)), page_size()), page)
    }

    /// Copies the page at `from` to `page`, in the store. Returns `false` if it holds only zeros,
    /// or cannot be read.
    pub fn save_page(&self, guard: &MemoryGuard, page: usize, from: usize) -> bool {
        assert!(self.arena.store.contains(&page));
        // SAFETY: the page has just been written, and only the caller changes the store.
        self.restore_page(guard, page, Some(from)) && !unsafe { sdrad_base::arch::is_blank(page) }
    }

    /// Replaces `old` in the word at `address`. Returns `false` if it held another value, or that
    /// faults.
    pub fn compare_exchange(
        &self,
        guard: &MemoryGuard,
        address: usize,
        old: u32,
        new: u32,
    ) -> bool {
        self.assert_open(guard);
        let word = self.arena.pages(&os::span(address, size_of::<u32>()));
        // SAFETY: the word is aligned, no reference points into an arena, and the runtime has
        // started.
        address.is_multiple_of(4)
            && unsafe { sdrad_sys::sdrad_compare_exchange(word.start, old, new) }
    }

    /// For a private instance, overwrites those private pages of `range` that are in memory, and
    /// leaves them writable. `of_file` says that the pages may fault at any time.
    pub fn wipe(&self, guard: &MemoryGuard, range: &Range<usize>, of_file: bool) {
        const STEP: usize = 16 << 20;
        for start in range.clone().step_by(STEP).take_while(|_| !self.isolation.secrecy.discloses())
        {
            for run in os::resident(&os::overlap(range, &os::span(start, STEP))) {
                if self.protect(&run, WRITABLE).is_ok() {
                    // A page that has only been read counts as in memory, and writing it would take
                    // some.
                    // SAFETY: the page is of no file, and has just been made readable.
                    let is_used =
                        |page: &usize| of_file || !unsafe { sdrad_base::arch::is_blank(*page) };
                    run.step_by(page_size())
                        .filter(is_used)
                        .for_each(|page| _ = self.restore_page(guard, page, None));
                }
            }
        }
    }

    /// Gives the host new pages that hold `bytes` at the same offset in the first. The whole pages
    /// in `movable`, which are in order and within `bytes`, leave the instance if they can.
    pub fn hand_over(
        &self,
        guard: &MemoryGuard,
        bytes: &Range<usize>,
        movable: &[Range<usize>],
    ) -> Result<OwnedPages, Errno> {
        self.assert_open(guard);
        let first = os::page_down(bytes.start);
        let mut target = OwnedPages::new(os::page_up(bytes.end) - first, WRITABLE)?;
        let mut next = bytes.start;
        for piece in movable {
            copy_out(&(next..piece.start), &mut target, first)?;
            self.move_out(piece, &mut target, first)?;
            next = piece.end;
        }
        copy_out(&(next..bytes.end), &mut target, first).map(|()| target)
    }

    /// `target` stands for the pages from `first` on.
    fn move_out(
        &self,
        from: &Range<usize>,
        target: &mut OwnedPages,
        first: usize,
    ) -> Result<(), Errno> {
        match self.inner.take(&self.arena.pages(from)) {
            // SAFETY: `place_in` has checked that the pages are `target`'s, which has no view yet.
            Ok(taken) => unsafe { taken.move_to(place_in(target, first, from)) },
            // To the kernel it is more than one mapping.
            Err(Errno(libc::EFAULT)) if from.len() > page_size() => {
                let middle = from.start + os::page_down(from.len() / 2);
                self.move_out(&(from.start..middle), target, first)?;
                self.move_out(&(middle..from.end), target, first)
            }
            Err(lost @ Errno(libc::EIO)) => Err(lost),
            Err(_) => copy_out(from, target, first),
        }
    }
}

fn place_in(target: &OwnedPages, first: usize, from: &Range<usize>) -> usize {
    assert!(os::encloses(&os::span(first, target.len()), from));
    target.start + (from.start - first)
}

fn copy_out(from: &Range<usize>, target: &mut OwnedPages, first: usize) -> Result<(), Errno> {
    // SAFETY: `place_in` has checked that the bytes are `target`'s, which has no view yet.
    let copied = unsafe { os::copy(place_in(target, first, from), from.start, from.len()) };
    copied.then_some(()).ok_or(Errno(libc::EFAULT))
}

impl Member for Space {
    fn catch_up_with_fork(&self) {
        self.caller.note_fork();
        let survives = self.inner.features().survives_fork
            && self.caller.call().is_none()
            && self.owner.get().and_then(Weak::upgrade).is_some_and(|it| it.survives_fork());
        if !survives && !self.orphaned.swap(true, Relaxed) {
            self.caller.flag();
            self.inner.abandon();
        }
    }

    fn interrupt_if_hardened(&self) {
        if self.isolation.code.guards_host_code() && !self.is_orphaned() {
            self.inner.interrupt_running();
        }
    }

    fn has_loaded(&self, file: FileId) -> bool {
        !self.is_orphaned()
            && self.owner.get().and_then(Weak::upgrade).is_some_and(|it| it.has_loaded(file))
    }
}
