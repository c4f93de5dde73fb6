//! Host or parent domain: what all domains in the process share.

pub mod fork;
pub(crate) mod rseq;
pub(crate) mod slots;
pub mod stack;
pub mod thread;

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, TryLockError};

use sdrad_base::os::{self, Key};
use sdrad_base::{Error, ErrorKind};

use crate::keys::Keys;
use crate::machine;
use crate::program::{Program, peers};
use slots::Slots;

pub struct Runtime {
    /// The error says why this process cannot use keys.
    pub(crate) keys: Result<Keys, Error>,
    pub program: Program,
    slots: Slots,
}

impl Runtime {
    pub(crate) fn keys(&self) -> Result<&Keys, Error> {
        self.keys.as_ref().map_err(Error::again)
    }

    /// The key for memory that no domain in this process may reach.
    pub(crate) fn host_key(&self) -> Option<Key> {
        self.keys.as_ref().ok().map(Keys::monitor)
    }
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

pub(crate) fn if_started() -> Option<&'static Runtime> {
    RUNTIME.get()
}

/// Starts the runtime if need be. A failed start leaves nothing behind, so the
/// next call tries again.
#[inline]
pub fn get() -> Result<&'static Runtime, Error> {
    RUNTIME.get().map_or_else(start_once, Ok)
}

#[cold]
fn start_once() -> Result<&'static Runtime, Error> {
    // Not a `ForkLock`, since the start calls `pthread_atfork`, which may wait for a `fork`.
    static STARTING: Mutex<()> = Mutex::new(());
    /// The last process that has taken `STARTING`.
    static STARTER: AtomicU32 = AtomicU32::new(0);
    if sdrad_abi::in_domain() {
        return Err(Error::new(ErrorKind::Unsupported, "only the host can do that")
            .help("do it outside any domain, or in a callback"));
    }
    let pid = std::process::id();
    if ![0, pid].contains(&STARTER.load(SeqCst))
        && matches!(STARTING.try_lock(), Err(TryLockError::WouldBlock))
    {
        let what = "this process was forked while another thread was starting the first domain";
        return Err(Error::new(ErrorKind::Unsupported, what)
            .help("build one domain before any thread forks"));
    }
    STARTER.store(pid, SeqCst);
    let _starting = os::lock(&STARTING);
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime);
    }
    stack::with_room(start)?
}

fn start() -> Result<&'static Runtime, Error> {
    machine::check()?;
    let program = Program::inspect()?;
    peers::watch_signals()?;
    machine::install_glibc_handlers()?;
    let keys = Keys::allocate()?;
    let slots = Slots::publish(keys.as_ref().ok(), thread::retire)?;
    fork::install();
    Ok(RUNTIME.get_or_init(|| Runtime { keys, program, slots }))
}
