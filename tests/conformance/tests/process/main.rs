//! What only a domain in a child process has to get right.

mod captures;
mod devices;
mod hardened;
mod life;
mod own_calls;

use std::ffi::{c_char, c_int, c_long, c_void};
use std::hint::{black_box, spin_loop};
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{env, fs, thread};

use common::*;
use sdrad::ErrorKind::*;
use sdrad::{Backend, Builder, Domain, with_callback};
use sdrad_fixtures::process::Scratch;
use sdrad_fixtures::{fx_count, fx_load, fx_store, in_child};

const PAGE: usize = common::PAGE;

fn builder() -> Builder {
    Domain::builder().backend(Backend::Process)
}

fn start() -> Domain {
    builder().build().unwrap()
}

fn count(domain: &mut Domain) -> i32 {
    domain.call(|| unsafe { fx_count() }).unwrap()
}

fn spin() {
    loop {
        spin_loop()
    }
}

/// The state and the parent of a process.
fn status(pid: i32) -> Option<(char, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

/// This process's children, dead or alive.
fn children() -> Vec<i32> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    let pids = names.filter_map(|name| name.to_str()?.parse().ok());
    pids.filter(|pid| status(*pid).is_some_and(|(_, parent)| parent == std::process::id()))
        .collect()
}

#[track_caller]
fn signal_the_child(signal: c_int) -> i32 {
    let [child] = children()[..] else { panic!("the children are {:?}", children()) };
    assert_eq!(unsafe { libc::kill(child, signal) }, 0);
    child
}

#[test]
fn write_to_the_hosts_private_and_shared_mappings_is_stopped() {
    let scratch = Scratch::new();
    fs::write(scratch.join("file"), [0; PAGE]).unwrap();
    let file = fs::File::options().read(true).write(true).open(scratch.join("file")).unwrap();
    let mappings = || {
        [libc::MAP_PRIVATE, libc::MAP_SHARED].into_iter().flat_map(|sharing| {
            [map(PAGE, sharing | libc::MAP_ANONYMOUS, -1), map(PAGE, sharing, file.as_raw_fd())]
        })
    };
    // A plain child process does reach the shared ones.
    in_child(|| unsafe {
        let pages: Vec<usize> = mappings().collect();
        assert!(in_fork(libc::fork, || pages.iter().for_each(|page| fx_store(page + 1, 7))));
        assert_eq!([fx_load(pages[2] + 1), fx_load(pages[3] + 1)], [7, 7]);
    })
    .assert_finished();

    // Some are older than the child, and some are not.
    let older: Vec<usize> = mappings().collect();
    let mut domain = builder().stack_size(300 << 10).build().unwrap();
    for page in older.into_iter().chain(mappings()) {
        for reads_first in [false, true] {
            let store = || unsafe { fx_store(page, if reads_first { !fx_load(page) } else { 9 }) };
            assert_eq!(fails_in(&mut domain, AccessViolation, store).address(), Some(page));
            assert_eq!(unsafe { fx_load(page) }, 0);
        }
    }
}

/// Starts domains that allocate and crash. Each has a new process.
fn start_several() {
    for mut domain in [(); 3].map(|()| start()) {
        assert_eq!(domain.call(|| black_box(vec![1_u8; 50_000]).len()).unwrap(), 50_000);
        crash(&mut domain);
    }
}

#[test]
fn protection_says_which_back_end_and_why() {
    let protection = start().protection().unwrap();
    assert_eq!((protection.backend, protection.keys), (Backend::Process, 0));
    assert_eq!(protection.weaknesses, []);
    let text = protection.to_string();
    assert!(text.contains("in a child process, because the program asked for it"), "{text}");
}

#[test]
fn limit_on_the_size_of_files_is_a_clear_error() {
    in_child(|| {
        let mut earlier = start();
        let limit = libc::rlimit { rlim_cur: 1 << 20, rlim_max: 1 << 20 };
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        let error = builder().build().unwrap_err();
        assert!(error.kind() == Unsupported && error.to_string().contains("ulimit"), "{error}");
        let captured = black_box(vec![1]);
        assert_eq!(earlier.call(|| captured[0]).unwrap(), 1);
    })
    .assert_finished();
}

/// A system call, and perhaps the index and value of one argument.
type Feature = (c_long, Option<(u32, c_int)>);

const DISPATCH: Feature = (libc::SYS_prctl, Some((0, 59)));

/// Makes the kernel refuse `feature` to this thread, and to all that it starts.
fn refuse((call, argument): Feature) {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let (load, equals) =
        (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ);
    let (offset, value) = argument.map_or((0, call as u32), |(at, it)| (16 + 8 * at, it as u32));
    let errno = if argument.is_some() { libc::EINVAL } else { libc::ENOSYS };
    let mut filter = [
        step(load, 0, 0),
        step(equals, 3, call as u32),
        step(load, 0, offset),
        step(equals, 1, value),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    unsafe {
        env::remove_var("SDRAD_BACKEND");
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program), 0);
    }
}

