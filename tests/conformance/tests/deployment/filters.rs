//! Seccomp filters, and `MemoryDenyWriteExecute`.

use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, io};

use common::{default_backend, inside, map_private};
use libc::{ENOSYS, EPERM, SYS_mincore, SYS_openat2};
use sdrad_fixtures::in_child;
use sdrad_fixtures::process::Scratch;

use crate::seccomp::{Filter, KEYS, KILL, errno};
use crate::*;

/// The default of systemd, its older default, and `SystemCallErrorNumber=`.
const ACTIONS: [u32; 3] = [KILL, libc::SECCOMP_RET_KILL_THREAD, errno(EPERM)];

#[test]
fn the_filter_of_a_system_service_kills_for_a_key() {
    let outcome = in_child(|| {
        Filter::system_service(KILL, &[]).install();
        unsafe { libc::syscall(libc::SYS_pkey_alloc, 0, 0) };
    });
    assert_eq!(outcome.signal(), Some(libc::SIGSYS));
}

#[test]
fn a_system_service_gets_a_process() {
    for action in ACTIONS {
        let outcome = in_child(|| {
            Filter::system_service(action, &[]).install();
            serve();
            assert_eq!(backend_in_use(), Backend::Process);
        });
        outcome.assert_finished();
    }
}

#[test]
fn a_system_service_that_allows_keys_keeps_its_back_end() {
    let outcome = in_child(|| {
        Filter::system_service(KILL, KEYS).install();
        serve();
        assert_eq!(backend_in_use(), default_backend());
    });
    outcome.assert_finished();
}

/// Without Syscall User Dispatch, the host's filter sees a library's call before the monitor does.
const BY_THE_FILTER: Option<ErrorKind> =
    if cfg!(target_arch = "aarch64") { Some(ErrorKind::Killed) } else { None };

#[test]
fn a_librarys_mincore_does_not_kill_the_host() {
    let outcome = in_child(|| {
        Filter::system_service(KILL, KEYS).install();
        let ask = || failure(unsafe { libc::mincore(map_private(1) as *mut _, 1, &mut 0) });
        match Domain::new().call(ask) {
            Err(error) => assert_eq!(Some(error.kind()), BY_THE_FILTER),
            Ok(errno) => assert_eq!((errno, BY_THE_FILTER), (ENOSYS, None)),
        }
    });
    outcome.assert_finished();
}

#[test]
fn the_host_sees_nothing_of_the_trial_of_a_filter() {
    static SIGNALLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn handler(_: libc::c_int) {
        SIGNALLED.store(true, SeqCst);
        unsafe { libc::write(1, c"handled".as_ptr().cast(), 7) };
    }
    let outcome = in_child(|| {
        common::install(libc::SIGSYS, handler, 0);
        common::install(libc::SIGCHLD, handler, 0);
        Filter::default().answer(&[SYS_mincore], libc::SECCOMP_RET_TRAP).install();
        serve();
        assert!(!SIGNALLED.load(SeqCst));
        assert_eq!(failure(unsafe { libc::wait(ptr::null_mut()) }), libc::ECHILD);
        assert_eq!(unsafe { libc::prctl(libc::PR_GET_DUMPABLE) }, 1);
    });
    outcome.assert_finished();
    assert!(!outcome.stdout.contains("handled"));
}

#[test]
fn a_filter_may_kill_for_each_call_that_the_runtime_can_do_without() {
    let outcome = in_child(|| {
        let calls = [SYS_mincore, SYS_openat2, libc::SYS_membarrier, libc::SYS_pkey_mprotect];
        Filter::default().answer(&calls, KILL).install();
        serve();
    });
    outcome.assert_finished();
}

#[test]
fn a_filter_that_kills_a_domains_process_is_named() {
    let outcome = in_child(|| {
        Filter::default().answer(&[libc::SYS_dup3], KILL).install();
        refused(first_call(Backend::Process), ErrorKind::Killed, "seccomp filter");
    });
    outcome.assert_finished();
}

#[test]
fn a_librarys_forbidden_call_is_rewound_under_a_filter_that_kills() {
    let outcome = in_child(|| {
        Filter::system_service(KILL, KEYS).install();
        let kind = BY_THE_FILTER.unwrap_or(ErrorKind::SyscallDenied);
        common::fails(kind, || unsafe { libc::syscall(libc::SYS_ptrace, -1) });
    });
    outcome.assert_finished();
}

