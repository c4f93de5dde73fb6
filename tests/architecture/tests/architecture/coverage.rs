//! Why each of Linux's system calls that a domain lacks is absent, and what the others lack.

use sdrad_abi::syscalls::{Action, TABLE, row};
use syscalls::Sysno;

/// A reason, and the calls that have no row for it.
pub const ABSENT: &[(&str, &str)] = &[
    (
        "libc and libraries fall back to an older call",
        "clone3 openat2 rseq fchmodat2 futex_waitv futex_wake futex_wait futex_requeue membarrier \
         sched_setattr sched_getattr pidfd_open setxattrat getxattrat listxattrat removexattrat \
         file_getattr file_setattr cachestat statmount listmount get_robust_list",
    ),
    (
        "The kernel would use the domain's memory later, past the keys. POSIX AIO works.",
        "io_setup io_destroy io_getevents io_submit io_cancel io_pgetevents perf_event_open bpf",
    ),
    (
        "System V IPC ties segments and `SEM_UNDO` to the host's process, where no reset reaches. \
         POSIX semaphores, queues and shared memory work.",
        "shmget shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl",
    ),
    ("Its signal would go to the host. A queue can be polled.", "mq_notify"),
    (
        "It would change mappings in a way that a reset cannot undo",
        "mseal memfd_secret map_shadow_stack migrate_pages move_pages set_mempolicy_home_node",
    ),
    (
        "It would read or change state that belongs to the host's process or thread",
        "add_key request_key keyctl ioprio_set ioprio_get kcmp process_mrelease get_thread_area \
         landlock_create_ruleset landlock_add_rule lsm_get_self_attr lsm_set_self_attr \
         lsm_list_modules",
    ),
    (
        "It reaches files in a way that no policy could check",
        "name_to_handle_at open_by_handle_at fanotify_init fanotify_mark open_tree open_tree_attr",
    ),
    (
        "It administers the machine",
        "syslog vhangup adjtimex clock_adjtime acct swapon swapoff reboot sethostname setdomainname \
         init_module finit_module delete_module kexec_load kexec_file_load quotactl quotactl_fd \
         move_mount fsopen fsconfig fsmount fspick mount_setattr",
    ),
    (
        "It is obsolete, or only the kernel's own code makes it",
        "uselib ustat sysfs _sysctl create_module get_kernel_syms query_module nfsservctl getpmsg \
         putpmsg afs_syscall tuxcall security lookup_dcookie epoll_ctl_old epoll_wait_old vserver \
         restart_syscall uretprobe uprobe",
    ),
];

/// How some answered calls differ from the kernel's, and those calls.
pub const PARTLY: &[(&str, &str)] = &[
    (
        "Only the common requests of terminals, sockets and files. The monitor must know what each \
         writes, so others get `ENOTTY`.",
        "ioctl",
    ),
    ("No leases, and no signals about a descriptor, since they would go to the host", "fcntl"),
    (
        "Names, and reading. A change to the whole process is denied, and the rest get `EINVAL`.",
        "prctl arch_prctl",
    ),
    (
        "Only Unix, IPv4, IPv6 and netlink, with no zero-copy sends. Other families pin memory.",
        "socket socketpair setsockopt getsockopt sendto sendmsg sendmmsg",
    ),
    ("No priority inheritance, which needs the kernel's thread ids", "futex"),
    (
        "Only its own memory. A flag or advice that a reset could not undo fails.",
        "mmap mremap mprotect munmap madvise mlock mlock2 munlock msync mincore mbind",
    ),
    (
        "No `/proc/*/mem` or `/dev/mem`, no writing to loaded code, and in `/proc` only to the names \
         of its threads",
        "open openat creat truncate",
    ),
    (
        "Only to its own threads and children. Stopping signals do nothing.",
        "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo",
    ),
    ("Under a narrow policy, a Unix socket has the path that was checked as its name", "bind"),
    ("No `SS_AUTODISARM`", "sigaltstack"),
    ("It cannot be passed to another process", "signalfd signalfd4"),
    (
        "A new process can only prepare and run a program, since no copy of the host runs a domain",
        "clone fork vfork execve execveat",
    ),
    (
        "The monitor enforces the limits on descriptors, file sizes, signals, addresses and data. \
         Lowering one that only the kernel could enforce, or raising a hard one, gets `EPERM`.",
        "setrlimit prlimit64",
    ),
    (
        "A narrow policy or a hardened domain cannot raise a priority",
        "setpriority sched_setscheduler sched_setparam",
    ),
    ("Only to the ids that the process has", "setuid setgid setreuid setregid setresuid setresgid"),
    ("It is the host's id", "getpid"),
    (
        "All of its CPU time counts as user time. The other counts are the host's.",
        "getrusage times setitimer",
    ),
    ("A valid request gets `EPERM`, since it would reach the host", "mlockall clock_settime"),
];

pub fn names(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split_whitespace()
}

#[test]
fn every_call_of_linux_has_a_row_or_a_reason() {
    let mut absent: Vec<_> = ABSENT.iter().flat_map(|it| names(it.1)).collect();
    let has_no_row = |call: &Sysno| row(call.id().into()).is_none();
    let all = (0..1024).filter_map(Sysno::new);
    let mut missing: Vec<_> = all.filter(has_no_row).map(|it| it.name()).collect();
    absent.sort_unstable();
    missing.sort_unstable();
    assert_eq!(absent, missing);
}

#[test]
fn calls_that_work_partly_are_answered() {
    for name in PARTLY.iter().flat_map(|it| names(it.1)) {
        let row = TABLE.iter().find(|row| row.name == name).expect(name);
        assert!(matches!(row.action, Action::Forward | Action::Handle(_)), "{name}");
    }
}
