//! Host: the way that each system call of a program takes.
//!
//! It follows from the call's row, but for the calls that mean something else in a process of one's own.

#![forbid(unsafe_code)]
#![allow(non_upper_case_globals)]

use sdrad_abi::arch::numbers::*;
use sdrad_abi::syscalls::{self, Action, Class};
use sdrad_policy::Rules;

use super::Confinement;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Allow,
    Fail(c_int),
    /// The supervisor answers it.
    Ask,
    /// The tracer takes note, and lets it go on.
    Note,
    /// The tracer ends the process.
    Refuse,
}

/// A test of the low 32 bits of the argument with this index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Test {
    /// The bits of a mask have a value.
    Is(usize, u32, u32),
    /// Some bit of a mask is set.
    Has(usize, u32),
}

/// The first case that holds decides.
#[derive(Clone, PartialEq, Eq)]
pub struct Choice {
    pub cases: Vec<(Test, Way)>,
    pub otherwise: Way,
}

/// What the filter depends on.
#[derive(Clone, Copy)]
pub struct Ways {
    /// Whether any call goes to the supervisor.
    pub asks: bool,
    /// Whether the program is kept from other processes, and each path and address is checked.
    pub guards: bool,
    is_hardened: bool,
    keeps_last_words: bool,
    has_threads: bool,
    has_devices: bool,
    has_io_uring: bool,
}

/// No call of Linux has this number, or a higher one.
pub const END: c_long = 512;
const SYS_futex_wake: c_long = 454;
const SYS_futex_wait: c_long = 455;
const SYS_map_shadow_stack: c_long = 453;

/// `open_tree` to `fspick`, `mount_setattr` and `open_tree_attr`. Programs fall back to `mount`.
const MOUNTS: [c_long; 8] = [428, 429, 430, 431, 432, 433, 442, 467];

/// These reach only the calling process. A domain lacks them, or could harm its host with them.
#[rustfmt::skip]
const OWN_BUSINESS: &[c_long] = &[
    SYS_vmsplice, SYS_shmdt, SYS_remap_file_pages, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    SYS_modify_ldt, SYS_set_thread_area, SYS_personality, SYS_setpgid, SYS_setsid, SYS_restart_syscall,
    SYS_rseq, SYS_membarrier, SYS_munlockall, SYS_sched_getattr, SYS_ioprio_get, SYS_mq_notify,
    SYS_futex_waitv, SYS_futex_wake, SYS_futex_wait, SYS_mseal, SYS_map_shadow_stack, SYS_io_setup,
    SYS_io_destroy, SYS_io_submit, SYS_io_cancel, SYS_io_getevents,
];

/// These change what the supervisor must imitate.
#[rustfmt::skip]
const CHANGES: &[c_long] = &[
    SYS_umask, SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid,
    SYS_setfsuid, SYS_setfsgid, SYS_setgroups, SYS_capset,
];

/// These could reach past the supervisor, and programs do without them on a kernel that lacks them.
const OPTIONAL: &[c_long] =
    &[SYS_userfaultfd, SYS_shmat, SYS_pidfd_send_signal, SYS_landlock_restrict_self];

const NAMESPACES: c_int = CLONE_NEWNS
    | CLONE_NEWCGROUP
    | CLONE_NEWUTS
    | CLONE_NEWIPC
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET;
pub const F_SETOWN_EX: c_int = 15;
const TERMINAL: Test = Test::Is(1, 0xff00, 0x5400);
/// These type into a terminal, or take it from others. `FIOSETOWN` and `SIOCSPGRP` aim signals at any process.
const REACH_OTHERS: [u64; 7] =
    [TIOCSTI, TIOCLINUX, TIOCCONS, TIOCSETD, TIOCVHANGUP, 0x8901, 0x8902];
#[rustfmt::skip]
const ASKS_OF_SOCKET: [u64; 16] = [
    SIOCGIFCONF, SIOCGIFNAME, SIOCGIFINDEX, SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFDSTADDR, SIOCGIFBRDADDR,
    SIOCGIFNETMASK, SIOCGIFMETRIC, SIOCGIFMTU, SIOCGIFHWADDR, SIOCGIFTXQLEN, SIOCGIFMAP, SIOCOUTQNSD,
    0x8905, 0x8906, // SIOCATMARK and SIOCGSTAMP
];

/// `FS_IOC_GETFLAGS`, `FS_IOC_FIEMAP` and `FICLONE`, which need no more than the files are open for.
const ASKS_OF_FILE: [u64; 3] = [FS_IOC_GETFLAGS, 0xc020_660b, FICLONE];

fn is(argument: usize, value: u64) -> Test {
    Test::Is(argument, u32::MAX, value as u32)
}

fn always(way: Way) -> Choice {
    Choice { cases: Vec::new(), otherwise: way }
}

fn unless(cases: impl IntoIterator<Item = (Test, Way)>, otherwise: Way) -> Choice {
    Choice { cases: cases.into_iter().collect(), otherwise }
}

impl Ways {
    pub fn new(confinement: &Confinement, keeps_last_words: bool) -> Ways {
        let Confinement { rules, is_hardened, .. } = confinement;
        let guards = *is_hardened || !rules.holds_throughout(Rules::is_open);
        let has_devices = rules.holds_throughout(Rules::allows_devices);
        let has_io_uring = rules.holds_throughout(Rules::allows_io_uring);
        Ways {
            asks: guards || !(has_devices && has_io_uring && rules.confines_every_program()),
            guards,
            is_hardened: *is_hardened,
            keeps_last_words,
            has_threads: rules.holds_throughout(Rules::allows_threads),
            has_devices,
            has_io_uring,
        }
    }

