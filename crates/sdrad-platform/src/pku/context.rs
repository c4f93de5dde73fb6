//! Host: runs a thread of an instance through the gate.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::os::{self, Key};
use sdrad_base::{Access, Error, ErrorKind};

use crate::arch::Registers;
use crate::arch::pkru::{Pkru, read_bit};
use crate::code::host;
use crate::exit::{Cause, Exit, Fault};
use crate::guard::MemoryGuard;
use crate::interrupt::{State, ThreadControl};
use crate::keys::cache::Lease;
use crate::pku::space::KeySpace;
use crate::runtime::thread;
use crate::seam::{Context, Isolation, Pointers, Start, Store};

pub struct KeyContext {
    space: Arc<KeySpace>,
    control: Arc<ThreadControl>,
}

impl KeyContext {
    pub fn new(
        space: Arc<KeySpace>,
        control: &Arc<ThreadControl>,
        registers: &mut Registers,
    ) -> KeyContext {
        let Isolation { code, secrecy, reads_host, .. } = space.parts.isolation;
        registers.set_scrubbing(code.is_hardened() || !reads_host, !secrecy.discloses());
        os::lock(&space.threads).push(Arc::clone(control));
        KeyContext { space, control: Arc::clone(control) }
    }

    /// As [`KeySpace::pin`], but `None` if an interrupt is pending.
    #[inline]
    fn pin(&self) -> Result<Option<Pkru>, Error> {
        Ok(Some(self.space.pin(&self.control)?).filter(|_| !self.control.is_interrupted()))
    }

    #[inline]
    fn run(&mut self, registers: &mut Registers, pkru: Pkru) -> Result<Exit, Error> {
        let raw: *mut sdrad_sys::Context = &raw mut *registers.raw;
        // SAFETY: `Cpu` has checked that the thread is armed, and `pin` holds the key. The
        // floating-point state came from the kernel, or from `clear_floats`.
        let gate = || unsafe { sdrad_sys::sdrad_gate_resume(raw, pkru.0) };
        let status = if self.space.parts.isolation.reads_host {
            gate()
        } else {
            thread::without_key_0(gate)?
        };
        Ok(self.exit(registers, status))
    }

    /// Handles a fault that the platform itself has caused. Returns whether it was one.
    fn mend(&self, registers: &mut Registers, fault: &mut Fault) -> Result<bool, Error> {
        let (parts, address) = (&self.space.parts, fault.address);
        let is_own = parts.arena.owns(&os::span(address, 1));
        let is_ancestors = fault.access == Some(Access::Read) && parts.visibility.has_ancestors();
        if fault.cause == Cause::Foreign && (is_own || is_ancestors) {
            // After a `fork` in a handler, the space's locks may be held for good. The monitor sees
            // the fork next.
            return match thread::if_armed() {
                None => Ok(true),
                // The kernel blames key 0 before it finds that the page is read-only.
                Some(_)
                    if is_own
                        && fault.access == Some(Access::Write)
                        && self.space.is_common(address) =>
                {
                    (fault.cause, fault.code) = (Cause::Protection, os::SEGV_ACCERR);
                    Ok(false)
                }
                Some(_) if is_own => self.space.reach_around(address),
                Some(_) => Ok(self.space.want(address)),
            };
        }
        // SAFETY: the thread has just got `SIGILL` at this address.
        let redirect = || unsafe { host::redirect(registers.ip()) };
        let next = (fault.signal == libc::SIGILL).then(redirect).flatten();
        Ok(next.map(|ip| registers.set_ip(ip)).is_some())
    }

    /// Makes a call that does not wait with the rights `pkru`, when some pages may lack the key.
    ///
    /// # Safety
    /// As for [`Context::forward`], and the key is pinned.
    #[cold]
    unsafe fn forward_sparsely(
        &self,
        call: &[usize; 7],
        pointers: u8,
        pkru: u32,
    ) -> Result<isize, Error> {
        let arguments =
            || call[1..].iter().enumerate().map(|(at, it)| (pointers >> at & 1 != 0, *it));
        let lengths = arguments()
            .filter(|(points, it)| !points && *it as isize >= 0 && *it as i32 != libc::AT_FDCWD);
        let longest = lengths.fold(libc::PATH_MAX as usize, |most, (_, length)| most.max(length));
        for (_, address) in arguments().filter(|it| it.0) {
            self.space
                .reach(&(os::page_down(address)..os::page_up(address.saturating_add(longest))))?;
        }
        // SAFETY: passed on to the caller.
        let make = || unsafe { sdrad_sys::sdrad_syscall(call, pkru) };
        match make() {
            // A pointer within a buffer may lead anywhere.
            result if result == -libc::EFAULT as isize => self.space.reach_all().map(|()| make()),
            result => Ok(result),
        }
    }
}

