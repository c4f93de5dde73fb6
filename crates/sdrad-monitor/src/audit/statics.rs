//! Host: in a debug build, finds a static of the program's own that the host has changed, a call
//! has read, and the domain has never written.
//!
//! While the two copies of a static differ in that way, each instruction of the instance's that
//! names it is a trap. After the trap its page is guarded, to see whether the access is a write.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sdrad_base::Error;
use sdrad_base::os::{self, Errno};
use sdrad_guest::setup;
use sdrad_platform::runtime::{self, stack};
use sdrad_platform::{Isolation, arch};

use super::symbols::{self, MAX_SIZE, STATICS, Static};
use crate::audit::Subject;

pub const IS_ON: bool = cfg!(debug_assertions);

/// The length of `STATICS.own`.
static COUNT: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unwatched,
    Armed,
    /// The call has referred to the static. Holds the offset of a lock that the call took in it.
    Named(Option<usize>),
    Written,
    /// It was written before the snapshot.
    Kept,
}

struct Probe {
    of: Arc<Static>,
    state: State,
    /// The instance's instructions that have been traps, each with the byte that a trap replaces.
    sites: Vec<(usize, u8)>,
}

#[derive(Default)]
pub struct Probes {
    all: Vec<Probe>,
    buffer: Vec<u8>,
}

/// Counts the statics of the crate that holds `closure`, a type's name, among the program's own.
#[inline]
pub fn note_caller(closure: &str) {
    if IS_ON && !sdrad_abi::in_domain() {
        add_crate_of(closure);
    }
}

fn add_crate_of(closure: &str) {
    let name = symbols::crate_of(closure);
    if ["", "sdrad", "core", "alloc", "std"].contains(&name) || STATICS.lock().has_crate(name) {
        return;
    }
    // The call is about to report why there is no runtime.
    let Ok(runtime) = runtime::get() else { return };
    let _ = stack::with_room(|| {
        // Cargo names an executable after its crate, and a package's library as a rule too.
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
        let mut statics = STATICS.lock();
        for name in [name, &program].into_iter().filter(|name| *name != "sdrad") {
            statics.add_crate(name, &runtime.program);
        }
        COUNT.store(statics.own.len(), Relaxed);
    });
}

impl Probe {
    fn range(&self, subject: Subject<'_>) -> Range<usize> {
        os::span(self.of.range.start.wrapping_add(subject.vm.space.shift), self.of.range.len())
    }

    /// Whether the host has changed the static, outside the word at `lock`, and the instance has
    /// not.
    fn differs(&self, subject: Subject<'_>, lock: Option<usize>, buffer: &mut [u8]) -> bool {
        let (initial, now) = (&self.of.initial[..], &mut buffer[..self.of.initial.len()]);
        if !subject.guard.read_into(self.of.range.start, now) {
            return false;
        }
        if let Some(lock) = lock.map(|at| at..initial.len().min(at + 4)) {
            now[lock.clone()].copy_from_slice(&initial[lock]);
        }
        let is_alike = |(own, hosts): (&[u8], &[u8])| {
            let word = |bytes: &[u8]| bytes.try_into().map(usize::from_ne_bytes).ok();
            own == hosts
                || word(own).is_some_and(|own| {
                    Some(own.wrapping_sub(subject.vm.space.shift)) == word(hosts)
                })
        };
        now != initial
            && subject.guard.read_into(self.range(subject).start, now)
            && now.chunks(8).zip(initial.chunks(8)).all(is_alike)
    }

    fn arm(&mut self, subject: Subject<'_>) -> Result<(), Error> {
        if self.sites.is_empty() {
            let sites = stack::with_room(|| STATICS.lock().sites(&self.of, subject))?;
            let with_byte = |site: &usize| {
                let (site, mut byte) = (site.wrapping_add(subject.vm.space.shift), [0]);
                subject
                    .guard
                    .read_into(site + arch::TRAP_OFFSET, &mut byte)
                    .then_some((site, byte[0]))
            };
            self.sites = sites.iter().filter_map(with_byte).collect();
        }
        self.state = State::Armed;
        self.patch(subject, |_| arch::TRAP).map_err(Error::no_mapping)
    }