    /// What the filter does with this call.
    pub fn of(&self, number: c_long, args: &[usize; 6]) -> Way {
        let holds = |test: Test| match test {
            Test::Is(index, mask, value) => args[index] as u32 & mask == value,
            Test::Has(index, mask) => args[index] as u32 & mask != 0,
        };
        let Choice { cases, otherwise } = self.choice(number);
        cases.into_iter().find(|case| holds(case.0)).map_or(otherwise, |case| case.1)
    }

    pub fn choice(&self, number: c_long) -> Choice {
        use Way::*;
        let ask_unless = |is_free: bool| if is_free { Allow } else { Ask };
        match number {
            // The filter cannot read the flags of `clone3`. libc falls back to `clone`.
            ..=-1 | END.. | SYS_clone3 => always(Fail(ENOSYS)),
            SYS_clone => {
                let strays =
                    NAMESPACES | CLONE_UNTRACED | if self.guards { CLONE_PARENT } else { 0 };
                let threads = (Test::Has(0, CLONE_THREAD as u32), ask_unless(self.has_threads));
                unless([(Test::Has(0, strays as u32), Refuse), threads], Allow)
            }
            SYS_unshare => unless(
                [(Test::Has(0, !(CLONE_FILES | CLONE_FS | CLONE_SYSVSEM) as u32), Refuse)],
                Allow,
            ),
            // A filter's own listener would come before the tracer.
            SYS_seccomp => unless(
                [(Test::Has(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as u32), Fail(EBUSY))],
                Allow,
            ),
            SYS_execve | SYS_execveat => always(ask_unless(!self.asks)),
            SYS_write | SYS_writev if self.keeps_last_words => unless([(is(0, 2), Note)], Allow),
            SYS_io_uring_setup | SYS_io_uring_enter | SYS_io_uring_register => {
                always(ask_unless(self.has_io_uring))
            }
            SYS_ioctl => self.ioctl(),
            _ if MOUNTS.contains(&number) => always(Fail(ENOSYS)),
            _ if OWN_BUSINESS.contains(&number) => always(Allow),
            _ if CHANGES.contains(&number) => always(if self.guards { Note } else { Allow }),
            _ if OPTIONAL.contains(&number) => {
                always(if self.guards { Fail(ENOSYS) } else { Allow })
            }
            _ => match syscalls::row(number) {
                Some(row) if matches!(row.action, Action::Never(_)) => always(Refuse),
                row if self.guards => self.guarded(number, row.map(|it| it.class)),
                _ => always(Allow),
            },
        }
    }

    fn guarded(&self, number: c_long, class: Option<Class>) -> Choice {
        use Way::*;
        match (number, class) {
            // Each names a process.
            (
                SYS_kill | SYS_tkill | SYS_tgkill | SYS_rt_sigqueueinfo | SYS_rt_tgsigqueueinfo,
                _,
            )
            | (SYS_setpriority | SYS_ioprio_set, _) => always(Ask),
            // The kernel would write a core dump past the policy.
            (SYS_setrlimit, _) => unless([(is(0, RLIMIT_CORE.into()), Ask)], Allow),
            (SYS_prlimit64, _) => {
                unless([(is(1, RLIMIT_CORE.into()), Ask), (is(0, 0), Allow)], Ask)
            }
            (
                SYS_sched_setaffinity
                | SYS_sched_setparam
                | SYS_sched_setscheduler
                | SYS_sched_setattr,
                _,
            ) => unless([(is(0, 0), Allow)], Ask),
            (SYS_fcntl, _) => {
                unless([F_SETOWN, F_SETOWN_EX].map(|it| (is(1, it as u64), Ask)), Allow)
            }
            (SYS_prctl, _) => unless(
                [(is(0, PR_SET_DUMPABLE as u64), Ask), (is(0, PR_SET_MM as u64), Fail(EPERM))],
                Allow,
            ),
            (SYS_clock_settime | SYS_settimeofday, _) => always(Fail(EPERM)),
            (SYS_fstat | SYS_fstatfs, _) if self.is_hardened => always(Ask),
            (_, None) => always(Fail(ENOSYS)),
            (_, Some(Class::Free | Class::Program)) => always(Allow),
            (_, Some(Class::Destination)) => unless([(is(5, 0), Allow)], Ask),
            (_, Some(Class::SetOption)) => unless(
                [SOL_SOCKET, IPPROTO_TCP, IPPROTO_UDP].map(|level| (is(1, level as u64), Allow)),
                Ask,
            ),
            _ => always(Ask),
        }
    }

    fn ioctl(&self) -> Choice {
        let barred = REACH_OTHERS.map(|request| (is(1, request), Way::Fail(EPERM)));
        let barred = barred.into_iter().filter(|_| self.guards);
        if self.has_devices {
            return unless(barred, Way::Allow);
        }
        let requests = ASKS_OF_SOCKET.into_iter().chain(ASKS_OF_FILE).map(|request| is(1, request));
        let known = [TERMINAL].into_iter().chain(requests);
        unless(barred.chain(known.map(|test| (test, Way::Allow))), Way::Ask)
    }
}