impl Context for KeyContext {
    fn enter(
        &mut self,
        _: &MemoryGuard,
        registers: &mut Registers,
        start: Start<'_>,
    ) -> Result<Exit, Error> {
        let Some(pkru) = self.pin()? else { return Ok(Exit::Declined) };
        if !self.space.parts.isolation.reads_host {
            // `sdrad_gate_enter` does not set the gate page's selector, so go in by a resume.
            let caller = (sdrad_sys::sdrad_gate_entering_end as *const ()).addr();
            registers.prepare_call(caller, start.entry, [start.function, start.argument]);
            registers.clear_floats();
            return self.run(registers, pkru);
        }
        // SAFETY: `Cpu` has checked that the thread is armed, and `pin` holds the key.
        let status = unsafe {
            sdrad_sys::sdrad_gate_enter(
                &mut *registers.raw,
                pkru.0,
                start.entry,
                start.function,
                start.argument,
            )
        };
        Ok(self.exit(registers, status))
    }

    fn resume(
        &mut self,
        _: &MemoryGuard,
        registers: &mut Registers,
        store: Store<'_>,
    ) -> Result<Exit, Error> {
        let parts = &self.space.parts;
        let unstow =
            (sdrad_sys::sdrad_instance_unstow as *const ()).addr().wrapping_add(parts.shift);
        // On the host's stack the thread is in the gate, and the registers are the gate's own.
        if !parts.isolation.secrecy.discloses()
            && registers.ip() != unstow
            && parts.arena.is_usable(&os::span(registers.sp(), 1))
        {
            registers.stow(unstow, store)?;
        }
        self.pin()?.map_or(Ok(Exit::Declined), |pkru| self.run(registers, pkru))
    }

    unsafe fn forward(
        &mut self,
        _: &MemoryGuard,
        mut call: [usize; 7],
        pointers: Pointers,
    ) -> Result<isize, Error> {
        let parts = &self.space.parts;
        let pkru = match pointers {
            Pointers::Unchecked(pointers) => {
                if !parts.isolation.reads_host {
                    parts.visibility.hide_forbidden(&mut call[1..], pointers, false);
                }
                if parts.visibility.has_ancestors() {
                    call[1..].iter().for_each(|value| _ = self.space.want(*value));
                }
                // The monitor's copies, and the dispatch selector, are in key 0.
                let pkru = self.space.pin(&self.control)?.0 & !read_bit(Key::DEFAULT);
                if !self.space.is_whole.load(Relaxed) {
                    // SAFETY: passed on to the caller.
                    return unsafe { self.forward_sparsely(&call, pointers, pkru) };
                }
                pkru
            }
            // TOCTOU: by the time that the kernel reads it, a host address could be another
            // domain's.
            Pointers::CheckedInHost if parts.isolation.code.is_hardened() => {
                let pkru = self.space.pin(&self.control)?.0;
                self.space.reach_all().map(|()| pkru)?
            }
            // With the host's rights the call pins no key, so it keeps no other domain from
            // running.
            Pointers::CheckedInHost | Pointers::Checked => 0,
        };
        // SAFETY: the guard shows that the thread is armed, and the rest is passed on to the
        // caller.
        Ok(unsafe { sdrad_sys::sdrad_syscall(&call, pkru) })
    }

    fn lease(&self) -> Option<Arc<Lease>> {
        self.space.parts.isolation.reads_host.then(|| Arc::clone(&self.space.lease))
    }

    #[inline]
    fn exit(&mut self, registers: &mut Registers, status: usize) -> Exit {
        if registers.raw.signal == 0 {
            return Exit::Returned(status);
        }
        self.control.set_state(State::InMonitor);
        let parts = &self.space.parts;
        match registers.take_exit(sdrad_sys::layout::TRAP_CODE, parts.shift) {
            // The host's own WRPKRU is followed by this call, so that a domain ends up here.
            Exit::Syscall
                if registers.syscall_number() == libc::SYS_getpid
                    && !parts.arena.is_usable(&os::span(registers.ip(), 1))
                    && host::is_trap(registers.ip()) =>
            {
                Exit::Violation(Error::new(
                    ErrorKind::UnsafeCode,
                    "domain ran code of the host's that changes its rights",
                ))
            }
            Exit::Fault(mut fault) => match self.mend(registers, &mut fault) {
                Ok(true) => Exit::Interrupted,
                Ok(false) => Exit::Fault(fault),
                Err(error) => Exit::Violation(error),
            },
            exit => exit,
        }
    }
}

impl Drop for KeyContext {
    fn drop(&mut self) {
        if !self.space.is_abandoned.load(Relaxed) {
            os::lock(&self.space.threads).retain(|other| !Arc::ptr_eq(other, &self.control));
        }
    }
}
