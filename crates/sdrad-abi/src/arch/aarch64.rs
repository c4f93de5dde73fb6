//! Host or domain: the system calls of AArch64.

/// The number of each call, among libc's other names.
///
/// The calls that newer ones have replaced do not exist here. Each has a negative number, which no
/// domain can give, so that the table, the handlers and policies can still name it.
#[expect(non_upper_case_globals, reason = "they are libc's names")]
pub mod numbers {
    pub use libc::*;

    macro_rules! absent {
        ($($name:ident)*) => {
            #[expect(non_camel_case_types)]
            enum Absent { $($name,)* }
            $(pub const $name: c_long = -1 - Absent::$name as c_long;)*
        };
    }

    absent! {
        SYS_open SYS_creat SYS_dup2 SYS_pipe SYS_eventfd SYS_epoll_create SYS_inotify_init
        SYS_getdents SYS_stat SYS_lstat SYS_access SYS_readlink SYS_chmod SYS_chown
        SYS_lchown SYS_utime SYS_utimes SYS_futimesat SYS_mkdir SYS_mknod SYS_unlink
        SYS_rmdir SYS_symlink SYS_rename SYS_link SYS_poll SYS_select SYS_epoll_wait
        SYS_pause SYS_signalfd SYS_alarm SYS_fork SYS_vfork SYS_arch_prctl SYS_getpgrp
        SYS_time SYS_modify_ldt SYS_set_thread_area SYS_iopl SYS_ioperm
    }

    // The `libc` crate lacks these.
    pub const SYS_renameat: c_long = 38;
    pub const SYS_sendfile: c_long = 71;
    pub const SYS_sync_file_range: c_long = 84;
    pub const SYS_getrlimit: c_long = 163;
    pub const SYS_setrlimit: c_long = 164;
    pub const SYS_fadvise64: c_long = 223;
}

/// The arguments of `clone` that hold the thread pointer, and the address of the new thread's id.
pub const CLONE_ARGUMENTS: [usize; 2] = [3, 4];