#[track_caller]
fn works_without(name: &str, feature: Feature) {
    in_child(|| {
        // The back end must be chosen for the missing feature, and not by the variable.
        unsafe { env::remove_var("SDRAD_BACKEND") };
        refuse(feature);
        let name = if cpu_has_keys() { name } else { "no protection keys" };
        let error = keyed().build().unwrap_err();
        assert!(error.kind() == Unsupported && error.to_string().contains(name), "{error}");

        let mut timed = Domain::builder().timeout(Duration::from_millis(100)).build().unwrap();
        assert_eq!(timed.call(spin).unwrap_err().kind(), Timeout);
        drop(timed);
        let (mut domain, page) = (Domain::new(), map_private(PAGE));
        let protection = domain.protection().unwrap();
        assert_eq!(protection.backend, Backend::Process);
        assert!(protection.backend_reason.contains(name), "{protection}");
        fails_in(&mut domain, AccessViolation, || unsafe { fx_store(page, 1) });
        fails_in(&mut domain, SyscallDenied, || unsafe { libc::munmap(page as _, PAGE) });
        assert_eq!(domain.call(|| thread::spawn(|| 5).join().unwrap()).unwrap(), 5);

        // The child of a `fork` must not take turns with its parent's process.
        let forks: [unsafe extern "C" fn() -> i32; 2] = [libc::fork, raw_fork];
        for fork in forks {
            assert!(in_fork(fork, || {
                assert_eq!(domain.call(|| unsafe { fx_count() }).unwrap_err().kind(), Stale);
                assert_eq!(count(&mut domain), 1);
            }));
        }
        assert_eq!(count(&mut domain), 2);
    })
    .assert_finished();
}

mod slow_in_a_guest {
    use super::*;

    #[test]
    fn domains_start_while_other_threads_are_busy_in_malloc() {
        in_child(|| {
            assert_eq!(unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) }, 1);
            let starter = thread::spawn(start_several);
            while !starter.is_finished() {
                thread::scope(|scope| {
                    scope.spawn(|| (0..2000).for_each(|n| drop(black_box(vec![0_u8; 2000 + n]))));
                });
            }
            starter.join().unwrap();
        })
        .assert_finished();
    }

    #[test]
    fn variable_overrides_auto_and_no_explicit_choice() {
        let (keys, asked) = (cpu_has_keys().then_some(Backend::Pku), "SDRAD_BACKEND asks");
        let auto = Some(keys.unwrap_or(Backend::Process));
        let machine = if keys.is_some() { "has protection keys" } else { "has no protection keys" };
        for (value, expected, reason) in [
            ("", auto, machine),
            ("auto", auto, machine),
            (" Process", Some(Backend::Process), asked),
            ("pku", keys, if keys.is_some() { asked } else { machine }),
            ("vm", None, "SDRAD_BACKEND is \"vm\""),
        ] {
            in_child(|| {
                unsafe { env::set_var("SDRAD_BACKEND", value) };
                let mut domain = Domain::new();
                let said = match (domain.call(|| ()), expected) {
                    (Ok(()), Some(backend)) => {
                        assert_eq!(domain.protection().unwrap().backend, backend);
                        assert_eq!(children().len(), usize::from(backend == Backend::Process));
                        domain.protection().unwrap().backend_reason
                    }
                    (Err(error), None) if error.kind() == Unsupported => error.to_string(),
                    (result, _) => panic!("{value:?} gave {result:?}"),
                };
                assert!(said.contains(reason), "{said}");

                let chosen =
                    |builder: Builder| Some(builder.build().ok()?.protection().ok()?.backend);
                assert_eq!((chosen(builder()), chosen(keyed())), (Some(Backend::Process), keys));
            })
            .assert_finished();
        }
    }

    #[test]
    fn it_works_without_syscall_user_dispatch() {
        works_without("Syscall User Dispatch", DISPATCH);
    }

    #[test]
    fn it_works_without_pkey_alloc() {
        works_without("pkey_alloc", (libc::SYS_pkey_alloc, None));
    }

    #[test]
    fn it_works_without_membarrier() {
        works_without("membarrier", (libc::SYS_membarrier, None));
    }

    #[test]
    fn it_works_without_wipe_on_fork() {
        works_without("MADV_WIPEONFORK", (libc::SYS_madvise, Some((2, libc::MADV_WIPEONFORK))));
    }
}

#[test]
fn without_seccomp_too_nothing_runs() {
    in_child(|| {
        refuse(DISPATCH);
        refuse((libc::SYS_prctl, Some((0, libc::PR_SET_SECCOMP))));
        refuse((libc::SYS_seccomp, None));
        let error = Domain::new().call(|| ()).unwrap_err();
        assert!(error.kind() == Unsupported && error.to_string().contains("seccomp"), "{error}");
        assert_eq!(children(), [0; 0]);
    })
    .assert_finished();
}
