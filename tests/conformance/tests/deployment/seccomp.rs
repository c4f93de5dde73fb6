//! Filters like those of systemd and Docker.

use libc::*;

pub const KILL: u32 = SECCOMP_RET_KILL_PROCESS;

pub const fn errno(number: c_int) -> u32 {
    SECCOMP_RET_ERRNO | number as u32
}

pub const KEYS: &[c_long] = &[SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect];

/// What neither systemd's `@system-service` nor Docker's default profile allows.
#[rustfmt::skip]
const ADMINISTRATION: &[c_long] = &[
    SYS_syslog, SYS_vhangup, SYS_pivot_root,
    SYS_acct, SYS_settimeofday, SYS_mount, SYS_umount2, SYS_swapon, SYS_swapoff, SYS_reboot,
    SYS_sethostname, SYS_setdomainname, SYS_init_module, SYS_delete_module,
    SYS_quotactl, SYS_lookup_dcookie, SYS_clock_settime, SYS_kexec_load, SYS_perf_event_open,
    SYS_fanotify_init, SYS_open_by_handle_at, SYS_finit_module, SYS_kexec_file_load, SYS_bpf,
    SYS_open_tree, SYS_move_mount, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick,
    SYS_pidfd_getfd, SYS_mount_setattr, SYS_quotactl_fd,
];

/// The same, of the calls that not every CPU has.
const OBSOLETE: &[c_long] = cfg_select! {
    target_arch = "x86_64" => { &[SYS_uselib, SYS_ustat, SYS_sysfs, SYS__sysctl, SYS_iopl, SYS_ioperm, SYS_modify_ldt] }
    _ => { &[] }
};

/// The rest of what `@system-service` lacks, as of systemd 252.
#[rustfmt::skip]
const NOT_FOR_SERVICES: &[c_long] = &[
    SYS_mincore, SYS_ptrace, SYS_adjtimex, SYS_chroot, SYS_fanotify_mark,
    SYS_clock_adjtime, SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule,
    SYS_landlock_restrict_self, SYS_memfd_secret, SYS_process_mrelease,
];

/// The rest of what Docker refuses to a container with the default capabilities.
#[rustfmt::skip]
const NOT_FOR_CONTAINERS: &[c_long] = &[
    SYS_add_key, SYS_keyctl, SYS_request_key, SYS_get_mempolicy, SYS_set_mempolicy, SYS_mbind,
    SYS_migrate_pages, SYS_move_pages, SYS_kcmp, SYS_process_madvise, SYS_setns, SYS_unshare,
    SYS_userfaultfd, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_vmsplice,
];

/// The last call that these lists know. Both filters refuse what they do not know.
const NEWEST: c_long = SYS_futex_waitv;
const LOAD: u32 = BPF_LD | BPF_W | BPF_ABS;

/// Allows all but what is added.
#[derive(Default)]
pub struct Filter(Vec<sock_filter>);

fn step(code: u32, skip_if_false: u8, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k }
}

impl Filter {
    /// `SystemCallFilter=@system-service`, with `added` allowed too.
    pub fn system_service(action: u32, added: &[c_long]) -> Filter {
        let mut calls = [ADMINISTRATION, OBSOLETE, NOT_FOR_SERVICES, KEYS].concat();
        calls.retain(|call| !added.contains(call));
        Filter::default().answer(&calls, action).answer_unknown(action)
    }

    pub fn docker() -> Filter {
        // CLONE_NEWNS, and CLONE_NEWCGROUP to CLONE_NEWNET.
        const NAMESPACES: c_int = 0x7e02_0000;
        Filter::default()
            .answer(&[ADMINISTRATION, OBSOLETE, NOT_FOR_CONTAINERS].concat(), errno(EPERM))
            .answer(&[SYS_clone3], errno(ENOSYS))
            .answer_if_set(SYS_clone, 0, NAMESPACES, errno(EPERM))
            .answer_unknown(errno(ENOSYS))
    }

    pub fn answer(mut self, calls: &[c_long], action: u32) -> Filter {
        for &call in calls {
            let matches = step(BPF_JMP | BPF_JEQ, 1, call as u32);
            self.0.extend([step(LOAD, 0, 0), matches, step(BPF_RET, 0, action)]);
        }
        self
    }

    /// Answers `call` if its argument at `index` has any of `bits`.
    pub fn answer_if_set(mut self, call: c_long, index: u32, bits: c_int, action: u32) -> Filter {
        self.0.extend([
            step(LOAD, 0, 0),
            step(BPF_JMP | BPF_JEQ, 3, call as u32),
            step(LOAD, 0, 16 + 8 * index),
            step(BPF_JMP | BPF_JSET, 1, bits as u32),
            step(BPF_RET, 0, action),
        ]);
        self
    }

    fn answer_unknown(mut self, action: u32) -> Filter {
        let matches = step(BPF_JMP | BPF_JGT, 1, NEWEST as u32);
        self.0.extend([step(LOAD, 0, 0), matches, step(BPF_RET, 0, action)]);
        self
    }

    /// It holds for this thread, and for those that it starts.
    pub fn install(mut self) {
        self.0.push(step(BPF_RET, 0, SECCOMP_RET_ALLOW));
        let program = sock_fprog { len: self.0.len() as u16, filter: self.0.as_mut_ptr() };
        unsafe {
            assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
            assert_eq!(prctl(PR_SET_SECCOMP, u64::from(SECCOMP_MODE_FILTER), &program), 0);
        }
    }
}
