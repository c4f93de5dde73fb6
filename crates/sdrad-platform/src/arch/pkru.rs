//! Host: PKRU, the register that holds a thread's rights to each protection key.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use sdrad_base::os::Key;

use super::gate;

/// Two bits for each key. A set bit denies a right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pkru(pub u32);

/// The two bits that close `key`.
#[inline]
pub const fn bits(key: Key) -> u32 {
    0b11 << (2 * key.0)
}

/// The bit that denies any access.
#[inline]
pub const fn read_bit(key: Key) -> u32 {
    1 << (2 * key.0)
}

/// The bit that denies writing.
#[inline]
pub const fn write_bit(key: Key) -> u32 {
    0b10 << (2 * key.0)
}

/// The keys of one key cache, as a rule the sealed keys. Having one proves that the CPU has MPK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal {
    /// The key of evicted pages, which is never leased.
    pub(crate) parked: Key,
    /// The PKRU bits of all these keys.
    pub(crate) bits: u32,
}

impl Seal {
    /// This thread's rights.
    #[inline]
    pub(crate) fn current(self) -> Pkru {
        // SAFETY: the kernel has given out a key, so the CPU has the instruction.
        Pkru(unsafe { gate::rights() })
    }

    /// Opens all these keys on this thread.
    #[inline]
    pub(crate) fn open(self) -> PkruGuard {
        self.set(self.bits, Pkru(0))
    }

    /// Makes `bits` of this thread's PKRU what they are in `value`.
    #[inline]
    pub(crate) fn set(self, bits: u32, value: Pkru) -> PkruGuard {
        let bits = bits & self.bits;
        PkruGuard { seal: self, bits, before: self.change(bits, value), thread: PhantomData }
    }

    /// Returns the old PKRU. Other bits stay, since the gate may have changed them meanwhile.
    #[inline]
    fn change(self, bits: u32, value: Pkru) -> Pkru {
        let old = self.current();
        let new = old.0 & !bits | value.0 & bits;
        if new != old.0 {
            // SAFETY: only sealed keys change, and no reference outlives the guard that opened one.
            unsafe { gate::set_rights(new) };
        }
        old
    }
}

/// Restores this thread's rights to some sealed keys when it is dropped.
pub struct PkruGuard {
    seal: Seal,
    bits: u32,
    before: Pkru,
    /// Rights belong to a thread.
    thread: PhantomData<*const ()>,
}

impl PkruGuard {
    /// Runs `body` with the rights from before this guard.
    pub fn outside(&self, body: impl FnOnce()) {
        let _restored = self.seal.set(self.bits, self.before);
        body();
    }
}

impl Drop for PkruGuard {
    #[inline]
    fn drop(&mut self) {
        self.seal.change(self.bits, self.before);
    }
}
