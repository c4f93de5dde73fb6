//! Host: a domain's own signals and their actions. None of them reaches the kernel.

use std::collections::BTreeMap;
use std::ffi::c_int;

use sdrad_base::os;

pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

pub const FIRST_REAL_TIME: c_int = 32;
/// The size of a `signalfd_siginfo`.
pub const RECORD: usize = 128;

pub const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

/// By default these do nothing, or would stop the whole process.
const HARMLESS: u64 = bit(libc::SIGCHLD)
    | bit(libc::SIGURG)
    | bit(libc::SIGWINCH)
    | bit(libc::SIGCONT)
    | bit(libc::SIGSTOP)
    | bit(libc::SIGTSTP)
    | bit(libc::SIGTTIN)
    | bit(libc::SIGTTOU);

#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    pub flags: usize,
    pub restorer: usize,
    pub mask: u64,
}

impl Action {
    pub fn has(&self, flag: c_int) -> bool {
        self.flags as c_int & flag != 0
    }

    pub fn is_function(&self) -> bool {
        self.handler > libc::SIG_IGN
    }

    pub fn ignores(&self, signal: c_int) -> bool {
        self.handler == libc::SIG_IGN
            || (self.handler == libc::SIG_DFL && bit(signal) & HARMLESS != 0)
    }
}

#[derive(Clone, Default)]
pub struct Actions(BTreeMap<c_int, Action>);

impl Actions {
    /// Returns the old action. `None` leaves it as it is.
    pub fn swap(&mut self, signal: c_int, new: Option<Action>) -> Action {
        let old = self.get(signal);
        self.0.extend(new.map(|new| (signal, new)));
        old
    }

    /// `SIGPIPE` starts as ignored, as in a Rust program.
    pub fn get(&self, signal: c_int) -> Action {
        let handler = if signal == libc::SIGPIPE { libc::SIG_IGN } else { libc::SIG_DFL };
        self.0.get(&signal).copied().unwrap_or(Action { handler, ..Action::default() })
    }

    /// The set of signals that have a handler.
    pub fn caught(&self) -> u64 {
        self.0.iter().filter(|it| it.1.is_function()).fold(0, |set, it| set | bit(*it.0))
    }

    /// The set of signals that the domain has given `SIG_IGN`, which outlasts `execve`.
    pub fn ignored(&self) -> u64 {
        let ignored = self.0.iter().filter(|(_, action)| action.handler == libc::SIG_IGN);
        ignored.fold(0, |set, (signal, _)| set | bit(*signal))
    }

    /// Whether `signal` ends a process. `None` if it runs a handler.
    pub fn is_fatal(&self, signal: c_int) -> Option<bool> {
        let action = self.get(signal);
        (!action.is_function()).then(|| !action.ignores(signal))
    }
}

/// The part of a `siginfo_t` that the kernel uses. After the signal and its code come the sender or
/// the timer, and then the value.
#[derive(Clone, Copy)]
pub struct Info(pub [usize; 6]);

impl Info {
    /// `detail` is the first word of the union, such as the address of a fault.
    pub fn new(signal: c_int, code: c_int, detail: usize) -> Info {
        Info([signal as usize, code as u32 as usize, detail, 0, 0, 0])
    }

    pub fn from_process(signal: c_int, code: c_int) -> Info {
        let user = nix::unistd::getuid().as_raw() as usize;
        Info::new(signal, code, user << 32 | os::pid() as usize)
    }

    pub fn from_timer(signal: c_int, timer: c_int, value: usize) -> Info {
        let mut info = Info::new(signal, libc::SI_TIMER, timer as usize);
        info.0[3] = value;
        info
    }

    pub fn with_signal(mut self, signal: c_int) -> Info {
        self.0[0] = self.0[0] >> 32 << 32 | signal as usize;
        self
    }

    pub fn signal(self) -> c_int {
        self.0[0] as c_int
    }

    pub fn code(self) -> c_int {
        self.0[1] as c_int
    }

    pub fn overruns(self) -> c_int {
        (self.0[2] >> 32) as c_int
    }

    pub fn add_overruns(&mut self, count: c_int) {
        self.0[2] =
            (self.overruns().saturating_add(count) as usize) << 32 | self.0[2] as u32 as usize;
    }

    /// The whole `siginfo_t`.
    pub fn whole(self) -> [usize; 16] {
        std::array::from_fn(|index| self.0.get(index).copied().unwrap_or(0))
    }

    /// As a `signalfd_siginfo`.
    pub fn record(self) -> [u32; RECORD / 4] {
        let halves = |word: usize| [word as u32, (word >> 32) as u32];
        let ([first, second], value) = (halves(self.0[2]), halves(self.0[3]));
        let mut record = [0; _];
        record[..2].copy_from_slice(&halves(self.0[0]));
        record[2] = self.code() as u32;
        match self.code() {
            libc::SI_TIMER => (record[6], record[8]) = (first, second),
            _ => (record[3], record[4]) = (first, second),
        }
        record[11..14].copy_from_slice(&[value[0], value[0], value[1]]);
        record
    }
}
