//! Host: how many arguments each system call has that the monitor knows.

#![allow(non_upper_case_globals)]

use std::ffi::{c_int, c_long};

use libc::*;

/// The other argument registers hold whatever the domain last had there.
#[rustfmt::skip]
pub fn of(number: c_long, argument: impl Fn(usize) -> c_int) -> usize {
    let creates = |flags: c_int| usize::from(flags & O_CREAT != 0 || flags & O_TMPFILE == O_TMPFILE);
    match number {
        SYS_open => 2 + creates(argument(1)),
        SYS_openat => 3 + creates(argument(2)),
        SYS_mremap => 4 + usize::from(argument(3) & MREMAP_FIXED != 0),
        SYS_fcntl if matches!(argument(1), F_GETFD | F_GETFL | F_GETPIPE_SZ | F_GET_SEALS) => 2,
        SYS_futex => match argument(1) & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
            FUTEX_WAKE => 3,
            FUTEX_WAIT => 4,
            _ => 6,
        },
        SYS_getpid | SYS_getppid | SYS_gettid | SYS_getuid | SYS_geteuid | SYS_getgid | SYS_getegid
        | SYS_getpgrp | SYS_sched_yield | SYS_pause | SYS_fork | SYS_vfork | SYS_rt_sigreturn
        | SYS_inotify_init => 0,
        SYS_close | SYS_dup | SYS_brk | SYS_exit | SYS_exit_group | SYS_set_tid_address | SYS_umask
        | SYS_pipe | SYS_uname | SYS_sysinfo | SYS_times | SYS_time | SYS_unlink | SYS_rmdir
        | SYS_fsync | SYS_fdatasync | SYS_syncfs | SYS_getpgid | SYS_getsid | SYS_eventfd
        | SYS_epoll_create | SYS_epoll_create1 | SYS_inotify_init1 | SYS_sched_getscheduler
        | SYS_sched_get_priority_max | SYS_sched_get_priority_min => 1,
        SYS_munmap | SYS_mlock | SYS_munlock | SYS_stat | SYS_lstat | SYS_fstat | SYS_statfs
        | SYS_fstatfs | SYS_access | SYS_dup2 | SYS_pipe2 | SYS_kill | SYS_tkill | SYS_nanosleep
        | SYS_clock_gettime | SYS_clock_getres | SYS_gettimeofday | SYS_getcwd | SYS_getrlimit
        | SYS_getrusage | SYS_truncate | SYS_ftruncate | SYS_flock | SYS_listen | SYS_shutdown
        | SYS_mkdir | SYS_rename | SYS_link | SYS_symlink | SYS_chmod | SYS_fchmod | SYS_creat
        | SYS_utime | SYS_utimes | SYS_removexattr | SYS_lremovexattr | SYS_fremovexattr
        | SYS_arch_prctl | SYS_sigaltstack | SYS_set_robust_list | SYS_rt_sigpending
        | SYS_rt_sigsuspend | SYS_eventfd2 | SYS_memfd_create | SYS_timerfd_create
        | SYS_timerfd_gettime | SYS_inotify_rm_watch | SYS_getgroups | SYS_getpriority
        | SYS_sched_getparam | SYS_sched_setparam => 2,
        SYS_pread64 | SYS_pwrite64 | SYS_newfstatat | SYS_readlinkat | SYS_faccessat2
        | SYS_utimensat | SYS_mknodat | SYS_renameat | SYS_rt_sigaction | SYS_rt_sigprocmask
        | SYS_accept4 | SYS_socketpair | SYS_sendmmsg | SYS_epoll_wait | SYS_epoll_ctl | SYS_wait4
        | SYS_prlimit64 | SYS_clock_nanosleep | SYS_sendfile | SYS_tee | SYS_fadvise64
        | SYS_fallocate | SYS_sync_file_range | SYS_timerfd_settime | SYS_getxattr | SYS_lgetxattr
        | SYS_fgetxattr => 4,
        SYS_select | SYS_ppoll | SYS_setsockopt | SYS_getsockopt | SYS_recvmmsg
        | SYS_prctl | SYS_clone | SYS_waitid | SYS_execveat | SYS_statx | SYS_renameat2 | SYS_linkat
        | SYS_fchownat | SYS_preadv | SYS_pwritev | SYS_setxattr | SYS_lsetxattr | SYS_fsetxattr => 5,
        SYS_mmap | SYS_sendto | SYS_recvfrom | SYS_pselect6 | SYS_epoll_pwait
        | SYS_epoll_pwait2 | SYS_splice | SYS_copy_file_range | SYS_preadv2 | SYS_pwritev2 => 6,
        _ => 3,
    }
}