#[test]
fn a_container_keeps_its_back_end() {
    let outcome = in_child(|| {
        Filter::docker().install();
        serve();
        assert_eq!(backend_in_use(), default_backend());
    });
    outcome.assert_finished();
}

#[test]
fn a_dynamic_user_needs_no_openat2() {
    for answer in [ENOSYS, EPERM] {
        let outcome = in_child(|| {
            Filter::default().answer(&[SYS_openat2], errno(answer)).install();
            serve();
            assert_eq!(backend_in_use(), default_backend());
        });
        outcome.assert_finished();
    }
}

#[test]
fn without_openat2_no_link_leads_to_the_hosts_descriptors_or_past_a_policy() {
    let outcome = in_child(|| {
        Filter::default().answer(&[SYS_openat2], errno(ENOSYS)).install();
        let (scratch, hosts) = (Scratch::new(), fs::File::open("/dev/zero").unwrap());
        let number = std::os::fd::AsRawFd::as_raw_fd(&hosts);
        let [magic, out, dangling] = ["magic", "out", "dangling"].map(|name| scratch.join(name));
        symlink(format!("/proc/{}/fd/{number}", std::process::id()), &magic).unwrap();
        symlink("/dev/zero", &out).unwrap();
        symlink("new", &dangling).unwrap();
        let opens = |path| fs::File::open(path).is_ok();
        assert!(opens(&magic));
        assert_eq!(inside(|| (opens(&magic), opens(&out))), (false, true));

        inside(|| fs::write(&dangling, "text").unwrap());
        assert_eq!(fs::read(scratch.join("new")).unwrap(), b"text");
        let policy = Policy::deny_all().allow_write(scratch.join(""));
        let mut narrow = Domain::builder().policy(policy).build().unwrap();
        assert!(narrow.call(|| fs::write(scratch.join("other"), "").is_ok()).unwrap());
        refused(narrow.call(|| opens(&out)), ErrorKind::SyscallDenied, "/dev/zero");
    });
    outcome.assert_finished();
}

/// As systemd does it: by `prctl`, or by a filter if that is asked for or the kernel is before 6.3.
fn deny_write_execute(by_filter: bool) {
    let flags = u64::from(libc::PR_MDWE_REFUSE_EXEC_GAIN);
    if by_filter || unsafe { libc::prctl(libc::PR_SET_MDWE, flags, 0_u64, 0_u64, 0_u64) } != 0 {
        assert!(by_filter || io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL));
        Filter::default()
            .answer_if_set(libc::SYS_mprotect, 2, libc::PROT_EXEC, errno(EPERM))
            .answer_if_set(libc::SYS_pkey_mprotect, 2, libc::PROT_EXEC, errno(EPERM))
            .install();
    }
}

#[test]
fn memory_deny_write_execute_is_named_with_its_cure() {
    for by_filter in [false, true] {
        let outcome = in_child(|| {
            deny_write_execute(by_filter);
            for backend in BACKENDS {
                refused(first_call(backend), ErrorKind::Unsupported, "MemoryDenyWriteExecute=no");
            }
        });
        outcome.assert_finished();
    }
}

mod with_keys {
    use super::*;

    #[test]
    fn what_needs_keys_names_the_filter_and_the_cure() {
        for action in ACTIONS {
            let outcome = in_child(|| {
                const CURE: &str = "SystemCallFilter=@pkey";
                Filter::system_service(action, &[]).install();
                refused(sdrad::Secret::new(7), ErrorKind::Unsupported, CURE);
                refused(first_call(Backend::Pku), ErrorKind::Unsupported, CURE);
                refused(common::keyed().private(true).build(), ErrorKind::Unsupported, CURE);
            });
            outcome.assert_finished();
        }
    }

    #[test]
    fn memory_deny_write_execute_is_named_after_the_first_domain_too() {
        for by_filter in [false, true] {
            let outcome = in_child(|| {
                let mut first = common::keyed().build().unwrap();
                first.call(|| ()).unwrap();
                deny_write_execute(by_filter);
                refused(first_call(Backend::Pku), ErrorKind::Unsupported, "MemoryDenyWriteExecute");
            });
            outcome.assert_finished();
        }
    }
}