    fn patch(&self, subject: Subject<'_>, byte: impl Fn(u8) -> u8) -> Result<(), Errno> {
        let mut memory = subject.memory();
        (self.sites.iter())
            .try_for_each(|&(site, old)| memory.patch_code(site + arch::TRAP_OFFSET, byte(old)))
    }
}

impl Probes {
    /// Arms a trap for each static that differs. Call this before each call. It skips a private
    /// domain, whose statics the host must not see, and a hardened one, which could build an unsafe
    /// instruction around a trap's old byte.
    pub fn watch(&mut self, subject: Subject<'_>) -> Result<(), Error> {
        let Isolation { code, secrecy, .. } = subject.vm.space.isolation;
        if !secrecy.discloses() || code.is_hardened() {
            return Ok(());
        }
        let Probes { all, buffer } = self;
        if all.len() < COUNT.load(Relaxed) {
            let probe = |of: &Arc<Static>| Probe {
                of: Arc::clone(of),
                state: State::Unwatched,
                sites: Vec::new(),
            };
            all.extend(STATICS.lock().own[all.len()..].iter().map(probe));
            buffer.resize(MAX_SIZE, 0);
        }
        (all.iter_mut())
            .filter(|it| {
                it.state == State::Unwatched
                    && it.differs(subject, None, buffer)
                    && !setup::is_allowed(&it.of.name)
            })
            .try_for_each(|probe| probe.arm(subject))
    }

    /// Returns whether the fault at `ip` was a trap, and the thread may go on. `retried` is the
    /// thread's last fault at an instruction that was no trap any more.
    pub fn take_trap(
        &mut self,
        subject: Subject<'_>,
        ip: usize,
        retried: &mut usize,
    ) -> Result<bool, Error> {
        let Some(probe) =
            self.all.iter_mut().find(|it| it.sites.iter().any(|(site, _)| *site == ip))
        else {
            return Ok(false);
        };
        // Another thread may have got here first. A second fault is the instruction's own.
        if probe.state != State::Armed {
            return Ok(std::mem::replace(retried, ip) != ip);
        }
        (probe.state, *retried) = (State::Named(None), 0);

        probe.patch(subject, |old| old).map_err(Error::no_mapping)?;
        subject.memory().guard(&probe.range(subject)).map(|()| true).map_err(Error::no_mapping)
    }

    /// Call this for each write fault.
    pub fn note_write(&mut self, subject: Subject<'_>, ip: usize, address: usize) {
        let is_it = |it: &&mut Probe| {
            it.state == State::Named(None) && it.range(subject).contains(&address)
        };
        if let Some(probe) = self.all.iter_mut().find(is_it) {
            // A reader of the value takes its lock too, so a compare-and-exchange is not a write.

            let takes_lock = subject.guard.read(ip).is_some_and(arch::takes_lock);
            let offset = address - probe.range(subject).start;
            probe.state = if takes_lock { State::Named(Some(offset)) } else { State::Written };
        }
    }

    /// Fails if the call that has just ended has missed a static.
    pub fn audit(&mut self, subject: Subject<'_>) -> Result<(), Error> {
        let Probes { all, buffer } = self;
        for probe in all {
            let State::Named(lock) = probe.state else { continue };
            probe.state = State::Unwatched;
            let name = &probe.of.name;
            if probe.differs(subject, lock, buffer) && !setup::is_allowed(name) {
                let what = format!(
                    "the call read `{name}`, which the host has changed, but the domain has its own copy"
                );
                return Err(super::missed(what, name));
            }
        }
        Ok(())
    }

    /// Call this at a reset, or with `is_snapshot` when the present state becomes the snapshot.
    pub fn settle(&mut self, is_snapshot: bool) {
        for probe in &mut self.all {
            probe.state = match probe.state {
                State::Written if is_snapshot => State::Kept,
                State::Written | State::Named(_) => State::Unwatched,
                state => state,
            };
        }
    }
}
